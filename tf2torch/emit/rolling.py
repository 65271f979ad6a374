"""Write repeated steps as one loop."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from tf2torch.emit.lanes import NUMBER, Column, Finder, Lanes
from tf2torch.emit.printer import MARK, Part, Parts, Printed
from tf2torch.emit.trees import parse, rewritten, substituted
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Type
from tf2torch.modules.tensor_roles import applies_a_fixed_filter
from tf2torch.ops.control import Element, LoopEnd, LoopStart
from tf2torch.ops.detection import Suppression

MOST_ATTEMPTS = 12  # loops in one function, each of which costs a pass over its steps
_NUMBER_HINTS = {
    "Conv": "stride",
    "add": "offset",
    "sub": "offset",
    "mul": "scale",
    "div": "scale",
}


def rolled(steps: list[Printed], hints: Mapping[Value, str]) -> list[Printed]:
    for _ in range(MOST_ATTEMPTS):
        finder = Finder(steps)
        found = islice(finder.candidates(), MOST_ATTEMPTS)
        loops = (_Loop(lanes, finder, hints).among(steps) for lanes in found)
        if not (shorter := next(filter(None, loops), None)):
            break
        steps = shorter
    return steps


class _Loop:
    def __init__(
        self, lanes: Lanes, finder: Finder, hints: Mapping[Value, str]
    ) -> None:
        self.lanes, self.finder, self.hints = lanes, finder, hints
        self.inside = {step for column in lanes.steps for step in column}
        self.outer = frozenset[Node]().union(*(step.loops for step in self.inside))
        self.parts = Parts()
        self.suppresses = any(isinstance(s.op, Suppression) for s in self.inside)
        self.filters = any(
            s.node and applies_a_fixed_filter(s.node) for s in self.inside
        )
        self.graph = lanes.steps[0][0].results[0].node.graph
        self.start = Node(self.graph, LoopStart(()), [])
        self.counter = self._value(Type("int32", (), "number"), "i", self.start, 0)
        self.elements: list[Printed] = []
        self.whole: dict[Printed, Printed] = {}  # splits whose pieces the loop indexes
        self.layers: dict[Printed, ast.expr] = {}  # the item of a list that each calls
        self.numbers: dict[str, ast.expr] = {}
        self.variables: dict[Column, ast.expr] = {}

    def among(self, steps: list[Printed]) -> list[Printed] | None:
        """The steps with the loop in place of the lanes. None if it would need itself."""
        lanes, read = self.lanes, self.parts.read
        is_path = lanes.steps[0][0] in self.finder.listed
        carried = [
            self._value(
                column[1].type,
                column[1].hint
                or ("x" if is_path else "level" if self.filters else "state"),
                self.start,
                index,
            )
            for index, column in enumerate(lanes.carried, 1)
        ]
        self.variables = {c: read(value) for c, value in zip(lanes.carried, carried)}
        for first, *_ in lanes.steps:
            if first in self.finder.listed and first.member and first.member.holder:
                name, kind = first.member.holder.name, Type("float32", None, "list")
                is_plural = name.endswith("s") and first not in self.finder.heads
                singular = name[:-1] if is_plural else _item_name(name)
                item = self._item_of(parse(f"self.{name}"), kind, singular)
                self.layers[first] = item
        self.variables |= {column: self._given(column) for column in lanes.given}
        for value in (y for step in self.inside for y in step.results):
            if self.suppresses and self.hints.get(value) in ("boxes", "scores"):
                value.hint = f"class_{self.hints[value]}"
        body = [self._body_step(column) for column in lanes.steps]
        initial = [read(column[0]) for column in lanes.carried]
        start = self._step(self.start, initial, [self.counter, *carried], self.outer)
        end, outside = self._end()
        loop = [start, *self.elements, *body, end]

        behind = {value for step in self.inside for value in step.results}
        before, after = list[Printed](), list[Printed]()
        for step in (step for step in steps if step not in self.inside):
            is_after = not step.results or not behind.isdisjoint(step.needs)
            behind.update(step.results if is_after else ())
            (after if is_after else before).append(self.whole.get(step, step))
        own = {value for step in body for value in step.results}
        if any(v in behind - own for step in loop for v in step.needs):
            return None
        # Steps that need not wait for the loop keep their places around it.
        last = max(map(self.finder.position.__getitem__, self.inside))
        late = [s for s in before if self.finder.position.get(s, 0) > last]
        following = sorted([*late, *after], key=self.finder.position.__getitem__)
        rest = [self._reading(step, outside) for step in following]
        return [*before[: len(before) - len(late)], *loop, *rest]

    def _value(self, type: Type, hint: str, node: Node, index: int) -> Value:
        value = Value(node, index, type)
        value.hint = hint
        return value

    def _step(
        self,
        node: Node,
        trees: Sequence[ast.expr],
        results: list[Value],
        loops: frozenset[Node],
    ) -> Printed:
        parts = [self.parts.part(tree) for tree in trees]
        return Printed(node.op, (), [], results, None, node, loops, True, parts=parts)

    def _element(self, items: Sequence[ast.expr], type: Type, hint: str) -> ast.expr:
        # TorchScript zips a ModuleList only with what has a fixed length.
        has_layers = any(column[0] in self.finder.listed for column in self.lanes.steps)
        listed = (ast.Tuple if has_layers else ast.List)(list(items), ast.Load())
        return self._item_of(listed, type, hint)

    def _item_of(self, listed: ast.expr, type: Type, hint: str) -> ast.expr:
        node = Node(self.graph, Element(0), [self.counter, self.counter])
        value = self._value(type, hint, node, 0)
        self.elements.append(
            self._step(node, [listed], [value], self.outer | {self.start})
        )
        return self.parts.read(value)

    def _given(self, column: Column) -> ast.expr:
        """Each lane's own value from outside."""
        source, read = self.finder.producers.get(column[0]), self.parts.read
        users = {user for value in column for user in self.finder.users[value]}
        is_split = source and len(source.parts) == 1 and tuple(source.results) == column
        stems = {self.hints.get(v, "item").rstrip("_0123456789") for v in column}
        hint = f"{min(stems)}_i" if len(stems) == 1 else "item"
        if all(value not in self.finder.producers for value in column):
            hint = "column"
        if not users.isdisjoint(self.finder.heads):
            hint = "features"
        if self.filters:
            hint = "level"
        if self.suppresses and len(stems) == 1:
            hint = f"class_{min(stems)}"
        if source and is_split and users <= self.inside:
            pieces = self._value(
                replace(column[0].type, kind="list"),
                "feature_maps" if hint == "features" else "pieces",
                column[0].node,
                0,
            )
            self.whole[source] = replace(source, results=[pieces])
            if self.suppresses or hint == "features":
                return self._item_of(read(pieces), column[0].type, hint)
            return ast.Subscript(read(pieces), read(self.counter), ast.Load())
        return self._element(list(map(read, column)), column[0].type, hint)

    def _number(self, numbers: Sequence[float], hint: str) -> ast.expr:
        first, stride = numbers[0], numbers[1] - numbers[0]
        if len(set(map(repr, numbers))) == 1:
            return ast.Constant(first)
        is_whole = all(isinstance(number, int) for number in numbers)
        if not is_whole or any(n != first + stride * i for i, n in enumerate(numbers)):
            type = Type("int32" if is_whole else "float32", (), "number")
            if (key := repr(numbers)) not in self.numbers:
                listed = [ast.Constant(n) for n in numbers]
                self.numbers[key] = self._element(listed, type, hint)
            return self.numbers[key]
        term = self.parts.read(self.counter)
        if abs(stride) != 1:
            term = ast.BinOp(ast.Constant(abs(stride)), ast.Mult(), term)
        if stride < 0:
            return ast.BinOp(ast.Constant(first), ast.Sub(), term)
        return ast.BinOp(term, ast.Add(), ast.Constant(first)) if first else term

    def _body_step(self, column: Sequence[Printed]) -> Printed:
        forms = [self.finder.form(step) for step in column]
        numbers = zip(*(form.numbers for form in forms))
        hint = _NUMBER_HINTS.get(column[0].op.kind if column[0].op else "", "number")
        trees = {f"{NUMBER}{i}": self._number(n, hint) for i, n in enumerate(numbers)}
        for name in set(column[0].parts[0].names) & column[0].parts[0].values.keys():
            values = tuple(step.parts[0].values[name] for step in column)
            trees[name] = self.variables.get(values) or self.parts.read(values[0])
        tree = substituted(forms[0].tree, trees)
        if column[0] in self.layers and isinstance(tree, ast.Call):
            tree.func = self.layers[column[0]]
            tree.args[1:] = [self._popped(x, column) or x for x in tree.args[1:]]
        loops = self.outer | {self.start}
        return replace(column[0], parts=[self.parts.part(tree)], loops=loops)

    def _popped(self, skip: ast.expr, calls: Sequence[Printed]) -> ast.expr | None:
        """`skips.pop()`, where these calls alone take a list's items, from its last on."""
        if not isinstance(skip, ast.Subscript):
            return None
        (items,) = self.parts.part(skip.value).reads
        length = self.finder.lengths.get(items)
        is_all = ast.unparse(skip.slice).startswith(f"{len(calls) - 1} - {MARK}")
        is_alone = self.finder.users[items] == list(calls) and not self.outer
        is_alone &= all(step.parts[0].reads.count(items) == 1 for step in calls)
        if not (is_all and is_alone and length == len(calls)):
            return None
        return ast.Call(ast.Attribute(skip.value, "pop", ast.Load()), [], [])

    def _end(self) -> tuple[Printed, dict[Value, ast.expr]]:
        """The loop's last step, and how later steps read each lane's values."""
        lanes, read = self.lanes, self.parts.read
        node = Node(self.graph, LoopEnd(True, ()), [self.counter])
        results = [self._value(self.counter.type, "", node, 0)]
        trees = [read(self.counter), parse(str(lanes.count))]
        outside: dict[Value, ast.expr] = {}
        for column in lanes.carried.values():
            results.append(self._value(column[0].type, "", node, len(results)))
            trees.append(read(column[0]))
            outside[column[-1]] = read(results[-1])
        for steps in lanes.steps:
            for column in zip(*(step.results for step in steps)):
                unread = (v for v in column if v not in outside)
                if all(self.inside.issuperset(self.finder.users[v]) for v in unread):
                    continue
                hint = self._list_hint(column[0])
                kind = replace(column[0].type, kind="list")
                results.append(self._value(kind, hint, node, len(results)))
                trees.append(read(column[0]))
                for index, value in enumerate(column):
                    item = ast.Subscript(
                        read(results[-1]), ast.Constant(index), ast.Load()
                    )
                    outside[value] = outside.get(value, item) if self.layers else item
        return self._step(node, trees, results, self.outer), outside

    def _list_hint(self, item: Value) -> str:
        told = self.hints.get(item, "values")
        if self.layers and self.finder.heads.isdisjoint(self.layers):
            return "skips"
        if self.filters:
            return "levels" if self.lanes.carried else "bands"
        if self.layers:  # each head gives a part of what is joined
            wholes = (y for user in item.users for y in user.outputs if y in self.hints)
            told = next((self.hints[y] for y in wholes), told)
        if told in ("features", "values", "zeros", "ones", "joined"):
            return "parts"
        return f"found_{told}" if self.suppresses and told != "kept" else f"all_{told}"

    def _reading(self, step: Printed, outside: Mapping[Value, ast.expr]) -> Printed:
        if outside.keys().isdisjoint(step.needs):
            return step
        parts: list[Part] = []
        for part in step.parts:
            tree = self.parts.tree(part, outside)
            parts.append(self.parts.part(rewritten(tree, self._as_whole_list)))
        return replace(step, parts=parts)

    def _as_whole_list(self, node: ast.AST) -> ast.AST:
        """`items` for `[items[0], items[1], ...]`, and likewise for a sum of their sizes."""
        count = self.lanes.count
        if isinstance(node, ast.List):
            for start in range(len(node.elts) - count + 1):
                if items := _in_either_order(node.elts[start : start + count]):
                    head, tail = node.elts[:start], node.elts[start + count :]
                    items = (
                        ast.BinOp(ast.List(head), ast.Add(), items) if head else items
                    )
                    return (
                        ast.BinOp(items, ast.Add(), ast.List(tail)) if tail else items
                    )
        terms, rest = list[ast.expr](), node
        while isinstance(rest, ast.BinOp) and isinstance(rest.op, ast.Add):
            terms, rest = [rest.right, *terms], rest.left
        if len(terms) == count - 1 and (
            items := _all_of(list(map(_measured, [rest, *terms])))
        ):
            total = parse("sum([item.shape[0] for item in items])")
            return substituted(total, {"items": items})
        return node


def _item_name(heads: str) -> str:
    """`loc_head`, and `predictor` for an item of `box_predictor`."""
    last = heads.rpartition("_")[2]
    return last if last in ("head", "predictor") else f"{heads}_head"


def _measured(term: ast.AST) -> ast.AST | None:
    match term:
        case ast.Subscript(ast.Attribute(tensor, "shape"), ast.Constant(0)):
            return tensor
    return None


def _in_either_order(items: Sequence[ast.expr]) -> ast.expr | None:
    if backwards := _all_of(items[::-1]):
        return substituted(parse("items[::-1]"), {"items": backwards})
    return _all_of(items)


def _all_of(items: Sequence[ast.AST | None]) -> ast.expr | None:
    """The list, where these are its items from the first on."""
    names = set()
    for position, item in enumerate(items):
        match item:
            case ast.Subscript(ast.Name(name), ast.Constant(index)) if (
                index == position
            ):
                names.add(name)
            case _:
                return None
    return parse(names.pop()) if len(names) == 1 else None
