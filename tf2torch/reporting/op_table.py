"""The page of supported ops: `python -m tf2torch.reporting.op_table > docs/ops.md`."""

from __future__ import annotations

import sys
from collections import defaultdict

from tf2torch.ops.out_of_scope import FAMILIES
from tf2torch.ops.registry import registry

_INTRODUCTION = """\
# Supported ops

tf2torch converts {count} TensorFlow ops. A test compares each with TensorFlow or,
where today's TensorFlow cannot run the op on a CPU, with other code that does its work.
[Features](features.md#ops) lists the further ops on strings, tables and `tf.Example`.
This page is generated from the registry by `python -m tf2torch.reporting.op_table > docs/ops.md`.

These limits hold for every op:

- Tensors are bool, uint8, signed integers, floats or complex numbers.
- An axis is a constant, except in reductions and `Transpose`. A size may be computed at run time.
- A node that sets an attribute the converter does not understand is refused.
"""
_OUT_OF_SCOPE = """\
## Out of scope

Any other op is refused by name, with the nearest tensors to cut at. Queues and iterators
are not converted: their outputs become inputs.

| An op that | Such as |
| --- | --- |"""


def op_table() -> str:
    families: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    # The others are written by tf2torch itself, and no file holds them.
    ops = {op: own for op, own in registry().items() if not op.startswith("tf2torch>")}
    for op, entry in sorted(ops.items()):
        title = entry.family.rpartition(".")[2].replace("_", " ").capitalize()
        families[title][entry.limits].append(op)
    lines = [_INTRODUCTION.format(count=len(ops))]
    for title, by_limits in sorted(families.items()):
        lines += [f"## {title}", "", "| Ops | Limits |", "| --- | --- |"]
        lines += [
            f"| {_names(ops)} | {limits} |" for limits, ops in sorted(by_limits.items())
        ]
        lines.append("")
    lines.append(_OUT_OF_SCOPE)
    lines += [
        f"| {family.does} | {_names(family.examples.split())} |" for family in FAMILIES
    ]
    return "\n".join(lines) + "\n"


def _names(ops: list[str]) -> str:
    return ", ".join(f"`{op}`" for op in ops)


if __name__ == "__main__":
    sys.stdout.write(op_table())
