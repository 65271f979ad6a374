"""Calls of the functions that users write under `tf2torch.op`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tf2torch.contracts.errors import BadRequest, Unsupported
from tf2torch.contracts.own_ops import OwnOp
from tf2torch.ir.dtypes import DISCRETE, SUPPORTED
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Code, Op, Printer, Type
from tf2torch.ir.symbols import Dim, Expr, Shape, unknown
from tf2torch.ops.registry import Registration, Registry, TfOp, registry

# Each free size is tried small and large, so that neither hides a `min` or a `max`.
_FIRST_SIZES = (2, 1009)
_MOST_TRIED_VALUES = 1 << 24
_Result = tuple[str, tuple[int, ...]]  # a dtype and a shape


@dataclass(frozen=True)
class OwnCall(Op):
    function: str
    keywords: tuple[tuple[str, Any], ...]
    # Each result's dtype and sizes. A pair is an input and one of its axes.
    results: tuple[tuple[str, tuple[int | tuple[int, int] | None, ...] | None], ...]

    @property
    def data_dependent(self) -> bool:
        return any(sizes is None or None in sizes for _, sizes in self.results)

    def infer(self, node: Node) -> Sequence[Type]:
        def size(rule: int | tuple[int, int] | None) -> Dim:
            if isinstance(rule, tuple):
                return node.inputs[rule[0]].dims[rule[1]]
            return unknown() if rule is None else rule

        return [
            Type(dtype, None if sizes is None else tuple(map(size, sizes)))
            for dtype, sizes in self.results
        ]

    def code(self, node: Node, p: Printer) -> str:
        keywords = [f"{name}={p(value)}" for name, value in self.keywords]
        return f"{self.function}({', '.join([*map(p, node.inputs), *keywords])})"


def with_own_ops(own: Mapping[str, OwnOp]) -> Registry:
    """The ops of one conversion."""
    built_in = registry()
    for name in own:
        if name in built_in and built_in[name].lift is None:
            raise BadRequest(
                f"{name} is part of the structure of a graph, and no function can stand for it. Remove its @tf2torch.op."
            )
    return registry(
        {
            name: Registration(
                functools.partial(_lift, op), op.keywords | op.dtype_attrs, "", "own"
            )
            for name, op in own.items()
        }
    )


def _lift(own: OwnOp, tf: TfOp) -> list[Value]:
    import torch

    given, printed = {}, {}
    for name in sorted(own.keywords & tf.attrs.keys()):
        given[name] = printed[name] = value = tf.attrs[name]
        if name in own.dtype_attrs and value in SUPPORTED:
            given[name], printed[name] = getattr(torch, value), Code(f"torch.{value}")
        elif not _is_plain(value):
            raise Unsupported(f"its attribute {name} is not a number, text or a list")
    try:
        inspect.signature(own.function).bind(*tf.inputs, **given)
    except TypeError as error:
        raise Unsupported(
            f"your {own.function.__name__} does not fit its {len(tf.inputs)} input(s) and its attributes ({error})"
        ) from None
    function = functools.partial(own.function, **given)
    call = OwnCall(own.stand_in, tuple(printed.items()), _results(function, tf))
    return tf.add_many(call, *tf.inputs)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def _results(function: Callable[..., Any], tf: TfOp) -> tuple[Any, ...]:
    """Learn the shape rule by calling the function on tensors that hold no data."""
    shapes = [x.shape for x in tf.inputs]
    trials = [_with_sizes(shapes, first) for first in _FIRST_SIZES]
    try:
        found = [_call(function, tf.inputs, trial, "meta") for trial in trials]
    except Exception:  # it reads its inputs' values, or it takes only some sizes
        found = []
    if not found or None in shapes:
        return _results_of_any_size(function, tf, trials[0])
    _check(tf, found[0])
    sources: dict[tuple[int, ...], Any] = {
        (a, b): (position, axis)
        for position, pair in reversed(list(enumerate(zip(*trials))))
        for axis, (a, b) in enumerate(zip(*pair))
    }
    return tuple(
        (
            dtype,
            tuple(a if a == b else sources.get((a, b)) for a, b in zip(small, large)),
        )
        for (dtype, small), (_, large) in zip(*found)
    )


def _results_of_any_size(
    function: Callable[..., Any], tf: TfOp, shapes: Sequence[tuple[int, ...]]
) -> tuple[Any, ...]:
    """The dtypes and ranks, from one call on real tensors."""
    try:
        found = _call(function, tf.inputs, shapes, "cpu")
    except Exception as error:  # the user's code can raise anything
        # Made-up inputs may not suit it. Verification will run it on better ones.
        if tf.dtypes and not isinstance(error, NotImplementedError | NameError):
            return tuple((dtype, None) for dtype in tf.dtypes)
        raise Unsupported(
            f"your function raised {type(error).__name__} on inputs of shapes {list(shapes)} ({error!s:.300})"
        ) from None
    _check(tf, found)
    has_ranks = all(x.shape is not None for x in tf.inputs)
    return tuple((d, (None,) * len(s) if has_ranks else None) for d, s in found)


def _with_sizes(shapes: Sequence[Shape | None], first: int) -> list[tuple[int, ...]]:
    """Each free size gets a number of its own."""
    numbers: dict[Expr, int] = {}

    def number(size: Dim) -> int:
        if isinstance(size, Expr):
            return numbers.setdefault(size, first + len(numbers))
        return size

    return [(first,) if s is None else tuple(map(number, s)) for s in shapes]


def _call(
    function: Callable[..., Any],
    inputs: Sequence[Value],
    shapes: Sequence[tuple[int, ...]],
    device: str,
) -> list[_Result]:
    import torch

    def tensor(x: Value, shape: tuple[int, ...]) -> Any:
        if x.array is not None and (x.dtype in DISCRETE or device == "cpu"):
            return torch.tensor(x.array)  # such as an axis or a size
        if device == "cpu" and torch.Size(shape).numel() > _MOST_TRIED_VALUES:
            raise MemoryError("they are too large to try")
        return torch.ones(shape, dtype=getattr(torch, x.dtype), device=device)

    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        returned = function(*map(tensor, inputs, shapes))
    results = returned if isinstance(returned, tuple | list) else [returned]
    if not all(isinstance(each, torch.Tensor) for each in results):
        raise NotImplementedError("it must return a tensor, or a tuple of them")
    if isinstance(returned, tuple | list) and len(results) < 2:
        raise NotImplementedError("it must return a single tensor as it is")
    return [(str(y.dtype).removeprefix("torch."), tuple(y.shape)) for y in results]


def _check(tf: TfOp, found: Sequence[_Result]) -> None:
    dtypes = [dtype for dtype, _ in found]
    if tf.dtypes and dtypes != list(tf.dtypes):
        raise Unsupported(
            f"your function returns {', '.join(dtypes)}, where the op gives {', '.join(tf.dtypes)}"
        )
