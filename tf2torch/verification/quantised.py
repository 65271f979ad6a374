"""Compare a module that rounds with the integer kernels of the TFLite interpreter.

One value that rounds the other way moves many in the layers after it, so the outputs
alone say little. Each Quantizer is compared in steps of its grid, and then hands on the
interpreter's values, so that the next one is judged on the same input.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tf2torch.contracts.verification import Comparison, Verification
from tf2torch.sources.model import TfModel
from tf2torch.sources.originals import Arrays
from tf2torch.sources.tflite.running import Interpreted
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.tfgraph.traits import is_random
from tf2torch.verification import samples
from tf2torch.verification.generated import Script, as_tensor
from tf2torch.verification.measure import distance, is_informative, observe
from tf2torch.verification.observations import Inputs, LayerCall
from tf2torch.verification.process import ReferenceProcess, TensorFlowError

if TYPE_CHECKING:
    from torch import nn

TOLERANCE = 1e-4  # of an output, once the last rounding before it is the interpreter's
_TITLE = "the TFLite interpreter"


def without_rounding(module: nn.Module) -> nn.Module:
    """The twin that the float graph is compared with."""
    if "quantize" not in inspect.signature(type(module)).parameters:
        return module
    smooth = type(module)(quantize=False)
    smooth.load_state_dict(module.state_dict())
    return smooth


def compare_in_steps(
    smooth: Verification,
    model: TfModel,
    script: Script,
    module: nn.Module,
    data: Inputs | None,
    process: ReferenceProcess,
) -> Verification:
    """`smooth` is what the module gave without rounding, against the float graph."""
    assert isinstance(model.in_integers, Interpreted) and model.signature
    keys = {name: key for key, name in model.signature.inputs.items()}
    if {port.graph_tensor for port in script.record.inputs} != keys.keys():
        note = f"The graph stood in for {_TITLE}, with no rounding: the module has other inputs."
        return dataclasses.replace(smooth, notes=[*smooth.notes, note])
    if any(is_random(node.op) for node in model.graph.node):
        reason = f"{_TITLE} cannot be given the module's random numbers"
        return dataclasses.replace(
            smooth, status="not verified", reason=reason, checks=[]
        )
    calls = [data] if data else _made_up(model.in_integers, script, keys)
    named = [keys[port.graph_tensor] for port in script.record.inputs]
    try:
        wanted = process.call(model.in_integers, [dict(zip(named, x)) for x in calls])
    except TensorFlowError as error:
        reason = f"{_TITLE} cannot run the file: {error}"
        return dataclasses.replace(
            smooth, status="not verified", reason=reason, checks=[]
        )

    steps = _Steps(model, model.in_integers, script)
    led, free = copy.deepcopy(module).eval(), copy.deepcopy(module).eval()
    for inputs, (outputs, rounded) in zip(calls, wanted):
        with steps.leading(led, rounded):
            steps.compare_outputs(_run(led, script, inputs), outputs, rounded)
        steps.measure_drift(_run(free, script, inputs), outputs, rounded)
    return steps.verdict(smooth)


def _made_up(file: Interpreted, script: Script, keys: dict[str, str]) -> list[Inputs]:
    """Inputs of each spread, and one that spans the grids that they are rounded to."""
    record, rng = script.record, np.random.default_rng(0)
    sizes = samples.size_choices(record)[0]
    calls = [samples.made_up_inputs(record, sizes, s, rng) for s in samples.SPREADS[:3]]
    for position, port in enumerate(record.inputs):
        if ends := file.ranges.get(keys[port.graph_tensor]):
            shape = calls[-1][position].shape
            calls[-1][position] = rng.uniform(*ends, shape).astype(np.float32)
    return calls


def _run(module: nn.Module, script: Script, inputs: Inputs) -> list[Any]:
    import torch

    ports = script.record.inputs
    with torch.no_grad():
        results = module(*(_held(x, p.permutation) for p, x in zip(ports, inputs)))
    listed = results if isinstance(results, tuple) else [results]
    return [_array(y, p.permutation) for p, y in zip(script.record.outputs, listed)]


def _held(array: Any, permutation: Sequence[int] | None) -> Any:
    return as_tensor(array.transpose(permutation) if permutation else array)


def _array(tensor: Any, permutation: Sequence[int] | None) -> Any:
    array = tensor.numpy(force=True)
    return array.transpose(np.argsort(permutation)) if permutation else array


class _Steps:
    def __init__(self, model: TfModel, file: Interpreted, script: Script) -> None:
        assert model.signature is not None
        self._keys = {name: key for key, name in model.signature.outputs.items()}
        self._file, self._script = file, script
        self._found: dict[tuple[str, str], Comparison] = {}  # the worst of each value
        self._worst_layer = 0.0
        self._drift: dict[str, float] = defaultdict(float)  # in steps, by output

    def _keep(self, found: Comparison) -> None:
        def badness(each: Comparison) -> tuple[bool, float]:
            return not each.agrees, each.error or 0

        key = found.subject, found.name
        self._found[key] = max(self._found.get(key, found), found, key=badness)

    @contextlib.contextmanager
    def leading(self, module: nn.Module, rounded: Arrays) -> Iterator[None]:
        """While the module runs, each Quantizer gives the interpreter's values."""
        layers = dict(module.named_modules())
        with contextlib.ExitStack() as hooks:
            for row in self._script.layers:
                node = Tensor.parse(row.tensor or "").node
                if node in rounded and row.path in layers:
                    hook = self._hook(row, node, rounded[node])
                    hooks.enter_context(layers[row.path].register_forward_hook(hook))
            yield

    def _hook(self, row: LayerCall, node: str, want: Any) -> Any:
        rounding = self._file.roundings[node]

        def lead(layer: nn.Module, arguments: Any, result: Any) -> Any:
            got, step = _array(result, row.permutation), rounding.grid.scale
            error, detail, steps = None, f"shape {got.shape}, not {want.shape}", np.inf
            if got.shape == want.shape:
                steps = round(
                    np.nan_to_num(np.abs(got - want).max(initial=0) / step, nan=1e9), 1
                )
                error = distance(observe(got), observe(want))
                detail = f"{steps:g} steps of its grid, where {rounding.most_steps} are allowed"
                levels = np.nan_to_num(got) / step
                if np.abs(levels - levels.round()).max(initial=0) > 0.05:
                    detail, steps = "its values are not on the file's grid", np.inf
            self._worst_layer = max(self._worst_layer, steps)
            tolerance = rounding.most_steps * step / (np.abs(want).max(initial=0) or 1)
            self._keep(
                Comparison(
                    *("layer", row.path, row.tensor or "", error, float(tolerance)),
                    agrees=bool(steps <= rounding.most_steps),
                    informative=is_informative(observe(want)),
                    detail=detail,
                )
            )
            return result if error is None else _held(want, row.permutation)

        return lead

    def _wanted(self, outputs: Arrays, rounded: Arrays) -> Iterator[tuple[int, Any]]:
        for position, port in enumerate(self._script.record.outputs):
            node = Tensor.parse(port.graph_tensor).node
            want = outputs.get(self._keys.get(port.graph_tensor, ""), rounded.get(node))
            if want is not None:
                yield position, want

    def compare_outputs(self, got: list[Any], outputs: Arrays, rounded: Arrays) -> None:
        for position, want in self._wanted(outputs, rounded):
            port, wanted = self._script.record.outputs[position], observe(want)
            error = distance(observe(got[position]), wanted)
            self._keep(
                Comparison(
                    *("output", port.name, port.tensor, error, TOLERANCE),
                    agrees=error is not None and error <= TOLERANCE,
                    discrete=wanted.discrete,
                    informative=is_informative(wanted),
                    detail="another shape or dtype" * (error is None),
                )
            )

    def measure_drift(self, got: list[Any], outputs: Arrays, rounded: Arrays) -> None:
        for position, want in self._wanted(outputs, rounded):
            port = self._script.record.outputs[position]
            step = self._file.output_steps.get(self._keys.get(port.graph_tensor, ""))
            if step and got[position].shape == want.shape:
                steps = float(np.abs(got[position] - want).max(initial=0) / step)
                self._drift[port.name] = max(self._drift[port.name], steps)

    def verdict(self, smooth: Verification) -> Verification:
        found, notes = list(self._found.values()), list(smooth.notes)
        count = sum(each.subject == "layer" for each in found)
        wrong = next((each for each in found if not each.agrees), None)
        if wrong is None:
            notes.append(
                f"Given the interpreter's values before it, each of {count} rounded tensors was within {_steps(self._worst_layer)}."
            )
            notes += [
                f"Run on its own, the module's {name} was within {_steps(steps)} of the interpreter's."
                for name, steps in self._drift.items()
            ]
        kept = [c for c in smooth.comparisons if (c.subject, c.name) not in self._found]
        result = dataclasses.replace(
            smooth, comparisons=[*found, *kept], notes=notes, reference=_TITLE
        )
        if wrong is None:
            return result
        how = (
            wrong.detail or f"error {wrong.error:.1e}, where {TOLERANCE:.0e} is allowed"
        )
        reason = f"{wrong.subject} {wrong.name} (TFLite's {wrong.tensor}): {how}"
        return dataclasses.replace(result, status="differs", reason=reason, checks=[])


def _steps(steps: float) -> str:
    return f"{steps:.0f} quantisation step{'s' * (round(steps) != 1)}"
