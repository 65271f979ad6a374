"""What a Trainer's steps use besides their optimisers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def fill_gradients(parameters: Iterable[Tensor]) -> None:
    """TensorFlow gives zeros to the weights of a branch that is not taken."""
    for p in parameters:
        if p.grad is None and p.requires_grad:
            p.grad = torch.zeros_like(p)


def backward_into(parameters: Iterable[Tensor], loss: Tensor, model: nn.Module) -> None:
    """Take the gradients of these parameters only, and average them over any processes."""
    trained = [p for p in parameters if p.requires_grad]
    torch.autograd.backward(loss, inputs=trained)
    fill_gradients(trained)
    if isinstance(model, nn.parallel.DistributedDataParallel):
        for grad in (p.grad for p in trained if p.grad is not None):
            torch.distributed.all_reduce(grad, group=model.process_group)
            grad /= model.process_group.size()


def towers_per_process(towers: int, model: nn.Module) -> int:
    is_wrapped = isinstance(model, nn.parallel.DistributedDataParallel)
    return (
        max(1, towers // torch.distributed.get_world_size()) if is_wrapped else towers
    )


def mean_over_shares(loss: Callable[..., Tensor], count: int, *batch: Tensor) -> Tensor:
    """Share out a batch as TensorFlow did among its towers. Each gets every scalar."""
    shares = zip(*(x.chunk(count) if x.ndim else [x] * count for x in batch))
    return torch.stack([loss(*share) for share in shares]).mean()


@contextmanager
def statistics_kept(net: nn.Module, layers: Sequence[str]) -> Iterator[None]:
    """These layers use the batch's statistics, but only other steps update their own."""
    prefixes = tuple(f"{layer}." for layer in layers)
    kept = {
        k: b.clone() for k, b in net.named_buffers() if f"{k}.".startswith(prefixes)
    }
    yield
    for name, old in kept.items():
        net.get_buffer(name).data.copy_(old)


@contextmanager
def saved_statistics(net: nn.Module) -> Iterator[None]:
    """The graph trains with its batch norms in inference mode."""
    kind = nn.modules.batchnorm._BatchNorm
    norms = [m for m in net.modules() if isinstance(m, kind) and m.training]
    try:
        for norm in norms:
            norm.eval()
        yield
    finally:
        for norm in norms:
            norm.train()


def late_weights() -> Any:
    """Let the backward pass see weights that change after the forward pass, as in TF 1."""
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)


@torch.no_grad()
def move_followers(net: nn.Module, sources: Mapping[str, str], share: float) -> None:
    """Move each tensor that `sources` has a key for towards the one that it names."""
    tensors = net.state_dict()
    for follower, source in sources.items():
        tensors[follower].lerp_(tensors[source], share)


class MovingAverages(torch.optim.Optimizer):
    """Holds an average of each tensor as `state[tensor]["average"]`."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__(tensors, {})
        for tensor in tensors:
            self.state[tensor]["average"] = tensor.detach().clone()

    @torch.no_grad()
    def update(self, share: float) -> None:
        for tensor, state in self.state.items():
            state["average"].lerp_(tensor, share)
