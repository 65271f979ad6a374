"""Find the steps that one of the author's scopes holds, and cut them out as a block."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

from tf2torch.ir.graph import Value
from tf2torch.modules.author_names import Words, has_weights
from tf2torch.modules.blocks import block_step, inputs_of, is_activation, wiring
from tf2torch.modules.lowering import read_sizes_from
from tf2torch.modules.members import is_literal
from tf2torch.modules.names import snake_case
from tf2torch.modules.scopes import find, node_scopes, numbering
from tf2torch.modules.steps import Body, Family, Member, Step, slots
from tf2torch.modules.walks import (
    depth_first,
    following,
    main_input,
    needs_of,
    true_inputs,
    with_call,
)
from tf2torch.ops.control import Element, LoopEnd, LoopStart, Scalar, Select, State
from tf2torch.ops.convolution import Conv
from tf2torch.ops.joining import Stack
from tf2torch.ops.linear import Linear
from tf2torch.ops.reductions import Softmax
from tf2torch.ops.reshaping import Reshape, Transpose
from tf2torch.ops.values import Stored

MOST_CALLS = 16  # of one module. Each costs a pass over the steps.
MOST_PORTS = 16  # arguments and results of one module
MOST_STEP_RESULTS = 4  # of one that a loop calls, each of which the loop must name
MOST_ARGUMENTS = 6  # of one that has no weights

_HARMLESS = Conv | Linear | Reshape | Transpose | Softmax


class Reach(Enum):
    """Which steps a block takes besides its layers. Each is tried if the last fails."""

    NAMED = auto()  # all that run in its scope
    MAIN = auto()  # those of them that its main result needs
    LAYERS = auto()  # only activations, and what lies between the layers


def scopes_of_steps(steps: Sequence[Step]) -> dict[Step, Words]:
    """Each step's scopes. A reshape that a pattern added goes with what it reshapes."""
    producers = {value: step for step in steps for value in step.results}
    scopes: dict[Step, Words] = {}
    for step in steps:
        scopes[step] = node_scopes(step)
        if step.node and isinstance(step.op, Reshape | Transpose):
            source = producers.get(step.node.inputs[0])
            if any(user.name == step.node.name for user in step.results[0].users):
                # A copy in another layout is for its user alone.
                x = step.node.inputs[0]
                is_copy = (
                    isinstance(step.op, Transpose) and x.order and len(x.users) > 1
                )
                scopes[step] = scopes[source] if source and not is_copy else ()
    return scopes


