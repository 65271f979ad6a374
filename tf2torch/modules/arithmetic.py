"""Find the author's scopes that hold much arithmetic and no weights."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from tf2torch.modules.author_names import Words, has_weights
from tf2torch.modules.scopes import is_authors_scope
from tf2torch.modules.steps import Step
from tf2torch.ops.values import Stored

FEWEST_STEPS = 14  # that are worth a class
FEWEST_OTHERS = 4  # steps that the module around it keeps
MOST_SCOPES = 8  # in one module. Each costs a pass over its steps.
MOST_USES = 2  # of one name. More are an unrolled loop, which is rolled up later.
DEEPEST = 16
# What TensorFlow's own functions put around their ops says nothing of the model.
_LIBRARY = re.compile(r"(?i)map|scan|rnn|decoder|loop_body|case|.*cell|.*lstm|.*gru")


def unnumbered(scope: str) -> str:
    return re.sub(r"(_\d+)+$", "", scope)


class Arithmetic:
    def __init__(self, scopes: Mapping[Step, Words]) -> None:
        self.scopes = scopes
        weighted = (
            parts[:DEEPEST]
            for step, parts in scopes.items()
            if step.member and step.member.layer and has_weights(step.member)
        )
        self.weighted = {
            parts[: n + 1] for parts in weighted for n in range(len(parts))
        }

    def large_scopes(
        self, steps: Sequence[Step], depth: int
    ) -> list[tuple[Words, list[Step]]]:
        """The outermost below `depth` that leave other steps beside them."""
        groups: dict[Words, list[Step]] = defaultdict(list)
        own = [step for step in steps if not isinstance(step.op, Stored)]
        for step in own:
            parts = self.scopes.get(step, ())[:DEEPEST]
            for stop in range(depth + 1, len(parts) + 1):
                groups[parts[:stop]].append(step)
        has_layers = any(step.member and has_weights(step.member) for step in steps)
        # Otherwise it would only pass its arguments and results along.
        others = FEWEST_OTHERS if has_layers else FEWEST_STEPS
        uses = Counter((*prefix[:-1], unnumbered(prefix[-1])) for prefix in groups)
        found: dict[Words, list[Step]] = {}
        closed: set[Words] = set()
        for prefix in sorted(groups, key=len):
            group, name = groups[prefix], unnumbered(prefix[-1])
            if prefix[:-1] in closed or uses[(*prefix[:-1], name)] > MOST_USES:
                closed.add(prefix)
            elif (
                FEWEST_STEPS <= len(group) < len(own) - others
                and prefix not in self.weighted
                and is_authors_scope(name)
                and not _LIBRARY.fullmatch(name)
                and not any(s.member and has_weights(s.member) for s in group)
            ):
                found[prefix] = group
                closed.add(prefix)
        return list(found.items())[:MOST_SCOPES]
