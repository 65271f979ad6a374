"""GraphDefs and MetaGraphs, with their checkpoints."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.sources.graphs.half_frozen import mend_frozen_reads
from tf2torch.sources.graphs.savers import SavedName, node_of
from tf2torch.sources.graphs.unsaved import initialise_unsaved
from tf2torch.sources.model import TfModel, WeightFormat
from tf2torch.sources.variables import describe_variables
from tf2torch.sources.weights import attach_weights
from tf2torch.tfgraph.traits import VARIABLES


def from_graph_def(
    graph: Any, file: Path | None, checkpoint: Path | None, options: Options
) -> TfModel:
    model = new_model(graph, "GraphDef", "", file)
    _attach_checkpoint(model, checkpoint, options)
    model.variables = describe_variables(model)
    initialise_unsaved(model)
    return model


def from_meta_graph(
    meta: Any, file: Path | None, checkpoint: Path | None, options: Options
) -> TfModel:
    model = new_model(
        meta.graph_def, "MetaGraph", meta.meta_info_def.tensorflow_version, file
    )
    _attach_checkpoint(model, checkpoint, options)
    describe_meta_graph(model, meta)
    initialise_unsaved(model)
    return model


def new_model(graph: Any, format: str, version: str, file: Path | None) -> TfModel:
    from tf2torch.templates.weights.reading_graph import read_constants

    # Early versions wrote the name of the macro instead of its value.
    known = version[:1].isdecimal()
    return TfModel(
        graph=graph,
        format=format,
        written_by=(
            f"TensorFlow {version}"
            if known
            else f"GraphDef producer {graph.versions.producer}"
        ),
        kind="graph",
        weight_format=WeightFormat(read_constants),
        path=file,
        files=(file,) if file else (),
        constants_in_file=file is not None,
    )


def describe_meta_graph(model: TfModel, meta: Any) -> None:
    """Fill in the collections and the variables, once the weights are attached."""
    from google.protobuf.message import DecodeError
    from tensorflow.core.framework.variable_pb2 import VariableDef

    parts = {}
    for key, collection in sorted(meta.collection_def.items()):
        names = [node_of(name) for name in collection.node_list.value]
        if key.endswith("variables") or key == "global_step":
            try:
                declared = [
                    VariableDef.FromString(v) for v in collection.bytes_list.value
                ]
            except DecodeError:
                continue
            for variable in declared:
                names.append(node_of(variable.variable_name))
                if (part := variable.save_slice_info_def).full_name:
                    parts[names[-1]] = SavedName(
                        part.full_name, tuple(part.var_offset), tuple(part.full_shape)
                    )
        if names:
            model.collections[key] = names
    model.restore_op = node_of(meta.saver_def.restore_op_name)
    model.variables = describe_variables(model, model.restore_op, parts)


def _attach_checkpoint(model: TfModel, located: Path | None, options: Options) -> None:
    from tf2torch.templates.weights.reading import find_checkpoint, read_checkpoint
    from tf2torch.templates.weights.writing import write_checkpoint

    if not any(node.op in VARIABLES for node in model.graph.node):
        if options.checkpoint:
            raise Refusal(
                "The graph is frozen: its weights are constants, so no checkpoint applies to it. Leave --checkpoint out, or convert the checkpoint's .meta file."
            )
        model.format = f"frozen {model.format}"
        mend_frozen_reads(model)
        return
    model.weight_format = WeightFormat(read_checkpoint, write_checkpoint)
    given = Path(options.checkpoint) if options.checkpoint else located
    beside = (
        model.path
        if model.path is None or model.path.name.endswith(".meta")
        else model.path.parent
    )
    if options.no_weights or not (where := given or beside):
        return
    try:
        prefix = find_checkpoint(where)
    except ValueError as error:
        if given:
            raise Refusal(str(error)) from None
        model.weights_problem = str(error)
        return
    attach_weights(model, read_checkpoint, prefix)
