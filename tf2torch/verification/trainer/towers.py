"""Run a graph's towers as DistributedDataParallel would, with one batch on every process."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tf2torch.tfgraph.nodes import Nodes, Tensor, ancestors
from tf2torch.tfgraph.traits import FEEDERS
from tf2torch.tfgraph.walks import feed_signature


def feed_towers_alike(
    nodes: Nodes,
    roots: Collection[str],
    fed: Collection[Tensor],
    writes: Mapping[str, str],
    updates: Collection[str],
) -> list[str]:
    """Give the towers that are not fed the batch of the one that is. Returns any note.

    Only that tower's `updates` move the statistics, as each process has its own.
    """
    run, given = ancestors(nodes, roots), {tensor.node for tensor in fed}
    own = {feed_signature(nodes[n]): n for n in given if nodes[n].op in FEEDERS}
    unfed = (nodes[name] for name in run - given if nodes[name].op in FEEDERS)
    twins = {n.name: own[key] for n in unfed if (key := feed_signature(n)) in own}
    if not twins:
        return []
    statistics = {writes[name] for name in updates if name in writes}
    others = {name for name, v in writes.items() if v in statistics} - set(updates)
    for node in (nodes[name] for name in run):
        node.inputs = [Tensor(twins.get(t.node, t.node), t.port) for t in node.inputs]
        node.controls = [name for name in node.controls if name not in others]
    return ["Each of the graph's towers took the same batch."]
