"""Run a generated Trainer beside TensorFlow's own training step."""

from __future__ import annotations

import functools
import re
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf2torch.contracts.record import TrainingStep
from tf2torch.contracts.verification import Unverifiable, Verification, WrongInterface
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.nodes import output_dtypes
from tf2torch.verification import generated
from tf2torch.verification.generated import Script
from tf2torch.verification.measure import Precision, coarsest_precision
from tf2torch.verification.process import ReferenceProcess, TensorFlowError
from tf2torch.verification.trainer.batches import Batches, Mould
from tf2torch.verification.trainer.judging import Judge, Judgement
from tf2torch.verification.trainer.keras_steps import keras_steps
from tf2torch.verification.trainer.slots import SlotPlaces
from tf2torch.verification.trainer.steps import Arrays, TrainingGraph
from tf2torch.verification.trainer.tensorflow_run import Course, TensorFlowRun
from tf2torch.verification.trainer.torch_run import TorchRun
from tf2torch.verification.trainer.train_ops import graph_steps
from tf2torch.verification.trainer.verdict import conclude

if TYPE_CHECKING:
    from torch import nn

ROUNDS = 3
MOST_ROUNDS = 16  # for an optimiser that gathers several batches before it moves
REDRAWS = 2
# The first release recorded no steps, and named the loss only in this heading.
RELEASED_LOSS = re.compile(r"as TensorFlow did: .* on `(.+)`\.")


def compare_trainer(
    model: TfModel,
    script: Script,
    module_path: Path,
    module: nn.Module,
    weights: Arrays,
    process: ReferenceProcess,
    data: Path | None = None,
) -> Verification:
    """`module` is loaded, and stays as it is. Raises Unverifiable if no step can be taken."""
    path = module_path.with_name(f"{module_path.stem}_training.py")
    if not path.is_file():
        raise Unverifiable(f"there is no {path.name} beside {module_path.name}")
    state = _saved_state(path, script)
    graph = _training_graph(model, script, _recorded_steps(script, path), weights)
    reference = TensorFlowRun(process, graph, script.sources())
    try:
        run = TorchRun(
            module,
            _trainer_class(path),
            state,
            script,
            weights,
            SlotPlaces(script.recipes(), weights),
            reference.runnable.chance,
            process,
        )
        return _compare(reference, run, graph, data)
    except WrongInterface as fault:
        return Verification("differs", str(fault))
    except Exception as error:
        if (where := _where_raised(error, path)) is None:
            raise
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, MemoryError) or "can't allocate memory" in cause:
            raise Unverifiable(
                "there is not enough memory to run the Trainer"
            ) from None
        return Verification(
            "differs", f"{where} raised {type(error).__name__}: {cause:.300}"
        )


def _compare(
    reference: TensorFlowRun, run: TorchRun, graph: TrainingGraph, data: Path | None
) -> Verification:
    """Try kinds of batch until one gives steps that prove something."""
    nodes = reference.runnable.nodes.values()
    dtypes = (dtype for node in nodes for dtype in output_dtypes(node) or ())
    precision = coarsest_precision(dtypes)
    batches = Batches(run, reference.runnable.steps, data)
    obstacles, results, spent = list[str](), list[Verification](), set[str]()
    for mould in batches.moulds():
        if mould.spread.label in spent:
            continue
        take = functools.partial(_course, reference, batches, mould)
        if isinstance(course := take(), str):
            obstacles.append(course)
            continue
        judgement = _judged(run, course, precision, take)
        trial = batches.describe(mould, course.calls)
        results.append(conclude(judgement, course, graph, reference, trial))
        if results[-1].status != "not verified":
            return results[-1]
        spent.add(mould.spread.label)
    if results:
        return results[0]
    raise Unverifiable(f"{obstacles[0]}. Give a real batch, with its labels, to --data")


def _judged(
    run: TorchRun,
    course: Course,
    precision: Precision,
    redraw: Callable[[], Course | str],
) -> Judgement:
    """A fault shows on other batches too. A near tie that round-off flipped does not."""
    judgement = Judge(run, course, precision).judge()
    wrong, others = judgement.wrong(), list[Judgement]()
    for _ in range(REDRAWS if wrong else 0):
        if isinstance(again := redraw(), str):
            return judgement
        others.append(Judge(run, again, precision).judge())
        if wrong & others[-1].wrong():
            return judgement
    return judgement.retried(others)


def _course(reference: TensorFlowRun, batches: Batches, mould: Mould) -> Course | str:
    """TensorFlow's steps on fresh batches, or why they are of no use."""
    try:
        course = reference.take(batches.calls(mould, ROUNDS))
        if reference.only_gathered(course):
            course = reference.take(batches.calls(mould, MOST_ROUNDS))
    except TensorFlowError as error:
        return f"TensorFlow cannot run the train op on the batches tried: {error}"
    if not course.is_finite:
        return "TensorFlow's training gave NaN or infinity on the batches tried"
    return course


def _recorded_steps(script: Script, path: Path) -> list[TrainingStep]:
    if script.record.training_steps:
        return script.record.training_steps
    named = RELEASED_LOSS.search(path.read_text(encoding="utf-8", errors="replace"))
    loss = named[1] if named else script.options.loss or ""
    return [TrainingStep("step", loss, script.record.training_inputs)]


def _training_graph(
    model: TfModel, script: Script, recorded: list[TrainingStep], weights: Arrays
) -> TrainingGraph:
    if model.weights is None:  # slots and counters start as their initialisers say
        made_up = script.sources() | {
            variable.key for variable in model.variables.values() if variable.trainable
        }
        weights = {key: weights[key] for key in made_up if key in weights}
    if model.keras_training_config:
        return keras_steps(model, script.record, recorded[0], script.options, weights)
    return graph_steps(model, script.record, recorded, weights)


def _saved_state(path: Path, script: Script) -> dict[str, Any] | None:
    if script.options.no_weights:
        return None
    if not (saved := path.with_suffix(".pt")).is_file():
        raise Unverifiable(f"there is no {saved.name} beside {path.name}")
    return generated.read_state(saved)


def _trainer_class(path: Path) -> Any:
    if (found := getattr(generated.execute(path), "Trainer", None)) is None:
        raise WrongInterface(f"{path.name} has no class Trainer")
    return found


def _where_raised(error: Exception, path: Path) -> str | None:
    """The line of the Trainer's file that an exception came through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    if isinstance(error, SyntaxError) and error.filename == str(path):
        lines.append(error.lineno)
    return f"line {lines[-1]} of {path.name}" if lines else None
