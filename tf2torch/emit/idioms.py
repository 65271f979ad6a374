"""Say what a few steps do together as a person would. Keys are settled by now."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Hashable
from dataclasses import replace

from tf2torch.emit.causal import is_causal
from tf2torch.emit.printer import MARK, Part, Parts, Printed, literal
from tf2torch.emit.structure import Structure, needed_steps
from tf2torch.emit.trees import call, parse
from tf2torch.ir.dtypes import INTEGERS
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.symbols import Number
from tf2torch.modules.blocks import is_pointwise
from tf2torch.ops.attention import Attention
from tf2torch.ops.control import Element, LoopStart, Scalar
from tf2torch.ops.creation import Expand, OneHot, Tile
from tf2torch.ops.elementwise import Cast, Pointwise
from tf2torch.ops.joining import Stack
from tf2torch.ops.reductions import Reduce
from tf2torch.ops.reshaping import Reshape, Transpose
from tf2torch.ops.resizing import RepeatElements
from tf2torch.ops.values import FromNumbers, Item, scalar_in
from tf2torch.passes.in_place import InPlace

# An expression in `{}`, and the value that stands there.
Idiom = tuple[str, Value] | None
LONGEST_CHAIN = 8  # of reshapes and transposes that may cancel out


def simplified(steps: list[Printed]) -> list[Printed]:
    """With each repeated computation done once, and idioms for runs of steps."""
    blocks = {step: s.block for step, s in Structure(steps).statements.items()}
    # Grouping may have given a step other operands than its node has.
    plain = {
        y
        for s in steps
        if s.node and tuple(s.operands) == s.originals
        for y in s.results
    }
    known = {v for step in steps for v in (*step.operands, *step.results)}
    parts, done = Parts(), dict[Hashable, Printed]()
    same: dict[Value, ast.expr] = {}
    originals: dict[Value, Value] = {}
    made = {value: step for step in steps for value in step.results}
    result = []

    def read(value: Value) -> ast.expr:
        return parts.read(originals.get(value, value))

    for step in steps:
        if step.node and step.results and step.results[0] in plain and _is_pure(step):
            key = step.op, *(originals.get(x, x) for x in step.node.inputs)
            first = done.setdefault(key, step)
            idiom = _idiom(step.node, plain)
            if first is not step and (
                not first.conditional or blocks.get(first) is blocks.get(step)
            ):
                originals |= zip(step.results, first.results)
            elif idiom and idiom[1] in known and idiom[0] == "{}":
                originals[step.results[0]] = idiom[1]
            elif idiom and idiom[1] in known:
                step = replace(
                    step, parts=[Part(parse(idiom[0].format(f"{MARK}0")), [idiom[1]])]
                )
            for y in set(step.results) & originals.keys():
                originals[y] = originals.get(originals[y], originals[y])
                same[y] = read(y)
        if step.node and isinstance(step.op, Item) and step.results[0] in plain:
            same |= _stacked_numbers(step.node, plain, read)
        if isinstance(step.op, Item) and len(step.results) == 1 == len(step.needs):
            step = _without_tensor(step, made.get(step.needs[0]))
        if isinstance(step.op, Attention) and step.node and is_causal(step.node, plain):
            step = _without_mask(step)
        if not same.keys().isdisjoint(step.needs):
            step = replace(
                step, parts=[parts.part(parts.tree(p, same)) for p in step.parts]
            )
        result += [step] * originals.keys().isdisjoint(step.results)
    return needed_steps(result)


def _is_pure(step: Printed) -> bool:
    """Whether its results follow from its inputs alone, and stay as they are."""
    op, users = step.op, (user for y in step.results for user in y.users)
    if op is None or op.random or op.mutates or step.member or len(step.parts) != 1:
        return False
    is_changed = any(isinstance(user.op, InPlace) or user.op.mutates for user in users)
    return not (is_changed or isinstance(op, InPlace | LoopStart | Element | Scalar))


def _idiom(node: Node, plain: set[Value]) -> Idiom:
    def source(value: Value) -> Node | None:
        """The node that makes it, if that is one of this function's."""
        return (
            value.node
            if value in plain and not isinstance(value.node.op, InPlace)
            else None
        )

    rules = [_undone_shift, _rearrangement, _swapped_unit_axis, _repeated, _one_hot]
    rules += [_clamp, _filled]
    return next(filter(None, (rule(node, source) for rule in rules)), None)


