"""Put the author's numbered modules, such as `layer_0` to `layer_11`, into one list."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from tf2torch.ir.graph import Value
from tf2torch.modules.author_names import Words, own_words, series_of
from tf2torch.modules.blocks import block_step, family_of, majors
from tf2torch.modules.lowering import new_step
from tf2torch.modules.names import snake_case
from tf2torch.modules.scopes import numbering
from tf2torch.modules.steps import Body, Family, Member, Repeat, Step
from tf2torch.modules.walks import is_joined
from tf2torch.ops.joining import Concat, Stack
from tf2torch.ops.lists import StackItems

SHORTEST_LOOP = 3
FEWEST_HEADS = 4
FEWEST_STAGES = 3
SHORTEST_RENUMBERED = (
    8  # for `conv[0]` in place of `conv1`, where no one loop calls them
)


def collapse_series(body: Body, indexed: set[Member]) -> None:
    """`indexed` are the members that the author is known to have kept in a list."""
    series: dict[str, list[Member]] = defaultdict(list)
    _name_parallel_heads(body)
    for member in dict.fromkeys(step.member for step in body.steps if step.member):
        if member in indexed or (member.block and member.given):
            series[numbering(member.given)[0]].append(member)
    for stem, items in series.items():
        # TensorFlow gives the first use of a name no number.
        items.sort(key=lambda item: numbering(item.given)[1] or 0)
        numbers = [numbering(item.given)[1] or 0 for item in items]
        is_list = indexed.issuperset(items)
        first = 0 if is_list else min(numbers[0], 1)
        is_complete = numbers == list(range(first, first + len(items)))
        if (
            is_complete
            and not is_list
            and _are_alike(items)
            and _make_stages(body, items)
        ):
            continue
        if not is_list and _list_a_path(body, stem, items):
            continue
        if is_complete and (is_list or _are_alike(items)):
            _collapse(body, stem, items, first == 1, is_list)


def _name_parallel_heads(body: Body) -> None:
    """A detector's `loc_0` to `loc_4` are a series, though only their layers have names."""
    series: dict[tuple[Words, Family], list[Member]] = defaultdict(list)
    for step in body.steps:
        member, family = step.member, family_of(step)
        is_head = member and family and not member.given and is_joined(step.results[0])
        if is_head and member and family and len(step.results[0].shape or ()) == 3:
            series[series_of(member), family].append(member)
    for (stem, _), members in series.items():
        for member in members if stem and len(members) >= FEWEST_HEADS else ():
            member.given = snake_case("_".join(own_words(member)))


def unwrap_branches(body: Body, blocks: Collection[Member]) -> None:
    """Make an Inception block's branches nn.Sequential, or just their one layer."""
    joins = (step for step in body.steps if isinstance(step.op, Concat))
    joined = {value for step in joins if step.operands[2:] for value in step.operands}
    for call in body.steps:
        block = call.member if call.member in blocks else None
        if not (block and block.block and call.is_call and joined >= {*call.results}):
            continue
        inner = block.block
        links = inner.steps[:-1]
        made = [inner.arguments, *(step.results for step in links)]
        members = [step.member for step in links if step.member and step.is_call]
        is_chain = made == [step.operands for step in inner.steps]
        is_plain = len(set(members)) == len(links) and any(m.block for m in members)
        if not (is_chain and is_plain and inner.family.kind == "scope"):
            continue
        if links[1:]:
            inner.family.kind = "sequence"
            for member in members:
                member.given = ""
        else:
            block.block, block.role = members[0].block, members[0].role


def _are_alike(items: Sequence[Member]) -> bool:
    """A list's first or last item often differs a little from the others."""
    blocks = [item.block for item in items if item.block]
    most = max(Counter(b.wrappers or b.family for b in blocks).values(), default=0)
    is_minor = any(b.family.kind == "run" for b in blocks) and len(items) < 4
    return most > 1 and 2 * most > len(items) and not is_minor


def _list_a_path(body: Body, stem: str, items: list[Member]) -> bool:
    """List a U-Net's blocks on the way down, or on the way up, in the order of their calls."""
    calls = [step for step in body.steps if step.member in items]
    uses = Counter(value for step in body.steps for value in step.operands)
    families = Counter(map(family_of, calls))
    path = [step for step in calls if families[family_of(step)] >= FEWEST_HEADS]
    members = list(dict.fromkeys(step.member for step in path if step.member))
    if len(members) != len(path) or len(set(map(family_of, path))) != 1:
        return False
    if any(s.conditional or len(s.results[0].shape or ()) < 4 for s in path):
        return False
    if any(b.operands[:1] != a.results[:1] for a, b in pairwise(path)):
        return False
    gives = all(sum(uses[y] for y in step.results) > 1 for step in path[:-1])
    takes = len({x for step in path for x in step.operands[1:]}) == len(path)
    if not (gives or takes):
        return False
    _hold(members, f"{stem}s")
    for index, member in enumerate(members):
        member.name = str(index)
    return True


