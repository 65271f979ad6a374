"""Fourier transforms of the last axes."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Shape
from tf2torch.ops.elementwise import COUNTERPART
from tf2torch.ops.precision import widened
from tf2torch.ops.registry import TfOp, lifts


@dataclass(frozen=True)
class Fourier(Op):
    function: str  # fft, ifft, rfft or irfft
    axes: int  # how many
    lengths: Shape  # of the real signal; empty for a complex one

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        if not self.lengths:
            return x.type
        *leading, last = self.lengths
        last = last // 2 + 1 if self.function == "rfft" else last
        shape = x.shape and (*x.shape[: -self.axes], *leading, last)
        return Type(COUNTERPART[x.dtype], shape)

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        arguments = [widened(x, p)]
        is_whole = (
            self.function == "rfft" and self.lengths == (x.shape or ())[-self.axes :]
        )
        if self.lengths and not is_whole:
            one = self.axes == 1
            arguments += [f"n={p(self.lengths[0])}" if one else f"s={p(self.lengths)}"]
        if self.axes == 3:
            arguments += ["dim=(-3, -2, -1)"]
        name = self.function + ("", "2", "n")[self.axes - 1]
        return f"torch.fft.{name}({', '.join(arguments)})"


_TRANSFORMS = {
    f"{function.upper()}{suffix}": (function, axes)
    for function in ("fft", "ifft", "rfft", "irfft")
    for axes, suffix in enumerate(("", "2D", "3D"), 1)
}


@lifts(*_TRANSFORMS)
def lift_transform(tf: TfOp) -> Value:
    function, axes = _TRANSFORMS[tf.op]
    lengths = tf.sizes(1, axes) if len(tf.inputs) > 1 else ()
    return tf.add(Fourier(function, axes, lengths), tf.inputs[0])
