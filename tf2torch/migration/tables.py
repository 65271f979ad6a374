"""What a conversion's weight script says about each key of its state_dict."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf2torch.contracts.errors import Refusal
from tf2torch.verification.generated import Script, read_state

if TYPE_CHECKING:
    from tf2torch.templates.weights.recipes import Recipe

_SHADOW = "/ExponentialMovingAverage"


@dataclass(frozen=True)
class Source:
    """One of TensorFlow's weights. Freezing a graph keeps both its name and its shape."""

    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Row:
    recipe: Recipe
    formula: str  # equal in two tables where the tensor is the same
    sources: dict[str, Source]  # by the names that the recipe reads

    @property
    def only_moves(self) -> bool:
        """Whether its sources' elements can be read back from the tensor."""
        return _only_moves(self.recipe)


class Table:
    def __init__(self, module: Path) -> None:
        self.module, self._script = module, Script(module)
        written = _written_recipes(self._script.path)
        self.rows = {
            key: self._row(recipe, written.get(key), key)
            for key, recipe in self._script.recipes().items()
        }
        self.holders: dict[Source, list[str]] = defaultdict(list)
        self.by_formula: dict[str, list[str]] = defaultdict(list)
        self._layers: dict[str, list[str]] = defaultdict(list)
        for key, row in self.rows.items():
            self.by_formula[row.formula].append(key)
            self._layers[key.rpartition(".")[0]].append(key)
            for source in row.sources.values():
                self.holders[source].append(key)

    @cached_property
    def converted(self) -> dict[str, Any]:
        """The state_dict that the conversion wrote, if it is still there."""
        name = self._script.record.weights
        path = self.module.parent / name if name else None
        return read_state(path) if path and path.is_file() else {}

    def siblings(self, key: str) -> list[str]:
        """The keys of the same layer."""
        return self._layers[key.rpartition(".")[0]]

    def _row(self, recipe: Recipe, written: ast.expr | None, key: str) -> Row:
        sources = {}
        for node in ast.walk(written) if written else ():
            match node:
                case ast.Call(
                    ast.Name("variable" | "constant") as function,
                    [ast.Constant(str(name)) as first, *sizes],
                ):
                    is_averaged = self._script.options.ema
                    own = name.removesuffix(_SHADOW) if is_averaged else name
                    function.id, first.value = "variable", own
                    sources[name] = Source(own, tuple(map(ast.literal_eval, sizes)))
        if written is None or sources.keys() != set(recipe.names):
            raise Refusal(
                f"{self._script.path} does not spell out the recipe of {key} as tf2torch "
                "wrote it. Run `tf2torch convert` again to write it anew."
            )
        return Row(recipe, ast.dump(written), sources)


def _written_recipes(script: Path) -> dict[str, ast.expr]:
    for statement in ast.parse(script.read_bytes()).body:
        match statement:
            case ast.Assign([ast.Name("WEIGHTS")], ast.Dict(keys, values)):
                return {
                    str(key.value): value
                    for key, value in zip(keys, values)
                    if isinstance(key, ast.Constant)
                }
    return {}


def _only_moves(recipe: Recipe) -> bool:
    varying = [operand for operand in recipe.operands if operand.names]
    is_shift = varying == [*recipe.operands[:1]] or recipe.function is np.add
    if recipe.function in (np.add, np.subtract):
        return len(varying) < 2 and is_shift and all(map(_only_moves, varying))
    return not varying or (recipe.moves and all(map(_only_moves, varying)))
