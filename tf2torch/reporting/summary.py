"""The few lines that `convert` and `verify` print."""

import math
from collections.abc import Sequence

from tf2torch.contracts.record import Port
from tf2torch.contracts.results import Conversion
from tf2torch.contracts.verification import Comparison, Verification
from tf2torch.reporting.terminal import one_line, table

MOST_ROWS = 12
CHECKS = {
    "eval": "eval mode",
    "sizes": "other sizes",
    "train": "train mode",
    "gradients": "gradients",
    "trainer": "the Trainer's steps",
}
NOUNS = {"dropout": "dropout rate", "change": "weight change", "draws": "random draw"}


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def torch_shape(port: Port) -> list[int | str | None] | None:
    if port.shape is None or port.permutation is None:
        return port.shape
    return [port.shape[axis] for axis in port.permutation]


def counted(count: int, noun: str) -> str:
    return (
        f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
    )


def error_text(comparison: Comparison) -> str:
    if comparison.error is None:
        return comparison.detail
    if comparison.error == 0:
        return "equal"
    if comparison.discrete:
        return f"{comparison.error:.2%} of the values differ"
    return f"error {comparison.error:.1e}"


def section(title: str, lines: Sequence[str]) -> list[str]:
    return [title, *lines] if lines else []


def bullets(items: Sequence[str]) -> list[str]:
    return [f"  - {one_line(item)}" for item in items]


def conversion_summary(conversion: Conversion) -> str:
    trainable = sum(math.prod(w.shape) for w in conversion.weights if w.trainable)
    layers, values = counted(len(conversion.layers), "layer"), counted(
        trainable, "trainable value"
    )
    lines = [
        one_line(
            f"Converted {conversion.source} ({conversion.format}, {conversion.written_by})"
        ),
        f"  class {conversion.class_name}: {layers}, {values}",
        one_line(f"  wrote {', '.join(map(str, conversion.files))}"),
        *section("Raw inputs, for Features", _port_table(conversion.raw_inputs)),
        *section("Inputs", _port_table(conversion.inputs)),
        *section("Outputs", _port_table(conversion.outputs)),
        *section("Strings, from Features.decode", _port_table(conversion.decoded)),
        *section("Trainer inputs", _port_table(conversion.training_inputs)),
        *section("Notes", bullets(conversion.notes)),
        *section("Known differences from TensorFlow", bullets(conversion.differences)),
    ]
    if conversion.verification is None:
        return "\n".join([*lines, "Result: not verified, as --no-verify was given"])
    return "\n".join([*lines, verification_summary(conversion.verification)])


def verification_summary(verification: Verification) -> str:
    verdict = {
        "verified": "verified against TensorFlow",
        "differs": "differs from TensorFlow",
        "not verified": "not verified",
    }[verification.status]
    reason = f": {verification.reason}" if verification.reason else ""
    return "\n".join(
        [
            one_line(f"Result: {verdict}{reason}"),
            *table(_comparison_rows(verification)),
            *bullets(checked(verification)),
            *bullets([f"Ran on {trial}." for trial in verification.trials]),
            *bullets(verification.notes),
        ]
    )


def checked(verification: Verification) -> list[str]:
    """A sentence on what was compared and agreed, and with what, if anything was run."""
    if not verification.reference:
        return []
    if not verification.checks:
        return [f"Compared with {verification.reference}."]
    *others, last = (CHECKS[check] for check in verification.checks)
    listed = f"{', '.join(others)} and {last}" if others else f"only {last}"
    return [f"Checked {listed} against {verification.reference}."]


def _port_table(ports: Sequence[Port]) -> list[str]:
    return table(
        [(p.name, p.dtype, shape_text(torch_shape(p)), p.tensor) for p in ports]
    )


def _comparison_rows(verification: Verification) -> list[tuple[str, str, str]]:
    """A row for each output, and one for the worst of each other kind."""
    groups: dict[tuple[str, bool], list[Comparison]] = {}
    for each in verification.comparisons:
        groups.setdefault((each.subject, each.training), []).append(each)
    rows = []
    for (subject, training), group in groups.items():
        mode = " (train mode)" if training and subject in ("output", "layer") else ""
        if subject == "output" and len(group) <= MOST_ROWS:
            rows += [
                (each.name + mode, error_text(each), _remark(each)) for each in group
            ]
            continue
        failed = [each for each in group if not each.agrees]
        shown = failed[0] if failed else max(group, key=lambda each: each.error or 0)
        noun = NOUNS.get(subject, subject)
        remark = (
            f"in {shown.name}: {shown.detail}" if shown.error and shown.detail else ""
        )
        if failed:
            remark = f"{len(failed)} wrong, first {shown.name}"
        bound = "" if failed or not shown.error else " at most"
        rows.append(
            (counted(len(group), noun) + mode, error_text(shown) + bound, remark)
        )
    return rows


def _remark(comparison: Comparison) -> str:
    if not comparison.agrees:
        return "wrong"
    return "" if comparison.informative else "proves nothing on this input"
