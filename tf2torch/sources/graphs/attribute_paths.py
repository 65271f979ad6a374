"""The Python attributes by which a SavedModel's author reached each variable."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tf2torch.sources.graphs.saved_objects import SavedObjects
from tf2torch.sources.model import Variable

DEEPEST = 24
_KERAS_OWN = re.compile(
    r"_.*|layer-\d+|layers|\w*variables|keras_api|optimizer|signatures"
)
_KERAS_LAYER = re.compile(r"layer_with_weights-\d+")


def attribute_paths(
    objects: SavedObjects, variables: Mapping[str, Variable]
) -> dict[str, tuple[str, ...]]:
    """By checkpoint key. A layer that is no attribute, as in a Sequential, has the name ""."""
    paths: dict[int, tuple[str, ...]] = {0: ()}
    # Keras lists every layer beside the author's attributes, which therefore go first.
    for follows_layers in (False, True):
        pending = list(paths)
        for number in pending:
            for name, child in objects.children(number).items():
                is_layer = bool(_KERAS_LAYER.fullmatch(name))
                is_closed = _KERAS_OWN.fullmatch(name) or (
                    is_layer and not follows_layers
                )
                if (
                    child not in paths
                    and not is_closed
                    and len(paths[number]) < DEEPEST
                ):
                    paths[child] = (*paths[number], "" if is_layer else name)
                    pending.append(child)
    held = (
        (variables.get(name), paths.get(n)) for n, name in objects.graph_nodes.items()
    )
    return {variable.key: path for variable, path in held if variable and path}
