"""The files that a conversion writes."""

from __future__ import annotations

import importlib.util
import keyword
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.reporting.html_report import html_report
from tf2torch.reporting.json_report import json_report

PathLike = str | os.PathLike[str]
REPORTS = {".json": json_report, ".html": html_report}


# What the generated files import, and a file of the same name beside them would hide.
_LIBRARIES = {"torch", "numpy", "tensorflow", "keras", "h5py", "safetensors", "google"}


def paths(given: PathLike | Sequence[PathLike]) -> tuple[str, ...]:
    """One path or several, as Options holds them."""
    listed = [given] if isinstance(given, str | os.PathLike) else given
    return tuple(os.fspath(path) for path in listed)


def check_weights_format(path: Path) -> None:
    if path.suffix == ".safetensors" and not importlib.util.find_spec("safetensors"):
        raise Refusal(f"Writing {path} needs a package: pip install safetensors")


@dataclass(frozen=True)
class Targets:
    module: Path
    script: Path
    weights: Path | None
    trainer: Path | None
    trainer_state: Path | None
    report: Path | None
    # Known only once the model is translated. See `with_features`.
    features: Path | None = None
    vocabularies: Path | None = None

    @staticmethod
    def of(
        output: PathLike,
        weights: PathLike | None,
        report: PathLike | None,
        options: Options,
    ) -> Targets:
        module = Path(output)
        if module.suffix != ".py":
            raise Refusal(
                f"-o {module}: name the Python file to write, such as net.py."
            )
        if report is not None and Path(report).suffix not in REPORTS:
            raise Refusal(f"--report {report}: the name must end in .json or .html.")
        if weights is not None and options.no_weights:
            raise Refusal(
                "--weights names a file that --no-weights does not write. Give one."
            )
        weights = module.with_suffix(".pt") if weights is None else Path(weights)
        check_weights_format(weights)
        script = module.with_name(f"{module.stem}_weights.py")
        trainer = module.with_name(f"{module.stem}_training.py")
        resumes = options.training and not options.no_weights
        return Targets(
            module,
            script,
            None if options.no_weights else weights,
            trainer if options.training else None,
            trainer.with_suffix(".pt") if resumes else None,
            None if report is None else Path(report),
        )

    def with_features(self, has_vocabularies: bool) -> Targets:
        features = self.module.with_name(f"{self.module.stem}_features.py")
        tables = self.module.with_name(f"{self.module.stem}_vocabularies.json")
        return replace(
            self, features=features, vocabularies=tables if has_vocabularies else None
        )

    @property
    def all(self) -> list[Path]:
        return [path for path in vars(self).values() if path is not None]

    def warnings(self) -> list[str]:
        stem = self.module.stem
        if not stem.isidentifier() or keyword.iskeyword(stem):
            problem = f"`import {stem}` is not valid Python"
        elif stem in _LIBRARIES or stem in sys.stdlib_module_names:
            problem = f"it has the name of the library `{stem}`"
        else:
            return []
        advice = "Convert with a name such as -o net.py."
        return [
            f"Warning: {self.module.name} cannot be imported, since {problem}. {advice}"
        ]

    def beside_module(self, path: Path | None) -> str | None:
        """A path as the generated files name it."""
        if path is None:
            return None
        return Path(os.path.relpath(path, self.module.parent)).as_posix()
