"""Read any kind of source into a TfModel."""

from __future__ import annotations

import os
from pathlib import Path

from tf2torch.errors import Refusal
from tf2torch.options import Options
from tf2torch.sources.graphs import from_graph_def, from_meta_graph
from tf2torch.sources.model import TfModel
from tf2torch.sources.recognise import Located, locate
from tf2torch.sources.variables import choose_shadows


def load_model(source: object, options: Options) -> TfModel:
    """`source` is a path, a GraphDef, a concrete function or a Keras model."""
    if isinstance(source, str | os.PathLike):
        try:
            model = _from_proto_file(locate(Path(source)), options)
        except OSError as error:
            raise Refusal(
                f"Cannot read {error.filename or source}: {error.strerror or error}."
            ) from None
    else:
        model = from_graph_def(source, None, None, options)
    if not options.no_weights:
        choose_shadows(model, options.ema)
    return model


def _from_proto_file(located: Located, options: Options) -> TfModel:
    from tf2torch.templates.weights.reading_graph import parse_graph_file

    try:
        message = parse_graph_file(located.file)
    except ValueError as error:
        raise Refusal(f"{error} Download or copy it again.") from None
    read = from_graph_def if message.DESCRIPTOR.name == "GraphDef" else from_meta_graph
    return read(message, located.file, located.checkpoint, options)
