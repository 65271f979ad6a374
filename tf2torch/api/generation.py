"""Make the text and the tensors of a conversion's files."""

from __future__ import annotations

import dataclasses
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tf2torch.api.description import Description
from tf2torch.api.edits import digest
from tf2torch.api.output_files import Transaction
from tf2torch.api.own_ops import with_own_source
from tf2torch.api.targets import Targets
from tf2torch.contracts.options import Options
from tf2torch.contracts.results import Conversion, WeightEntry
from tf2torch.contracts.verification import Verification
from tf2torch.emit.layer_table import layer_table
from tf2torch.emit.module import Provenance, module_source
from tf2torch.emit.weight_script import recipe_text, weight_script
from tf2torch.features.source import FeatureFile
from tf2torch.features.vocabularies import (
    vocabularies_text,
    vocabulary_notes,
    vocabulary_places,
)
from tf2torch.modules.members import StoredTensor, entries
from tf2torch.pipeline import translate
from tf2torch.sources.checks import check_weights
from tf2torch.sources.model import TfModel
from tf2torch.training.write.trainer import TrainerPort, port_training


class Generated:
    """One model, translated and printed, with nothing written yet."""

    def __init__(
        self, model: TfModel, options: Options, targets: Targets, class_name: str
    ) -> None:
        self._model, self._targets = model, targets
        self._origin = model.path.name if model.path else f"a {model.format}"
        self._translation = translation = translate(model, options)
        description, self._stored = Description(translation), entries(translation.body)
        self._record = description.record(
            class_name,
            targets.beside_module(targets.weights),
            dataclasses.replace(options, code=()),
        )
        self._notes, self._differences = description.notes(), description.differences()
        unloaded = description.unloaded_constants() if options.no_weights else []
        self._notes += unloaded
        self.sources: dict[Path, str] = {}  # of the files that users import and edit
        self._port_features()
        self._trainer = self._port_training()
        arguments = [port.name for port in self._record.inputs]
        self._layers = layer_table(translation.body, arguments, description.shape)
        remarks = description.remarks()
        if features := self._targets.features:
            remarks.insert(
                0, f"Features, in {features.name}, makes these inputs from raw ones."
            )
        if unloaded:
            remarks.append(
                "Its constant tables are blank until a checkpoint is loaded."
            )
        provenance = Provenance(self._origin, model.written_by, remarks)
        module = module_source(translation.body, self._record, provenance)
        self.sources[targets.module] = module
        for path, text in self.sources.items():
            self.sources[path] = with_own_source(text, model.own_ops.values())
        digests = {path.name: digest(text) for path, text in self.sources.items()}
        self._record = dataclasses.replace(self._record, digests=digests)
        self._script = weight_script(
            targets.script.name, model, self._stored, self._record, self._layers
        )

    def _port_features(self) -> None:
        if (split := self._translation.split) is None:
            return
        if split.has_features:
            file, tables = FeatureFile(split, self._record), vocabularies_text(split)
            self._targets = targets = self._targets.with_features(tables is not None)
            assert targets.features is not None
            name = targets.vocabularies.name if targets.vocabularies else None
            self.sources[targets.features] = file.source(targets.module.name, name)
            if targets.vocabularies and tables:
                self.sources[targets.vocabularies] = tables
            self._record = dataclasses.replace(
                self._record, raw_inputs=file.raw_inputs, decoded=file.decoded
            )
            self._differences += file.differences
        places = vocabulary_places(split, self._stored)
        self._record = dataclasses.replace(self._record, vocabularies=places)
        self._notes = list(
            dict.fromkeys([*split.notes, *self._notes, *vocabulary_notes(split)])
        )

    def _port_training(self) -> TrainerPort | None:
        plan, targets = self._translation.plan, self._targets
        if not (plan and targets.trainer):
            return None
        state = targets.beside_module(targets.trainer_state)
        trainer = port_training(plan, self._record, self._stored, state)
        self._record = dataclasses.replace(
            self._record, training_inputs=trainer.inputs, training_steps=trainer.steps
        )
        self._notes += trainer.notes
        self._differences += trainer.differences
        self.sources[targets.trainer] = trainer.source
        return trainer

    def write(self, files: Transaction) -> None:
        if self._targets.weights:
            self._write_tensors(files, self._targets.weights)
        for path, text in {**self.sources, self._targets.script: self._script}.items():
            files.write_text(path, text)

    def _write_tensors(self, files: Transaction, weights: Path) -> None:
        """With the weight script's own code, so that it and the files cannot disagree."""
        scope: dict[str, Any] = {"__name__": "weight_script"}
        exec(compile(self._script, "weight script", "exec", dont_inherit=True), scope)
        translation, trainer = self._translation, self._trainer
        check_weights(self._model, translation.variable_nodes())
        arrays: Mapping[str, Any] = ChainMap(self._model.weights or {}, translation.lifted.constants)  # type: ignore[arg-type]
        recipes, save = scope["WEIGHTS"], scope["save_state"]
        files.write(weights, partial(save, scope["to_torch"](recipes, arrays)))
        if trainer and (state := self._targets.trainer_state):
            files.write(state, partial(save, trainer.state(recipes)))

    def result(self, verification: Verification | None, notes: list[str]) -> Conversion:
        model, record = self._model, self._record
        return Conversion(
            source=str(model.path or self._origin),
            format=model.format,
            written_by=model.written_by,
            class_name=record.class_name,
            files=self._targets.all,
            inputs=record.inputs,
            outputs=record.outputs,
            training_inputs=record.training_inputs,
            weights=[_weight_entry(entry) for entry in self._stored],
            layers=self._layers,
            notes=[*self._notes, *notes],
            differences=self._differences,
            verification=verification,
            training_steps=record.training_steps,
            source_files=list(model.files),
            raw_inputs=record.raw_inputs,
            decoded=record.decoded,
        )


def _weight_entry(entry: StoredTensor) -> WeightEntry:
    weight = entry.weight
    names = [source.arguments[0] for source in weight.sources]
    return WeightEntry(
        entry.key, names, recipe_text(weight)[:400], list(weight.shape), entry.trainable
    )
