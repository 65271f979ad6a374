"""Give names to the sizes that a crop, a padding or a reshape spells more than once."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tf2torch.emit.printer import Parts, Printed
from tf2torch.emit.structure import Block, Structure
from tf2torch.emit.trees import parse, rewritten, substituted
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Type
from tf2torch.ops.boxes import OnBoxes
from tf2torch.ops.control import Element, LoopStart, Scalar
from tf2torch.ops.padding import Pad
from tf2torch.ops.resizing import Resampling
from tf2torch.ops.slicing import Slice

FEWEST_READS = 4  # of an image's height and width, in one step, for them to be named
_FUNCTIONS = ("min", "max", "int", "abs", "float")


def with_named_sizes(steps: list[Printed]) -> list[Printed]:
    parts, result = Parts(), list[Printed]()
    # What every call computes, and so any step may read.
    shared: dict[str, ast.expr] = {}
    is_nested = any(step.conditional for step in steps)
    statements = Structure(steps).statements if is_nested else {}
    inner: dict[object, dict[str, ast.expr]] = {}
    for step in steps:
        is_plain = len(step.parts) == 1 and not isinstance(
            step.op, Element | LoopStart | Scalar
        )
        nodes = ast.walk(step.parts[0].tree) if is_plain and step.results else ()
        if any(_is_arithmetic(node) or _is_open_length(node) for node in nodes):
            named = shared
            if step.conditional:
                place = statements[step].block if step in statements else step
                named = inner.setdefault(place, _around(place, inner) | shared)
            result += _Namer(step, parts, named).steps()
        else:
            result.append(step)
    return result


def _around(
    place: object, named: dict[object, dict[str, ast.expr]]
) -> dict[str, ast.expr]:
    """What the nearest enclosing block has named so far."""
    while isinstance(place, Block) and place not in named:
        place = place.parent
    return named.get(place, {})


class _Namer:
    def __init__(self, step: Printed, parts: Parts, named: dict[str, ast.expr]) -> None:
        self.step, self.parts, self.named = step, parts, named
        self.before: list[Printed] = []
        self.tree = rewritten(parts.tree(step.parts[0], {}), _plainer)
        self.sides: list[str] = []  # the variables for height and width
        self.numbers: set[str] = set()

    def steps(self) -> list[Printed]:
        if isinstance(self.step.op, Slice | Pad | Resampling | OnBoxes):
            for image in dict.fromkeys(self.step.parts[0].reads):
                self._name_sides(image)
        for length in list(filter(_is_open_length, _always_computed(self.tree))):
            self._name(length, ["length"], [length])
        while size := self._repeated():
            self._name(size, [self._role(size)], [size])
        return [*self.before, replace(self.step, parts=[self.parts.part(self.tree)])]

    def _name_sides(self, image: Value) -> None:
        if len(image.shape or ()) != 4 or image.kind != "tensor":
            return
        first = 2 if image.order or not isinstance(image.dims[3], int) else 1
        trees = {"image": self.parts.read(image)}
        sides = [substituted(parse(f"image.shape[{first + i}]"), trees) for i in (0, 1)]
        reads = Counter(map(ast.dump, ast.walk(self.tree)))
        counts = [reads[ast.dump(side)] for side in sides]
        is_worth = sum(counts) >= FEWEST_READS or isinstance(self.step.op, OnBoxes)
        if all(counts) and (is_worth or ast.dump(sides[0]) in self.named):
            both = parse("image.shape[2:]" if first == 2 else "image.shape[1:3]")
            self.sides += self._name(
                substituted(both, trees), ["height", "width"], sides
            )

    def _name(
        self, tree: ast.expr, hints: list[str], sizes: list[ast.expr]
    ) -> list[str]:
        """Compute `tree` beforehand, and read its results in place of `sizes`."""
        keys = list(map(ast.dump, sizes))
        if keys[0] not in self.named:
            kind = Type("int32" if _is_whole(tree) else "float32", (), "number")
            values = [
                Value(self.step.results[0].node, i, kind) for i in range(len(keys))
            ]
            for value, hint, key in zip(values, hints, keys):
                value.hint, self.named[key] = hint, self.parts.read(value)
            step = Printed(
                Scalar(0, kind.dtype), (), [], values, parts=[self.parts.part(tree)]
            )
            self.before.append(
                replace(step, loops=self.step.loops, conditional=self.step.conditional)
            )
        trees = {key: self.named[key] for key in keys}
        self.tree = rewritten(self.tree, lambda node: trees.get(ast.dump(node), node))
        names = [ast.unparse(variable) for variable in trees.values()]
        self.numbers.update(names)
        return names

    def _repeated(self) -> ast.expr | None:
        """A size that is spelled more often than anything around it, the smallest first."""
        sizes = [node for node in _always_computed(self.tree) if self._is_size(node)]
        sizes = [size for size in sizes if isinstance(size, ast.BinOp | ast.Call)]
        counts = Counter(map(ast.dump, sizes))
        inner = {
            ast.dump(child)
            for size in sizes
            for child in ast.walk(size)
            if child is not size and counts[ast.dump(child)] == counts[ast.dump(size)]
        }
        repeated = (
            s for s in sizes if counts[key := ast.dump(s)] > 1 and key not in inner
        )
        return min(repeated, key=lambda size: len(ast.dump(size)), default=None)

    def _is_size(self, node: ast.AST) -> bool:
        match node:
            case ast.Constant(int() | float()) | ast.Subscript(
                ast.Attribute(_, "shape"), ast.Constant()
            ):
                return True
            case ast.Name(name):
                return name in self.numbers
            case ast.BinOp(left, _, right):
                return self._is_size(left) and self._is_size(right)
            case ast.UnaryOp(ast.USub(), operand):
                return self._is_size(operand)
            case ast.Call(ast.Name(function), arguments, []) if function in _FUNCTIONS:
                return all(map(self._is_size, arguments))
        return False

    def _role(self, size: ast.expr) -> str:
        """`top` or `left` where a crop or a padding begins with it."""
        starts = [
            n.lower for n in ast.walk(self.tree) if isinstance(n, ast.Slice) and n.lower
        ]
        if isinstance(self.step.op, Pad):
            amounts = (n.elts for n in ast.walk(self.tree) if isinstance(n, ast.Tuple))
            starts = next(amounts, [])[::2]
        if ast.dump(size) not in map(ast.dump, starts):
            return "size"
        starts = [start for start in starts if not isinstance(start, ast.Constant)]
        keys = list(
            map(ast.dump, starts[:: -1 if isinstance(self.step.op, Pad) else 1])
        )
        is_image = bool(self.sides) and len(keys) == len(set(keys)) == 2
        return ("top", "left")[keys.index(ast.dump(size))] if is_image else "start"


def _always_computed(tree: ast.AST) -> Iterator[ast.expr]:
    """The expressions in it, less those that a condition guards."""
    if isinstance(tree, ast.expr):
        yield tree
    if not isinstance(tree, ast.IfExp | ast.BoolOp | ast.ListComp):
        for child in ast.iter_child_nodes(tree):
            yield from _always_computed(child)


def _is_arithmetic(node: ast.AST) -> bool:
    operands = (
        ast.iter_child_nodes(node) if isinstance(node, ast.BinOp | ast.Call) else ()
    )
    return any(map(_is_read, operands))


def _is_open_length(node: ast.AST) -> bool:
    """That of a `tf.slice`, where -1 takes all the rest."""
    match node:
        case ast.IfExp(ast.Compare(length, [ast.Eq()], [rest]), _, other):
            return ast.unparse(rest) == "-1" and ast.dump(length) == ast.dump(other)
    return False


def _is_read(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(ast.Attribute(_, "shape"), ast.Constant()):
            return True
        case ast.UnaryOp(ast.USub(), operand):
            return _is_read(operand)
    return False


def _is_whole(tree: ast.expr) -> bool:
    match tree:
        case ast.Call(ast.Name("int")):
            return True
    nodes = list(ast.walk(tree))
    has_float = any(
        isinstance(n, ast.Constant) and isinstance(n.value, float) for n in nodes
    )
    return not (has_float or any(isinstance(node, ast.Div) for node in nodes))


def _plainer(node: ast.AST) -> ast.AST:
    match node:
        # -h // 2 + 4 is (8 - h) // 2.
        case ast.BinOp(
            ast.BinOp(
                ast.UnaryOp(ast.USub(), size), ast.FloorDiv(), ast.Constant(int(step))
            ),
            ast.Add(),
            ast.Constant(int(offset)),
        ) if _is_read(size):
            rest = ast.BinOp(ast.Constant(offset * step), ast.Sub(), size)
            return ast.BinOp(rest, ast.FloorDiv(), ast.Constant(step))
        case ast.Call(ast.Name("min" | "max"), [a, b], []) if _is_read(a) and _is_read(
            b
        ):
            node.args = sorted(node.args, key=ast.dump)
    return node
