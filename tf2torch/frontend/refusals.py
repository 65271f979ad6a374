"""Say what cannot be converted, and where the graph could be cut instead."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.inspection import Problem
from tf2torch.ir.dtypes import SUPPORTED
from tf2torch.ir.graph import Graph, Node, Value, in_order
from tf2torch.ops.control import Stub
from tf2torch.ops.out_of_scope import why_unsupported

MOST_NAMED = 4


def problems_of(graph: Graph, reasons: Mapping[Node, str]) -> list[Problem]:
    """The stubs that are in use, less those that only an earlier one has caused."""
    found: dict[tuple[str, str], list[str]] = {}
    behind: set[Node] = set()
    for node in graph.nodes():
        follows = any(value.node in behind for value in node.inputs)
        if follows or isinstance(node.op, Stub):
            behind.add(node)
        if isinstance(node.op, Stub) and not (follows and reasons[node]):
            found.setdefault((node.op.op, reasons[node]), []).append(node.name)
    return [
        Problem(op, reason or why_unsupported(op), names)
        for (op, reason), names in sorted(found.items())
    ]


def refusal(
    graph: Graph, problems: Sequence[Problem], can_stub: bool = True
) -> Refusal:
    lines = ["These nodes cannot be converted:"]
    for problem in problems:
        names = ", ".join(map(repr, problem.nodes[:MOST_NAMED]))
        if len(problem.nodes) > MOST_NAMED:
            names += f" and {len(problem.nodes) - MOST_NAMED} more"
        lines.append(f"  {problem.op} at {names}: {problem.reason}")
    lines.append("Ways forward:")
    before, after = cut_points(graph)
    kept = _sound_outputs(graph)
    if kept and len(kept) < len(graph.outputs):
        _, start = _cut_points(in_order(value.node for value in kept), kept)
        flags = [*(["--inputs", *start] if start else []), "--outputs", *_names(kept)]
        lines.append(f"  leave out the outputs that need them with {shlex.join(flags)}")
        after = []
    if after:
        lines.append(f"  begin after them with --inputs {shlex.join(after)}")
    if before:
        lines.append(f"  end before them with --outputs {shlex.join(before)}")
    lines.append(
        "  convert the rest with --allow-unsupported, and fill in the stubs"
        if can_stub
        else "  choose --inputs and --outputs that avoid the loop, which no stub can stand for"
    )
    # Op names and tensor names come from the file, and must not start lines of their own.
    return Refusal(
        "\n".join(line.replace("\n", "\\n") for line in lines),
        causes=tuple(dict.fromkeys(f"the op {each.op}" for each in problems)),
    )


def cut_points(graph: Graph) -> tuple[list[str], list[str]]:
    """The tensors just before the first stubs, and just after the last."""
    return _cut_points(graph.nodes(), graph.outputs)


def _sound_outputs(graph: Graph) -> list[Value]:
    """The outputs whose only stubs, if any, come before the first weight is used."""
    weighted: set[Node] = set()
    spoilt: set[Node] = set()
    for node in graph.nodes():
        if any(
            x.node in weighted or (x.weight and x.weight.trainable) for x in node.inputs
        ):
            weighted.add(node)
        is_late_stub = isinstance(node.op, Stub) and node in weighted
        if is_late_stub or any(x.node in spoilt for x in node.inputs):
            spoilt.add(node)
    return [y for y in graph.outputs if y.node not in spoilt and y.dtype in SUPPORTED]


def _cut_points(nodes: list[Node], outputs: list[Value]) -> tuple[list[str], list[str]]:
    stubs = {node for node in nodes if isinstance(node.op, Stub)}
    behind, ahead = set(stubs), set(stubs)
    for node in nodes:
        if any(value.node in behind for value in node.inputs):
            behind.add(node)
    for node in reversed(nodes):
        if node in ahead:
            ahead.update(value.node for value in node.inputs)
    before = [
        x
        for n in nodes
        if n in stubs
        for x in n.inputs
        if x.node not in behind and x.node.inputs
    ]
    after = [
        x
        for n in nodes
        if n not in ahead
        for x in n.inputs
        if x.node in ahead and x.node in behind
    ]
    return _names(before), _names(x for x in after if x not in outputs)


def _names(values: Iterable[Value]) -> list[str]:
    usable = (value for value in values if value.tensors and value.dtype in SUPPORTED)
    return list(dict.fromkeys(value.tensors[0] for value in usable))[:8]
