"""What `reset_parameters` uses where `nn.init` has no such draw."""

import math

from torch import Tensor, nn


def quick_trunc_normal_(tensor: Tensor) -> Tensor:
    """A unit normal cut at 2, several times faster than `nn.init.trunc_normal_`."""
    edge = math.erf(math.sqrt(2))
    return tensor.uniform_(-edge, edge).erfinv_().mul_(math.sqrt(2))


def variance_scaling_(weight: Tensor, scale: float) -> None:
    """A normal of variance `scale / fan_in`, cut at two deviations."""
    fan_in, edge = weight[0].numel(), math.erf(math.sqrt(2))
    weight.data.uniform_(-edge, edge).erfinv_().mul_(math.sqrt(2 * scale / fan_in))


def glorot_uniform_(weight: Tensor, tf_shape: tuple[int, ...]) -> None:
    """TensorFlow counts the fans on its variable's shape, as if that were a kernel's."""
    *window, inputs, outputs = tf_shape
    bound = math.sqrt(6 / (math.prod(window) * (inputs + outputs)))
    nn.init.uniform_(weight, -bound, bound)


def glorot_over_input_and_state_(rnn: nn.Module) -> None:
    """TensorFlow draws a cell's input and state weights as one matrix."""
    for name, from_input in rnn.named_parameters():
        if name.startswith("weight_ih"):
            from_state = rnn.get_parameter(name.replace("_ih", "_hh"))
            bound = math.sqrt(6 / (sum(from_input.shape) + from_state.shape[1]))
            nn.init.uniform_(from_input, -bound, bound)
            nn.init.uniform_(from_state, -bound, bound)
