"""Tell the parts of a graph apart: the network's layers, its critics, and its loss."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable

from tf2torch.frontend.defaults.reach import Reach
from tf2torch.ir.dtypes import FLOATS
from tf2torch.tfgraph.frames import Frame, find_frames
from tf2torch.tfgraph.gradients import differentiated
from tf2torch.tfgraph.nodes import Tensor, TfNode, ancestors
from tf2torch.tfgraph.traits import (
    BACK_EDGES,
    EXITS,
    MEASURES,
    VARIABLES,
    is_optimiser_step,
    is_random,
    writes_variable,
)
from tf2torch.tfgraph.walks import original

_WEIGHTED = re.compile(r"Conv|MatMul|Einsum|LSTM|GRU|CudnnRNN(V\d)?$|Gather")
_FILTERS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul")
_MOST_OPTIMISERS = 16  # that are examined for critics


class Anatomy:
    """Sets of node names. A layer is a node that applies a weight to data."""

    def __init__(self, reach: Reach, unstored: Collection[str]) -> None:
        """`unstored` are the trainable variables that the checkpoint lacks."""
        self.reach, self.nodes = reach, reach.nodes
        self.data = set(reach.data)
        samplers = (n.name for n in reach.order if n.op.endswith("CandidateSampler"))
        self.sampled = reach.downstream(samplers)  # a sampled loss, with its own tables
        # The weight of each layer, as the name of a variable or of a constant.
        self.weight_of = self._find_layers()
        self.on_gradient_path = ancestors(self.nodes, reach.differentiated, False)
        operands = (t for name in reach.differentiated for t in self.nodes[name].inputs)
        read = (original(self.nodes, tensor).node for tensor in operands)
        self.trained = reach.upstream(name for name in read if name not in self.data)
        steps = (n for n in self.nodes.values() if is_optimiser_step(n.op) and n.inputs)
        self.updated = {original(self.nodes, step.inputs[0]).node for step in steps}
        self.critics = self._find_critics() | self._find_filters()
        self.unweighted = reach.downstream(unstored)
        if self.unweighted >= self.weight_of.keys():
            self.unweighted = set()  # no part can be saved, so the weights are refused
        self.is_partial = not self.unweighted.isdisjoint(self.weight_of)
        self.beyond = reach.downstream(self.critics) | self.unweighted
        self.layers = [name for name in self.weight_of if name not in self.beyond]
        self._frames = find_frames(self.nodes)

    def loop_of(self, name: str) -> Frame | None:
        """The outermost loop that a node is in."""
        frame = self._frames.get(name)
        while frame and frame.parent:
            frame = frame.parent
        return frame

    def _find_layers(self) -> dict[str, str]:
        order = self.reach.order
        variables = [n.name for n in order if n.op in VARIABLES and _holds_floats(n)]
        constants = [n.name for n in order if n.op == "Const" and _holds_floats(n)]
        # Where there are variables, a constant kernel is a fixed filter, and no layer.
        for holders in (variables, constants):
            if layers := self._layers_on(holders):
                return layers
        return self._layers_on(variables, any_op=True)

    def _layers_on(self, holders: list[str], any_op: bool = False) -> dict[str, str]:
        reach = self.reach
        weights = reach.downstream(holders, MEASURES)
        noise = reach.downstream(n.name for n in reach.order if is_random(n.op))
        noise -= reach.downstream(n for n in holders if self.nodes[n].op in VARIABLES)
        candidates = [n for n in reach.order if any_op or _WEIGHTED.search(n.op)]
        candidates = [node for node in candidates if node.name not in self.sampled]
        # A generator's first layer may read nothing but noise.
        generating = (
            node.name
            for node in candidates
            if node.name in weights and any(t.node in noise for t in node.inputs)
        )
        self.data |= reach.downstream(generating, MEASURES)
        weights -= self.data
        layers = {}
        for node in candidates:
            operands = node.inputs[:1] if "Gather" in node.op else node.inputs
            sources = (original(self.nodes, tensor).node for tensor in operands)
            held = [name for name in sources if name in weights]
            if node.name in self.data and held:
                # Of a transposed convolution's sizes and kernel, the kernel comes last.
                layers[node.name] = self._holder(held[-1], weights)
        # A table that no other layer follows belongs to a loss, or is a linear term.
        dense = [name for name in layers if "Gather" not in self.nodes[name].op]
        needed = reach.upstream(dense)
        return {n: w for n, w in layers.items() if n in needed or not dense}

    def _holder(self, name: str, weights: Collection[str]) -> str:
        while held := [t.node for t in self.nodes[name].inputs if t.node in weights]:
            if self.nodes[held[0]].op in BACK_EDGES:
                break
            name = held[0]
        return name

    def _find_critics(self) -> set[str]:
        """The layers that only judge the network, as a GAN's discriminator does.

        A gradient passes through them to the layers before, and does not update them.
        """
        scopes = list(dict.fromkeys(self.reach.gradients.values()))[-_MOST_OPTIMISERS:]
        passes = [self._backward_pass(scope) for scope in scopes]
        uses = Counter(self.weight_of.values())
        judging: set[str] = set()
        judged: set[str] = set()
        for passed, updated, loss in passes:
            own = [name for name in passed if self.weight_of[name] in updated]
            later = {self.weight_of[n] for n in passed & self.reach.downstream(own)}
            for weight in later - updated:
                # Two optimisers of one loss merely give its layers different rates.
                losses = {other for _, theirs, other in passes if weight in theirs}
                if losses - {loss} if losses else uses[weight] > 1:
                    judging.add(weight)
                    judged |= updated
        return {name for name, w in self.weight_of.items() if w in judging - judged}

    def _find_filters(self) -> set[str]:
        """Constant kernels that a loss applies to result and target alike, as SSIM does."""
        kernels = {}
        for node in self.reach.order:
            if node.op in _FILTERS and node.name in self.data and node.inputs[1:]:
                kernel = original(self.nodes, node.inputs[1])
                if node.name not in self.weight_of and kernel.node not in self.data:
                    kernels[node.name] = self.nodes[kernel.node].recorded_shape(0)
        if not kernels or not self.reach.gradients:
            return set()
        late = kernels.keys() - self.reach.upstream(self.weight_of)
        on_target = late - self.reach.downstream(self.weight_of)
        shapes = {kernels[name] for name in on_target}
        return {name for name in late if kernels[name] in shapes}

    def _backward_pass(self, scope: str) -> tuple[set[str], set[str], int]:
        """The layers that it passes, the variables that it updates, and where it starts."""
        own = {n: s for n, s in self.reach.gradients.items() if s == scope}
        passed = differentiated(self.nodes, own)
        reached = (self.nodes[name] for name in self.reach.downstream(own, aside=True))
        writes = (node for node in reached if writes_variable(node.op) and node.inputs)
        updated = {original(self.nodes, node.inputs[0]).node for node in writes}
        start = max((self.reach.position[name] for name in passed), default=0)
        return passed & self.weight_of.keys(), updated, start

    def last_layers(self) -> list[str]:
        """The layers that no other follows, unless on a later step of the same loop."""
        # A decoder's loop ends by looking up its next input, which is not its result.
        dense = [name for name in self.layers if "Gather" not in self.nodes[name].op]
        loops = {name: self.loop_of(name) for name in dense or self.layers}
        # Within a loop, the edges back to its start do not count.
        before = self._operands(loops)
        followed = self.reach.upstream(before, lambda node: node.op in BACK_EDGES)
        left = {self.loop_of(t.node) for t in self._exits_among(followed)}
        return [
            name
            for name, loop in loops.items()
            if name not in followed and not (loop and loop in left)
        ]

    def _operands(self, names: Iterable[str]) -> list[str]:
        return [tensor.node for name in names for tensor in self.nodes[name].inputs]

    def _exits_among(self, names: Iterable[str]) -> Iterable[Tensor]:
        exits = (self.nodes[name] for name in names if self.nodes[name].op in EXITS)
        outer = (node for node in exits if self.loop_of(node.name) is None)
        return (tensor for node in outer for tensor in node.inputs)

    def judged_layers(self) -> list[str]:
        """The layers whose results go to a critic."""
        layers = set(self.layers)
        before = self.reach.upstream(self.critics, lambda node: node.name in layers)
        return [name for name in self.layers if name in before]

    @functools.cached_property
    def _bits(self) -> dict[str, int]:
        return {w: 1 << i for i, w in enumerate(dict.fromkeys(self.weight_of.values()))}

    def bits_of(self, weights: Iterable[str]) -> int:
        return sum(self._bits.get(weight, 0) for weight in set(weights))

    @functools.cached_property
    def weights_behind(self) -> dict[str, int]:
        """For each node, the weights that it is computed from, as a set of bits."""
        weight_of = self.weight_of
        return self.reach.behind(
            lambda node: self.bits_of([weight_of.get(node.name, "")])
        )


def _holds_floats(node: TfNode) -> bool:
    dtype = str(node.attrs.get("dtype"))
    return dtype in FLOATS or dtype.startswith(("qint", "quint"))
