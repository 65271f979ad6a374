"""Name the arguments and the vocabularies after the features that they come from."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from tf2torch.emit.definitions import definitions
from tf2torch.emit.names import all_global_names
from tf2torch.features.rewriting.editor import OWN, Editor
from tf2torch.features.rewriting.examples import Raw
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.tfgraph.nodes import Tensor, consumers

MOST_CROSSED = 3  # features in one name
# What a feature column adds to the name of its feature.
_COLUMN = re.compile(
    r"(.+?)(_weighted_by_.+|_bucketized|_shared_embedding|_embedding|_indicator|_lookup)+"
    r"(_\d+)?"
)
_COLUMN_SCOPE = re.compile(
    r"(?:input_layer|dense_features|linear_model)(?:_\d+)?/([^/]+)/[^/]+$"
)
_STOCK_INPUT = re.compile(
    r"input_\d+|input_layer(_\d+)?|(text_vectorization|string_lookup|sequential)(_\d+)?_input"
)
_ROLES = {
    f"{OWN}NGrams": "ngrams",
    f"{OWN}SplitText": "words",
    f"{OWN}CodePoints": "characters",
    "Bucketize": "bucket",
    "StringLength": "length",
    f"{OWN}LookUp": "ids",
    **{f"StringToHashBucket{kind}": "hash" for kind in ("", "Fast", "Strong")},
}


def reserved_names() -> frozenset[str]:
    """What an argument of `Features` must not hide."""
    own = (name for name, d in definitions().items() if ".features." in d.module)
    return all_global_names() | {*own, "str", "examples", "outputs", "dtype"}


def raw_names(edit: Editor, raws: Sequence[Raw]) -> dict[Tensor, str]:
    """A key keeps its spelling where Python allows, so that `**frame` works."""
    namespace, users = Namespace(reserved_names()), consumers(edit.nodes)

    def stem(raw: Raw) -> str:
        if raw.dtype == "string" and _STOCK_INPUT.fullmatch(raw.key) and len(raws) == 1:
            return "text"
        if raw.key != str(raw.fed):
            is_legal = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", raw.key)
            return raw.key if is_legal else snake_case(raw.key)
        if edit.nodes[raw.fed.node].op.startswith("Placeholder"):
            own = snake_case(raw.fed.node.rpartition("/")[2])
            if not own.startswith("placeholder"):
                return own
        # An input pipeline's tensors have no names, but the columns that read them do.
        readers = [n.name for n in users[raw.fed.node] if raw.fed in n.inputs]
        named = [
            _COLUMN.fullmatch(s) for name in readers for s in name.split("/")[::-1]
        ]
        named += [_COLUMN_SCOPE.search(name) for name in readers]
        own = next((m[1] for m in named if m and "_X_" not in m[1]), "")
        return snake_case(own or ("text" if raw.dtype == "string" else "x"))

    return {raw.tensor: namespace.claim(stem(raw)) for raw in raws}


def derived_names(
    edit: Editor, tensors: Sequence[Tensor], raws: Mapping[Tensor, str]
) -> list[str]:
    """Each tensor's feature, and what was made of it where a feature gives several."""
    stems, roles = [], []
    for tensor in tensors:
        nodes = edit.needed([tensor])
        read = [tensor, *(t for node in nodes for t in node.inputs)]
        features = list(dict.fromkeys(snake_case(raws[t]) for t in read if t in raws))
        ops = {node.op for node in nodes}
        joint = "_x_" if f"{OWN}Cross" in ops else "_"
        is_few = 0 < len(features) <= MOST_CROSSED
        stems.append(joint.join(features) if is_few else "ids")
        role = next((role for op, role in _ROLES.items() if op in ops), "")
        is_ragged = edit.nodes[tensor.node].op.startswith(OWN) and tensor.port == 1
        roles.append("lengths" if is_ragged else role)
    counts, namespace = Counter(stems), Namespace(reserved_names())
    names = []
    for stem, role in zip(stems, roles):
        is_telling = counts[stem] > 1 or (role == "bucket" and "_x_" not in stem)
        names.append(namespace.claim(f"{stem}_{role}" if role and is_telling else stem))
    return names
