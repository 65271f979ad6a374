"""Small pieces of Python statements."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from tf2torch.emit.definitions import free_names

INDENT = "    "


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines] or [INDENT + "pass"]


def assignments(targets: Sequence[str], texts: Sequence[str]) -> list[str]:
    """Assign all at once: in one line if a later value reads an earlier target."""
    pairs = [(target, text) for target, text in zip(targets, texts) if target != text]
    assigned: set[str] = set()
    for target, text in pairs:
        if not assigned.isdisjoint(free_names(ast.parse(text))):
            left, right = (", ".join(column) for column in zip(*pairs))
            return [f"{left} = {right}"]
        assigned.add(target)
    return [f"{target} = {text}" for target, text in pairs]


def as_test(expression: str, negated: bool = False) -> str:
    """An expression as it follows `if` or `while`, which take its truth themselves."""
    tree = _without_bool(ast.parse(expression, mode="eval").body)
    match tree:
        case ast.UnaryOp(ast.Not(), operand) if negated:
            return ast.unparse(operand)
    return ast.unparse(ast.UnaryOp(ast.Not(), tree) if negated else tree)


def _without_bool(test: ast.expr) -> ast.expr:
    match test:
        case ast.Call(ast.Name("bool"), [argument]):
            return argument
        case ast.BoolOp(operator, operands):
            return ast.BoolOp(operator, [_without_bool(each) for each in operands])
    return test


def with_new_methods(expression: str) -> str:
    """`x.new_zeros(3)` for `torch.zeros(3, dtype=x.dtype, device=x.device)`."""
    tree = ast.parse(expression, mode="eval")
    for node in ast.walk(tree):
        match node:
            case ast.Call(
                ast.Attribute(ast.Name("torch"), "zeros" | "ones" | "full" as maker),
                _,
                [
                    ast.keyword("dtype", ast.Attribute(model, "dtype")),
                    ast.keyword("device", ast.Attribute(same, "device")),
                ],
            ) if ast.dump(model) == ast.dump(same):
                node.func, node.keywords = ast.Attribute(model, f"new_{maker}"), []
    return ast.unparse(tree)
