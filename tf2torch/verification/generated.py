"""Reading the files that a conversion wrote."""

from __future__ import annotations

import ast
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.contracts.record import FORMAT_VERSION, Port, Record, TrainingStep
from tf2torch.verification.measure import observe
from tf2torch.verification.observations import LayerCall

if TYPE_CHECKING:
    from torch import nn

    from tf2torch.templates.weights.recipes import Recipe
    from tf2torch.verification.features import RawFeatures

LITERALS = ("FORMAT_VERSION", "CONVERSION", "LAYERS")
CONVERT_AGAIN = "Run `tf2torch convert` again to write it anew."


class Script:
    """What the weight script beside a module says about its conversion."""

    def __init__(self, module_path: Path) -> None:
        self.path = module_path.with_name(f"{module_path.stem}_weights.py")
        self.features: RawFeatures | None = None  # see `take_raw_inputs`
        self._recipes: dict[str, Recipe] | None = None
        try:
            literals = _literals(self.path)
            if literals["FORMAT_VERSION"] != FORMAT_VERSION:
                raise Refusal(
                    f"{self.path} is of format {literals['FORMAT_VERSION']!r}, and this tf2torch reads format {FORMAT_VERSION}. {CONVERT_AGAIN}"
                )
            self.record = _record(literals["CONVERSION"])
            self.options = Options(**self.record.options)
            self.layers = [LayerCall(*row) for row in literals["LAYERS"]]
        except OSError as error:
            raise Refusal(
                f"Cannot read {self.path} ({error.strerror}). It records how {module_path.name} was converted, so keep the two in one folder."
            ) from None
        except (SyntaxError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise Refusal(
                f"{self.path} is not a weight script as tf2torch wrote it ({error!r}). {CONVERT_AGAIN}"
            ) from None

    def recipes(self) -> dict[str, Recipe]:
        if self._recipes is None:
            try:
                self._recipes = dict(execute(self.path).WEIGHTS)
            except Exception as error:
                raise Refusal(
                    f"{self.path} does not run ({error!r}). {CONVERT_AGAIN}"
                ) from None
        return self._recipes

    def sources(self) -> set[str]:
        """The TensorFlow weights that the recipes read."""
        return set().union(*(recipe.names for recipe in self.recipes().values()))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Those that the recipes expect of TensorFlow's variables."""
        found = {}
        for node in ast.walk(ast.parse(self.path.read_bytes())):
            match node:
                case ast.Call(ast.Name("variable"), [ast.Constant(str(name)), *sizes]):
                    found[name] = tuple(map(ast.literal_eval, sizes))
        return found


def load_module(path: Path, class_name: str) -> nn.Module:
    """An instance of the class in a generated file, with its initial weights."""
    constructor = getattr(execute(path), class_name, None)
    if constructor is None:
        raise Refusal(
            f"{path} has no class {class_name}. If you renamed it, change class_name in the weight script too."
        )
    module: nn.Module = constructor()
    return module


def read_state(path: Path) -> dict[str, Any]:
    import torch

    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise Refusal(
            f"Cannot read {path} as a state_dict ({cause}). Name the module's weights with --weights."
        ) from None


def made_state(script: Script, weights: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    """The state_dict that the weight script makes of these TensorFlow weights."""
    return {
        key: as_tensor(recipe.evaluate(weights))
        for key, recipe in script.recipes().items()
    }


def as_tensor(value: Any) -> Any:
    import torch

    return torch.from_numpy(observe(value).values.copy())


def _literals(path: Path) -> dict[str, Any]:
    found = {}
    for statement in ast.parse(path.read_bytes()).body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, value
            ):
                if name in LITERALS and value is not None:
                    found[name] = ast.literal_eval(value)
    return found


def _record(fields: dict[str, Any]) -> Record:
    steps = [
        TrainingStep(**_with_ports(step, "inputs", "sample_weights"))
        for step in fields.get("training_steps", [])
    ]
    fields = _with_ports(
        fields, "inputs", "outputs", "training_inputs", "raw_inputs", "decoded"
    )
    fields["training_steps"] = steps
    return Record(**fields)


def _with_ports(fields: dict[str, Any], *kinds: str) -> dict[str, Any]:
    return fields | {k: [Port(**port) for port in fields.get(k, [])] for k in kinds}


def execute(path: Path) -> types.ModuleType:
    """Run a file as a module, leaving no __pycache__ beside it and no stale import."""
    module = types.ModuleType(f"_tf2torch_verified_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    try:
        code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
        exec(code, vars(module))
    finally:
        del sys.modules[module.__name__]
    return module
