"""Compare a generated module with TensorFlow running the model that it came from."""

from __future__ import annotations

import traceback
import warnings
from collections import ChainMap
from pathlib import Path
from typing import TYPE_CHECKING

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.verification import Unverifiable, Verification, WrongInterface
from tf2torch.sources.model import TfModel
from tf2torch.verification import samples
from tf2torch.verification.generated import Script, load_module, made_state, read_state
from tf2torch.verification.graph import ReferenceGraph
from tf2torch.verification.judge import Judge
from tf2torch.verification.process import TensorFlowError, reference_process
from tf2torch.verification.reference import Reference, Weights
from tf2torch.verification.trials import Trials
from tf2torch.verification.verdict import conclude

if TYPE_CHECKING:
    from torch import nn


def verify_module(
    model: TfModel,
    module_path: Path,
    *,
    weights: Path | None = None,
    train: bool = False,
    data: Path | None = None,
) -> Verification:
    """Run both on the same inputs. The weight script beside the module says how."""
    import torch

    script = Script(module_path)
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.default_generator.manual_seed(0)
            return _compare(model, module_path, script, weights, train, data)
    except (Unverifiable, TensorFlowError) as obstacle:
        return Verification("not verified", str(obstacle))
    except Refusal:
        raise
    except Exception as error:
        return _failure(error, module_path, script)


def _compare(
    model: TfModel,
    module_path: Path,
    script: Script,
    weights: Path | None,
    train: bool,
    data: Path | None,
) -> Verification:
    from tf2torch.verification.candidate import Candidate

    record, notes = script.record, list[str]()
    inputs = samples.read_inputs(data, record) if data else None
    if script.options.for_inference and train:
        raise Refusal(
            "--train compares training behaviour, which --for-inference gave up. Leave --train out, or convert again without --for-inference."
        )
    module, source = _with_weights(model, module_path, script, weights, notes)
    candidate = Candidate(module, script)
    only_trains = record.modes == "training" and not script.options.for_inference
    train_mode = only_trains or (train and record.modes == "both")
    if only_trains:
        notes.append(
            "The graph was saved for training only, so it was compared in train mode."
        )
    elif record.modes == "training":
        notes.append(
            "The graph was saved for training only, so TensorFlow ran it on its moving statistics."
        )
    elif train and not train_mode:
        notes.append(
            "The graph has no train mode, so gradients were compared in eval mode."
        )
    graph = ReferenceGraph(model, record, {only_trains, train_mode}, updates=train)
    if train:
        source = _with_constants(model, source)
    with reference_process() as process:
        reference = Reference(process, source, script, graph)
        trials = Trials(Judge(reference, candidate, script), inputs)
        trials.compare(training=only_trains)
        trials.compare_other_batch()
        if train:
            trials.compare(training=train_mode, thorough=True)
        trials.compare_dropout(training=train_mode)
    return conclude(
        trials.judgements,
        list(dict.fromkeys(trials.shapes)),
        notes,
        candidate.has_weights,
    )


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
        source = samples.made_up_weights(model)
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
    return ChainMap(weights, read_constants(model.path))  # type: ignore[arg-type]


def _failure(error: Exception, module_path: Path, script: Script) -> Verification:
    """What an exception says about the module, by where it was raised."""
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
    frames = traceback.extract_tb(error.__traceback__)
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
