"""Print a part of a lifted train op, with its scalars as Python numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tf2torch.emit.printer import literal
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import FUNCTIONS, Number, Symbol, substitute
from tf2torch.modules.names import snake_case
from tf2torch.ops.control import Scalar, Select
from tf2torch.ops.elementwise import ROWS, pointwise
from tf2torch.ops.values import FromNumbers, Input, scalar_in, stored
from tf2torch.training.read.update_ops import OnRows, Summed, behind
from tf2torch.training.write.functions import graph_lines
from tf2torch.training.write.parameters import Parameters

_FUNCTION_OF = dict(
    pair.split(":")
    for pair in """add:+ sub:- mul:* div:/ floor_div:// equal:== not_equal:!= less:<
    less_equal:<= greater:> greater_equal:>= and:and or:or not:not where:if maximum:max
    minimum:min abs:abs floor:floor ceil:ceil""".split()  # noqa: SIM905
)
_FORMS = {
    **{kind: FUNCTIONS[name][1] for kind, name in _FUNCTION_OF.items()},
    **{k: f"math.{k}({{}})" for k in ("sqrt", "exp", "log", "cos", "sin", "tanh")},
    "pow": "{} ** {}",
    "square": "{} ** 2",
    "neg": "-{}",
    "round": "round({})",
    "remainder": "{} % {}",
    "isfinite": "math.isfinite({})",
    "Named": "{}",
    # A schedule such as the Transformer's begins with the root of 0.
    "rsqrt": "{0} ** -0.5 if {0} else math.inf",
}


@dataclass(frozen=True)
class Python(Op):
    """Source that is given its inputs as {0}, {1} and so on."""

    form: str
    type: Type

    def infer(self, node: Node) -> Type:
        return self.type

    def code(self, node: Node, p: Printer) -> str:
        return self.form.format(*map(p.scalar, node.inputs))


class Excerpt:
    """A copy of what lies between some leaves and some results, as a graph of its own."""

    def __init__(self, results: Sequence[Value], leaves: Mapping[Value, Type]) -> None:
        self.graph = graph = Graph()
        self.copies = {old: graph.add(Input(type)) for old, type in leaves.items()}
        graph.inputs = list(self.copies.values())
        # Last arguments: the mask of the rows that were looked up, and their squares.
        self.of_lookups: dict[str, Value] = {}
        self.symbols: dict[Symbol, Number] = {}
        for node in behind(results, leaves.__contains__):
            for old, new in zip(node.outputs, self._copy(node)):
                self.copies[old] = new
                new.hint = new.hint or snake_case(node.name.rpartition("/")[2])
        self.results = [self.copies[value] for value in results]

    def lines(self, arguments: Sequence[str], names: Sequence[str] = ()) -> list[str]:
        """`names` are for the results, where they need one."""
        self.graph.set_inputs(self.graph.result, self.results)
        self.graph.sweep()
        named = dict(zip(self.results, names))
        return graph_lines(self.graph, arguments, named, Parameters(()))

    def number(self, value: Value) -> Value:
        if value.kind == "number":
            return value
        known, type = scalar_in(value), Type(value.dtype, (), "number")
        if known is None:
            return self.graph.add(Python("{}.item()", type), value)
        return self.graph.add(Python(literal(known), type))

    def _copy(self, node: Node) -> Sequence[Value]:
        op, graph, y = node.op, self.graph, node.output
        if y.weight is not None:
            return [stored(graph, y.weight, y.array)]
        inputs = [self.copies[x] for x in node.inputs]
        plain = [x.kind == "number" or scalar_in(x) is not None for x in inputs]
        if isinstance(op, FromNumbers) and not op.shape:
            number = substitute(op.numbers[0], self.symbols)
            return [graph.add(Scalar(number, op.dtype))]
        if op.is_a("Item") and y.symbol and isinstance(y.symbol.atom, Symbol):
            read = self.number(inputs[0])
            self.symbols[y.symbol.atom] = read.symbol or 0
            return [read]
        if isinstance(op, OnRows):
            return [
                pointwise("where", self._of_lookups("used", Type("bool", ())), *inputs)
            ]
        if isinstance(
            op, Summed
        ):  # of the gradient, which is summed already, or its square
            is_square = inputs[0].is_a("square")
            return [self._of_lookups("squares", y.type)] if is_square else inputs
        if isinstance(op, Select):
            sides = map(self.number if all(plain) else self._tensor, inputs)
            condition = substitute(op.condition, self.symbols)
            return [graph.add(Select(condition, op.group), *sides)]
        if op.is_a("maximum", "minimum") and plain == [False, True]:
            return [graph.add(op, *inputs)]
        if all(plain) and (form := _form(node)):
            if form == "{}":
                return inputs
            return [graph.add(Python(form, Type(y.dtype, (), "number")), *inputs)]
        free = () if all(plain) or op.kind not in ROWS else ROWS[op.kind].scalars
        operands = (x if i in free else self._tensor(x) for i, x in enumerate(inputs))
        return graph.add_node(op, *operands).outputs

    def _of_lookups(self, name: str, type: Type) -> Value:
        if name not in self.of_lookups:
            self.of_lookups[name] = self.graph.add(Input(type))
            self.graph.inputs.append(self.of_lookups[name])
        return self.of_lookups[name]

    def _tensor(self, value: Value) -> Value:
        if value.kind == "tensor":
            return value
        return self.graph.add(Python("torch.tensor({})", Type(value.dtype, ())), value)


def _form(node: Node) -> str | None:
    if node.op.is_a("floor") and any(x.is_a("log") for x in node.inputs[0].node.inputs):
        return "math.floor(round({}, 6))"  # log(4) / 0.6931472 falls just short of 2
    if not node.op.is_a("Cast"):
        return _FORMS.get(node.op.kind)
    source, target = node.inputs[0].dtype, node.output.dtype
    truncates = source in FLOATS and target not in FLOATS
    return "bool({})" if target == "bool" else "int({})" if truncates else "{}"
