"""Convert trained TensorFlow models into readable, trainable PyTorch modules."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf2torch.api.conversion import convert
    from tf2torch.api.folders import convert_all
    from tf2torch.api.inspection import inspect
    from tf2torch.api.migration import migrate
    from tf2torch.api.verification import verify
    from tf2torch.contracts.batch import FolderConversion, ModelOutcome
    from tf2torch.contracts.errors import Refusal
    from tf2torch.contracts.inspection import Inspection
    from tf2torch.contracts.own_ops import op
    from tf2torch.contracts.results import Conversion, Migration
    from tf2torch.contracts.verification import Verification

__all__ = [
    "Conversion",
    "FolderConversion",
    "Inspection",
    "Migration",
    "ModelOutcome",
    "Refusal",
    "Verification",
    "convert",
    "convert_all",
    "inspect",
    "migrate",
    "op",
    "verify",
]
# Imported on first use, so that `--help` is instant.
_MODULES = {
    "convert": "api.conversion",
    "Conversion": "contracts.results",
    "convert_all": "api.folders",
    "FolderConversion": "contracts.batch",
    "ModelOutcome": "contracts.batch",
    "inspect": "api.inspection",
    "Inspection": "contracts.inspection",
    "migrate": "api.migration",
    "Migration": "contracts.results",
    "op": "contracts.own_ops",
    "verify": "api.verification",
    "Verification": "contracts.verification",
    "Refusal": "contracts.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tf2torch' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tf2torch.{_MODULES[name]}"), name)
