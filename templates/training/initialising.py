"""What `reset_parameters` uses in a large module."""

import math

from torch import Tensor


def quick_trunc_normal_(tensor: Tensor) -> Tensor:
    """A unit normal cut at 2, several times faster than `nn.init.trunc_normal_`."""
    edge = math.erf(math.sqrt(2))
    return tensor.uniform_(-edge, edge).erfinv_().mul_(math.sqrt(2))
