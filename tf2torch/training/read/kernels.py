"""The arithmetic inside TensorFlow's fused updates, for those that have no class."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from types import SimpleNamespace
from typing import TypeAlias

from tf2torch.contracts.errors import Refusal
from tf2torch.ir.graph import Node, Value
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.values import constant
from tf2torch.training.read.update_ops import Apply, Named


class _X:
    """A value that Python's operators work on."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def __call__(self, kind: str, *others: _X | float) -> _X:
        operands = (x.value if isinstance(x, _X) else x for x in others)
        return _X(pointwise(kind, self.value, *operands))

    def __add__(self, other: _X | float) -> _X:
        return self("add", other)

    def __sub__(self, other: _X | float) -> _X:
        return self("sub", other)

    def __rsub__(self, other: float) -> _X:
        return _X(constant(self.value.node.graph, other, self.value.dtype)) - self

    def __mul__(self, other: _X | float) -> _X:
        return self("mul", other)

    def __truediv__(self, other: _X) -> _X:
        return self("div", other)


# Takes the op's inputs and flags by name. Gives the new variable, then its slots.
_Kernel: TypeAlias = Callable[[SimpleNamespace], Sequence[_X]]


def _blend(average: _X, value: _X, decay: _X) -> _X:
    return decay * average + (1 - decay) * value


def _shrunk(x: _X, by: _X) -> _X:
    return x("sign") * (x("abs") - by)("maximum", 0)


def _proximal(a: SimpleNamespace, rate: _X) -> _X:
    divisor: _X = rate * a.l2 + 1
    return _shrunk(a.var - rate * a.grad, rate * a.l1) / divisor


def _proximal_adagrad(a: SimpleNamespace) -> Sequence[_X]:
    accum = a.accum + a.grad("square")
    return _proximal(a, a.lr * accum("rsqrt")), accum


def _momentum(a: SimpleNamespace) -> Sequence[_X]:
    accum = a.momentum * a.accum + a.grad
    ahead = a.grad + a.momentum * accum if "use_nesterov" in a.flags else accum
    return a.var - a.lr * ahead, accum


def _keras_momentum(a: SimpleNamespace) -> Sequence[_X]:
    accum = a.momentum * a.accum - a.lr * a.grad
    ahead = a.momentum * accum - a.lr * a.grad if "use_nesterov" in a.flags else accum
    return a.var + ahead, accum


def _adam(a: SimpleNamespace) -> Sequence[_X]:
    rate = a.lr * (1 - a.beta2_power)("sqrt") / (1 - a.beta1_power)
    m, v = _blend(a.m, a.grad, a.beta1), _blend(a.v, a.grad("square"), a.beta2)
    squares = [v, a.vhat("maximum", v)] if hasattr(a, "vhat") else [v]
    ahead = _blend(m, a.grad, a.beta1) if "use_nesterov" in a.flags else m
    return a.var - rate * ahead / (squares[-1]("sqrt") + a.epsilon), m, *squares


def _adamax(a: SimpleNamespace) -> Sequence[_X]:
    m, v = _blend(a.m, a.grad, a.beta1), (a.beta2 * a.v)("maximum", a.grad("abs"))
    return a.var - a.lr / (1 - a.beta1_power) * m / (v + a.epsilon), m, v


def _rmsprop(a: SimpleNamespace) -> Sequence[_X]:
    ms = variance = _blend(a.ms, a.grad("square"), a.rho)
    means = [_blend(a.mg, a.grad, a.rho)] if hasattr(a, "mg") else []
    if means:
        variance = ms - means[0]("square")
    mom = a.momentum * a.mom + a.lr * a.grad * (variance + a.epsilon)("rsqrt")
    return a.var - mom, *means, ms, mom


def _adagrad(a: SimpleNamespace) -> Sequence[_X]:
    accum = a.accum + a.grad("square") if "update_slots" in a.flags else a.accum
    root = accum("sqrt") + a.epsilon if hasattr(a, "epsilon") else accum("sqrt")
    return a.var - a.lr * a.grad / root, accum


def _dual_averaging(a: SimpleNamespace) -> Sequence[_X]:
    total = a.gradient_accumulator + a.grad
    squares = a.gradient_squared_accumulator + a.grad("square")
    steps = _X(cast(a.global_step.value, a.var.value.dtype))
    pull = a.lr * _shrunk(total, steps * a.l1)("neg")
    return pull / (steps * a.l2 * a.lr + squares("sqrt")), total, squares


def _adadelta(a: SimpleNamespace) -> Sequence[_X]:
    accum = _blend(a.accum, a.grad("square"), a.rho)
    change = (
        (a.accum_update + a.epsilon)("sqrt") * (accum + a.epsilon)("rsqrt") * a.grad
    )
    return a.var - a.lr * change, accum, _blend(a.accum_update, change("square"), a.rho)


def _ftrl(a: SimpleNamespace) -> Sequence[_X]:
    accum, grad = a.accum + a.grad("square"), a.grad
    if hasattr(a, "l2_shrinkage"):
        grad = grad + a.l2_shrinkage * 2 * a.var
    before, after = (x("pow", a.lr_power("neg")) for x in (a.accum, accum))
    if "multiply_linear_by_lr" in a.flags:
        linear = a.linear + a.lr * grad - (after - before) * a.var
        l1, quadratic = a.l1 * a.lr, after + a.l2 * a.lr * 2
    else:
        linear = a.linear + grad - (after - before) / a.lr * a.var
        l1, quadratic = a.l1, after / a.lr + a.l2 * 2
    return _shrunk(linear, l1)("neg") / quadratic, accum, linear


def _by_signs(a: SimpleNamespace) -> Sequence[_X]:
    m = _blend(a.m, a.grad, a.beta)
    agreement = a.sign_decay * a.grad("sign") * m("sign")
    gain = (
        a.alpha + agreement if hasattr(a, "alpha") else (a.logbase * agreement)("exp")
    )
    return a.var - a.lr * gain * a.grad, m


_KERNELS: dict[str, _Kernel] = {
    "GradientDescent": lambda a: [a.var - a.lr * a.grad],
    "ProximalGradientDescent": lambda a: [_proximal(a, a.lr)],
    "ProximalAdagrad": _proximal_adagrad,
    "Momentum": _momentum,
    "KerasMomentum": _keras_momentum,
    "AdaMax": _adamax,
    "AdagradDA": _dual_averaging,
    "Adadelta": _adadelta,
    **dict.fromkeys(("Adam", "AdamWithAmsgrad"), _adam),
    **dict.fromkeys(("RMSProp", "CenteredRMSProp"), _rmsprop),
    **dict.fromkeys(("Adagrad", "AdagradV2"), _adagrad),
    **dict.fromkeys(("Ftrl", "FtrlV2"), _ftrl),
    **dict.fromkeys(("AddSign", "PowerSign"), _by_signs),
}


def spell_out(node: Node, own: Collection[Value]) -> None:
    """Replace an Apply by its arithmetic. Its inputs that are not `own` become settings."""
    op, graph = node.op, node.graph
    assert isinstance(op, Apply)
    if op.rule not in _KERNELS:
        raise Refusal(
            f"The update Apply{op.rule} at {node.name!r} is not known. Convert without "
            "--training."
        )
    graph.naming = "term"
    inputs = {
        name: _X(x if x in own else graph.add(Named(name), x))
        for name, x in zip(op.names, node.inputs)
    }
    news = _KERNELS[op.rule](SimpleNamespace(**inputs, flags=op.flags))
    for position, old, new in zip(op.written, node.outputs, news):
        node.inputs[position].hint = op.names[position]
        graph.replace(old, new.value)
