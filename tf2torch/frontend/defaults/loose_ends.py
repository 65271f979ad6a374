"""The results that a graph offers by itself: its loose ends, and what its author named.

Users' code depends on these, so they are the defaults wherever they serve.
"""

from __future__ import annotations

import re

from tf2torch.frontend.defaults.reach import Reach
from tf2torch.ir.dtypes import FLOATS, SUPPORTED
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.nodes import (
    Nodes,
    Tensor,
    TfNode,
    output_dtypes,
)
from tf2torch.tfgraph.traits import (
    ASSIGNMENTS,
    FEEDERS,
    MERGES,
    SWITCHES,
    VARIABLES,
)
from tf2torch.tfgraph.walks import original

_WEIGHTED = re.compile(r"Conv|MatMul|Einsum|BatchNorm|BiasAdd|Gather|LSTM|GRU")
_ALL_PORTS = frozenset({"IdentityN", "TopKV2", "Split", "SplitV", "Unpack"})
# What TensorFlow's Python functions call a node, where that is not the op's own name.
_STOCK_NAMES = frozenset(
    {
        *("xwplusb", "truediv", "div", "stack", "unstack", "clipbyvalue", "tensordot"),
        *("logisticloss", "convolution", "depthwise", "l2normalize", "mul", "add"),
        *("sub", "mean", "variance"),
    }
)


def loose_ends(conds: Conds, reach: Reach) -> list[Tensor]:
    """Or, where a graph has none, the result of each last layer."""
    search = _Search(reach)
    ends = [
        n for n in search.network if not conds.guards[n.name] and search.is_result(n)
    ]
    # An identity stands for what it passes on.
    passed = {n.inputs[0] for n in ends if n.op == "Identity"}
    ends = [node for node in ends if Tensor(node.name) not in passed]
    chosen = ends or search.last_layer_outputs()
    return [
        Tensor(node.name, port)
        for node in sorted(chosen, key=lambda node: reach.position[node.name])
        for port in range(
            len(output_dtypes(node) or [0]) if node.op in _ALL_PORTS else 1
        )
    ]


class _Search:
    def __init__(self, reach: Reach) -> None:
        self.reach, self.nodes, self.users = reach, reach.nodes, reach.users
        self.order, self.data = reach.order, reach.data
        self.set_aside, self.differentiated = reach.aside, reach.differentiated
        self.layers = [
            n for n in self.order if n.name in self.data and self._is_weighted(n)
        ]
        self.before_layers = self._upstream([t for n in self.layers for t in n.inputs])
        self.labelled = reach.fed_by(self._labels(reach.sources - reach.given))
        self.after_layers = reach.downstream(node.name for node in self.layers)
        self.inside_loops = reach.downstream(
            (node.name for node in self.order if node.op == "Enter"), ("Exit",)
        )
        self.network = [n for n in self.order if self._in_network(n)]

    def _in_network(self, node: TfNode) -> bool:
        return node.name in self.data and node.name not in self.labelled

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
        trains = self.reach.gradients or any("CrossEntropy" in n.op for n in self.order)
        reached = [self.nodes[name] for name in self.reach.fed_by(late)]
        return late if trains or any(map(self._is_total, reached)) else set()

    def _is_total(self, node: TfNode) -> bool:
        return node.op in ("Mean", "Sum") and not self.users[node.name]

    def is_result(self, node: TfNode) -> bool:
        dtypes = output_dtypes(node)
        dtype = "float32" if dtypes is None else next(iter(dtypes), None)
        if dtype not in SUPPORTED or Tensor(node.name) in self.before_layers:
            return False
        if (
            node.name in self.inside_loops
            or is_flow(self.nodes, node)
            or self._is_by_product(node)
        ):
            return False
        users = self.users[node.name]
        if self.layers and node.name not in self.after_layers:
            return is_named(node) and not users
        if (
            dtype in FLOATS
            and self.layers
            and is_named(node)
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


def is_flow(nodes: Nodes, node: TfNode) -> bool:
    """A TensorArray's token, which is a float32 to TensorFlow."""
    source = nodes[original(nodes, Tensor(node.name), ("Exit", "Merge")).node]
    return bool(re.match(r"TensorArray(Write|Scatter|Split|V\d)", source.op))


def is_named(node: TfNode) -> bool:
    """Whether the author chose its name."""
    name = re.sub(r"_\d+$", "", node.name.rpartition("/")[2]).replace("_", "").lower()
    return name not in _STOCK_NAMES and not node.op.lower().lstrip("_").removeprefix(
        "batch"
    ).startswith(name)
