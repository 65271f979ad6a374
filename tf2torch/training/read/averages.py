"""Read the variables that follow others: averaged weights, teachers and target networks."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tf2torch.contracts.errors import Refusal
from tf2torch.ir.graph import Value
from tf2torch.ops.control import Select
from tf2torch.ops.values import constant
from tf2torch.patterns.matcher import Match, var
from tf2torch.training.read.optimizers import Rate
from tf2torch.training.read.saved import Saved
from tf2torch.training.read.schedules import Numbers, constant_in
from tf2torch.training.read.steps import Average
from tf2torch.training.read.update_ops import variable_of
from tf2torch.training.read.updates import Updates

old, source, share, keep = map(var, ("old", "source", "share", "keep"))
_FOLLOWING = old - (old - source) * share | old + (source - old) * share
_FOLLOWING |= old * keep + source * share


def read_averages(
    updates: Updates, names: Collection[str], numbers: Numbers, saved: Saved
) -> list[Average]:
    """`names` are the variables that the train op writes and no optimiser does."""
    results, variables = updates.results, numbers.variables
    updated = {new: name for name, new in results.items() if name not in names}
    groups: dict[tuple[Rate, bool], dict[str, str]] = {}
    for name in names:
        for followed, part in _followed(name, results[name], updates.own):
            if target := updated.get(followed) or variable_of(followed):
                is_early = followed not in updated and target in results
                groups.setdefault((numbers.rate(part), is_early), {})[name] = target
                break
        else:
            raise Refusal(
                f"The train op updates {name!r} at {results[name].node.name!r}, neither as "
                "an optimiser's slot nor as an average of a weight. Convert without --training."
            )
    averages = []
    for (rate, is_early), pairs in groups.items():
        arrays = ((variables[name].key, saved.array(name)) for name in pairs)
        held = {key: array for key, array in arrays if array is not None}
        sources = {variables[a].key: variables[b].key for a, b in pairs.items()}
        averages.append(Average(sources, rate, is_early, held))
    return averages


def _followed(
    name: str, new: Value, own: Collection[Value]
) -> Iterator[tuple[Value, Value]]:
    """Each reading of `new` as a move towards a value, with the share that it moves."""
    graph = new.node.graph
    if (op := new.made_by(Select)) and all(x not in own for x in new.node.anchors):
        for side, branch in enumerate(new.node.inputs):
            if variable_of(new.node.inputs[1 - side]) == name:
                for followed, part in _followed(name, branch, own):
                    shares = [part, constant(graph, 0, part.dtype)]
                    yield followed, graph.add(op, *shares[:: -1 if side else 1])
    for m in _FOLLOWING.matches(new, Match(new)):
        is_shared = m["share"] not in own and m["share"].shape == ()
        if is_shared and variable_of(m["old"]) == name and _adds_up(m):
            yield m["source"], m["share"]
    yield new, constant(graph, 1, new.dtype)


def _adds_up(m: Match) -> bool:
    if not m.get("keep"):
        return True
    a, b = m["keep"], m["share"]
    first, second = constant_in(a), constant_in(b)
    if first is not None and second is not None:
        return abs(first + second - 1) < 1e-7
    rest = 1 - var("other")
    return any(
        any(rest.matches(x, Match(x, {"other": y}))) for x, y in ((a, b), (b, a))
    )