Source = Callable[[Value], Node | None]


def _with_number(node: Node | None, name: str) -> tuple[Value, Number] | None:
    """The tensor and the number, where the node applies `name` to those in that order."""
    if node is None or not is_pointwise(node.op, name):
        return None
    x, y = node.inputs
    if name in ("add", "mul") and scalar_in(x) is not None:
        x, y = y, x
    number = scalar_in(y)
    return None if number is None or scalar_in(x) is not None else (x, number)


def _undone_shift(node: Node, source: Source) -> Idiom:
    """`i - n + n`, as in a causal mask that allows for a cache."""
    added = _with_number(node, "add")
    taken = added and _with_number(source(added[0]), "sub")
    undoes = added and taken and added[1] == taken[1] and node.output.dtype in INTEGERS
    return ("{}", taken[0]) if taken and undoes else None


def _rearrangement(node: Node, source: Source) -> Idiom:
    """Transposes, and axes of size 1 that come and go, as one permute or none."""
    y, link = node.output, node
    order = list(
        range(len(y.shape or ()))
    )  # for each axis of y, that of the link's result
    for count in range(LONGEST_CHAIN if y.shape and 1 not in y.shape else 0):
        x = link.inputs[0] if isinstance(link.op, Reshape | Transpose) else None
        if x is None or x.shape is None:
            break
        if isinstance(link.op, Transpose):
            order = [link.op.order[axis] for axis in order]
        else:
            before, after = (
                [a for a, n in enumerate(v.dims) if n != 1] for v in (x, link.output)
            )
            if [x.dims[a] for a in before] != [link.output.dims[a] for a in after]:
                break
            order = [before[after.index(axis)] for axis in order]
        if count and x.rank == y.rank and order == sorted(order):
            return "{}", x
        if not (earlier := source(x)) or not isinstance(
            earlier.op, Reshape | Transpose
        ):
            is_shorter = count > 1 and x.rank == y.rank
            return (f"{{}}.permute{tuple(order)}", x) if is_shorter else None
        link = earlier
    return None


def _swapped_unit_axis(node: Node, source: Source) -> Idiom:
    """Layout moves an axis of size 1 by a reshape, which spells out the other sizes."""
    if type(node.op) is not Reshape or len(shape := node.inputs[0].shape or ()) != 3:
        return None
    is_swap = 1 in shape[1:] and node.output.shape == (shape[0], shape[2], shape[1])
    return ("{}.transpose(1, 2)", node.inputs[0]) if is_swap else None


def _repeated(node: Node, source: Source) -> Idiom:
    """A new axis, repeated and merged into the one before it."""
    if isinstance(node.op, RepeatElements) and not node.output.order:  # it is no image
        calls = (
            f".repeat_interleave({n}, dim={i})"
            for i, n in enumerate(node.op.counts)
            if n != 1
        )
        first, *others = calls
        return None if others else ("{}" + first, node.inputs[0])
    spread = source(node.inputs[0]) if isinstance(node.op, Reshape) else None
    added = (
        source(spread.inputs[0])
        if spread and isinstance(spread.op, Tile | Expand)
        else None
    )
    if not (spread and added and isinstance(added.op, Reshape)):
        return None
    x, narrow, wide = added.inputs[0], added.output.dims, spread.output.dims
    grown = [axis for axis, pair in enumerate(zip(narrow, wide)) if len(set(pair)) > 1]
    if x.shape is None or len(narrow) != len(wide) or len(grown) != 1:
        return None
    (place,) = grown
    count = wide[place]
    for axis in range(x.rank if narrow[place] == 1 and isinstance(count, int) else 0):
        head, tail = x.dims[: axis + 1], x.dims[axis + 1 :]
        sides = (head, narrow[:place], tail, narrow[place + 1 :])
        a, b, c, d = ([size for size in side if size != 1] for side in sides)
        merged = (*head[:-1], head[-1] * count, *tail)
        if (a, c, node.output.shape) == (b, d, merged):
            return f"{{}}.repeat_interleave({count}, dim={axis})", x
    return None


