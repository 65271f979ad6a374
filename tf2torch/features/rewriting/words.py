"""What Keras' lookup layers do around a table: a mask token, and a check for unknown words."""

from __future__ import annotations

from tf2torch.features.rewriting.editor import Editor
from tf2torch.tfgraph.nodes import Tensor, consumers


def drop_idle_masks(edit: Editor) -> None:
    """`TextVectorization` gives the empty word an id, though a split yields none."""
    for node in edit.visit("SelectV2"):
        match edit.operands(node.inputs[0], "Equal"):
            case [words, token] if edit.value(token) == b"":
                looked_up = edit.operands(node.inputs[2], "LookUp")
                is_scalar = isinstance(edit.value(node.inputs[1]), int)
                if (
                    looked_up[:1] == [words]
                    and is_scalar
                    and _has_no_blank(edit, words)
                ):
                    edit.replace(node, node.inputs[2])


def _has_no_blank(edit: Editor, words: Tensor) -> bool:
    if ngrams := edit.made_by(words, "NGrams"):
        words = ngrams.inputs[0]
        if ngrams.attrs["padding"]:
            return False
    if split := edit.made_by(words, "SplitText"):
        return not split.attrs["separator"] and split.attrs.get("splits", 0) <= 0
    letters = edit.made_by(words, "Characters")
    return bool(
        letters and not letters.inputs[1:] and letters.attrs["errors"] != "ignore"
    )


def keep_checks_for_unknown_words(edit: Editor) -> None:
    """With `num_oov_indices=0`, Keras asserts that no id is -1. `Features` does too."""
    users = consumers(edit.nodes)
    for assertion in [node for node in edit.nodes.values() if node.op == "Assert"]:
        is_none = edit.operands(assertion.inputs[0], "Equal")
        size = is_none and edit.operands(is_none[0], "Size")
        places = size and edit.operands(size[0], "Where")
        test = places and edit.operands(places[0], "Equal")
        if not test or (edit.value(is_none[1]), edit.value(test[1])) != (0, -1):
            continue
        ids = test[0]
        masked = edit.operands(ids, "SelectV2")
        lookup = edit.made_by(masked[2] if masked else ids, "LookUp")
        if lookup is None or edit.dtype(lookup.inputs[0]) != "string":
            continue
        table, dtypes = lookup.attrs["table"], [edit.dtype(ids)]
        known = edit.add("Known", ids, lookup.inputs[0], table=table, Tout=dtypes)
        for user in users[ids.node]:
            user.inputs = [known if x == ids else x for x in user.inputs]
