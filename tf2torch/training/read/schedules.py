"""Read an optimiser's scalars, and print a learning-rate schedule as Python."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from tf2torch.contracts.errors import Refusal
from tf2torch.emit.expressions import tidy
from tf2torch.emit.names import global_names
from tf2torch.emit.printer import literal
from tf2torch.ir.dtypes import FLOATS
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Tensor, TfNode
from tf2torch.tfgraph.walks import MERGES, PLACEHOLDERS, VARIABLES, original, postorder
from tf2torch.training.read.formulas import number_in
from tf2torch.training.read.optimizers import Rate

if TYPE_CHECKING:
    from tensorflow.core.framework.graph_pb2 import GraphDef

Term: TypeAlias = float | str  # a number, or source that gives one
LONGEST_FORMULA = 4000
LONGEST_REPEAT = 16  # characters of a term that is written twice sooner than named
_READS = ("ReadVariableOp", "PlaceholderWithDefault", "StopGradient")

_FORMS: dict[str, tuple[Callable[..., Any], str]] = {
    **dict.fromkeys(("Add", "AddV2"), (operator.add, "{} + {}")),
    "Sub": (operator.sub, "{} - {}"),
    "Mul": (operator.mul, "{} * {}"),
    "RealDiv": (operator.truediv, "{} / {}"),
    "FloorDiv": (operator.floordiv, "{} // {}"),
    "FloorMod": (operator.mod, "{} % {}"),
    "Pow": (math.pow, "{} ** {}"),
    "Neg": (operator.neg, "-{}"),
    "Square": (lambda x: x * x, "{} ** 2"),
    "Rsqrt": (lambda x: 1 / math.sqrt(x), "{} ** -0.5"),
    "Abs": (abs, "abs({})"),
    "Round": (round, "round({})"),
    "Minimum": (min, "min({}, {})"),
    "Maximum": (max, "max({}, {})"),
    **{
        op: (getattr(math, op.lower()), f"math.{op.lower()}({{}})")
        for op in ("Floor", "Ceil", "Sqrt", "Exp", "Log", "Cos", "Sin", "Tanh")
    },
    "Equal": (operator.eq, "{} == {}"),
    "NotEqual": (operator.ne, "{} != {}"),
    "Less": (operator.lt, "{} < {}"),
    "LessEqual": (operator.le, "{} <= {}"),
    "Greater": (operator.gt, "{} > {}"),
    "GreaterEqual": (operator.ge, "{} >= {}"),
    "LogicalAnd": (operator.and_, "{} and {}"),
    "LogicalOr": (operator.or_, "{} or {}"),
    "LogicalNot": (operator.not_, "not {}"),
    **dict.fromkeys(
        ("Select", "SelectV2"),
        (lambda test, a, b: a if test else b, "{1} if {0} else {2}"),
    ),
}


class Scalars:
    """`saved` gives a variable's value, and `counters` are those that each step raises by 1."""

    def __init__(
        self, conds: Conds, saved: Callable[[str], float], counters: Collection[str]
    ) -> None:
        self.nodes, self.conds = conds.nodes, conds
        self.saved, self.counters = saved, counters
        self._rates: dict[tuple[Tensor, bool], Rate] = {}

    def rate(self, tensor: Tensor, counting: bool = True) -> Rate:
        key = self.source(tensor), counting
        if key not in self._rates:
            self._rates[key] = _Printer(self, self.counters if counting else ()).rate(
                key[0]
            )
        return self._rates[key]

    def constant(self, tensor: Tensor, counting: bool = True) -> float:
        """Without `counting`, the value at the saved step."""
        if (value := self.rate(tensor, counting).constant) is None:
            raise Refusal(
                f"The optimiser's setting {tensor} is fed or scheduled, which only the "
                "learning rate may be. Convert without --training."
            )
        return value

    def source(self, tensor: Tensor) -> Tensor:
        return original(self.nodes, tensor, _READS)


