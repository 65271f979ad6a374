"""Convert trained TensorFlow models into readable, trainable PyTorch modules."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf2torch.conversion import convert
    from tf2torch.errors import Refusal
    from tf2torch.inspection import Inspection, inspect
    from tf2torch.results import Conversion
    from tf2torch.verification.command import verify
    from tf2torch.verification.results import Verification

__all__ = [
    "Conversion",
    "Inspection",
    "Refusal",
    "Verification",
    "convert",
    "inspect",
    "verify",
]
# Imported on first use, so that `--help` is instant.
_MODULES = {
    "convert": "conversion",
    "Conversion": "results",
    "inspect": "inspection",
    "Inspection": "inspection",
    "verify": "verification.command",
    "Verification": "verification.results",
    "Refusal": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tf2torch' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tf2torch.{_MODULES[name]}"), name)
