"""Fold a detector's arithmetic on boxes, corner by corner, into functions of whole boxes."""

from __future__ import annotations

from collections.abc import Sequence

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.symbols import Expr, Number
from tf2torch.ops.boxes import OnBoxes
from tf2torch.ops.detection import CropAndResize, Suppression
from tf2torch.ops.elementwise import Pointwise, filled_with
from tf2torch.ops.gathering import Masked
from tf2torch.ops.joining import Concat, Split, Stack, Unstack
from tf2torch.ops.reductions import Reduce
from tf2torch.ops.reshaping import Transpose, reshape
from tf2torch.ops.slicing import WHOLE, Slice, Span
from tf2torch.ops.values import scalar_in
from tf2torch.patterns.matcher import Formula, Match, Rule, call, rule, var
from tf2torch.patterns.moments import behind
from tf2torch.patterns.plain.broadcasts import unspread

CORNERS, DELTAS = ("y1", "x1", "y2", "x2"), ("dy", "dx", "dh", "dw")
y1, x1, y2, x2 = map(var, CORNERS)
boxes = var("boxes").where(lambda v: v.dtype in FLOATS and (v.shape or ())[1:] == (4,))


def rules_for(graph: Graph) -> list[Rule]:
    """Four columns are called boxes only in a graph that has a use for boxes."""
    uses = Suppression | CropAndResize
    if not any(isinstance(node.op, uses) for node in graph.members):
        return [decoded, on_a_grid]
    return [
        decoded,
        on_a_grid,
        clipped,
        clipped_to_constants,
        scaled,
        areas,
        regressed,
        squared,
    ]


def _number(name: str) -> Formula:
    """A constant or a size."""
    return var(name).where(lambda value: scalar_in(value) is not None)


def _numbers(m: Match, *names: str) -> tuple[Number, ...]:
    return tuple(n for name in names if (n := scalar_in(m[name])) is not None)


def _whole(m: Match, names: Sequence[str]) -> Value | None:
    """The matrix whose four columns these are, in order."""
    parts = [m[name] for name in names]
    cut = parts[0].node
    if cut.outputs != parts or not isinstance(cut.op, Split | Unstack):
        return None
    (whole,) = cut.inputs
    if cut.op == Unstack(0, 4) and whole.made_by(Transpose):
        whole = whole.node.inputs[0]
    elif cut.op.axis != 1:
        return None
    return whole if whole.dtype in FLOATS and whole.dims[1:] == (4,) else None


def _columns(*parts: Formula) -> Formula:
    return call("Concat", *parts).where(lambda value: value.node.op == Concat(1))


def _decoded(low: Formula, high: Formula, axis: int) -> tuple[Formula, Formula]:
    shift, stretch = DELTAS[axis], DELTAS[axis + 2]
    side = (high - low).named(f"{shift} side")
    moved = var(shift) / _number(f"{shift} scale") * side + (low + side / 2)
    stretched = call("exp", var(stretch) / _number(f"{stretch} scale")) * side
    centre, size = moved.named(f"{shift} centre"), stretched.named(f"{shift} size")
    return centre - size / 2, centre + size / 2


(_top, _bottom), (_left, _right) = _decoded(y1, y2, 0), _decoded(x1, x2, 1)


@rule(
    call("Transpose", call("Stack", _top, _left, _bottom, _right).named("stack")), True
)
def decoded(m: Match) -> Value | None:
    deltas, anchors = _whole(m, DELTAS), _whole(m, CORNERS)
    scales = _numbers(m, *(f"{name} scale" for name in DELTAS))
    if not (deltas and anchors) or m.op("stack", Stack).axis or m.root.rank != 2:
        return None
    return m.graph.add(OnBoxes("apply_deltas", scales), deltas, anchors)


@rule(call("Reshape", call("apply_deltas", var("deltas"), call("Reshape", var("all")))))
def decoded_for_each_image(m: Match) -> Value | None:
    """With the anchors broadcast, where the graph repeats them and flattens the batch."""
    anchors, shape = unspread(m["all"]), list(m["all"].dims)
    if anchors is m["all"] or shape[-1] != 4 or anchors.dims[-1:] != (4,):
        return None
    # The number of anchors may be known in other terms than the deltas'.
    own = [i for i, size in enumerate(anchors.dims[:-1]) if isinstance(size, Expr)]
    if len(own) == 1:
        shape[own[0]] = -1
    anchors = reshape(anchors, anchors.dims[anchors.dims[0] == 1 :])
    op = m.root.node.inputs[0].node.op
    found = m.graph.add(op, deltas := reshape(m["deltas"], shape), anchors)
    found.shape = deltas.shape
    return reshape(found, m.root.dims)


def _pair(m: Match, stem: str) -> tuple[Number, ...]:
    """The numbers for y and for x. Empty unless both corners have the same."""
    numbers = _numbers(m, *(f"{name} {stem}" for name in CORNERS))
    return tuple(map(_tidy, numbers[:2])) if numbers[:2] == numbers[2:] else ()


def _clipped(name: str) -> Formula:
    def is_in_order(value: Value) -> bool:  # a tie's gradient goes to the first operand
        inner = value.node.inputs[0]
        return inner.is_a("minimum") and bool(inner.node.inputs[0].shape)

    limited = call("minimum", var(name), _number(f"{name} limit"))
    return call("maximum", limited, 0).where(is_in_order)


