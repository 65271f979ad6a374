"""Comparing what the two sides drew, which their outputs cannot always show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from tf2torch.contracts.verification import Comparison
from tf2torch.verification.observations import Drawn

RATE_TOLERANCE = 4e-3  # a rate may have been rounded to bfloat16
_NONE = Drawn("dropout", "(none)", None, 0)
Upstream = Callable[[str], set[str]]


def compare_draws(
    ours: Sequence[Drawn], theirs: Sequence[Drawn], upstream: Upstream, training: bool
) -> list[Comparison]:
    """`upstream` gives the nodes that one of TensorFlow's dropouts depends on."""
    layers = [each for each in ours if each.kind == "dropout"]
    masks = [each for each in theirs if each.kind == "dropout"]
    # Dropout that did not become a layer draws plain uniform numbers.
    is_whole = not any(each.kind == "uniform" for each in ours)
    is_known = all(None not in (mask.size, mask.rate) for mask in masks)
    if is_whole and is_known and len(layers) == len(masks):
        pairs = _in_order(layers, masks, upstream)
        found = [_comparison(*pair, training, sizes=True) for pair in pairs]
    else:
        pairs = _by_rate(layers, masks, is_whole)
        found = [_comparison(*pair, training) for pair in pairs]
        if is_whole and is_known and all(each.agrees for each in found):
            found += _shortfalls(layers, masks, training)
    ours, theirs = (
        [each for each in side if each.kind not in ("dropout", "shuffle")]
        for side in (ours, theirs)
    )
    return found + _shortfalls(ours, theirs, training)


def _in_order(
    layers: Sequence[Drawn], masks: Sequence[Drawn], upstream: Upstream
) -> list[tuple[Drawn, Drawn]]:
    """Give each layer, in the order that they ran, a mask that could have run by then."""
    earlier = {}
    for mask in masks:
        names = upstream(mask.name) - {mask.name}
        earlier[mask] = Counter(_look(other) for other in masks if other.name in names)
    left, passed, pairs = list(masks), Counter[object](), []
    for layer in layers:
        ready = [mask for mask in left if earlier[mask] <= passed] or left
        mask = min(ready, key=lambda m: (m.size != layer.size, _gap(layer, m)))
        left.remove(mask)
        passed[_look(mask)] += 1
        pairs.append((layer, mask))
    return pairs


def _by_rate(
    layers: Sequence[Drawn], masks: Sequence[Drawn], is_whole: bool
) -> list[tuple[Drawn, Drawn]]:
    """In a loop one layer stands for many masks, or one mask for many calls."""
    known = [mask for mask in masks if mask.rate is not None]
    pairs = [(_nearest(layers, mask), mask) for mask in known if is_whole]
    if len(known) == len(masks):
        pairs += [(layer, _nearest(masks, layer)) for layer in layers]
    return list(dict.fromkeys(pairs))


def _shortfalls(
    ours: Sequence[Drawn], theirs: Sequence[Drawn], training: bool
) -> list[Comparison]:
    """Two draws taken for one, or one draw shared by a batch, make fewer numbers."""
    got, want = _totals(ours), _totals(theirs)
    return [
        Comparison(
            "draws",
            kind,
            next(each.name for each in theirs if each.kind == kind),
            None,
            0,
            agrees=False,
            training=training,
            detail=f"{count:,} numbers are drawn, where TensorFlow draws {want[kind]:,}",
        )
        for kind, count in got.items()
        if count < want.get(kind, 0)
    ]


def _totals(draws: Sequence[Drawn]) -> Mapping[str, int]:
    totals = Counter[str]()
    for each in draws:
        totals[each.kind] += each.size or 0
    return totals


def _look(drawn: Drawn) -> object:
    return drawn.size, drawn.rate


def _gap(a: Drawn, b: Drawn) -> float:
    return abs((a.rate or 0) - (b.rate or 0))


def _nearest(draws: Sequence[Drawn], other: Drawn) -> Drawn:
    return min(draws, key=lambda each: _gap(each, other), default=_NONE)


def _comparison(
    layer: Drawn, mask: Drawn, training: bool, sizes: bool = False
) -> Comparison:
    error = _gap(layer, mask)
    agrees = error <= RATE_TOLERANCE
    detail = f"rate {layer.rate:.4g}, where TensorFlow has {mask.rate:.4g}"
    if agrees and sizes and layer.size != mask.size:
        agrees = False
        detail = f"its mask has {layer.size} values, where TensorFlow's has {mask.size}"
    name, node = layer.name or "(forward)", "" if mask is _NONE else mask.name
    return Comparison(
        "dropout", name, node, error, RATE_TOLERANCE, agrees, training, detail=detail
    )