class Carver:
    """Cuts blocks out of one body."""

    def __init__(self, body: Body, scopes: dict[Step, Words], depth: int) -> None:
        """The first `depth` of each step's scopes are those around the body."""
        self.body, self.scopes, self.depth = body, scopes, depth

    def carve(self, scope: str, members: set[Member]) -> tuple[Member, int] | None:
        """The new block and its depth, or None if the steps can make no module."""
        self._survey()
        calls = self._calls(scope, members)
        if len(calls) > MOST_CALLS:
            return None
        merged: dict[Words, list[Step]] = {
            (): [step for seeds in calls.values() for step in seeds]
        }
        attempts = [calls, *[merged] * (len(calls) > 1)]
        for attempt in attempts:
            for reach in Reach:
                runs = [
                    self._run(seeds, prefix, members, reach)
                    for prefix, seeds in attempt.items()
                ]
                if all(runs) and (member := self._cut(runs)):
                    return member, len(next(iter(attempt))) or self.depth
        return None

    def carve_arithmetic(self, prefix: Words, seeds: list[Step]) -> Member | None:
        """The block of a scope that has no weights, such as a detector's last steps."""
        self._survey()
        run = self._run(seeds, prefix, set(), Reach.NAMED)
        inputs = [value for value in inputs_of(run) if value.weight is None]
        return self._cut([run]) if run and len(inputs) <= MOST_ARGUMENTS else None

    def _survey(self) -> None:
        steps = self.body.steps
        self.position = {step: index for index, step in enumerate(steps)}
        self.producers = {value: step for step in steps for value in step.results}
        self.users: dict[Value, list[Step]] = defaultdict(list)
        for step in steps:
            for value in needs_of(step):
                self.users[value].append(step)

    def _calls(self, scope: str, members: set[Member]) -> dict[Words, list[Step]]:
        """The steps that use the members, by the use of the scope that they run in."""
        calls: dict[Words, list[Step]] = defaultdict(list)
        for step in self.body.steps:
            own = self.users[step.results[0]] if isinstance(step.op, Stored) else [step]
            for seed in own if step.member in members else ():
                parts = self.scopes.get(seed, ())
                place = find(scope, parts, self.depth)
                calls[() if place is None else parts[: place + 1]].append(seed)
        return calls

    def _run(
        self, seeds: list[Step], prefix: Words, members: set[Member], reach: Reach
    ) -> list[Step]:
        """The steps of one call, in order. Empty if they must stay where they are."""

        def is_free(step: Step) -> bool:
            is_foreign = (
                step.member and has_weights(step.member) and step.member not in members
            )
            is_tied = step.settings or isinstance(step.op, State) or not step.results
            return not (is_foreign or is_tied or isinstance(step.op, Stored))

        inside = set(seeds)
        if prefix and reach is not Reach.LAYERS:
            named = (
                s
                for s in self.body.steps
                if self.scopes.get(s, ())[: len(prefix)] == prefix
            )
            inside.update(filter(is_free, named))
            inside -= self._serving_siblings(inside, prefix)
            inside -= self._views_for_others(inside)
        else:
            readers = (self.users[value] for seed in seeds for value in seed.results)
            inside.update(u[0] for u in readers if len(u) == 1 and is_activation(u[0]))
        made = {value for step in inside for value in step.results}
        users = {user for value in made for user in self.users[value]}
        stacks = (
            u for u in users if isinstance(u.op, Stack) and made.issuperset(u.operands)
        )
        inside.update(stacks)
        if reach is not Reach.NAMED:
            inside = self._leading_to_main(inside) | set(seeds)
        self._read_sizes_nearby(inside)
        run = self._between(inside)
        return run if all(map(is_free, run)) and self._is_separable(run) else []

    def _leading_to_main(self, inside: set[Step]) -> set[Step]:
        run = sorted(inside, key=self.position.__getitem__)
        return set(depth_first(run, self._results(run)[:1]))

    def _serving_siblings(self, inside: set[Step], prefix: Words) -> set[Step]:
        """What the first of a series computes for all of them, such as a position bias."""
        run = sorted(inside, key=self.position.__getitem__)
        fed = {main_input(run, [v for step in run for v in true_inputs(step)])}
        for step in run:
            fed.update(step.results if fed.intersection(true_inputs(step)) else ())
        stem = numbering(snake_case(prefix[-1]))[0]

        def is_sibling(user: Step) -> bool:
            scope = self.scopes.get(user, ())[len(prefix) - 1 : len(prefix)]
            return (
                scope not in ((), prefix[-1:])
                and numbering(snake_case(scope[0]))[0] == stem
            )

        needed: set[Value] = set()
        found = set()
        for step in reversed(run):
            serves = any(
                is_sibling(u) and v in true_inputs(u)
                for v in step.results
                for u in self.users[v]
            )
            if (serves and fed.isdisjoint(step.results)) or needed.intersection(
                step.results
            ):
                found.add(step)
                needed.update(true_inputs(step))
        return found if found != inside else set()

    def _views_for_others(self, inside: set[Step]) -> set[Step]:
        """Rearrangements of a weight that only steps outside read, as a tied head does."""
        views: list[Step] = []
        made: set[Value] = set()
        for step in sorted(inside, key=self.position.__getitem__):
            is_view = isinstance(step.op, Reshape | Transpose) and not step.member
            if is_view and all(v.weight or v in made for v in step.operands):
                views.append(step)
                made.update(step.results)
        found: set[Step] = set()
        for step in reversed(views):
            if all(u in found or u not in inside for u in self.users[step.results[0]]):
                found.add(step)
        return found

    def _between(self, steps: set[Step]) -> list[Step]:
        """The steps, with all that lie on a path from one of them to another."""
        places = [self.position[step] for step in steps]
        window = self.body.steps[min(places) : max(places) + 1]
        behind = following(window, steps)
        needed: set[Value] = set()
        run = []
        for step in reversed(window):
            if step in steps or (step in behind and needed.intersection(step.results)):
                needed.update(needs_of(step))
                run.append(step)
        return run[::-1]

    def _read_sizes_nearby(self, inside: set[Step]) -> None:
        """So that no tensor goes in or out of the block only to be measured."""
        at_hand: dict[bool, list[Value]] = {True: [], False: list(self.body.arguments)}
        for step in self.body.steps:
            is_inside, inputs = step in inside, true_inputs(step)
            for value in step.operands if not is_inside else ():
                source = self.producers.get(value)
                if value not in inputs and source in inside:
                    read_sizes_from(step, at_hand[False])
                    break
            if is_inside and len(inputs) < len(step.operands):
                read_sizes_from(step, at_hand[True] or self._entries(inside, step))
            if not step.conditional:
                at_hand[is_inside] += [v for v in inputs if v.kind == "tensor"]
                at_hand[is_inside] += step.results
        self._survey()

    def _entries(self, inside: set[Step], reader: Step) -> list[Value]:
        """The block's inputs that are made before `reader`."""
        values = (
            v
            for s in sorted(inside, key=self.position.__getitem__)
            for v in true_inputs(s)
        )
        return [
            v
            for v in values
            if (p := self.producers.get(v)) is None
            or (not p.conditional and self.position[p] < self.position[reader])
        ]

    def _results(self, run: Sequence[Step]) -> list[Value]:
        """What the other steps read: first the value that most of the run leads to."""
        inside, depth = set(run), Counter[Value]()
        for step in run:
            reached = max((depth[value] for value in step.operands), default=0)
            depth.update(dict.fromkeys(step.results, reached + 1))
        made = (value for step in run for value in step.results)
        results = [v for v in made if not inside.issuperset(self.users[v])]
        main = max(results, key=depth.__getitem__, default=None)
        return sorted(results, key=lambda value: value is not main)

    def _is_separable(self, run: Sequence[Step]) -> bool:
        """Whether a call would run each step when, and as often as, it runs now."""
        inside, results = set(run), self._results(run)
        needs = dict.fromkeys(v for step in run for v in needs_of(step))
        inputs = [v for v in needs if self.producers.get(v) not in inside]
        sources = [s for v in (*inputs, *results) if (s := self.producers.get(v))]
        sources = [step for step in sources if not isinstance(step.op, Stored)]
        if any(v.kind != "tensor" for v in (*inputs, *results)) or not results:
            return False
        is_fed = any(value.weight is None for value in inputs)
        if len(sources) > MOST_PORTS or not is_fed:
            return False
        if not any(
            s.conditional or s.loops or isinstance(s.op, LoopStart) for s in sources
        ):
            return True
        # Otherwise it must lie wholly on one side of a branch, or in one loop's body.
        loops, control = run[0].loops, LoopStart | LoopEnd | Element | Scalar | Select
        if any(
            not s.conditional or s.loops != loops or isinstance(s.op, control)
            for s in run
        ):
            return False
        branches = (s for s in self.body.steps if isinstance(s.op, Select))
        is_in_plain_loop = bool(loops) and all(s.loops != loops for s in branches)
        if loops and len(results) > MOST_STEP_RESULTS:
            return False
        return is_in_plain_loop or self._has_idle_heads(run, results)

    def _has_idle_heads(self, run: Sequence[Step], results: Sequence[Value]) -> bool:
        """Whether what only some results need may as well run whenever any is needed."""
        trunk = set(run).intersection(*(depth_first(list(run), [v]) for v in results))
        made = {value for step in run for value in step.results}
        return len(results) == 1 or all(
            made.issuperset(step.operands)
            and (isinstance(step.op, _HARMLESS) or is_activation(step))
            and not step.loops
            for step in run
            if step not in trunk or step.loops
        )

    def _cut(self, runs: list[list[Step]]) -> Member | None:
        """Put one block's calls in place of the runs, if they all do the same."""
        inside = {step for run in runs for step in run}
        results = [self._results(run) for run in runs]
        runs = [depth_first(run, own) for run, own in zip(runs, results)]
        made = [[value for step in run for value in step.results] for run in runs]
        kept = list(
            dict.fromkeys(
                values.index(v) for values, own in zip(made, results) for v in own
            )
        )
        weights = self._own_weights(runs[0], inside)
        looks = {
            (
                wiring([*weights, *run]),
                *(s.member for s in run if s.member and has_weights(s.member)),
            )
            for run in runs
        }
        members = {step.member for step in inside if step.member}
        is_shared = any(s.member in members for s in self.body.steps if s not in inside)
        if len(looks) > 1 or is_shared or len(inside) < sum(map(len, runs)):
            return None
        family = Family("scope")
        first = block_step([*weights, *runs[0]], [made[0][i] for i in kept], family)
        order = _argument_order(runs[0], first.operands)
        family.bodies[0].arguments = [first.operands[i] for i in order]
        steps = self.body.steps
        for run, values in zip(runs, made):
            inputs = inputs_of([*weights, *run])
            call = replace(
                first,
                operands=[inputs[i] for i in order],
                results=[values[i] for i in kept],
            )
            call.conditional = all(step.conditional for step in run)
            call.loops = run[0].loops if call.conditional else frozenset()
            if not (steps := with_call(steps, set(run), call)):
                return None
        if len(runs) == 1:
            _drop_measured_arguments(family.bodies[0], call)
        read = {value for step in steps for value in step.operands}
        self.body.steps = [
            s for s in steps if not isinstance(s.op, Stored) or s.results[0] in read
        ]
        return first.member

    def _own_weights(self, run: Sequence[Step], inside: set[Step]) -> list[Step]:
        """The stored tensors that move into the block. A literal is copied."""
        weights = []
        for step in map(self.producers.get, inputs_of(run)):
            if (
                step
                and isinstance(step.op, Stored)
                and step.member
                and not step.member.tied_to
            ):
                if is_literal(step.member):
                    weights.append(replace(step, member=replace(step.member)))
                elif inside.issuperset(self.users[step.results[0]]):
                    weights.append(step)
        return weights


def _argument_order(run: Sequence[Step], inputs: Sequence[Value]) -> list[int]:
    """The main input first. Where there are no layers, boxes lead, and counts and sizes come last."""
    main, needed = main_input(run, inputs), {v for s in run for v in true_inputs(s)}
    ranks: list[tuple[bool, ...]] = [(value is not main,) for value in inputs]
    if not any(step.member and has_weights(step.member) for step in run):
        ranks = [
            (
                v not in needed,
                "int" in v.dtype,
                (v.shape or ())[-1:] != (4,),
                v is not main,
            )
            for v in inputs
        ]
    return sorted(range(len(inputs)), key=ranks.__getitem__)


def _drop_measured_arguments(body: Body, call: Step) -> None:
    """Read sizes from the arguments that a block needs anyway."""
    needed = {value for step in body.steps for value in true_inputs(step)}
    useful = [value for value in body.arguments if value in needed]
    measured = set(body.arguments) - needed
    for step in body.steps:
        if step.node and not measured.isdisjoint(step.operands):
            read_sizes_from(step, useful)
    read = {value for step in body.steps for value in step.operands}
    body.arguments = [value for value in body.arguments if value in read]
    call.operands, call.outline = list(body.arguments), slots(len(body.arguments))
