"""Follow each last layer to its result: past its activation, and short of the loss."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tf2torch.frontend.defaults.anatomy import Anatomy
from tf2torch.frontend.defaults.loose_ends import is_flow, is_named
from tf2torch.frontend.defaults.losses import Scoring
from tf2torch.ir.dtypes import FLOATS
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.nodes import Tensor, TfNode, output_dtypes
from tf2torch.tfgraph.traits import ENTERS, EXITS, MEASURES, is_random, writes_variable

# Ops that pick from a result or dress it for a loss, and add nothing to it.
PICKS = (
    *("Slice", "StridedSlice", "Gather", "GatherV2", "GatherNd", "Split", "SplitV"),
    *("Unpack", "Pad", "Tile", "Neg", "Cast", "DynamicPartition", "TopKV2", "Max"),
)
_MOST_COPIES = 64  # of one layer that are followed


@dataclass(frozen=True)
class Head:
    layer: str
    steps: list[TfNode]  # that everything passes through, from the layer to the result
    weight: str  # the last layer's
    weights: int  # all that it is computed from, as a set of bits
    sources: frozenset[Tensor]
    is_judged: bool  # by a critic

    @property
    def result(self) -> Tensor:
        return Tensor(self.steps[-1].name)


class Heads:
    def __init__(self, conds: Conds, anatomy: Anatomy) -> None:
        self.conds, self.anatomy, self.reach = conds, anatomy, anatomy.reach
        self.nodes = anatomy.nodes
        self._judged = set(anatomy.judged_layers())
        self._last = {*anatomy.last_layers(), *self._judged}
        self.tail = self.reach.downstream(self._last)
        self.scoring = Scoring(anatomy, self.tail)
        self._updating = self._only_for_updates()
        self._order = {node.name: index for index, node in enumerate(self.reach.order)}

    def copies(self) -> list[list[Head]]:
        """Each head of the network, as all the copies that share its weights."""
        by_weight: dict[str, list[Head]] = {}
        for layer in sorted(self._last, key=self.reach.position.__getitem__):
            found = by_weight.setdefault(self.anatomy.weight_of[layer], [])
            if len(found) < _MOST_COPIES:
                found += self._heads_of(layer)
        heads = [head for found in by_weight.values() for head in found]
        judged = {head.weight for head in heads if head.is_judged}
        uses = Counter(self.anatomy.weight_of.values())
        wholes = {head.weights for head in heads}
        groups: dict[tuple[str, int], list[Head]] = {}
        for head in heads:
            # Part of a network may be built again, as a decoder is to sample from.
            is_part = uses[head.weight] > 1 and any(
                head.weights & whole == head.weights != whole for whole in wholes
            )
            if head.is_judged or not (head.weight in judged or is_part):
                groups.setdefault((head.weight, head.weights), []).append(head)
        return list(groups.values())

    def trained(self, groups: list[list[Head]]) -> list[list[Head]]:
        """Those that are learnt, unlike a target network or a worker's copy. Or else all."""
        anatomy = self.anatomy
        bits = anatomy.bits_of(anatomy.updated)
        passed = [group for group in groups if group[0].weight in anatomy.trained]
        return (
            [group for group in passed if group[0].weights & bits]
            or [group for group in groups if group[0].weight in anatomy.updated]
            or passed
            or groups
        )

    def _heads_of(self, layer: str) -> Iterator[Head]:
        starts = [self.nodes[layer]]
        if self.anatomy.loop_of(layer):
            after = self.reach.downstream([layer])
            exits = (n for n in self.reach.order if n.op in EXITS and n.name in after)
            starts = [node for node in exits if self._is_used_exit(node)]
        for start in starts:
            if steps := self._steps_from(start):
                result = Tensor(steps[-1].name)
                yield Head(
                    layer,
                    steps,
                    self.anatomy.weight_of[layer],
                    self.anatomy.weights_behind[layer],
                    frozenset(self.reach.sources_of([result.node])),
                    layer in self._judged,
                )

    def _is_used_exit(self, node: TfNode) -> bool:
        users = self.reach.users[node.name]
        is_used = any(user.name not in self.reach.aside for user in users)
        return is_used and self.anatomy.loop_of(node.name) is None

    def _steps_from(self, start: TfNode) -> list[TfNode]:
        """Sweep forward in order. A node that is alone on the frontier is passed by all."""
        position, steps = self._order, list[TfNode]()
        is_trained = start.name in self.anatomy.on_gradient_path
        frontier, seen = [(position[start.name], start.name)], {start.name}
        while frontier:
            node = self.nodes[heapq.heappop(frontier)[1]]
            if not frontier:
                if steps and self._ends_result(node):
                    break
                steps += [node] if self._can_be_result(node) else []
            users = [
                u for u in self.reach.users[node.name] if self._goes_on(u, is_trained)
            ]
            if not users or any(self._is_outside(user) for user in users):
                break
            for name in {user.name for user in users} - seen:
                seen.add(name)
                heapq.heappush(frontier, (position[name], name))
        while len(steps) > 1 and self._only_prepares_loss(steps[-1]):
            steps.pop()
        return steps

    def _only_prepares_loss(self, node: TfNode) -> bool:
        """Whether it flattens or blanks a result for a loss, or takes a critic's mean off it."""
        users = self.reach.users[node.name]
        if is_named(node) or node.op not in ("Reshape", "Sub", "Select", "SelectV2"):
            return False
        if node.op.startswith("Select"):  # as where a user has given no rating
            condition, *sides = (self.nodes[tensor.node] for tensor in node.inputs)
            return (
                condition.name not in self.tail
                and any(side.op == "ZerosLike" for side in sides)
                and any(user.name in self.scoring.likely for user in users)
            )
        if node.op == "Sub":
            is_offset = node.inputs[-1].node not in self.anatomy.data
            return is_offset and any(
                user.name in self.anatomy.critics for user in users
            )
        source = node.inputs[0]
        before = self.nodes[source.node].recorded_shape(source.port)
        widens = len(node.recorded_shape(0) or ()) > len(before or ())
        return not widens and any(user.name in self.scoring.likely for user in users)

    def _goes_on(self, user: TfNode, is_trained: bool) -> bool:
        if user.name in self.reach.aside or user.name in self._updating:
            return False
        if is_trained and user.name not in self.anatomy.on_gradient_path:
            return False
        return user.op not in MEASURES and _gives_floats(user)

    def _is_outside(self, node: TfNode) -> bool:
        is_other = node.name in self.anatomy.weight_of and node.name not in self._last
        return node.name in self.scoring.likely or node.op in ENTERS or is_other

    def _ends_result(self, node: TfNode) -> bool:
        if node.op.startswith("Concat"):
            operands = (self.nodes[tensor.node] for tensor in node.inputs)
            return any(_gives_floats(n) and n.name not in self.tail for n in operands)
        return is_random(node.op) or (node.op in PICKS and not is_named(node))

    def _can_be_result(self, node: TfNode) -> bool:
        is_inner = self.conds.guards[node.name] or node.op.endswith("Switch")
        return _gives_floats(node) and not (is_inner or is_flow(self.nodes, node))

    def _only_for_updates(self) -> set[str]:
        """Such nodes as the arithmetic of a moving average."""
        found: set[str] = set()
        for node in reversed(self.reach.order):
            users = self.reach.users[node.name]
            updates = users and all(
                u.name in found or writes_variable(u.op) for u in users
            )
            if updates and node.name not in self.reach.differentiated:
                found.add(node.name)
        return found


def _gives_floats(node: TfNode) -> bool:
    return (output_dtypes(node) or ["float32"])[0] in FLOATS
