"""Load a model together with the user's own code, which may also be what builds it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from tf2torch.contracts.errors import BadRequest
from tf2torch.contracts.options import Options
from tf2torch.sources.keras.beside import paired
from tf2torch.sources.keras.contents import read_contents
from tf2torch.sources.keras.needed_code import registered_names
from tf2torch.sources.load import load_model
from tf2torch.sources.model import TfModel
from tf2torch.sources.own.code import Builder, OwnCode, own_code
from tf2torch.sources.own.ops import attach_own_ops
from tf2torch.sources.own.subclassed import recording_inputs
from tf2torch.sources.recognise import locate


@contextlib.contextmanager
def opened_model(source: Any, options: Options) -> Iterator[TfModel]:
    """Translate and verify inside this: both may ask Keras for the user's losses."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    builder, files = path and Builder.of(path), list(map(Path, options.code))
    if path and path.suffix == ".py" and os.path.isfile(path):
        raise BadRequest(
            f"{path} is Python code. Name its function that returns the model, as in {path}:build."
        )
    if not (builder or files):
        yield load_model(source, options)
        return
    with contextlib.ExitStack() as stack:
        if builder:
            stack.enter_context(recording_inputs())
            code, source = _build(builder, files, options, stack)
        keras, config = _keras_of(source, options)
        if not builder:
            code = stack.enter_context(own_code(files, as_keras_2=keras == 2))
        if keras:
            stack.enter_context(recording_inputs())
            stack.enter_context(_offered_to_keras(code, keras, config))
        model = load_model(source, options)
        attach_own_ops(model, code)
        model.files += tuple(map(Path, code.imports.files))
        if builder:
            model.notes += _notes(builder, code, model)
        yield model


def _keras_of(source: Any, options: Options) -> tuple[int | None, Any]:
    """The generation of Keras that reads the source, if any does, and the file's configs."""
    if not isinstance(source, str | os.PathLike):
        libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
        return 2 if "tf_keras" in libraries else 3 if "keras" in libraries else None, ()
    try:
        located = locate(Path(source))
        if located.kind == "keras":
            file, _, _ = paired(located.file, options)
            contents = read_contents(file, with_optimizer=False)
            configs = [contents.config, contents.training_config]
            return 3 if contents.version.startswith("3") else 2, configs
    except OSError:  # which `load_model` will explain
        return None, ()
    # Only Keras 2 saved how it was compiled in a SavedModel.
    return 2 if options.training and located.file.stem == "saved_model" else None, ()


def _offered_to_keras(code: OwnCode, generation: int, config: Any) -> Any:
    if generation == 2:
        import tf_keras as package
    else:
        import keras as package
    objects = code.custom_objects(package)
    longer = {
        name: value
        for name, value in registered_names(config, objects).items()
        # Two registered classes can share their short name.
        if not code.imports.defines(package.saving.get_registered_object(name))
    }
    # A scope would not do: in Keras 3, one that a loader opens hides those around it.
    return mock.patch.dict(package.saving.get_custom_objects(), objects | longer)


def _build(
    builder: Builder,
    files: Sequence[Path],
    options: Options,
    stack: contextlib.ExitStack,
) -> tuple[OwnCode, Any]:
    """Code is first taken to be as old as its weights, and then to be today's."""
    failures = []
    for as_keras_2 in [True] * _is_from_keras_2(options.checkpoint) + [False]:
        try:
            with contextlib.ExitStack() as attempt:
                running = own_code([*files, builder.file], as_keras_2)
                code = attempt.enter_context(running)
                built = code.build(builder)
                stack.enter_context(attempt.pop_all())
                return code, built
        except BadRequest as failure:
            failures.append(failure)
    raise failures[0]


def _is_from_keras_2(checkpoint: str | None) -> bool:
    """Keras 3 neither signs its weights nor writes TensorFlow's checkpoints."""
    import h5py

    if checkpoint and os.path.exists(checkpoint.removesuffix(".index") + ".index"):
        return True
    try:
        with h5py.File(checkpoint or "") as file:
            version = file.attrs.get(
                "keras_version", "1" * ("layer_names" in file.attrs)
            )
    except (OSError, ValueError):
        return False
    return version[:1] in ("1", "2", b"1", b"2")


def _notes(builder: Builder, code: OwnCode, model: TfModel) -> Iterator[str]:
    if code.imports.as_keras_2 and model.keras_version[:1] == (2,):
        yield f"The weights are from before Keras 3, so {builder.file} ran on Keras 2."
    if model.weights and model.weights_path is None:
        yield f"The weights are those that {builder.function}() left in the model; --checkpoint gives others."
