"""Write the module's file."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.contracts.record import Port, Record
from tf2torch.emit.classes import Interface, write_classes
from tf2torch.emit.render import render_python
from tf2torch.modules.steps import Body, flat_steps


@dataclass(frozen=True)
class Provenance:
    """What the docstring says besides the inputs and outputs."""

    source: str
    written_by: str
    remarks: Sequence[str]


def module_source(body: Body, record: Record, provenance: Provenance) -> str:
    arguments = dict(zip(body.arguments, (port.name for port in record.inputs)))
    ending = body.steps[-1]
    values = [ending.operands[slot.position] for slot in ending.outline]
    fields = [port.name for port in record.outputs] if len(values) > 1 else []
    outputs_class = (
        "" if not fields else "Results" if record.class_name == "Outputs" else "Outputs"
    )
    interface = Interface(
        record.class_name, arguments, dict(zip(values, fields)), outputs_class
    )
    rows = port_table([*record.inputs, *record.outputs])
    loader = (
        "safetensors.torch.load_file"
        if str(record.weights).endswith(".safetensors")
        else "torch.load"
    )
    return render_python(
        "net.py.jinja",
        extras=["tune"] * bool(body.setup),
        is_traced=not any(s.op and s.op.data_dependent for s in flat_steps(body)),
        source=provenance.source,
        written_by=provenance.written_by,
        loading=record.weights and f'{loader}("{record.weights}")',
        tables=[
            ("Inputs", rows[: len(arguments)]),
            ("Outputs", rows[len(arguments) :]),
        ],
        remarks=[
            line for remark in provenance.remarks for line in textwrap.wrap(remark, 88)
        ],
        classes=write_classes(body, interface),
        outputs_class=outputs_class,
        fields=fields,
    )


def _row(port: Port) -> list[str]:
    shape = port.shape
    if shape and port.permutation:
        shape = [shape[axis] for axis in port.permutation]
    sizes = ", ".join("?" if size is None else str(size) for size in shape or ())
    return [
        port.name,
        port.dtype,
        "any rank" if shape is None else f"[{sizes}]",
        port.tensor,
    ]


def port_table(ports: Sequence[Port]) -> list[str]:
    rows = [_row(port) for port in ports]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["    " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
