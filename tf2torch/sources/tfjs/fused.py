"""Spell the fused ops of TensorFlow.js as the nodes that they were made from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tf2torch.sources.calls import unique
from tf2torch.tfgraph.nodes import attr_kinds, op_definition

_FUSED = {
    "_FusedConv2D": "Conv2D",
    "FusedDepthwiseConv2dNative": "DepthwiseConv2dNative",
    "_FusedMatMul": "MatMul",
}
# What may be fused, and how many further operands each takes.
_STEPS = {"BiasAdd": 1, "Prelu": 1, "NoOp": 0, "LeakyRelu": 0}
_STEPS |= dict.fromkeys(("Relu", "Relu6", "Elu", "Sigmoid", "Tanh"), 0)


def unfuse(nodes: Any, in_function: bool) -> bool:
    """Each result keeps its node's name. Says whether there was anything to do."""
    taken, old = {node.name for node in nodes}, list(nodes)
    spelled = {}
    for node in old:
        steps = (
            [name.decode(errors="replace") for name in node.attr["fused_ops"].list.s]
            if node.op in _FUSED
            else []
        )
        operands = [name for name in node.input if not name.startswith("^")]
        is_known = all(step in _STEPS for step in steps)
        if node.op == "Prelu" and len(operands) == 2:
            chain = _Chain(nodes, node, taken, in_function)
            chain.prelu(*operands)
        elif (
            node.op in _FUSED
            and is_known
            and len(operands) == 2 + sum(map(_STEPS.__getitem__, steps))
        ):
            chain = _Chain(nodes, node, taken, in_function)
            chain.fused(operands, steps)
        else:
            continue
        spelled[node.name] = chain.finish()
    for node in nodes if in_function else ():
        node.input[:] = [
            spelled.get(name.partition(":")[0], name) for name in node.input
        ]
    return bool(spelled)


class _Chain:
    """The nodes that replace one."""

    def __init__(
        self, nodes: Any, node: Any, taken: set[str], in_function: bool
    ) -> None:
        self._nodes, self._node, self._taken = nodes, node, taken
        self._in_function = in_function

    def _add(self, op: str, *inputs: str) -> str:
        fused = self._node
        name = unique(f"{fused.name}/unfused", self._taken)
        node = self._nodes.add(name=name, op=op, input=inputs)
        for key in attr_kinds(op).keys() & fused.attr.keys() - {"T"}:
            node.attr[key].CopyFrom(fused.attr[key])
        node.attr["T"].type = 1  # TensorFlow.js has no other floats
        if op == "LeakyRelu" and "leakyrelu_alpha" in fused.attr:
            node.attr["alpha"].CopyFrom(fused.attr["leakyrelu_alpha"])
        return self._output(node)

    def _output(self, node: Any) -> str:
        output = op_definition(node.op).output_arg[0].name
        return f"{node.name}:{output}:0" if self._in_function else str(node.name)

    def _is_channels_first(self) -> bool:
        attrs = self._node.attr
        return "data_format" in attrs and attrs["data_format"].s == b"NCHW"

    def prelu(self, x: str, slopes: str) -> str:
        below = self._add("Mul", slopes, self._add("Relu", self._add("Neg", x)))
        return self._add("Sub", self._add("Relu", x), below)

    def fused(self, operands: Sequence[str], steps: Sequence[str]) -> None:
        y, rest = self._add(_FUSED[self._node.op], *operands[:2]), list(operands[2:])
        for step in steps:
            if step == "Prelu":
                y = self.prelu(y, rest.pop(0))
            elif step == "BiasAdd" and not self._is_channels_first():
                y = self._add("AddV2", y, rest.pop(0))  # it may be of any shape
            elif step != "NoOp":
                y = self._add(step, y, *[rest.pop(0) for _ in range(_STEPS[step])])

    def finish(self) -> str:
        """Move the last node into the place of the fused one, and give its result."""
        node, last = self._node, self._nodes[-1]
        last.name = node.name
        last.input.extend(name for name in node.input if name.startswith("^"))
        node.CopyFrom(last)
        del self._nodes[-1]
        return self._output(node)