@rule(_columns(*map(_clipped, CORNERS)), shared=True)
def clipped(m: Match) -> Value | None:
    whole, limits = _whole(m, CORNERS), _pair(m, "limit")
    if not (whole and limits) or any(not isinstance(n, Expr) and n < 0 for n in limits):
        return None
    return m.graph.add(OnBoxes("clip_boxes", limits), whole)


@rule(_columns(*(var(n) * _number(f"{n} scale") for n in CORNERS)), shared=True)
def scaled(m: Match) -> Value | None:
    whole, scales = _whole(m, CORNERS), _pair(m, "scale")
    if not (whole and scales):
        return None
    moved = whole.node.inputs if whole.is_a("sub") else []
    if moved and filled_with(moved[1]) == 0 and moved[0].shape == whole.shape:
        whole = moved[0]  # a window's corner, which was taken off
    return (
        whole
        if scales == (1, 1)
        else m.graph.add(OnBoxes("scale_boxes", scales), whole)
    )


@rule(_columns(*(call("clamp", var(name)) for name in CORNERS)), shared=True)
def clipped_to_constants(m: Match) -> Value | None:
    """Constant bounds are one clamp by now."""
    whole, clamps = _whole(m, CORNERS), [x.node.op for x in m.root.node.inputs]
    bounds = [op.parameters for op in clamps if isinstance(op, Pointwise)]
    (top, bottom), (left, right), *others = bounds
    if not whole or others != bounds[:2] or top or left or bottom == right:
        return None
    return m.graph.add(OnBoxes("clip_boxes", (bottom, right)), whole)


def _tidy(number: Number) -> Number:
    return int(number) if isinstance(number, float) and number.is_integer() else number


@rule(call("Reshape", (y2 - y1) * (x2 - x1)))
def areas(m: Match) -> Value | None:
    whole = _whole(m, CORNERS)
    fits = whole and m.root.shape == whole.dims[:1]
    return m.graph.add(OnBoxes("box_areas"), whole) if whole and fits else None


@rule(
    call("where", call("Cast", call("box_areas", boxes)), var("x"), var("other")), True
)
def known_to_have_an_area(m: Match) -> Value | None:
    """The boxes were already picked by their areas."""
    if not m["boxes"].made_by(Masked) or m["x"].shape != m.root.shape:
        return None
    before, mask = m["boxes"].node.inputs
    test = call("greater", call("box_areas", boxes), 0)
    return m["x"] if any(test.matches(mask, Match(mask, {"boxes": before}))) else None


def _half(start: int | None) -> Formula:
    def is_half(value: Value) -> bool:
        rows, columns = op.entries if (op := value.made_by(Slice)) else (None, None)
        is_cut = isinstance(columns, Span) and (columns.start, columns.step) == (
            start,
            1,
        )
        return rows == WHOLE and is_cut and value.dims[1] == 2

    return call("Slice", boxes).where(
        lambda v: len(v.node.inputs[0].dims) == 2 and is_half(v)
    )


_sides = (_half(2) - _half(None)).named("sides")


@rule(boxes + _columns(_sides, _sides) * var("deltas"), shared=True)
def regressed(m: Match) -> Value | None:
    return m.graph.add(OnBoxes("regress_boxes"), m["boxes"], m["deltas"])


_outer = (_sides + _number("margin")).named("outer")
_longer = call("amax", _outer).where(lambda v: v.node.op == Reduce("amax", (1,), True))
_short_by = _outer - _longer


@rule(boxes + _columns(_short_by * 0.5, _short_by * -0.5))
def squared(m: Match) -> Value | None:
    margin = tuple(map(_tidy, _numbers(m, "margin")))
    return m.graph.add(OnBoxes("square_boxes", margin), m["boxes"])


_centres = call("Stack", var("ys"), var("xs")).named("centres")
_halves = 0.5 * call("Stack", var("heights"), var("widths")).named("sizes")


@rule(
    _columns(call("Reshape", _centres - _halves), call("Reshape", _centres + _halves))
)
def on_a_grid(m: Match) -> Value | None:
    shape = m["centres"].dims
    if len(shape) != 4 or m["sizes"].shape != shape or m.root.dims[1] != 4:
        return None
    if not m["centres"].node.op == m["sizes"].node.op == Stack(3):
        return None
    axes = {"ys": 0, "xs": 1, "heights": 2, "widths": 2}
    vectors = [v for name, axis in axes.items() if (v := _along(m[name], axis))]
    return m.graph.add(OnBoxes("grid_anchors"), *vectors) if vectors[3:] else None


def _along(grid: Value, axis: int) -> Value | None:
    """The vector that a grid has along this axis, if it is the same along all others."""
    size = grid.dims[axis]
    while True:
        grid = unspread(grid)
        if grid.dims[axis] != size:
            return None
        if all(n == 1 for other, n in enumerate(grid.dims) if other != axis):
            return reshape(grid, [size])
        inner = behind(grid, "Reshape")
        if inner is grid or (*inner.dims, 1) != grid.dims or axis == inner.rank:
            return None
        grid = inner


LAST_RULES = [decoded_for_each_image, known_to_have_an_area]
