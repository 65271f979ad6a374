"""Inner tensors where a module should begin, although no placeholder or queue gives them."""

from __future__ import annotations

import re
from collections.abc import Collection

from tf2torch.frontend.defaults.loose_ends import is_flow, is_named
from tf2torch.frontend.input_shapes import input_dtype
from tf2torch.ir.dtypes import SUPPORTED
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.frames import find_frames
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, consumers, output_dtypes
from tf2torch.tfgraph.traits import (
    DECODERS,
    FEEDERS,
    MEASURES,
    PLACEHOLDERS,
    SWITCHES,
    is_random,
)
from tf2torch.tfgraph.walks import forward_order


def implied_inputs(
    conds: Conds, given: Collection[Tensor], cut: Collection[Tensor]
) -> dict[Tensor, str]:
    """Decoded files, and the author's own ways in, each with a note for the user.

    `given` are the user's inputs, which nothing after them may override.
    """
    nodes, found = conds.nodes, dict[Tensor, str]()
    ops = {node.op for node in nodes.values()}
    if ops & DECODERS:
        for tensor, decoder in _decoded(conds).items():
            found[tensor] = (
                f"The graph decodes a file with {decoder}. The module begins after that, "
                f"and takes {tensor}."
            )
    if "PlaceholderWithDefault" in ops:
        found |= dict.fromkeys(_ways_in(nodes, given, cut), "")
    return {tensor: note for tensor, note in found.items() if tensor not in cut}


def _decoded(conds: Conds) -> dict[Tensor, str]:
    """The first tensors after each decoder that lie in no branch and in no loop."""
    nodes, users = conds.nodes, consumers(conds.nodes)
    frames, found = find_frames(nodes), dict[Tensor, str]()
    pending = [
        (Tensor(node.name, port), node.op)
        for node in nodes.values()
        if node.op in DECODERS
        for port in range(len(output_dtypes(node) or ()))
    ]
    seen = {tensor for tensor, _ in pending}
    for tensor, decoder in pending:
        node = nodes[tensor.node]
        dtype = input_dtype(nodes, tensor)
        is_inner = conds.guards[node.name] or node.name in frames
        if not (is_inner or dtype == "variant" or is_flow(nodes, node)):
            found |= {tensor: decoder} if dtype in SUPPORTED else {}
            continue
        fresh = [t for user in users[node.name] for t in _passed_on(user, tensor)]
        pending += [(t, decoder) for t in fresh if t not in seen]
        seen.update(fresh)
    return found


def _passed_on(user: TfNode, tensor: Tensor) -> list[Tensor]:
    if user.op == "IdentityN":
        return [Tensor(user.name, i) for i, t in enumerate(user.inputs) if t == tensor]
    if tensor not in user.inputs or "ArraySize" in user.op:
        return []
    return [Tensor(user.name, port) for port in range(1 + (user.op in SWITCHES))]


def _ways_in(
    nodes: Nodes, given: Collection[Tensor], cut: Collection[Tensor]
) -> list[Tensor]:
    """Named placeholders whose default is the input pipeline, or that alone take data."""
    piped: set[str] = set()
    after_given: set[str] = set()
    for node in forward_order(nodes):
        sources = [tensor.node for tensor in node.inputs]
        if node.op in (FEEDERS - PLACEHOLDERS) | DECODERS:
            piped.add(node.name)
        elif node.op not in MEASURES and not piped.isdisjoint(sources):
            # A placeholder after a layer is a shortcut for cached features.
            ends = _is_way_in(node) or re.search("Conv|MatMul", node.op)
            piped.update([] if ends else [node.name])
        if any(t in given or t.node in after_given for t in node.inputs):
            after_given.add(node.name)
    named = [n for n in nodes.values() if _is_way_in(n) and n.name not in after_given]
    feeders = (Tensor(name) for name, node in nodes.items() if node.op in FEEDERS)
    if given or any(tensor not in cut for tensor in feeders):
        return [Tensor(n.name) for n in named if n.inputs[0].node in piped]
    return [Tensor(node.name) for node in named if node.attrs.get("shape")]


def _is_way_in(node: TfNode) -> bool:
    if node.op != "PlaceholderWithDefault" or not node.inputs:
        return False
    return node.attrs.get("dtype") in SUPPORTED and is_named(node)


def drawn_inputs(nodes: Nodes, used: Collection[Tensor]) -> dict[Tensor, str]:
    """For a generator that is fed nothing, the first noise that it draws."""
    names = {tensor.node for tensor in used}
    for node in forward_order(nodes):
        if node.name in names and is_random(node.op):
            # tf.random scales and shifts the op's result, in a node named as its scope.
            scope = node.name.rpartition("/")[0]
            tensor = Tensor(scope if scope in names else node.name)
            return {tensor: f"The graph draws {tensor} itself. The module takes it."}
    return {}
