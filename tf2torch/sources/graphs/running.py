"""Run a TensorFlow 2 SavedModel through `tf.saved_model.load`."""

from __future__ import annotations

import functools
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf2torch.sources.model import Signature, TfModel
from tf2torch.sources.originals import Arrays, Original, Results, Setup, put_back

_FUNCTIONS = ("function", "bare_concrete_function", "captured_tensor")


def saved_model_original(model: TfModel, meta: Any) -> Original | None:
    signature = model.signature
    if not (signature and model.path) or (model.variables and model.weights is None):
        return None
    tags = sorted(meta.meta_info_def.tags)
    # The child process may have another working folder.
    file = model.path.absolute()
    checkpoint = (model.weights_path or file.parent / "variables/variables").absolute()
    load = functools.partial(_Loaded, file, tags, checkpoint, signature)
    return Original("tf.saved_model.load", load)


class _Loaded:
    def __init__(
        self,
        file: Path,
        tags: list[str],
        checkpoint: Path,
        signature: Signature,
        setup: Setup,
    ) -> None:
        import tensorflow as tf

        from tf2torch.templates.weights.reading_graph import parse_graph_file

        self._signature = signature
        saved = parse_graph_file(file)
        meta = next(
            m for m in saved.meta_graphs if sorted(m.meta_info_def.tags) == tags
        )
        self._is_declared = signature.key in meta.signature_def
        self._method = "__call__" if self._is_declared else signature.key
        objects = meta.object_graph_def
        setup.tame(meta.graph_def, _keep_only(objects, self._called(objects)))
        with tempfile.TemporaryDirectory() as folder:
            copy = type(saved)(meta_graphs=[meta])
            Path(folder, "saved_model.pb").write_bytes(copy.SerializeToString())
            _copy_checkpoint(checkpoint, folder)
            self._root = tf.saved_model.load(folder)

    def _called(self, objects: Any) -> set[int]:
        """The functions that loading runs, and those that will be asked for."""

        def child(number: int, name: str) -> list[int]:
            children = objects.nodes[number].children
            return [each.node_id for each in children if each.local_name == name]

        signature = self._signature
        wanted = [f for s in child(0, "signatures") for f in child(s, signature.key)]
        if signature.training_outputs or not self._is_declared:
            wanted += child(0, self._method)
        for number, saved in enumerate(objects.nodes):
            wanted += child(number, "_create_resource") + child(number, "_initialize")
            for each in saved.saveable_objects.values():
                wanted += [each.save_function, each.restore_function]
        return set(wanted)

    def __call__(self, calls: Sequence[Arrays], training: bool) -> Results:
        training = training and self._signature.training_outputs is not None
        if self._is_declared and not training:
            function = self._root.signatures[self._signature.key]
            with put_back(function.variables):
                results = [self._serve(function, given) for given in calls]
        else:
            method = getattr(self._root, self._method)
            with put_back(v for f in method.concrete_functions for v in f.variables):
                results = [self._call(method, given, training) for given in calls]
        return Results([{k: np.asarray(v) for k, v in r.items()} for r in results])

    def _serve(self, function: Any, given: Arrays) -> Any:
        import tensorflow as tf

        specs = function.structured_input_signature[1]
        return function(**{k: tf.constant(given[k], s.dtype) for k, s in specs.items()})

    def _call(self, method: Any, given: Arrays, training: bool) -> Any:
        """Call it as one of its traces was called, and let TensorFlow choose the trace."""
        import tensorflow as tf

        signature = self._signature
        values = [given[key] for key in signature.inputs]
        parameters = [p for p in method.function_spec.fullargspec.args if p != "self"]
        for trace in method.concrete_functions:
            leaves = tf.nest.flatten(trace.structured_input_signature)
            specs = [leaf for leaf in leaves if isinstance(leaf, tf.TensorSpec)]
            if len(specs) == len(values) and all(
                spec.shape.is_compatible_with(x.shape) for spec, x in zip(specs, values)
            ):
                break
        tensors = (tf.constant(x, spec.dtype) for x, spec in zip(values, specs))
        positional, named = tf.nest.pack_sequence_as(
            trace.structured_input_signature,
            [next(tensors) if isinstance(x, tf.TensorSpec) else x for x in leaves],
        )
        named = dict(zip(parameters, positional)) | named
        if isinstance(named.get("training"), bool):
            named["training"] = training
        positional = [
            *(named.pop(p) for p in parameters[: len(positional)]),
            *positional[len(parameters) :],
        ]
        results = tf.nest.flatten(method(*positional, **named))
        keys = signature.training_outputs if training else signature.outputs
        return dict(zip(keys or (), filter(tf.is_tensor, results)))


def _keep_only(objects: Any, wanted: set[int]) -> set[str]:
    """Blank the other functions, as rebuilding them takes seconds. Names those left."""
    names, pending = set(), list(wanted)
    for number in pending:
        saved = objects.nodes[number]
        for name in (
            *saved.function.concrete_functions,
            saved.bare_concrete_function.concrete_function_name,
            saved.captured_tensor.concrete_function,
        ):
            if name in objects.concrete_functions and name not in names:
                names.add(name)
                pending += objects.concrete_functions[name].bound_inputs
    for number in set(range(len(objects.nodes))).difference(pending):
        saved = objects.nodes[number]
        if saved.WhichOneof("kind") in _FUNCTIONS:
            saved.user_object.identifier = "_generic_user_object"
    for name in set(objects.concrete_functions) - names:
        del objects.concrete_functions[name]
    return names


def _copy_checkpoint(checkpoint: Path, folder: str) -> None:
    """The loader looks for it in one place only."""
    stem = checkpoint.name.removesuffix(".index")
    (target := Path(folder, "variables")).mkdir()
    for file in checkpoint.parent.iterdir():
        if file.name.startswith((f"{stem}.index", f"{stem}.data-")):
            shutil.copyfile(file, target / f"variables{file.name[len(stem) :]}")
