"""Make one network of the towers that a graph spreads a batch over."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from tf2torch.frontend.constants import small_array
from tf2torch.frontend.lifter import Subject
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, ancestors
from tf2torch.tfgraph.traits import BACK_EDGES, FEEDERS, VARIABLES
from tf2torch.tfgraph.walks import feed_signature, forward_order, original
from tf2torch.training.read.backward import Term
from tf2torch.training.read.loss_cut import is_product
from tf2torch.training.read.train_ops import TrainOp, TrainOps

_INCIDENTAL = (
    "seed",
    "seed2",
    "frame_name",
    "message",
    "shared_name",
    "tensor_array_name",
)


def fold_towers(subject: Subject, finder: TrainOps, ops: Sequence[TrainOp]) -> Subject:
    """Leave each op one tower's loss, where its towers differ only in their batches."""
    for op in ops:
        if len(op.parts) > 1 and len({(t.weights, t.factor) for t in op.parts}) == 1:
            subject = _Towers(subject, finder, op).folded()
    return subject


class _Towers:
    def __init__(self, subject: Subject, finder: TrainOps, op: TrainOp) -> None:
        self.subject, self.nodes, self.finder, self.op = (
            subject,
            subject.nodes,
            finder,
            op,
        )
        self.cut = subject.endpoints.cut
        self.module = self._behind(subject.endpoints.results)
        self.towers = [self._behind([term.tensor]) for term in op.parts]
        self.kinds: dict[str, int] = {}  # equal for nodes that compute alike
        known: dict[Hashable, int] = {}
        for node in forward_order(self.nodes):
            self.kinds[node.name] = known.setdefault(
                self._description(node), len(known)
            )

    def folded(self) -> Subject:
        op, count = self.op, len(self.op.parts)
        if op.parts[0].weights or len({self._kind(t.tensor) for t in op.parts}) > 1:
            return self.subject
        shared = set.intersection(*self.towers)
        owned = [tower - shared for tower in self.towers]
        inside = [i for i, own in enumerate(owned) if own & self.module]
        term = op.parts[inside[0] if inside else 0]
        term = replace(term, factor=round(term.factor * count, 6))
        fed = [[n for n in own if self.nodes[n].op in FEEDERS] for own in owned]
        splits = [n for n in shared if self._is_split(self.nodes[n])]
        if not splits and len(inside) < 2 and fed[0] and self._are_distinct(fed[0]):
            op.terms, op.towers = [term], count
            op.loss = op.loss or (term.tensor if term.factor == 1 else None)
        elif splits and not any(fed) and (nodes := self._on_whole_batch(term)):
            op.terms, op.towers, op.splits_batch = [term], count, True
            return replace(self.subject, nodes=nodes)
        return self.subject

    def _behind(self, tensors: Sequence[Tensor]) -> set[str]:
        return ancestors(
            self.nodes, (tensor.node for tensor in tensors), controls=False
        )

    def _is_split(self, node: TfNode) -> bool:
        """Whether it shares out what is fed among the towers."""
        if node.op != "Split" or node.attrs.get("num_split") != len(self.op.parts):
            return False
        axis, source = small_array(self.nodes, node.inputs[0]), original(
            self.nodes, node.inputs[1]
        )
        is_fed = source in self.cut or self.nodes[source.node].op in FEEDERS
        return is_fed and axis is not None and not axis.any()

    def _are_distinct(self, feeders: Sequence[str]) -> bool:
        return len({self.kinds[name] for name in feeders}) == len(feeders)

    def _whole(self, tensor: Tensor) -> Tensor:
        node = self.nodes[tensor.node]
        return node.inputs[1] if self._is_split(node) else tensor

    def _kind(self, tensor: Tensor) -> tuple[int, int]:
        tensor = self._whole(tensor)
        return self.kinds[tensor.node], tensor.port

    def _description(self, node: TfNode) -> Hashable:
        if node.op in VARIABLES:
            return node.name
        if node.op in FEEDERS:
            is_shared = all(node.name in tower for tower in self.towers)
            return node.name if is_shared else feed_signature(node)
        attrs = [
            (name, value.SerializeToString() if name == "value" else repr(value))
            for name, value in sorted(node.attrs.items())
            if name not in _INCIDENTAL
        ]
        forward = (t for t in node.inputs if self.nodes[t.node].op not in BACK_EDGES)
        return node.op, tuple(attrs), *map(self._kind, forward)

    def _on_whole_batch(self, term: Term) -> Nodes | None:
        """With a tower's loss computed from the module's own pass, if that has its layers."""
        if any(self._is_split(self.nodes[name]) for name in self.module):
            return None
        twins = {self.kinds[name]: name for name in self.nodes if name in self.module}

        def moved(tensor: Tensor) -> Tensor:
            node, port = self._whole(tensor)
            return Tensor(
                node if node in self.module else twins.get(self.kinds[node], node), port
            )

        nodes = dict(self.nodes)
        for name in self._behind([term.tensor]) - self.module:
            nodes[name] = replace(nodes[name], inputs=[*map(moved, nodes[name].inputs)])
        left = ancestors(nodes, [term.tensor.node], controls=False) - self.module
        if any(
            is_product(nodes[name]) and "Gather" not in nodes[name].op for name in left
        ):
            return None
        # Each call of the module moves its statistics, so each tower must have.
        written = [
            self.finder.writes[n] for n in self.finder.writes if n in self.op.run
        ]
        statistics = {self.finder.writes[name] for name in self.subject.updates}
        is_even = all(written.count(v) == len(self.op.parts) for v in statistics)
        return nodes if is_even else None
