"""Linear systems that torch.linalg has no one function for."""

import torch
from tf2torch.templates.layers.arithmetic import at_least_float32
from torch import Tensor


def least_squares(a: Tensor, b: Tensor, penalty: Tensor | None = None) -> Tensor:
    """The shortest x that minimises `|a @ x - b|**2 + penalty * |x|**2`."""
    a, b = at_least_float32(a), at_least_float32(b)
    solution: Tensor
    with torch.autocast(a.device.type, enabled=False):
        if penalty is None:
            solution = torch.linalg.pinv(a) @ b
            return solution
        ridge = torch.eye(min(a.shape[-2:]), device=a.device).to(a) * penalty.to(a)
        if a.shape[-2] >= a.shape[-1]:
            solution = torch.linalg.solve(a.mH @ a + ridge, a.mH @ b)
        else:
            solution = a.mH @ torch.linalg.solve(a @ a.mH + ridge, b)
    return solution
