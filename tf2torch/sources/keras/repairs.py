"""Mend a config that the installed Keras would refuse, or would compute otherwise from."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.sources.keras.contents import Contents
from tf2torch.sources.keras.needed_code import code_needed, import_libraries
from tf2torch.sources.keras.old.configs import layers_in, modernised
from tf2torch.sources.keras.old.keras_3 import respell
from tf2torch.sources.keras.old.unbuilt import add_missing_input

_TRAINING_ROLE = re.compile(r"_(initializer|regularizer|constraint)$")


def repair(path: Path, contents: Contents, package: Any, options: Options) -> list[str]:
    """Replace `contents.config`, and return what the summary must say of that."""
    notes = []
    try:
        if package.__name__ == "keras":
            import_libraries(contents.config)
            notes += respell(contents.config, package)
        elif contents.suffix != ".keras":
            contents.config, rewritten = modernised(contents.config, contents.writer)
            notes += _rewriting_notes(contents, rewritten)
            weights = Path(options.checkpoint or path)
            notes += add_missing_input(contents.config, weights)
        notes += _drop_custom_training_parts(contents.config, package, options)
    except (
        LookupError,
        TypeError,
        AttributeError,
        ValueError,
        RecursionError,
    ) as error:
        raise Refusal(
            f"The file's config is not one that Keras {contents.version:.40} writes ({error!r:.200}). Download or save it again."
        ) from error
    if options.training and contents.writer.is_keras_1:
        raise Refusal(
            "The optimisers and losses of Keras 1 are not ported. Convert without --training: the module itself trains."
        )
    return notes


def _rewriting_notes(contents: Contents, rewritten: list[str]) -> list[str]:
    if not rewritten:
        return []
    backend = " on Theano" * contents.on_theano
    return [
        (
            f"The file is from Keras {contents.version}{backend}, and was rewritten for today's "
            f"Keras, which the comparison runs: {', '.join(rewritten):.300}."
        )
    ]


def _drop_custom_training_parts(
    config: dict[str, Any], package: Any, options: Options
) -> list[str]:
    """A custom initialiser, penalty or constraint has no part in what a network computes."""
    dropped: dict[str, None] = {}
    for layer in layers_in(config):
        for key, value in list(layer["config"].items()):
            if not value or not (role := _TRAINING_ROLE.search(key)):
                continue
            if _is_known(name := _name_of(value), package, role[1]):
                continue
            if options.training and role[1] != "initializer":
                raise Refusal(code_needed(config, package, [name]))
            del layer["config"][key]
            dropped[name] = None
    names = ", ".join(map(repr, dropped))
    note = (
        f"The file does not hold the code of {names:.200}, which only training from scratch "
        "or with --training would use. Keras' defaults stand in; --code supplies it."
    )
    return [note] * bool(dropped)


def _name_of(value: Any) -> str:
    if not isinstance(value, dict):
        return str(value)
    is_function = value.get("class_name") == "function"
    named = value.get("registered_name") or value.get("class_name")
    return str(value.get("config") if is_function else named)


def _is_known(name: str, package: Any, role: str) -> bool:
    stock = getattr(package, f"{role}s")
    if hasattr(stock, name) or package.saving.get_registered_object(name):
        return True
    try:
        return name.isidentifier() and callable(stock.get(name))
    except (ValueError, TypeError):
        return False
