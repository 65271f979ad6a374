"""What `inspect` prints."""

import dataclasses
import json

from tf2torch.contracts.inspection import Inspection
from tf2torch.contracts.record import FORMAT_VERSION, Port
from tf2torch.reporting.summary import bullets, counted, section, shape_text
from tf2torch.reporting.terminal import one_line, table

MOST_LAYERS = 300
MOST_NODES_NAMED = 4
MODES = {
    "both": "training and inference",
    "training": "training only",
    "inference": "inference only",
}


def inspection_json(inspection: Inspection) -> str:
    facts = {"format_version": FORMAT_VERSION, **dataclasses.asdict(inspection)}
    return json.dumps(facts, indent=2, default=str)


def inspection_summary(inspection: Inspection) -> str:
    modes = f"; {MODES[inspection.modes]}" if inspection.modes else ""
    signatures = [
        (key, "shown here" if key == inspection.signature else "")
        for key in inspection.signatures
    ]
    switches = [
        (each.tensor, f"becomes {each.becomes}") for each in inspection.mode_switches
    ]
    obstacle = inspection.obstacle.splitlines() if inspection.obstacle else []
    command = [inspection.command] if inspection.command else []
    return "\n".join(
        [
            one_line(inspection.source),
            one_line(
                f"  {inspection.format}, {inspection.written_by}; {counted(inspection.nodes, 'node')}{modes}"
            ),
            *section("Signatures", table(signatures)),
            *section("Raw inputs, for Features", _ports(inspection.raw_inputs)),
            *section("Inputs, in TensorFlow's layout", _ports(inspection.inputs)),
            *section("Outputs", _ports(inspection.outputs)),
            *section("Candidates for --outputs, best first", _candidates(inspection)),
            *section("Mode switches", table(switches)),
            *section(
                f"Layers, in PyTorch's layout ({counted(inspection.trainable, 'trainable value')})",
                _layers(inspection),
            ),
            *section("Unsupported", _unsupported(inspection)),
            *section(
                "Notes", bullets([" ".join(note.split()) for note in inspection.notes])
            ),
            *section(
                "It cannot be converted", [f"  {one_line(line)}" for line in obstacle]
            ),
            *section("To convert it", [f"  {one_line(line)}" for line in command]),
        ]
    )


def _ports(ports: list[Port]) -> list[str]:
    return table([(port.tensor, port.dtype, shape_text(port.shape)) for port in ports])


def _candidates(inspection: Inspection) -> list[str]:
    return table(
        [
            (each.tensor, "chosen" * each.chosen, each.reason)
            for each in inspection.candidates
        ]
    )


def _layers(inspection: Inspection) -> list[str]:
    shown = inspection.layers[:MOST_LAYERS]
    width = max((len(f"{layer.parameters:,}") for layer in shown), default=0)
    lines = table(
        [
            (
                layer.name,
                layer.kind,
                shape_text(layer.shape),
                f"{layer.parameters:{width},}",
                layer.tensor or "",
            )
            for layer in shown
        ]
    )
    if more := len(inspection.layers) - len(shown):
        lines.append(f"  and {more:,} more, which --json lists")
    return lines


def _unsupported(inspection: Inspection) -> list[str]:
    rows = []
    for problem in inspection.unsupported:
        more = len(problem.nodes) - MOST_NODES_NAMED
        names = ", ".join(problem.nodes[:MOST_NODES_NAMED]) + (
            f" and {more} more" if more > 0 else ""
        )
        rows.append(
            (
                problem.op,
                f"at {names}" + (f": {problem.reason}" if problem.reason else ""),
            )
        )
    return table(rows)
