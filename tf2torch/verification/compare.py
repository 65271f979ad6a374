"""Compare a generated module with TensorFlow running the model that it came from."""

from __future__ import annotations

import contextlib
import dataclasses
import traceback
import warnings
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.verification import (
    Comparison,
    Unverifiable,
    Verification,
    WrongInterface,
)
from tf2torch.sources.model import TfModel
from tf2torch.verification import samples
from tf2torch.verification.conduct import thawed_weights
from tf2torch.verification.features import (
    compare_vocabularies,
    features_path,
    take_raw_inputs,
)
from tf2torch.verification.generated import Script, load_module, made_state, read_state
from tf2torch.verification.graph import ReferenceGraph
from tf2torch.verification.judge import Judge, Judgement
from tf2torch.verification.process import (
    TRAINER_TIME_LIMIT_SECONDS,
    Killed,
    ReferenceProcess,
    TensorFlowError,
    reference_process,
)
from tf2torch.verification.quantised import compare_in_steps, without_rounding
from tf2torch.verification.reference import Reference, Weights
from tf2torch.verification.schedule import Schedule
from tf2torch.verification.trials import Trials
from tf2torch.verification.verdict import conclude, joined

if TYPE_CHECKING:
    from torch import nn


def verify_module(
    model: TfModel,
    module_path: Path,
    *,
    weights: Path | None = None,
    train: bool | None = None,
    data: Path | None = None,
    seconds: float | None = None,
) -> Verification:
    """Run both on the same inputs. The weight script beside the module says how.

    Train mode is compared unless `train` is False, and gradients too if it is True.
    `seconds` replaces the usual time limit.
    """
    script = Script(module_path)
    if script.options.for_inference and train:
        raise Refusal(
            "--train compares training behaviour, which --for-inference gave up. Leave --train out, or convert again without --for-inference."
        )
    take_raw_inputs(script, model, module_path)
    case = _Case(model, module_path, script, weights, train, data)
    if seconds is None and script.options.training:
        seconds = TRAINER_TIME_LIMIT_SECONDS
    try:
        with _plain_torch(), reference_process(seconds) as process:
            try:
                return case.compare(process)
            except Killed:
                process.start(fork=False)
                return case.compare(process)
    except (Unverifiable, TensorFlowError) as obstacle:
        return Verification("not verified", str(obstacle))
    except Refusal:
        raise
    except Exception as error:
        return _failure(error, module_path, script)


@contextlib.contextmanager
def _plain_torch() -> Iterator[None]:
    """PyTorch as it is in a fresh program, whatever the caller has set."""
    import torch

    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.get_default_device().type != "cpu":  # the context slows every op
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        torch.default_generator.manual_seed(0)
        yield


