"""Reorder the weights around a feature axis, so that the tensor need not be reordered.

TensorFlow flattens a feature map with its channels last, and deals channels out to
pixels in another order than F.pixel_shuffle. The layers on either side take up both.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.weights import Weight
from tf2torch.ops.axes import Elementwise, channels_first, inverse, permuted
from tf2torch.ops.blocks import DepthToSpace, SpaceToDepth
from tf2torch.ops.convolution import Conv, channel_axis
from tf2torch.ops.joining import Concat
from tf2torch.ops.linear import Linear, weight_and_bias
from tf2torch.ops.normalization import BatchNorm
from tf2torch.ops.reshaping import Reshape, reshape, transpose
from tf2torch.ops.values import Stored, stored

MOST_BETWEEN = 64  # nodes between the two ends; keeps the search linear in the graph


@dataclass(frozen=True, order=True)
class FeatureShuffle:
    """The features from `start` on, seen with `sizes`, are held in `order`."""

    start: int
    sizes: tuple[int, ...]
    order: tuple[int, ...]


class FeatureOrder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._pending: dict[tuple[Node, int], list[FeatureShuffle]] = defaultdict(list)
        self._uses = Counter(
            source
            for node in graph.nodes()
            for x in node.inputs
            if x.weight is not None
            for source in x.weight.sources
        )

    def absorb_in_producers(self, image_maps: Collection[Value]) -> None:
        """Deal with pixel shuffles, and with vectors that become one of `image_maps`."""
        for node in self.graph.nodes():
            op = node.op
            if isinstance(op, DepthToSpace | SpaceToDepth):
                self._shuffle_pixels(node, op)
            elif isinstance(op, Reshape) and node.output in image_maps:
                self._unflatten(node)

    def absorb_in_users(self, y: Value, axis: int, shuffle: FeatureShuffle) -> bool:
        """Let `y` be held shuffled, if it ends only in layers whose weights can follow."""
        inside, pending, changes = {y: shuffle}, [y], {}
        while pending and len(inside) <= MOST_BETWEEN:
            x = pending.pop()
            for user in (user for user in x.users if x in user.inputs):
                held = inside[x]
                if _mixes(user, axis) and user.inputs[0] is x:
                    changes[user, 1] = held
                    continue
                if isinstance(user.op, Concat) and user.op.axis == axis:
                    start = sum(
                        v.dims[axis] for v in user.inputs[: user.inputs.index(x)]
                    )
                    if not isinstance(start, int) or user.inputs.count(x) > 1:
                        return False
                    held = replace(held, start=held.start + start)
                    if user.output in inside:
                        return False
                elif _is_featurewise(user, axis) and user.output.rank == x.rank:
                    changes[user, axis] = held
                else:
                    return False
                if user.output not in inside:
                    pending.append(user.output)
                inside[user.output] = held
        between = [node for node, _ in changes if not _mixes(node, axis)]
        agree = all(
            inside.get(x) == inside[node.output]
            for node in between
            for x in _data(node, axis)
        )
        is_whole = all(held.start == 0 for held in inside.values()) and all(
            x.dims[axis] == y.dims[axis] for x in inside
        )
        if pending or not agree or not self._may_change(changes, is_whole):
            return False
        self._note(changes, inside)
        return True

    def apply(self, node: Node) -> None:
        """Reorder the weights of `node` by all that was absorbed in it."""
        for axis in range(len(node.outputs[0].shape or ()) if node.outputs else 0):
            if shuffles := self._pending.pop((node, axis), None):
                self._reorder(node, axis, sorted(shuffles))

    def _absorb_in_producer(
        self, user: Node, axis: int, shuffle: FeatureShuffle
    ) -> bool:
        """Let the input of `user` be made shuffled, if one layer makes it for `user` alone."""
        (x,), between = user.inputs, []
        inside, last = [x], None
        while len(inside) <= MOST_BETWEEN:
            if len(x.users) > 1 or x.rank != inside[0].rank:
                return False
            if _mixes(x.node, axis):
                last = x.node
                break
            if (
                not _is_featurewise(x.node, axis)
                or len(data := _data(x.node, axis)) != 1
            ):
                return False
            between.append(x.node)
            inside.append(x := data[0])
        if last is None:
            return False
        changes = {(last, 0): shuffle} | {(node, axis): shuffle for node in between}
        if not self._may_change(changes, True):
            return False
        self._note(changes, inside)
        return True

    def _shuffle_pixels(self, node: Node, op: DepthToSpace | SpaceToDepth) -> None:
        axis = 3 if op.channels_last else 1
        deep = node.inputs[0] if isinstance(op, DepthToSpace) else node.output
        channels, places = deep.dims[axis], op.block**2
        if not isinstance(channels, int) or channels == places or op.channel_major:
            return
        shuffle = FeatureShuffle(0, (places, channels // places), (1, 0))
        if isinstance(op, DepthToSpace):
            absorbed = self._absorb_in_producer(node, axis, shuffle)
        else:
            absorbed = self.absorb_in_users(deep, axis, shuffle)
        node.op = replace(op, channel_major=absorbed)

    def _unflatten(self, node: Node) -> None:
        (x,), y = node.inputs, node.output
        sizes = tuple(size for size in y.dims[1:] if isinstance(size, int))
        if x.shape != (y.dims[0], math.prod(sizes)) or len(sizes) < y.rank - 1:
            return
        if 1 in (sizes[-1], math.prod(sizes[:-1])):
            return
        order = channels_first(y.rank)
        shuffle = FeatureShuffle(0, sizes, tuple(axis - 1 for axis in order[1:]))
        if self._absorb_in_producer(node, 1, shuffle):
            self.graph.naming = node.name
            maps = reshape(x, permuted(y.dims, order))
            self.graph.replace(y, transpose(maps, inverse(order)))

    def _may_change(
        self, changes: Collection[tuple[Node, int]], is_whole: bool
    ) -> bool:
        """A shared weight stays shared only under permutes and reshapes."""
        return all(
            self._uses[source] == 1
            for node, _ in changes
            if not is_whole or isinstance(node.op, BatchNorm)
            for x in node.inputs
            if x.weight is not None and x.weight.size > 1
            for source in x.weight.sources
        )

    def _note(
        self, changes: dict[tuple[Node, int], FeatureShuffle], values: Collection[Value]
    ) -> None:
        for key, shuffle in changes.items():
            self._pending[key].append(shuffle)
        for value in values:
            value.tensors = []  # TensorFlow's are in another order

    def _reorder(
        self, node: Node, axis: int, shuffles: Sequence[FeatureShuffle]
    ) -> None:
        """`axis` is the weight's for a layer that mixes features, and else the result's."""
        inputs = list(node.inputs)
        for position, x in enumerate(inputs):
            if isinstance(node.op, Linear | Conv):
                own = axis if 0 < position <= 2 - axis else None
            else:
                own = _feature_axis(node, x, axis)
            if own is not None and x.weight is not None:
                inputs[position] = stored(
                    self.graph, _shuffled(x.weight, own, shuffles)
                )
        self.graph.set_inputs(node, inputs)
        if isinstance(node.op, BatchNorm) and node.op.moving:
            mean, variance = (_shuffled(w, 0, shuffles) for w in node.op.moving)
            node.op = replace(node.op, moving=(mean, variance))


def _shuffled(weight: Weight, axis: int, shuffles: Sequence[FeatureShuffle]) -> Weight:
    before, after = weight.shape[:axis], weight.shape[axis + 1 :]
    parts, done = [], 0
    for shuffle in shuffles:
        length, end = math.prod(shuffle.sizes), axis + len(shuffle.sizes)
        order = [*range(axis), *(axis + i for i in shuffle.order)]
        part = weight.narrow(axis, shuffle.start, length)
        part = part.reshape(*before, *shuffle.sizes, *after)
        part = part.permute(*order, *range(end, end + len(after)))
        parts.append(weight.narrow(axis, done, shuffle.start - done))
        parts.append(part.reshape(*before, length, *after))
        done = shuffle.start + length
    parts.append(weight.narrow(axis, done, weight.shape[axis] - done))
    parts = [part for part in parts if part.shape[axis]]
    return parts[0] if len(parts) == 1 else Weight.concat(parts, axis)


def _mixes(node: Node, axis: int) -> bool:
    """Whether it is a layer with a weight for each pair of features along `axis`."""
    op = node.op
    is_dense = isinstance(op, Linear) or (isinstance(op, Conv) and op.groups == 1)
    return is_dense and weight_and_bias(node) is not None and channel_axis(node) == axis


def _is_featurewise(node: Node, axis: int) -> bool:
    """Whether it treats each feature along `axis` apart from the others."""
    if isinstance(node.op, Elementwise):
        ranks = [None if x.shape is None else x.rank for x in node.inputs]
        return None not in ranks and len(node.outputs) == 1
    # PRelu is featurewise too, but must not be listed: released checkpoints hold the
    # weights around it in TensorFlow's order, under the keys that are still in use.
    return isinstance(node.op, BatchNorm) and channel_axis(node) == axis


def _feature_axis(node: Node, x: Value, axis: int) -> int | None:
    """Where an operand of a featurewise op has its features, unless it is broadcast."""
    is_vector = not isinstance(node.op, Elementwise) and x is not node.inputs[0]
    own = 0 if is_vector else axis - (node.output.rank - x.rank)
    return own if 0 <= own < x.rank and x.dims[own] != 1 else None


def _data(node: Node, axis: int) -> list[Value]:
    """The operands of a featurewise op whose features are not stored."""
    return [
        x
        for x in node.inputs
        if not x.made_by(Stored) and _feature_axis(node, x, axis) is not None
    ]
