"""What a module needs so that torch.fx can trace it and TorchScript compile it."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence

from tf2torch.emit.definitions import Definition, definitions, free_names

# A traced size cannot be compared or converted, so fx must record these as calls.
_ON_SIZES = ("max", "min", "int", "float", "len", "list")
STAGE_PREFIX = "run_"  # of the methods that a long `forward` is split into


def with_exact_types(call: ast.Call) -> ast.Call:
    """TorchScript takes no int for a float, and has no type for any sequence."""
    kinds = (
        _parameters(call.func.id)
        if isinstance(call.func, ast.Name)
        else {"scale_factor": "float"}
    )
    by_place = [*kinds.values()] if isinstance(call.func, ast.Name) else []
    arguments = [
        _typed(a, by_place[i] if by_place[i:] else "") for i, a in enumerate(call.args)
    ]
    options = [
        ast.keyword(k.arg, _typed(k.value, kinds.get(k.arg or "", "")))
        for k in call.keywords
    ]
    return ast.Call(call.func, arguments, options)


@functools.cache
def _parameters(helper: str) -> dict[str, str]:
    tree = definitions()[helper].tree if helper in definitions() else None
    parameters = tree.args.args if isinstance(tree, ast.FunctionDef) else []
    return {
        p.arg: ast.unparse(p.annotation) if p.annotation else "" for p in parameters
    }


def _typed(argument: ast.expr, kind: str) -> ast.expr:
    match argument:
        case ast.Constant(int(number)) if kind == "float" and abs(number) < 2**24:
            return ast.Constant(float(number))
        case ast.Tuple(items) if kind in ("float", "list[int]"):
            return ast.List([_typed(item, kind) for item in items], ast.Load())
        case ast.Attribute(_, "shape") | ast.Subscript(ast.Attribute(_, "shape")) if (
            kind == "list[int]"
        ):
            return ast.Call(ast.Name("list", ast.Load()), [argument], [])
    return argument


def for_tracing(module: ast.Module, copied: Sequence[Definition]) -> list[str]:
    """The definitions' texts, with marks on what fx must record as one call."""
    own = _called_in(module.body)
    called = own | _called_in([definition.tree for definition in copied]) - {"list"}
    marks = [f'torch.fx.wrap("{name}")' for name in _ON_SIZES if name in called]
    heading = "# So that torch.fx can trace arithmetic on sizes."
    texts = ["\n".join([heading, *marks])] * bool(marks)
    return texts + ["@torch.fx.wrap\n" * _is_leaf(d, called) + d.text for d in copied]


def _called_in(trees: Sequence[ast.stmt]) -> set[str]:
    """The functions that the classes' `forward` methods call by name."""
    methods = (m for tree in trees if isinstance(tree, ast.ClassDef) for m in tree.body)
    forwards = (
        m
        for m in methods
        if isinstance(m, ast.FunctionDef)
        and m.name.startswith(("forward", STAGE_PREFIX))
    )
    calls = (n.func for m in forwards for n in ast.walk(m) if isinstance(n, ast.Call))
    return {function.id for function in calls if isinstance(function, ast.Name)}


def _is_leaf(definition: Definition, called: set[str]) -> bool:
    """Whether it is a helper that `forward` calls. fx cannot record a layer as an argument."""
    tree = definition.tree
    if not isinstance(tree, ast.FunctionDef) or tree.name not in called:
        return False
    return {"nn", "Callable"}.isdisjoint(
        free_names(tree.args)
    ) and not tree.decorator_list
