"""Find which node of the inference trace each node of the training trace stands for.

Any pairing is exact once selects stand on the inputs that differ. A good one has few.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import Any, Protocol, runtime_checkable

from tf2torch.ir.graph import Graph, Node, Value, defined_symbols
from tf2torch.ir.op import Op
from tf2torch.ir.symbols import Expr, Number, Symbol, substitute
from tf2torch.ops.control import LoopEnd, LoopStart
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.elementwise import filled_with
from tf2torch.ops.reach import selects_mode
from tf2torch.ops.values import FromNumbers

_MOST_CANDIDATES = 8  # tried for one node, which keeps the search linear


@runtime_checkable
class TwoModes(Protocol):
    """An op that the two traces spell differently."""

    def joined(self, evaluated: Op) -> Op | None:
        """The op that is this one in training and `evaluated` in inference."""


def renamed(item: Any, symbols: Mapping[Symbol, Number]) -> Any:
    """An op, or any attribute of one, with symbols replaced."""
    if isinstance(item, Expr):
        return substitute(item, {s: symbols[s] for s in item.symbols if s in symbols})
    if isinstance(item, tuple):
        parts = [renamed(part, symbols) for part in item]
        return type(item)(*parts) if hasattr(item, "_fields") else tuple(parts)
    if isinstance(item, Op) and any(
        s in symbols for e in item.exprs() for s in e.symbols
    ):
        fields = {name: renamed(part, symbols) for name, part in vars(item).items()}
        return dataclasses.replace(item, **fields)
    return item


def _is_dropout(value: Value) -> bool:
    return (op := value.made_by(Dropout)) is not None and not op.always


def before_dropout(value: Value) -> Value | None:
    """The value that `value` equals in eval mode, if dropout is all that lies between."""
    if _is_dropout(value):
        return value.node.inputs[0]
    if value.is_a("mul"):
        # A recurrent cell multiplies by a mask that is drawn once for all its steps.
        for x, mask in (value.node.inputs, value.node.inputs[::-1]):
            is_mask = _is_dropout(mask) and filled_with(mask.node.inputs[0]) == 1
            if is_mask and x.shape == value.shape:
                return x
    return None


def constant_key(value: Value) -> Hashable:
    """What tells equal constants, which each trace may hold a copy of."""
    if value.array is not None and value.array.size <= 64:
        return value.dtype, value.shape, value.array.tobytes()
    return value.weight


class Pairing:
    def __init__(
        self,
        graph: Graph,
        trained: Sequence[Node],
        evaluated: Sequence[Node],
        guesses: bool,
    ) -> None:
        """`trained` and `evaluated` are the nodes that only that mode runs, in order.

        Without `guesses`, nodes pair only if all their inputs do, which makes no cycle.
        """
        self.graph = graph
        self.pairs: dict[Node, tuple[Node, Op]] = {}  # with the op that does for both
        self.symbols: dict[Symbol, Number] = {}  # the inference trace's, for training's
        self._free = {*trained, *evaluated}
        self._counterparts: dict[Value, Value] = {}
        self._loops = _enclosing_loops(graph)
        by_inputs: dict[Hashable, deque[Node]] = defaultdict(deque)
        by_weights: dict[Hashable, deque[Node]] = defaultdict(deque)
        for node in evaluated:
            by_inputs[self._inputs_key(node)].append(node)
            if key := _weights_key(node):
                by_weights[key].append(node)
        self._trained = set(trained)
        # What the first sweep learns at a layer can pair nodes that it had passed by.
        for node in [*trained, *trained]:
            if node not in self._free or self._pair_first(
                node, by_inputs[self._inputs_key(node)]
            ):
                continue
            if guesses and self._pair_first(node, by_weights[_weights_key(node)]):
                self._pair_upward(node.inputs, self.pairs[node][0].inputs)
            elif node.outputs and (source := before_dropout(node.output)):
                self._counterparts[node.output] = self._counterparts.get(source, source)
        for node in graph.nodes() if guesses else ():
            if selects_mode(node):
                self._pair_upward(node.inputs[:1], node.inputs[1:])

    def _key(self, value: Value) -> Hashable:
        if value.made_by(FromNumbers):
            return renamed(value.node.op, self.symbols)  # type: ignore[no-any-return]
        return constant_key(value) or self._counterparts.get(value, value)

    def _inputs_key(self, node: Node) -> Hashable:
        return node.op.kind, *map(self._key, node.inputs)

    def _pair_first(self, node: Node, candidates: deque[Node]) -> bool:
        while candidates and candidates[0] not in self._free:
            candidates.popleft()
        return any(
            self._pair(node, other) for other in islice(candidates, _MOST_CANDIDATES)
        )

    def _pair_upward(
        self, trained: Sequence[Value], evaluated: Sequence[Value]
    ) -> None:
        """Pair what feeds two values that stand for each other, as far as it agrees."""
        pending = list(zip(trained, evaluated))
        while pending:
            a, b = pending.pop()
            if a.node not in self._trained or a.node not in self._free:
                continue
            self._counterparts[a] = b
            if (
                a.index == b.index
                and b.node not in self._trained
                and self._pair(a.node, b.node)
            ):
                pending += zip(a.node.inputs, b.node.inputs)
            elif source := before_dropout(a):
                pending.append((source, b))

    def _pair(self, trained: Node, evaluated: Node) -> bool:
        if (
            evaluated not in self._free
            or self._loops[trained] != self._loops[evaluated]
        ):
            return False
        op = renamed(trained.op, self.symbols)
        if op != evaluated.op:
            op = op.joined(evaluated.op) if isinstance(op, TwoModes) else None
        if (
            op is None
            or isinstance(op, LoopEnd)
            or len(trained.inputs) != len(evaluated.inputs)
        ):
            return False
        if not all(map(self._can_join, trained.inputs, evaluated.inputs)):
            return False
        if (symbols := self._result_symbols(trained, evaluated)) is None:
            return False
        self.pairs[trained] = evaluated, op
        self.symbols.update(symbols)
        self._free -= {trained, evaluated}
        self._counterparts.update(zip(trained.outputs, evaluated.outputs))
        return True

    def _can_join(self, a: Value, b: Value) -> bool:
        if self._key(a) == self._key(b):
            return True
        # A select between weights would keep a layer from owning them.
        if a.weight or b.weight or not a.kind == b.kind == "tensor":
            return False
        return (a.dtype, renamed(a.shape, self.symbols)) == (b.dtype, b.shape)

    def _result_symbols(
        self, trained: Node, evaluated: Node
    ) -> dict[Symbol, Number] | None:
        """The sizes that the two nodes each define, if their results are otherwise alike."""
        if len(trained.outputs) != len(evaluated.outputs):
            return None
        found: dict[Symbol, Number] = {}
        for a, b in zip(trained.outputs, evaluated.outputs):
            own = [
                [s for s in defined_symbols(v) if self.graph.origins.get(s) is v]
                for v in (a, b)
            ]
            found.update({ours: theirs.expr for ours, theirs in zip(*own)})
            shape = renamed(renamed(a.shape, self.symbols), found)
            if len(own[0]) != len(own[1]) or (a.dtype, shape) != (b.dtype, b.shape):
                return None
        return found


def _weights_key(node: Node) -> Hashable:
    """What tells a layer in both traces, whatever feeds it."""
    weights = [x.weight for x in node.inputs if x.weight and not x.weight.is_constant]
    return (node.op.kind, *weights) if weights else None


def _enclosing_loops(graph: Graph) -> dict[Node, frozenset[Node]]:
    loops: dict[Node, frozenset[Node]] = {}
    for node in graph.nodes():
        inside = frozenset[Node]().union(*(loops[x.node] for x in node.operands))
        if isinstance(node.op, LoopEnd):
            inside -= {node.inputs[0].node}
        loops[node] = inside | {node} if isinstance(node.op, LoopStart) else inside
    return loops
