"""Build, change and print Python syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

from tf2torch.emit.definitions import free_names
from tf2torch.emit.tracing import with_exact_types

INDENT = "    "
WIDEST_TUPLE = 72
_MIRRORED: dict[type, type] = {ast.Eq: ast.Eq, ast.NotEq: ast.NotEq}
_MIRRORED |= {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE}
_FACTORIES = ("zeros", "ones", "empty", "rand", "randn")
Tree = TypeVar("Tree")
Rule = Callable[[Any], Any]


def parse(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


def rewritten(tree: Tree, rule: Rule) -> Tree:
    """A copy of a tree with `rule` applied to each node, the innermost first."""
    if isinstance(tree, list):
        return cast(Tree, [rewritten(item, rule) for item in tree])
    if not isinstance(tree, ast.AST):
        return tree
    fields = {name: rewritten(item, rule) for name, item in ast.iter_fields(tree)}
    return cast(Tree, rule(type(tree)(**fields)))


def substituted(tree: ast.expr, trees: Mapping[str, ast.expr]) -> ast.expr:
    """A copy with these trees in place of the variables that they are listed under."""
    return rewritten(
        tree, lambda n: trees.get(n.id, n) if isinstance(n, ast.Name) else n
    )


def names_in(tree: ast.AST) -> list[str]:
    """Each use of a variable, from left to right."""
    if isinstance(tree, ast.Name):
        return [tree.id]
    return [name for child in ast.iter_child_nodes(tree) for name in names_in(child)]


def variable(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(parse(function), list(arguments), [])


def together(items: Sequence[ast.expr]) -> ast.expr:
    """A tuple, unless there is only one."""
    return items[0] if len(items) == 1 else ast.Tuple(list(items), ast.Load())


def assign(target: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([variable(target)], value)


def assignments(targets: Sequence[str], values: Sequence[ast.expr]) -> list[ast.stmt]:
    """Assign all at once: in one line if a later value reads an earlier target."""
    pairs = {
        target: value
        for target, value in zip(targets, values)
        if not (isinstance(value, ast.Name) and value.id == target)
    }
    for position, value in enumerate(pairs.values()):
        if not set(list(pairs)[:position]).isdisjoint(free_names(value)):
            return [assign(", ".join(pairs), together(list(pairs.values())))]
    return [assign(target, value) for target, value in pairs.items()]


def as_test(tree: ast.expr, negated: bool = False) -> ast.expr:
    """An expression as it follows `if` or `while`, which take its truth themselves."""
    match tree:
        case ast.Call(ast.Name("bool"), [argument]):
            tree = argument
        case ast.BoolOp(operator, operands):
            tree = ast.BoolOp(operator, [as_test(each) for each in operands])
    match tree:
        case ast.UnaryOp(
            ast.Invert(), ast.Call(ast.Attribute(_, "all" | "any")) as test
        ):
            return test if negated else ast.UnaryOp(ast.Not(), test)
        case ast.UnaryOp(ast.Not(), operand) if negated:
            return operand
    return ast.UnaryOp(ast.Not(), tree) if negated else tree


def lines_of(statements: Iterable[ast.stmt]) -> list[str]:
    module = ast.Module(rewritten(list(statements), _as_people_write), [])
    return ast.unparse(ast.fix_missing_locations(module)).splitlines()


def text_of(expression: ast.expr) -> str:
    return ast.unparse(rewritten(expression, _as_people_write))


def _as_people_write(node: ast.AST) -> ast.AST:
    match node:
        case ast.Constant(float(n)) if 1e6 <= n < 1e16 and n == float(f"{n:.0e}"):
            return variable(f"{n:.0e}".replace("e+0", "e").replace("e+", "e"))
        case ast.BinOp(left, ast.Add(), right) if positive := _without_sign(right):
            return ast.BinOp(left, ast.Sub(), positive)
        case ast.Assign(value=ast.Tuple(items)) | ast.Return(ast.Tuple(items)) if items[
            1:
        ]:
            text = ", ".join(map(ast.unparse, items))
            # Black breaks a long bare tuple in the middle of a call.
            node.value = variable(text) if len(text) <= WIDEST_TUPLE else node.value
        case ast.Compare(
            ast.BinOp(
                ast.Subscript(ast.Attribute(_, "shape")) as size,
                ast.Sub(),
                ast.Constant(int()) as bound,
            ),
            [test],
            [ast.Constant(0)],
        ):
            return ast.Compare(size, [test], [bound])
        case ast.Call(ast.Name() | ast.Attribute(ast.Name("F"), "interpolate")):
            return with_exact_types(node)
        case ast.Compare(ast.Constant() as number, [test], [other]) if (
            type(test) in _MIRRORED
        ):
            return ast.Compare(other, [_MIRRORED[type(test)]()], [number])
        case ast.For(body=[]) | ast.While(body=[]):
            node.body = [ast.Pass()]
        case ast.Call(
            ast.Attribute(ast.Name("torch"), "zeros" | "ones" | "full" as maker),
            arguments,
            [
                ast.keyword("dtype", ast.Attribute(model, "dtype")),
                ast.keyword("device", ast.Attribute(same, "device")),
            ],
        ) if ast.dump(model) == ast.dump(same):
            return ast.Call(ast.Attribute(model, f"new_{maker}"), arguments, [])
        # torch.fx cannot trace a run-time size as the first of several arguments.
        case ast.Call(
            ast.Attribute(ast.Name("torch"), maker), [first, _, *_]
        ) if maker in _FACTORIES and not isinstance(first, ast.Constant):
            node.args = [together(node.args)]
    return node


def _without_sign(term: ast.expr) -> ast.expr | None:
    """`3 * x` for `-3 * x`. A sign cannot be taken out of a remainder or a floor."""
    match term:
        case ast.UnaryOp(ast.USub(), ast.Constant() as number):
            return number
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            positive = _without_sign(left)
            return positive and ast.BinOp(positive, operator, right)
    return None
