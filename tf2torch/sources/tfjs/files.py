"""Read a model.json and its shards into a TfModel."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.sources.model import TfModel
from tf2torch.sources.tfjs.graph_models import from_graph_model
from tf2torch.sources.tfjs.layers_models import from_layers_model


def _old_document(file: Path) -> tuple[Path, dict[str, Any]]:
    from google.protobuf import json_format

    from tf2torch.templates.weights.reading_graph import parse_graph_file
    from tf2torch.templates.weights.tfjs_reading import tfjs_document

    if not file.with_name("weights_manifest.json").is_file():
        raise ValueError(f"{file} needs the weights_manifest.json that lay beside it.")
    listing, document = tfjs_document(file)
    topology = json_format.MessageToDict(parse_graph_file(file))
    return listing, {**document, "modelTopology": topology}


def from_tfjs(file: Path, options: Options) -> TfModel:
    from tf2torch.templates.weights.tfjs_reading import (
        tfjs_document,
        tfjs_shard,
        tfjs_weights,
    )

    if options.checkpoint:
        raise Refusal(
            "A TensorFlow.js model brings its own weights, so --checkpoint does not apply. For those of another such model, run the weight script on it."
        )
    try:
        listing, document = (
            tfjs_document(file) if file.suffix != ".pb" else _old_document(file)
        )
        topology, manifest = document["modelTopology"], document.get("weightsManifest")
        is_graph = "node" in topology
        # A graph's constants are among its weights, so it cannot do without them.
        manifest = manifest if manifest and (is_graph or not options.no_weights) else ()
        weights = tfjs_weights(file, manifest)
        shards = [tfjs_shard(file.parent, n) for g in manifest for n in g["paths"]]
        if is_graph:
            model = from_graph_model(document, weights)
        else:
            model = from_layers_model(topology, weights, options)
    except ValueError as error:
        raise Refusal(
            f"{error} Download or copy the model again, with all of its shards."
        ) from None
    except (
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise Refusal(
            f"{file} is not a whole TensorFlow.js model ({error!r:.200}). Download or copy it again."
        ) from None
    model.path, model.files = file, tuple(dict.fromkeys([file, listing, *shards]))
    model.weights_path = None if model.weights is None else file
    writers = (document.get(key) for key in ("generatedBy", "convertedBy"))
    model.written_by = (
        ", ".join(
            f"TensorFlow {name:.60}" if name[0].isdecimal() else name[:60]
            for name in writers
            if name and isinstance(name, str)
        )
        or "TensorFlow.js"
    )
    return model
