"""Check that the weights fit the variables that a conversion needs."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.model import TfModel

_MOST_LISTED = 8
_PART = (
    "If they are those of its first layers, leave out --outputs to convert that part.\n"
)


def check_weights(model: TfModel, node_names: Iterable[str]) -> None:
    """Refuse unless each variable node has a value that can be read and has its shape."""
    needed = {(v := model.variables[name]).key: v for name in sorted(node_names)}
    if not needed:
        return
    if model.weights is None:
        raise Refusal(
            f"The network has {len(needed)} variables, and no weights were found for them. "
            + (f"{model.weights_problem} " if model.weights_problem else "")
            + "Give them with --checkpoint PATH, or convert the architecture alone with --no-weights."
        )
    faults = []
    for key, variable in needed.items():
        if not variable.stored:
            faults.append(f"{key!r} {list(variable.shape)} is missing")
            continue
        value, shape = model.weights[key], variable.whole_shape or variable.shape
        if value.shape != shape:
            faults.append(
                f"{key!r} is {list(shape)} in the graph and {list(value.shape)} in the weights"
            )
        elif value.dtype.name != variable.dtype and value.dtype != object:
            faults.append(
                f"{key!r} is {variable.dtype} in the graph and {value.dtype} in the weights"
            )
    if faults:
        missing = [key for key, variable in needed.items() if not variable.stored]
        part = _PART if 0 < len(missing) < len(needed) else ""
        raise Refusal(
            f"The weights in {model.weights_path} do not fit {len(faults)} of the network's {len(needed)} variables:\n"
            f"{_listed(faults)}{_unused_names(model, missing)}{part}"
            "Give this network's own weights with --checkpoint PATH, or convert the architecture alone with --no-weights."
        )


def _unused_names(model: TfModel, missing: Sequence[str]) -> str:
    used = {variable.key for variable in model.variables.values()}
    unused = [key for key in model.weights or () if key not in used]
    if not missing or not unused:
        return ""
    nearest = difflib.get_close_matches(missing[0], unused[:5000], _MOST_LISTED, 0)
    return f"Names in the weights that the graph does not have:\n{_listed([repr(key) for key in nearest])}"


def _listed(lines: Sequence[str]) -> str:
    shown = list(lines[:_MOST_LISTED])
    if len(lines) > len(shown):
        shown.append(f"and {len(lines) - len(shown)} more")
    return "".join(f"  {line}\n" for line in shown)
