"""Put a SavedModel's inputs, which its signature sorts, back in the author's order."""

from __future__ import annotations

from collections.abc import Sequence

from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.nodes import Tensor


def order_of_call(model: TfModel, inputs: Sequence[Tensor]) -> list[int]:
    """Their positions, as the signature's wrapper passes them to the author's function."""
    functions = {f.signature.name: f for f in model.graph.library.function}
    places = {tensor.node: place for place, tensor in enumerate(inputs)}
    calls = (
        n for n in model.graph.node if "f" in n.attr and places.keys() <= {*n.input}
    )
    if (call := next(calls, None)) and (
        wrapper := functions.get(call.attr["f"].func.name)
    ):
        given = zip(wrapper.signature.input_arg, call.input)
        passed = {
            argument.name: places[name] for argument, name in given if name in places
        }
        for node in wrapper.node_def:
            if "f" in node.attr and passed.keys() <= {*node.input}:
                return list(
                    dict.fromkeys(passed[name] for name in node.input if name in passed)
                )
    return list(range(len(inputs)))
