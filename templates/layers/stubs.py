"""What `--allow-unsupported` leaves in place of an op."""

from typing import Any

from torch import Tensor


def unsupported_op(op: str, node: str, attributes: str, *inputs: Tensor) -> Any:
    """TODO: replace each call with PyTorch code. Its tensors are in TensorFlow's order."""
    raise NotImplementedError(f"{op} at {node!r} was not converted ({attributes})")
