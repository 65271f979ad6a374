"""Print what a step changes besides the trained weights: scalars, and averages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.ir.weights import Weight
from tf2torch.training.read.steps import Average, Change, Kept
from tf2torch.training.write.settings import Settings


def change_lines(changes: Sequence[Change], settings: Settings) -> list[str]:
    parameters = settings.shared.parameters
    names = {change.key: parameters.numbers[change.key] for change in changes}
    texts = {
        c: settings.text(c.value, names[c.key].removeprefix("self."), "next")
        for c in changes
    }
    # The others come last, as these may read their old values.
    computed = [change for change in changes if change.sign == "="]
    sides = ([names[c.key] for c in computed], [texts[c] for c in computed])
    lines = [" = ".join(map(", ".join, sides))] * bool(computed)
    lines += [f"{names[c.key]} {c.sign} {texts[c]}" for c in changes if c.sign != "="]
    for key, name in names.items():
        held = parameters.of_variable(key)
        lines += [
            f"{parameters.one(e.key, e.is_parameter)}.data.fill_({name})" for e in held
        ]
    return lines


def average_lines(average: Average, settings: Settings) -> list[str]:
    """The module holds the followers that it reads, and the Trainer the others."""
    shared, parameters = settings.shared, settings.shared.parameters
    pairs, arrays, keys = dict[str, str](), dict[str, Any](), dict[str, None]()
    for follower, source in average.sources.items():
        own, followed = map(parameters.of_variable, (follower, source))
        if not own:
            keys |= dict.fromkeys(entry.key for entry in followed)
            arrays |= (
                {source: average.saved[follower]} if follower in average.saved else {}
            )
        elif len(own) == len(followed) and all(
            _is_alike(a.weight, b.weight) for a, b in zip(own, followed)
        ):
            pairs |= {a.key: b.key for a, b in zip(own, followed)}
        else:
            raise Refusal(
                f"{follower!r} follows {source!r}, which the module does not hold in the "
                "same arrangement. Convert without --training."
            )
    share, lines = settings.text(average.share, "share"), []
    if pairs:
        name = parameters.attribute("followers")
        shared.setup.append(f"self.{name} = {pairs!r}")
        lines.append(f"move_followers(self.net, self.{name}, {share})")
    if keys:
        name = parameters.attribute("averages")
        shared.setup.append(
            f"self.{name} = MovingAverages({parameters.listed(keys, 'averaged')})"
        )
        shared.kept[name] = Kept({"average": arrays}, are_weights=True)
        lines.append(f"self.{name}.update({share})")
    return lines


def _is_alike(a: Weight, b: Weight) -> bool:
    """Whether the same steps make each from its own variables."""
    if (a.step, a.shape, len(a.operands)) != (b.step, b.shape, len(b.operands)):
        return False
    is_same = a.step == "variable" or a.arguments == b.arguments
    return is_same and all(map(_is_alike, a.operands, b.operands))
