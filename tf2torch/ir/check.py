"""The invariants of a layer graph, checked after every pass if TF2TORCH_CHECK_GRAPHS is set."""

import os

from tf2torch.ir.graph import Graph, Node


def check_graph(graph: Graph) -> None:
    """Raise AssertionError if the graph has a cycle or its use lists are wrong."""
    if not os.environ.get("TF2TORCH_CHECK_GRAPHS"):
        return
    seen: set[Node] = set()
    for node in graph.nodes():
        assert node in graph.members, f"{node} is used but was erased"
        for operand in node.operands:
            assert operand.node in seen, f"{node} is on a cycle"
            assert node in operand.users, f"{operand} does not list its user {node}"
        for value in node.outputs:
            for user in value.users:
                assert (
                    value in user.operands
                ), f"{value} lists {user}, which does not use it"
        seen.add(node)
