"""Find where the network ends, and its losses and metrics begin."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from tf2torch.frontend.defaults.anatomy import Anatomy
from tf2torch.tfgraph.nodes import Tensor, TfNode
from tf2torch.tfgraph.walks import original

_LOSS_OPS = re.compile("CrossEntropy|Loss")
_TOTALS = ("Mean", "Sum")
_DISTANCES = ("Square", "Pow", "Abs")
# How a probability is kept from 0 and 1 on its way into a logarithm.
_BEFORE_LOG = ("Add", "AddV2", "Sub", "Maximum", "Minimum", "ClipByValue", "Cast")


class Scoring:
    """The nodes of losses and metrics."""

    def __init__(self, anatomy: Anatomy, tail: Collection[str]) -> None:
        """`tail` holds the last layers and all that follows them."""
        reach, nodes, layers = anatomy.reach, anatomy.nodes, set(anatomy.layers)
        self.labelled = reach.fed_by(_labels(anatomy, tail))
        starts = {name for name in tail if _LOSS_OPS.search(nodes[name].op)}
        starts |= anatomy.sampled
        scored = anatomy.on_gradient_path | reach.upstream(self.labelled)
        for name in scored.intersection(tail):
            is_labelled = name in self.labelled
            starts.update([name] if is_labelled else _starts(anatomy, nodes[name]))
        self.certain = self.labelled | reach.downstream(starts - layers)
        # A name scope that holds a loss or a critic, and no layer of the network, is theirs.
        own = {scope for name in layers for scope in _scopes(name)}
        theirs = {
            s for name in (*starts, *anatomy.critics) for s in _scopes(name)
        } - own
        inside = (name for name in tail if not theirs.isdisjoint(_scopes(name)))
        self.likely = self.certain | reach.downstream(inside) | anatomy.beyond


def _scopes(name: str) -> list[str]:
    return [name[: slash.end()] for slash in re.finditer("/", name)]


def _labels(anatomy: Anatomy, tail: Collection[str]) -> list[Tensor]:
    """The inputs that no layer reads, less those that are only added to a result."""
    reach, nodes = anatomy.reach, anatomy.nodes
    late = reach.sources - reach.given - reach.sources_of(anatomy.layers)
    if not (reach.gradients or any(_LOSS_OPS.search(nodes[n].op) for n in tail)):
        # With no loss in the graph, a label is what a predicted class is compared with.
        tail = reach.downstream(name for name in tail if nodes[name].op == "ArgMax")
    meeting = (nodes[name] for name in tail if nodes[name].op not in ("Add", "AddV2"))
    met = [t for node in meeting for t in node.inputs if t.node not in tail]
    before = reach.upstream((t.node for t in met), lambda node: node.name in tail)
    read = (t for name in before if name not in tail for t in nodes[name].inputs)
    return list(late.intersection([*met, *read]))


def _starts(anatomy: Anatomy, node: TfNode) -> Iterator[str]:
    """Where a loss begins, if this node on the way to one shows that it has."""
    nodes = anatomy.nodes
    if node.op in _TOTALS and _takes_all_axes(anatomy, node):
        yield node.name
    elif node.op in ("Log", "Log1p"):
        while node.op in ("Log", "Log1p", *_BEFORE_LOG) and _is_unary(anatomy, node):
            yield node.name
            node = next(nodes[t.node] for t in node.inputs if t.node in anatomy.data)
    elif node.op == "SquaredDifference" and _is_error(anatomy, node):
        yield node.name
    elif node.op in _DISTANCES:
        gap = nodes[original(nodes, node.inputs[0]).node]
        if gap.op == "Sub" and _is_error(anatomy, gap):
            yield gap.name


def _takes_all_axes(anatomy: Anatomy, node: TfNode) -> bool:
    axes = anatomy.nodes[node.inputs[-1].node]
    return node.recorded_shape(0) == () or axes.op == "Range"


def _is_unary(anatomy: Anatomy, node: TfNode) -> bool:
    """Whether it takes one tensor of data, and otherwise plain constants."""
    others = [t for t in node.inputs if t.node not in anatomy.data]
    sources = (
        anatomy.nodes[original(anatomy.nodes, t, ("Cast",)).node] for t in others
    )
    return len(others) == len(node.inputs) - 1 and all(n.op == "Const" for n in sources)


def _is_error(anatomy: Anatomy, gap: TfNode) -> bool:
    """A normalisation squares a difference too, but from a mean."""
    nodes = anatomy.nodes
    operands = (original(nodes, tensor, ("StopGradient",)) for tensor in gap.inputs)
    return all(nodes[tensor.node].op != "Mean" for tensor in operands)
