"""Read what is done to a gradient on its way to the optimiser."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from tf2torch.contracts.errors import Refusal
from tf2torch.frontend.constants import small_array
from tf2torch.frontend.default_outputs import is_gradient
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.formulas import Bound, Formula, match
from tf2torch.training.read.optimizers import Clip
from tf2torch.training.read.schedules import Scalars

_GLOBAL_NORM = ("Sqrt", ("Mul", ("Sum", "halves", "_"), 2))
_RATIO = (
    "Mul",
    "limit",
    ("Minimum", ("Div", 1, _GLOBAL_NORM), ("Div", 1, "limit_again")),
)
# Later versions turn the scale into NaN where the norm is not finite.
_SCALE = [
    _RATIO,
    ("Select", ("IsFinite", "_"), _RATIO, "_"),
    ("Add", _RATIO, ("Sub", "n", "n")),
]
_SQUARES = ("Sum", ("Mul", "gradient", "gradient"), "axes")
_NORM = [
    ("Sqrt", _SQUARES),
    ("Select", "_", ("Sqrt", ("Select", "_", _SQUARES, "_")), _SQUARES),
]
_SCALED = ("Mul", "gradient", "limit")

_FORMULAS: dict[str, Formula] = {
    "global norm": ("Mul", "gradient", _SCALE),
    "norm": [
        ("Div", _SCALED, ("Maximum", _NORM, "limit_again")),
        ("Mul", _SCALED, ("Minimum", ("Rsqrt", _SQUARES), ("Div", 1, "limit_again"))),
    ],
    "value": [
        ("Maximum", ("Minimum", "gradient", "limit"), "low"),
        ("ClipByValue", "gradient", "low", "limit"),
    ],
}


@dataclass(frozen=True)
class Clipped:
    clips: tuple[Clip, ...]
    # For clipping by global norm: the gradient's own share, and the node that gathers all.
    share: Tensor | None
    halves: Tensor | None


def read_clipping(
    scalars: Scalars, gradient: Tensor, rank: int, sparse: bool
) -> Clipped:
    """`sparse` is whether `gradient` holds rows that may repeat, one for each lookup."""
    nodes, clips, share, halves = scalars.nodes, [], None, None
    while not is_gradient(node := nodes[(gradient := original(nodes, gradient)).node]):
        if node.op == "UnsortedSegmentSum":
            gradient, sparse = node.inputs[0], True
            continue
        found = (
            (kind, match(nodes, gradient, each)) for kind, each in _FORMULAS.items()
        )
        kind, bound = next(((k, b) for k, b in found if b), ("", None))
        if bound is None or not _is_plain(scalars, bound, rank):
            raise Refusal(
                f"The gradients pass through {node.op} at {node.name!r}, which is not "
                "clipping by value, norm or global norm. Convert without --training."
            )
        if sparse:
            raise Refusal(
                f"{node.name!r} clips the sparse gradient of an embedding before repeated "
                "rows are summed, which a dense gradient cannot repeat exactly. Convert "
                "without --training."
            )
        bounds = (
            scalars.constant(bound[name]) for name in ("low", "limit") if name in bound
        )
        clips.append(Clip(kind, tuple(bounds)))
        gradient = bound["gradient"]
        if kind == "global norm":
            share, halves = gradient, bound["halves"]
    return Clipped(tuple(reversed(clips)), share, halves)


def _is_plain(scalars: Scalars, bound: Bound, rank: int) -> bool:
    if "axes" in bound and scalars.nodes[bound["axes"].node].op != "Range":
        axes = small_array(scalars.nodes, bound["axes"])
        if (0 if axes is None else axes.size) < rank:
            return False
    again = bound.get("limit_again", bound["limit"])
    return scalars.constant(again) == scalars.constant(bound["limit"])


def common_clips(scalars: Scalars, clipped: Collection[Clipped]) -> tuple[Clip, ...]:
    """The clipping that every gradient has, with any global norm over just those."""
    nodes, first = scalars.nodes, next(iter(clipped))
    alike = all(
        (each.clips, each.halves) == (first.clips, first.halves) for each in clipped
    )
    if alike and first.halves is not None:
        halves = (
            match(nodes, t, ("L2Loss", "share"))
            for t in nodes[first.halves.node].inputs
        )
        alike = {half and half["share"] for half in halves} == {
            each.share for each in clipped
        }
    if not alike:
        raise Refusal(
            "The optimiser's gradients are not all clipped alike, or are clipped by the "
            "norm of other gradients. Convert without --training."
        )
    return first.clips
