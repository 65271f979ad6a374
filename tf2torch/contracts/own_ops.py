"""Ops that users write themselves."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
_MARK = "_tf2torch_ops"


def op(name: str, *more_names: str) -> Callable[[FunctionT], FunctionT]:
    """Have a PyTorch function stand for a TensorFlow op, in a file that `code` names.

    It takes the node's inputs as tensors in TensorFlow's layout, and those attributes
    that it names as keywords. Its source is copied into the generated module.
    """
    names = (name, *more_names)
    if not all(isinstance(each, str) for each in names):
        raise TypeError('Name the TensorFlow op, as in @tf2torch.op("Dawsn").')

    def mark(function: FunctionT) -> FunctionT:
        setattr(function, _MARK, (*ops_of(function), *names))
        return function

    return mark


def ops_of(value: object) -> tuple[str, ...]:
    """The ops that `op` marked a function with."""
    return tuple(getattr(value, _MARK, ())) if inspect.isfunction(value) else ()


@dataclass(frozen=True)
class OwnOp:
    function: Callable[..., Any]
    stand_in: str  # what generated code calls it until its source is copied in
    keywords: frozenset[str]  # the attributes that it is given
    dtype_attrs: frozenset[str]  # those that hold a dtype, which it may leave out