def _hold(items: list[Member], name: str) -> Member:
    family = Family("list")
    family.bodies = [Body([], [], family, items)]
    holder = Member("layers", (), block=family.bodies[0], given=name)
    for item in items:
        item.holder = holder
    return holder


def _make_stages(body: Body, items: list[Member]) -> bool:
    """Where other layers cut a chain into stretches, as in Darknet, make each a stage."""
    places = [i for i, step in enumerate(body.steps) if step.member in items]
    calls = [body.steps[place] for place in places]
    if [step.member for step in calls] != items or not all(s.is_call for s in calls):
        return False
    stretches = [calls[:1]]
    for (a, b), (earlier, later) in zip(pairwise(calls), pairwise(places)):
        if later == earlier + 1 and _stacks(body, [a, b]) == []:
            stretches[-1].append(b)
        elif majors(body.steps[earlier + 1 : later]):
            stretches.append([b])
        else:
            return False
    if not FEWEST_STAGES <= len(stretches) <= len(items) // 2:
        return False
    for number, stretch in enumerate(stretches, 1):
        _contain(body, stretch).given = f"stage{number}"
    for item in items:
        item.given = ""
    return True


def _contain(body: Body, chain: list[Step]) -> Member:
    call = block_step(chain, chain[-1].results, Family("sequence"))
    kept = (call if step is chain[-1] else step for step in body.steps)
    body.steps = [step for step in kept if step not in chain]
    assert call.member is not None
    return call.member


def _collapse(
    body: Body, stem: str, items: list[Member], is_counted_from_one: bool, is_list: bool
) -> None:
    calls = [step for step in body.steps if step.member in items]
    stacks = _stacks(body, calls) if [step.member for step in calls] == items else None
    is_all = len(body.steps) == len(calls) + 1 and body.family.kind == "scope"
    is_all &= len(body.arguments) == len(calls[-1].results) == 1
    if stacks is not None and is_all and not is_list:
        body.family.kind = "sequence"  # `block1/unit_1` gives `block1.0`
    elif stacks == [] and not is_list and all(step.is_call for step in calls):
        _contain(body, calls).given = stem
    elif stacks is not None:
        _repeat(body, calls, stacks).given = stem
    elif is_counted_from_one and len(items) < SHORTEST_RENUMBERED:
        return
    else:
        _repeat_slices(body, items, _hold(items, stem))
    for index, item in enumerate(items):
        item.name = str(index)


def _repeat_slices(body: Body, items: list[Member], holder: Member) -> None:
    """Where other layers stand between the items, loop over each stretch of them."""
    calls = [step for step in body.steps if step.member in items]
    start = 0
    for stop in range(1, len(calls) + 1) if [s.member for s in calls] == items else ():
        if stop == len(calls) or _stacks(body, calls[stop - 1 : stop + 1]) != []:
            if stop - start >= SHORTEST_LOOP:
                part = _repeat(body, calls[start:stop], [])
                part.holder, part.name = (
                    holder,
                    f"{start or ''}:{stop % len(items) or ''}",
                )
            start = stop


def _stacks(body: Body, calls: Sequence[Step]) -> list[Step | None] | None:
    """If the calls can be a loop: for each further result, the step that stacks it."""
    users = defaultdict(list)
    for step in body.steps:
        for value in step.operands:
            users[value].append(step)
    first, count = calls[0].operands, len(calls[0].results)
    if not calls[1:] or not first or len(set(first)) < len(first):
        return None
    if any(s.conditional or len(s.results) != count or not family_of(s) for s in calls):
        return None
    for a, b in pairwise(calls):
        if b.operands != [a.results[0], *first[1:]] or users[a.results[0]] != [b]:
            return None
    stacks: list[Step | None] = []
    for _, *column in zip(range(1, count), *(step.results[1:] for step in calls)):
        stack, *others = {step for value in column for step in users[value]} or [None]
        if others or (
            stack and not (isinstance(stack.op, Stack) and stack.operands == column)
        ):
            return None
        stacks.append(stack)
    return stacks


def _repeat(body: Body, calls: list[Step], stacks: Sequence[Step | None]) -> Member:
    call = block_step(calls, calls[-1].results[:1], Family("list"))
    call.op = Repeat()
    replaced: dict[Step, Step] = {calls[0]: call}  # which reads all that the others do
    for stack, item in zip(stacks, calls[0].results[1:]):
        items = Value(item.node, item.index, replace(item.type, kind="list"))
        call.results.append(items)
        if stack and isinstance(stack.op, Stack):
            replaced[stack] = new_step(
                StackItems(item.type, stack.op.axis), [items], stack
            )
    steps = (replaced.get(step, step) for step in body.steps)
    body.steps = [step for step in steps if step not in calls]
    assert call.member is not None
    return call.member