class _Printer:
    def __init__(self, scalars: Scalars, counters: Collection[str]) -> None:
        self.scalars, self.counters = scalars, counters
        self.nodes, self.conds = scalars.nodes, scalars.conds
        self.names = Namespace(global_names() | {"step", "round"})
        self.terms: dict[str, Term] = {}
        self.fed: list[tuple[str, Tensor]] = []
        self.counter: str | None = None

    def rate(self, tensor: Tensor) -> Rate:
        order = postorder([tensor.node], self._needs)
        uses = Counter(need for name in order for need in self._needs(name))
        lines = []
        for name in order:
            term = self._term(self.nodes[name])
            if isinstance(term, str) and len(term) > LONGEST_FORMULA:
                raise self._refusal(self.nodes[name], "it is too long to print")
            is_long = isinstance(term, str) and len(term) > LONGEST_REPEAT
            if is_long and uses[name] > 1 and not self.conds.guards[name]:
                local = self.names.claim(snake_case(name.rpartition("/")[2]))
                lines.append(f"{local} = {tidy(str(term))}")
                term = local
            self.terms[name] = term
        if not isinstance(result := self.terms[tensor.node], str):
            return Rate(float(result))
        if self.nodes[tensor.node].op in PLACEHOLDERS:
            return Rate(fed=tuple(self.fed))
        return Rate(
            None, (*lines, f"return {tidy(result)}"), tuple(self.fed), self.counter
        )

    def _needs(self, name: str) -> list[str]:
        node = self.nodes[name]
        tensors = list(node.inputs)
        if node.op in MERGES:
            guards = map(self.conds.guard_of, node.inputs)
            tensors += sorted({predicate for guard in guards for predicate, _ in guard})
        return [self.scalars.source(tensor).node for tensor in tensors]

    def _of(self, tensor: Tensor) -> Term:
        return self.terms[self.scalars.source(tensor).node]

    def _term(self, node: TfNode) -> Term:
        if (
            node.op == "Const"
            and (number := number_in(self.nodes, Tensor(node.name))) is not None
        ):
            return number
        if node.op in VARIABLES:
            if node.name in self.counters and self.counter in (None, node.name):
                self.counter = node.name
                return "step"
            if node.name not in self.counters:
                return self.scalars.saved(node.name)
        if node.op in PLACEHOLDERS:
            name = self.names.claim(snake_case(node.name.rpartition("/")[2]))
            self.fed.append((name, Tensor(node.name)))
            return name
        if not all(need in self.terms for need in self._needs(node.name)):
            raise self._refusal(node, "it lies in a loop")
        if node.op in MERGES:
            return self._merge(node, self.conds.live_inputs(node))
        operands = [self._of(tensor) for tensor in node.inputs]
        if node.op == "Cast":
            truncates = (
                node.attrs["SrcT"] in FLOATS and node.attrs["DstT"] not in FLOATS
            )
            return (
                self._apply(node, (int, "int({})"), operands)
                if truncates
                else operands[0]
            )
        op = "RealDiv" if node.op == "Div" and node.attrs["T"] in FLOATS else node.op
        if op not in _FORMS:
            raise self._refusal(node, "that is no arithmetic on single numbers")
        return self._apply(node, _FORMS[op], operands)

    def _merge(self, node: TfNode, inputs: Sequence[Tensor]) -> Term:
        if len(inputs) == 1:
            return self._of(inputs[0])
        guards = [self.conds.guard_of(tensor) for tensor in inputs]
        for test, _ in sorted(guards[0] if len(inputs) == 2 else ()):
            for order in (1, -1):
                if {(test, order == 1)} <= guards[0] and {(test, order != 1)} <= guards[
                    1
                ]:
                    operands = map(self._of, (test, *inputs[::order]))
                    return self._apply(node, _FORMS["Select"], list(operands))
        raise self._refusal(node, "its inputs are not the two sides of a condition")

    def _apply(
        self,
        node: TfNode,
        form: tuple[Callable[..., Any], str],
        operands: Sequence[Term],
    ) -> Term:
        function, text = form
        try:
            if any(isinstance(operand, str) for operand in operands):
                return f"({text.format(*map(_source_of, operands))})"
            result: float = function(*operands)
        except (ArithmeticError, ValueError, TypeError, IndexError) as error:
            raise self._refusal(node, str(error)) from None
        return result

    def _refusal(self, node: TfNode, cause: str) -> Refusal:
        return Refusal(
            f"The optimiser's rate or settings come from {node.op} at {node.name!r}, which "
            f"cannot be ported: {cause}. Convert without --training."
        )


def traced_rate(graph: GraphDef, tensor: str, step: str) -> Rate:
    """The schedule that a small graph computes from its variable `step`."""
    rate = Tensor.parse(tensor)
    scalars = Scalars(Conds(flatten(graph, [rate.node])), lambda name: 0, [step])
    return replace(scalars.rate(rate), counter=None)


def _source_of(term: Term) -> str:
    if isinstance(term, str):
        return term
    whole = isinstance(term, float) and term.is_integer() and abs(term) < 1e15
    return literal(
        int(term)
        if whole
        else float(f"{term:.8g}") if isinstance(term, float) else term
    )
