"""PyTorch's side of `draws.py`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tf2torch.verification.candidates import SAMPLERS, TIE_BREAK
from tf2torch.verification.draws import PERIOD, STRIDE, Draws, table
from tf2torch.verification.observations import Drawn

_FILLED = {
    **dict.fromkeys(("rand", "rand_like"), "uniform"),
    **dict.fromkeys(("randn", "randn_like"), "normal"),
}
_SHARED = {*_FILLED, "bernoulli_", "randint", "randperm", "multinomial"}
_SHARED |= {"exponential_", "poisson"}  # of a candidate sampler


@contextlib.contextmanager
def module_draws(
    draws: Draws, scales: bool = True, layers: Sequence[str] = ()
) -> Iterator[list[Drawn]]:
    """Hand out the shared numbers, and list what was drawn.

    Dropout keeps every value, and with `scales` still divides by 1 - rate. The caller
    keeps the path of the layer that is running at the end of `layers`.
    """
    mode = _SharedDraws(draws, scales, layers)
    if not draws.ops:  # so any draw is a fault, which the outputs will show
        yield mode.drawn
        return
    with mode, mock.patch("torch.nn.init.trunc_normal_", mode.truncated):
        yield mode.drawn


class _SharedDraws(TorchDispatchMode):
    """Works below torch's functions, where every kind of dropout is one `bernoulli_`."""

    def __init__(self, draws: Draws, scales: bool, layers: Sequence[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._draws, self._scales, self._layers = draws, scales, layers
        self.drawn: list[Drawn] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name not in _SHARED:
            return func(*args, **kwargs)
        with torch.random.fork_rng(devices=[]):
            result = func(*args, **kwargs)  # for its shape, its dtype and its checks
            shared = self._shared(name, args, result)
        return func(*args, **kwargs) if shared is None else result.copy_(shared)

    def truncated(
        self,
        x: torch.Tensor,
        mean: float = 0,
        std: float = 1,
        a: float = -2,
        b: float = 2,
    ) -> torch.Tensor:
        return x.copy_((self._numbers("truncated", x.shape) * std + mean).clamp(a, b))

    def _shared(self, name: str, args: Any, result: Any) -> torch.Tensor | None:
        if name == "bernoulli_":
            keep = float(args[1]) if args[1:] else 0.5
            self._note("dropout", result.numel(), 1 - keep)
            return torch.full_like(result, 1 if self._scales else keep)
        if name in _FILLED:
            return self._numbers(_FILLED[name], result.shape)
        if name == "exponential_":
            places = torch.arange(result.numel(), dtype=torch.float64)
            return TIE_BREAK * places - self._numbers("candidates", result.shape).log()
        if name == "poisson" and not self._draws.ops.isdisjoint(SAMPLERS):
            return torch.round(args[0])
        if name == "randint":
            low, high = (0, *args[:-1])[-2:]
            return (self._numbers("integers", result.shape) * (high - low)).long() + low
        if name == "randperm":
            return self._numbers("shuffle", result.shape).argsort(stable=True)
        if name == "multinomial" and ((args[2:] and args[2]) or args[1] == 1):
            chances: torch.Tensor = args[0].double().cumsum(-1)
            chances = chances[..., None, :-1] / chances[..., None, -1:]
            return (chances < self._numbers("choice", result.shape)[..., None]).sum(-1)
        return None

    def _numbers(self, kind: str, shape: Sequence[int]) -> torch.Tensor:
        count = math.prod(shape)
        self._note(kind, count)
        if kind == "uniform" and self._draws.uniform is not None:
            return torch.full(shape, self._draws.uniform, dtype=torch.float64)
        places = (torch.arange(count) + count * STRIDE) % PERIOD
        return torch.from_numpy(table(kind))[places].reshape(shape)

    def _note(self, kind: str, count: int, rate: float | None = None) -> None:
        layer = self._layers[-1] if self._layers else ""
        self.drawn.append(Drawn(kind, layer, count, rate))
