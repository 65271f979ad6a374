"""What a file leaves out about how its model was trained."""

from __future__ import annotations

from itertools import chain

from tf2torch.sources.model import TfModel


def unrecorded(model: TfModel, modes: str) -> list[str]:
    """Sentences for the summary, the report and the docstring. `modes` is Record's."""
    has_both_traces = model.signature and model.signature.training_outputs
    if modes != "inference" or has_both_traces:
        return []
    functions = (function.node_def for function in model.graph.library.function)
    nodes = chain(model.graph.node, *functions)
    if any("dropout" in node.name.lower() for node in nodes):
        return ["The file names dropout but records no rate, so this module has none."]
    if model.kind == "saved model" and model.variables:
        return ["The file records inference only: any dropout in training is missing."]
    return []
