"""Refuse a graph, with the ways forward that have been tried and found to work."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import replace

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.frontend.build import Lifted, choose_subject, lift
from tf2torch.frontend.cuts import Cut, possible_cuts, trained_weights
from tf2torch.ir.graph import in_order
from tf2torch.sources.own.ops import function_to_fill_in

MOST_NAMED = 4
MOST_CUTS = 2


def refusal(lifted: Lifted, options: Options, can_stub: bool = True) -> Refusal:
    lines = ["These nodes cannot be converted:"]
    for problem in lifted.problems:
        names = ", ".join(map(repr, problem.nodes[:MOST_NAMED]))
        if len(problem.nodes) > MOST_NAMED:
            names += f" and {len(problem.nodes) - MOST_NAMED} more"
        lines.append(f"  {problem.op} at {names}: {problem.reason}")
    lines.append("Ways forward:")
    for _, cut in zip(range(MOST_CUTS), working_cuts(lifted, options)):
        begins = ["--inputs", *cut.inputs] if cut.inputs != options.inputs else []
        ends = ["--outputs", *cut.outputs] if cut.outputs != options.outputs else []
        how = " and ".join(["begin after"] * bool(begins) + ["end before"] * bool(ends))
        lines.append(f"  {how} them with {shlex.join(begins + ends)}")
    lines.append(
        "  convert the rest with --allow-unsupported, and fill in the stubs"
        if can_stub
        else "  choose --inputs and --outputs that avoid the loop, which no stub can stand for"
    )
    if functions := _functions_to_fill_in(lifted):
        lines += ["  write each op in PyTorch, in a file that you give to --code:", ""]
        heading = ["import tf2torch", "import torch", "from torch import Tensor"]
        lines += [f"    {line}".rstrip() for line in (*heading, *functions)]
    # Op names and tensor names come from the file, and must not start lines of their own.
    text = "\n".join(line.replace("\n", "\\n") for line in lines)
    causes = dict.fromkeys(f"the op {problem.op}" for problem in lifted.problems)
    return Refusal(text, causes=tuple(causes))


def _functions_to_fill_in(lifted: Lifted) -> list[str]:
    subject, lines = lifted.subject, []
    nodes = {each.op: subject.nodes.get(each.nodes[0]) for each in lifted.problems}
    for op, node in list(nodes.items())[:MOST_NAMED]:
        is_structure = op in subject.ops and subject.ops[op].lift is None
        if node and not is_structure and op not in subject.model.own_ops:
            function = function_to_fill_in(node, subject.nodes)
            lines += ["", *function] if function else []
    return lines


def working_cuts(lifted: Lifted, options: Options) -> Iterator[Options]:
    """Options under which every node lifts, and every trained weight is still used."""
    wanted, tried = _weights(lifted), [options]
    for cut in possible_cuts(lifted.graph):
        if (trial := _with_cut(lifted, options, cut)) in tried:
            continue
        tried.append(trial)
        try:
            rest = lift(choose_subject(lifted.subject.model, trial))
        except Refusal:
            continue
        if not rest.problems and _weights(rest) >= wanted:
            yield trial


def _weights(lifted: Lifted) -> set[str]:
    return {w.label for w in trained_weights(in_order([lifted.graph.result]))}


def _with_cut(lifted: Lifted, options: Options, cut: Cut) -> Options:
    graph, endpoints = lifted.graph, lifted.subject.endpoints
    keys = {y: each.key for y, each in zip(graph.outputs, endpoints.outputs)}
    outputs = [keys.get(y) or y.tensors[0] for y in cut.outputs]
    inputs = [x.tensors[0] for x in cut.inputs]
    # The user's own inputs stay, as far as the rest reads them.
    needed, pending = set(cut.inputs), [*(cut.outputs or graph.outputs)]
    for value in pending:
        if value not in needed:
            needed.add(value)
            pending += value.node.operands
    own = [text for text, x in zip(options.inputs, graph.inputs) if x in needed]
    return replace(
        options,
        inputs=(*own, *inputs) if inputs else options.inputs,
        outputs=tuple(dict.fromkeys(outputs)) or options.outputs,
    )