@dataclass(frozen=True)
class _Case:
    model: TfModel
    module_path: Path
    script: Script
    weights: Path | None
    train: bool | None
    data: Path | None

    def compare(self, process: ReferenceProcess) -> Verification:
        from tf2torch.verification.candidate import (
            Candidate,
            dropout_rates,
            with_fed_rates,
        )

        model, script, notes = self.model, self.script, list[str]()
        inputs = samples.read_inputs(self.data, script.record) if self.data else None
        module, source = _with_weights(
            model, self.module_path, script, self.weights, notes
        )
        if model.plain_graph:
            model = dataclasses.replace(model, graph=model.plain_graph())
        rounding = module
        if model.in_integers:
            module = without_rounding(module)
        modes, missed = self._modes(notes), {}
        dropping = with_fed_rates(module, script.record)
        try:
            graph = ReferenceGraph(model, script.record, modes, dropout_rates(dropping))
        except Unverifiable as obstacle:
            if self.train or len(modes) == 1:
                raise
            modes, missed = modes[:1], {"train mode": str(obstacle)}
            graph = ReferenceGraph(model, script.record, modes, dropout_rates(dropping))
        if self.train:
            source = _with_constants(model, source)
        reference = Reference(process, source, script, graph)
        candidate = Candidate(
            dropping, script, graph.draws, graph.scales, process.check_time
        )
        trials = Trials(Judge(reference, candidate, script), inputs)
        schedule = Schedule(trials, process, missed=missed)
        schedule.run(script.record, modes, gradients=bool(self.train))
        # A Trainer's steps show which weights train, and its optimiser may list others.
        if self.train is not False and not script.options.training:
            trials.judgements.append(Judgement(thawed_weights(module, script, model)))
        trials.judgements.append(Judgement(self._of_features(trials)))
        result = conclude(
            schedule, [*notes, *reference.notes], " and ".join(reference.titles)
        )
        if model.in_integers and result.status != "differs":
            result = compare_in_steps(result, model, script, rounding, inputs, process)
        why = missed.get("train mode") or missed.get("gradients")
        if why and result.status == "verified":
            if self.train:
                return dataclasses.replace(result, status="not verified", reason=why)
            reason = f"eval mode only. Train mode was not compared: {why}"
            result = dataclasses.replace(result, reason=reason)
        # A user who does not train may have deleted the Trainer.
        trainer = self.module_path.with_name(f"{self.module_path.stem}_training.py")
        has_trainer = script.options.training and (self.train or trainer.exists())
        if has_trainer and result.status != "differs":
            return joined(result, self._trainer(process, module, source))
        return result

    def _of_features(self, trials: Trials) -> list[Comparison]:
        record, features = self.script.record, self.script.features
        found = compare_vocabularies(self.model, record.vocabularies, self.module_path)
        if features and record.decoded:
            if self.data:
                inputs = samples.read_inputs(self.data, record)
            else:
                sizes = next(iter(trials.sizes.values()))
                inputs = samples.made_up_inputs(
                    record, sizes, trials.spread, trials.rng
                )
            found += features.compare_decoded(trials.reference, record, inputs)
        return found

    def _trainer(
        self, process: ReferenceProcess, module: nn.Module, weights: Weights
    ) -> Verification:
        from tf2torch.verification.trainer.compare import compare_trainer

        try:
            return compare_trainer(
                self.model,
                self.script,
                self.module_path,
                module,
                weights,
                process,
                self.data,
            )
        except Killed:
            raise
        except (Unverifiable, TensorFlowError) as obstacle:
            reason = f"the Trainer could not be compared: {obstacle}"
            return Verification("not verified", reason)

    def _modes(self, notes: list[str]) -> list[bool]:
        """Those to compare, with True for train mode."""
        modes, signature = self.script.record.modes, self.model.signature
        if self.script.options.for_inference:
            if modes == "training":
                notes.append(
                    "The graph was saved for training only, so TensorFlow ran it on its moving statistics."
                )
            return [False]
        if modes == "training":
            notes.append(
                "The graph was saved for training only, so it was compared in train mode."
            )
            return [True]
        # A converter that lost what sets the two traces apart would record one mode.
        if modes == "both" or (signature and signature.training_outputs):
            return [False] if self.train is False else [False, True]
        if self.train:
            notes.append(
                "The graph has no train mode, so gradients were compared in eval mode."
            )
        return [False]


def _with_weights(
    model: TfModel,
    module_path: Path,
    script: Script,
    weights: Path | None,
    notes: list[str],
) -> tuple[nn.Module, Weights]:
    """The loaded module, and the weights for TensorFlow's side."""
    module = load_module(module_path, script.record.class_name)
    source = model.weights
    if source is None:
        source = samples.made_up_weights(model, script.shapes())
        if source:
            notes.append(
                "There is no checkpoint, so both sides ran on the same made-up weights."
            )
    if weights is None and script.record.weights is not None:
        weights = module_path.parent / script.record.weights
    state = (
        read_state(weights)
        if weights
        else made_state(script, _with_constants(model, source))
    )
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:400]
        raise Refusal(
            f"{weights or script.path} does not fit {module_path}: {cause} Name the module's own weights with --weights."
        ) from None
    return module, source


def _with_constants(model: TfModel, weights: Weights) -> Weights:
    """All that the weight script's recipes read."""
    from tf2torch.templates.weights.reading_graph import read_constants

    if not model.constants_in_file or model.path is None:
        return weights
    if (form := model.weight_format).has_constants:
        own = form.read(model.path, *filter(None, [form.table]))
        return ChainMap(weights, own)  # type: ignore[arg-type]
    return ChainMap(weights, read_constants(model.path))  # type: ignore[arg-type]


def _failure(error: Exception, module_path: Path, script: Script) -> Verification:
    """What an exception says about the module, by where it was raised."""
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
    frames = traceback.extract_tb(error.__traceback__)
    if any(frame.filename == str(features_path(module_path)) for frame in frames):
        module_path = features_path(module_path)
    lines = [frame.lineno for frame in frames if frame.filename == str(module_path)]
    if isinstance(error, SyntaxError) and error.filename == str(module_path):
        lines.append(error.lineno)
    if isinstance(error, MemoryError) or "can't allocate memory" in cause:
        return Verification(
            "not verified", "there is not enough memory to run the module"
        )
    if isinstance(error, NotImplementedError) and script.options.allow_unsupported:
        return Verification(
            "not verified", f"the module has a stub to fill in: {error}"
        )
    if lines:
        return Verification(
            "differs", f"line {lines[-1]} of {module_path.name} raised {cause}"
        )
    if isinstance(error, WrongInterface):
        return Verification("differs", str(error))
    return Verification("not verified", f"the comparison itself failed with {cause}")