def _one_hot(node: Node, source: Source) -> Idiom:
    """F.one_hot raises for an index out of range, where TensorFlow gives zeros."""
    if not isinstance(node.op, OneHot) or not isinstance(node.op.depth, int):
        return None
    x = node.inputs[0]
    if x.shape is None or node.op.axis != x.rank:
        return None
    any_index = f"to_one_hot({{}}, {node.op.depth})", x
    if (cast := source(x)) and isinstance(cast.op, Cast) and x.dtype == "int32":
        x = cast.inputs[0]
    op = x.node.op if source(x) else None
    if (
        not isinstance(op, Reduce)
        or op.method not in ("argmax", "argmin")
        or x.dtype != "int64"
    ):
        return any_index
    classes = (x.node.inputs[0].shape or [None] * (op.axes[0] + 1))[op.axes[0]]
    is_cast = all(isinstance(user.op, Cast) for user in node.output.users)
    fits = is_cast and isinstance(classes, int) and classes <= node.op.depth
    return (f"F.one_hot({{}}, {node.op.depth})", x) if fits else any_index


def _clamp(node: Node, source: Source) -> Idiom:
    """Both bounds in one call, or Keras' hard sigmoid."""
    low = _with_number(node, "maximum")
    high = low and _with_number(source(low[0]), "minimum")
    if (
        low
        and high
        and isinstance(low[1], int | float)
        and isinstance(high[1], int | float)
    ):
        x, bounds = high[0], (low[1], high[1])
    elif isinstance(node.op, Pointwise) and is_pointwise(node.op, "clamp"):
        x, bounds = node.inputs[0], node.op.parameters
    else:
        return None
    shifted = _with_number(source(x), "add")
    scaled = shifted and _with_number(source(shifted[0]), "mul")
    if shifted and scaled and (scaled[1], shifted[1], *bounds) == (0.2, 0.5, 0, 1):
        return "keras_hard_sigmoid({})", scaled[0]
    if bounds[1] == math.inf:
        return f"{{}}.clamp(min={literal(bounds[0])})", x
    return (
        (f"{{}}.clamp{literal(bounds)}", x) if high and bounds[0] < bounds[1] else None
    )


def _filled(node: Node, source: Source) -> Idiom:
    added = _with_number(node, "add")
    zeros = added and source(added[0])
    if (
        added
        and zeros
        and is_pointwise(zeros.op, "zeros_like")
        and isinstance(added[1], int | float)
    ):
        whole = float(added[1]).is_integer() and abs(added[1]) <= 256
        return (
            (f"torch.full_like({{}}, {int(added[1])})", zeros.inputs[0])
            if whole
            else None
        )
    return None


def _stacked_numbers(
    item: Node, plain: set[Value], read: Callable[[Value], ast.expr]
) -> dict[Value, ast.expr]:
    """Each number as it is, where scalars are stacked only to be read out again."""
    x = item.inputs[0]
    while x in plain and isinstance(x.node.op, Reshape):
        x = x.node.inputs[0]
    scalars = x.node.inputs if x in plain and isinstance(x.node.op, Stack) else []
    if "int" not in x.dtype or not all(
        v.shape == () and (v in plain or v.weight) for v in scalars
    ):
        return {}
    numbers = [n if isinstance(n := scalar_in(v), int) else None for v in scalars]
    return {
        y: call("int", read(v)) if number is None else parse(str(number))
        for y, v, number in zip(item.outputs, scalars, numbers)
    }


def _without_tensor(item: Printed, source: Printed | None) -> Printed:
    """The number itself, where it is made a tensor only to be read again."""
    op = source.op if source else None
    if source and isinstance(op, FromNumbers) and not op.shape and "int" in op.dtype:
        match source.parts[0].tree:
            case ast.Call(_, [number]) if op.dtype == item.results[0].dtype:
                return replace(item, parts=[Part(number, source.parts[0].operands)])
    return item


def _without_mask(step: Printed) -> Printed:
    (part,) = step.parts
    match part.tree:
        case ast.Call(_, [*inputs, _], options) if len(inputs) == 3:
            function = parse("F.scaled_dot_product_attention")
            flag = ast.keyword("is_causal", ast.Constant(True))
            return replace(
                step,
                parts=[
                    Part(ast.Call(function, inputs, [*options, flag]), part.operands)
                ],
            )
    return step
