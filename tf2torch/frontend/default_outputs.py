"""Choose the outputs of a graph that has no signature."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

from tf2torch.ir.dtypes import FLOATS, SUPPORTED
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.gradients import differentiated, gradient_nodes
from tf2torch.tfgraph.nodes import (
    Nodes,
    Tensor,
    TfNode,
    ancestors,
    consumers,
    output_dtypes,
)
from tf2torch.tfgraph.traits import (
    ASSIGNMENTS,
    FEEDERS,
    MEASURES,
    MERGES,
    SWITCHES,
    VARIABLES,
    writes_variable,
)
from tf2torch.tfgraph.walks import forward_order, original

_GRADIENT_SCOPE = re.compile(r"(?:^|/)(?:gradients(?:_\d+)?|gradient_tape)/")
_WEIGHTED = re.compile(r"Conv|MatMul|Einsum|BatchNorm|BiasAdd|Gather|LSTM|GRU")
_ALL_PORTS = frozenset({"IdentityN", "TopKV2", "Split", "SplitV", "Unpack"})
# What TensorFlow's Python functions call a node, where that is not the op's own name.
_STOCK_NAMES = frozenset(
    {
        "xwplusb",
        "truediv",
        "div",
        "stack",
        "unstack",
        "clipbyvalue",
        "tensordot",
        "logisticloss",
    }
    | {
        "convolution",
        "depthwise",
        "l2normalize",
        "mul",
        "add",
        "sub",
        "mean",
        "variance",
    }
)


def is_gradient(node: TfNode) -> bool:
    return bool(_GRADIENT_SCOPE.search(node.name)) or node.op.endswith(
        ("Grad", "BackpropFilter")
    )


def default_outputs(
    conds: Conds, given: Collection[Tensor], modes: Collection[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """The network's own results, and the last layers' that no float among them shows.

    `modes` are placeholders that carry no data.
    """
    nodes = conds.nodes
    search = _Search(nodes, given, modes)
    ends = [
        n for n in search.network if not conds.guards[n.name] and search.is_result(n)
    ]
    # An identity stands for what it passes on.
    passed = {n.inputs[0] for n in ends if n.op == "Identity"}
    ends = [node for node in ends if Tensor(node.name) not in passed]
    chosen = ends or search.last_layer_outputs()
    position = {name: index for index, name in enumerate(nodes)}
    floats = [n.name for n in chosen if (output_dtypes(n) or [""])[0] in FLOATS]
    shown = ancestors(nodes, floats, controls=False)
    others = [
        Tensor(n.name) for n in search.last_layer_outputs() if n.name not in shown
    ]
    tensors = [
        Tensor(node.name, port)
        for node in sorted(chosen, key=lambda node: position[node.name])
        for port in range(
            len(output_dtypes(node) or [0]) if node.op in _ALL_PORTS else 1
        )
    ]
    return tensors, others


class _Search:
    def __init__(
        self, nodes: Nodes, given: Collection[Tensor], modes: Collection[Tensor]
    ) -> None:
        self.nodes, self.users = nodes, consumers(nodes)
        self.gradients = gradient_nodes(nodes.values())
        self.order = forward_order(nodes)
        read = (t for node in self.order for t in node.inputs)
        sources = {
            t for t in read if nodes[t.node].op in FEEDERS and t not in modes
        } | set(given)
        self.set_aside = self._downstream((), start=self._is_machinery)
        self.data = self._downstream(sources, stop=MEASURES) - self.set_aside
        self.layers = [
            n for n in self.order if n.name in self.data and self._is_weighted(n)
        ]
        self.before_layers = self._upstream([t for n in self.layers for t in n.inputs])
        self.labelled = self._downstream(self._labels(sources - set(given)))
        self.after_layers = self._downstream([Tensor(n.name) for n in self.layers])
        self.after_layers.update(n.name for n in self.layers)
        self.differentiated = differentiated(nodes, self.gradients)
        self.inside_loops = self._downstream(
            (), lambda n: n.op == "Enter", stop=("Exit",)
        )
        self.network = [n for n in self.order if self._in_network(n)]

    def _in_network(self, node: TfNode) -> bool:
        return node.name in self.data and node.name not in self.labelled

    def _is_machinery(self, node: TfNode) -> bool:
        is_record = re.search("^Save|Summary", node.op)
        return (
            node.name in self.gradients or writes_variable(node.op) or bool(is_record)
        )

    def _downstream(
        self,
        tensors: Collection[Tensor],
        start: Callable[[TfNode], bool] = lambda node: False,
        stop: Collection[str] = (),
    ) -> set[str]:
        sources = set(tensors)
        pending = [
            n for n in self.order if start(n) or not sources.isdisjoint(n.inputs)
        ]
        found: set[str] = set()
        while pending:
            node = pending.pop()
            if (
                node.name not in found
                and node.op not in stop
                and node.op not in FEEDERS
            ):
                found.add(node.name)
                pending += self.users[node.name]
        return found

    def _upstream(self, tensors: list[Tensor]) -> set[Tensor]:
        found, pending = set(tensors), list(tensors)
        while pending:
            node = self.nodes[pending.pop().node]
            fresh = (
                [] if node.op in FEEDERS else [t for t in node.inputs if t not in found]
            )
            found.update(fresh)
            pending += fresh
        return found

    def _is_weighted(self, node: TfNode) -> bool:
        if not _WEIGHTED.search(node.op):
            return False
        operands = node.inputs[:1] if "Gather" in node.op else node.inputs
        through = (
            "ReadVariableOp",
            "Reshape",
            "ExpandDims",
            "Transpose",
            "Cast",
            "Dequantize",
        )
        sources = [self.nodes[original(self.nodes, t, through).node] for t in operands]
        return any(
            n.op in VARIABLES
            or (n.op == "Const" and n.attrs.get("dtype") not in ("int32", "int64"))
            for n in sources
        )

    def _labels(self, sources: set[Tensor]) -> set[Tensor]:
        """The inputs that meet the network only after its last layer, in a loss."""
        late = sources - self.before_layers if self.layers else set()
        trains = any(
            node.name in self.gradients or "CrossEntropy" in node.op
            for node in self.order
        )
        reached = [self.nodes[name] for name in self._downstream(late)]
        return (
            late if trains or any(self._is_total(node) for node in reached) else set()
        )

    def _is_total(self, node: TfNode) -> bool:
        return node.op in ("Mean", "Sum") and not self.users[node.name]

    def is_result(self, node: TfNode) -> bool:
        dtype = next(iter(output_dtypes(node) or ["float32"]), None)
        if dtype not in SUPPORTED or Tensor(node.name) in self.before_layers:
            return False
        if (
            node.name in self.inside_loops
            or self._is_flow(node)
            or self._is_by_product(node)
        ):
            return False
        users = self.users[node.name]
        if self.layers and node.name not in self.after_layers:
            return _is_named(node) and not users
        if (
            dtype in FLOATS
            and self.layers
            and _is_named(node)
            and not self._only_feeds_updates(node)
        ):
            return self._goes_on(node) or node.name not in self.differentiated
        if (
            any(map(self._in_network, users))
            or node.name in self.differentiated
            or self._is_metric(node)
        ):
            return False
        scoring = [user for user in users if user.name in self.labelled]
        feeds_loss = any((output_dtypes(user) or [""])[0] in FLOATS for user in scoring)
        return not (feeds_loss and dtype in FLOATS) and (bool(scoring) or not users)

    def _is_flow(self, node: TfNode) -> bool:
        """A TensorArray's token, which is a float32 to TensorFlow."""
        through = ("Exit", "Merge")
        source = self.nodes[original(self.nodes, Tensor(node.name), through).node]
        return bool(re.match(r"TensorArray(Write|Scatter|Split|V\d)", source.op))

    def _is_metric(self, node: TfNode) -> bool:
        """An unnamed scalar of a training graph, such as an entropy to log."""
        return bool(self.differentiated) and node.recorded_shape(0) == ()

    def _goes_on(self, node: TfNode) -> bool:
        """Whether anything but the gradients uses it, which is not so for a loss."""
        return any(user.name not in self.set_aside for user in self.users[node.name])

    def _only_feeds_updates(self, node: TfNode) -> bool:
        users = self.users[node.name]
        return bool(users) and all(user.op in ASSIGNMENTS for user in users)

    def _is_by_product(self, node: TfNode) -> bool:
        """A cond's or a loop's loose end, or a statistic that a batch norm also gives."""
        if node.op in SWITCHES or node.op in ("Exit", "RefExit"):
            return not self.users[node.name] or node.op in SWITCHES
        inputs = node.inputs if node.op in MERGES else [Tensor(node.name)]
        sources = [original(self.nodes, tensor) for tensor in inputs]
        return any(t.port > 0 and "BatchNorm" in self.nodes[t.node].op for t in sources)

    def last_layer_outputs(self) -> list[TfNode]:
        """Each weighted layer that feeds no other, taken after its bias."""
        results = []
        for node in self.layers:
            if self._in_network(node) and Tensor(node.name) not in self.before_layers:
                adds = (u for u in self.users[node.name] if u.op in ("Add", "AddV2"))
                biased = (
                    u for u in adds if sum(t.node in self.data for t in u.inputs) == 1
                )
                results.append(next(biased, node))
        return results


def _is_named(node: TfNode) -> bool:
    """Whether the author chose its name."""
    name = re.sub(r"_\d+$", "", node.name.rpartition("/")[2]).replace("_", "").lower()
    return name not in _STOCK_NAMES and not node.op.lower().lstrip("_").removeprefix(
        "batch"
    ).startswith(name)
