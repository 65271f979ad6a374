"""`tune`, which --for-inference adds to the module, and the forms that it tries."""

import copy
import ctypes
import platform
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Conv2dAsMatmul(nn.Conv2d):
    """A 1x1 convolution, as a matrix product over the channels."""

    def forward(self, x: Tensor) -> Tensor:
        x = x[..., :: self.stride[0], :: self.stride[1]].movedim(-3, -1).contiguous()
        return F.linear(x, self.weight.flatten(1), self.bias).movedim(-1, -3)


class LinearAsConv2d(nn.Linear):
    """A matrix product, run by the convolution library, which is faster on some CPUs."""

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(1, -1, 1, x.shape[-1]).movedim(-1, 1)
        y = F.conv2d(rows, self.weight[..., None, None], self.bias)
        return y.movedim(1, -1).reshape(*x.shape[:-1], self.out_features)


def winograd_matrices() -> tuple[Tensor, Tensor, Tensor]:
    """For a 6x6 tile, a 3x3 kernel and a 4x4 result, by interpolation at six points."""
    points = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)

    def powers(count: int) -> Tensor:
        at_infinity = torch.eye(count, dtype=torch.float64)[-1:]
        return torch.cat([torch.linalg.vander(points, N=count), at_infinity])

    tile, kernel, result = powers(6).inverse().T, powers(3), powers(4).T
    tile, kernel, result = (m.contiguous() for m in (tile, kernel, result))
    return tile.kron(tile), kernel.kron(kernel), result.kron(result)


class WinogradConv2d(nn.Conv2d):
    """A 3x3 convolution with padding 1, in a quarter of the multiplications."""

    def prepare(self, *_: Any) -> None:
        tile, kernel, result = winograd_matrices()
        kernel = kernel.to(self.weight.device) @ self.weight.double().flatten(2).mT
        for name, value in (
            ("to_tile", tile),
            ("kernel", kernel.permute(1, 2, 0)),
            ("to_result", result),
        ):
            value = value.to(self.weight).contiguous()
            self.register_buffer(name, value, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        rows, columns = -(-height // 4), -(-width // 4)
        to_tile, kernel, to_result = self.buffers()
        y = x.new_empty(batch, rows, 4, columns, 4, self.out_channels)
        # About a hundred tiles at a time stay in the cache.
        step = max(100 // columns, 1)
        samples = max(200 // (rows * columns), 1)
        for n in range(0, batch, samples):
            for row in range(0, rows, step):
                top, bottom = 4 * row - 1, 4 * min(row + step, rows) + 1
                pads = (
                    1,
                    4 * columns + 1 - width,
                    max(-top, 0),
                    max(bottom - height, 0),
                )
                strip = F.pad(x[n : n + samples, :, max(top, 0) : bottom], pads)
                tiles = strip.unfold(2, 6, 4).unfold(3, 6, 4).permute(0, 2, 3, 4, 5, 1)
                # A small product for each tile is faster than one long, thin product.
                spectra = to_tile @ tiles.reshape(-1, 36, channels)
                mixed = (spectra.transpose(0, 1) @ kernel).transpose(0, 1)
                part = y[n : n + samples, row : row + step].transpose(2, 3)
                result = (
                    to_result.expand(len(mixed), -1, -1).bmm(mixed).view(part.shape)
                )
                part.copy_(result if self.bias is None else result.add_(self.bias))
        return y.flatten(3, 4).flatten(1, 2)[:, :height, :width].movedim(-1, 1)


def other_form(layer: nn.Module) -> nn.Module | None:
    """A layer with the same weights and result, where there is another way to compute it."""
    form = copy.deepcopy(layer)
    if type(layer) is nn.Linear:
        form.__class__ = LinearAsConv2d
    elif type(layer) is not nn.Conv2d or layer.groups > 1:
        return None
    elif layer.kernel_size == (1, 1) and layer.padding in ((0, 0), "same"):
        form.__class__ = Conv2dAsMatmul
    elif (
        (layer.kernel_size, layer.padding_mode) == ((3, 3), "zeros")
        and layer.stride == layer.dilation == (1, 1)
        and layer.padding in ((1, 1), "same")
    ):
        form.__class__ = WinogradConv2d
        WinogradConv2d.prepare(form)  # type: ignore[arg-type]
        form.register_load_state_dict_post_hook(WinogradConv2d.prepare)  # type: ignore[no-untyped-call]
    else:
        return None
    return form


def fastest_of(models: Sequence[nn.Module], inputs: Sequence[Any]) -> nn.Module:
    """Timed in turns. The first wins unless another is clearly faster."""
    best = [float("inf")] * len(models)
    for _ in range(4):
        for index, model in enumerate(models):
            start = time.perf_counter()
            model(*inputs)
            if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
                torch.cuda.synchronize()
            best[index] = min(best[index], time.perf_counter() - start)
    best[0] *= 0.97
    return models[best.index(min(best))]


def with_fastest_layers(model: nn.Module, inputs: Sequence[Any]) -> nn.Module:
    model = copy.deepcopy(model)
    chosen: dict[str, nn.Module] = {}

    def choose(name: str, layer: nn.Module, given: tuple[Any, ...]) -> None:
        hooks.pop(name).remove()
        if form := other_form(layer):
            chosen[name] = fastest_of([layer, form], given)

    hooks = {
        name: layer.register_forward_pre_hook(partial(choose, name))
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear)
    }
    model(*inputs)
    for hook in hooks.values():
        hook.remove()
    for name, layer in chosen.items():
        model.set_submodule(name, layer)
    return model


def gives_the_same(
    first: Callable[..., Any], second: Callable[..., Any], inputs: Sequence[Any]
) -> bool:
    results = []
    for model in (first, second):
        with torch.random.fork_rng():
            result = copy.deepcopy(model)(*inputs)
        results.append(result if isinstance(result, tuple) else (result,))
    return all(
        a.shape == b.shape
        and (not a.numel() or (a - b).abs().max() <= 1e-4 * a.abs().max())
        for a, b in zip(*results)
        if a.is_floating_point()
    )


@torch.no_grad()
def tune(model: nn.Module, *example_inputs: Any) -> nn.Module:
    """Return a copy of `model` in the form that runs these inputs fastest on this machine.

    It times both memory formats, and other ways to compute convolutions and matrix
    products. The copy takes any inputs that `model` takes, and agrees up to rounding.

    With glibc, this also changes the whole process, for good: the allocator keeps freed
    memory for reuse, so the process stays as large as it was at its peak.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_max = ctypes.CDLL(None).mallopt, -1, -4
        mallopt(trim_threshold, -1)
        mallopt(mmap_max, 0)
    forms = [copy.deepcopy(model), with_fastest_layers(model, example_inputs)]
    if any(p.ndim == 4 for p in model.parameters()):
        forms.append(copy.deepcopy(model))
        for p in forms[-1].parameters():
            p.data = p.data.clone(memory_format=torch.contiguous_format)
    for form in forms:
        form.load_state_dict(model.state_dict())  # a call may have moved its state
    forms[1:] = [f for f in forms[1:] if gives_the_same(model, f, example_inputs)]
    best = fastest_of(forms, example_inputs)
    best.load_state_dict(model.state_dict())
    return best
