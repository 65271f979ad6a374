"""Describe a translated model: its ports, its record, and what users should know."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from tf2torch.contracts.options import Options
from tf2torch.contracts.record import Port, Record
from tf2torch.emit.names import global_names
from tf2torch.emit.weight_script import default_of
from tf2torch.frontend.endpoints import Endpoint
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Order
from tf2torch.ir.symbols import Dim, Expr, Symbol, substitute
from tf2torch.modules.author_names import is_stock
from tf2torch.modules.members import entries, is_literal, walk
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.modules.ports import role_names
from tf2torch.ops.axes import inverse, permuted
from tf2torch.ops.control import State
from tf2torch.ops.reach import reached_in
from tf2torch.ops.sampling import NoiseLike, Random, RandomLike
from tf2torch.passes.size_constraints import SizeConstraints
from tf2torch.pipeline import Translation
from tf2torch.sources.unrecorded import unrecorded
from tf2torch.tfgraph.nodes import Nodes, Tensor

# Ops that hand whole numbers on unchanged, on their way to being used as indices.
_KEEP_INDICES = ("Cast", "Reshape", "Transpose", "Slice", "Concat", "Flip")
_TUPLE_METHODS = ("count", "index")


class Description:
    def __init__(self, translation: Translation) -> None:
        self.translation = translation
        self.graph = graph = translation.lifted.graph
        self.endpoints = endpoints = translation.lifted.subject.endpoints
        self.nodes = graph.nodes()
        self.constraints = SizeConstraints(graph)
        self._size_names: dict[Expr, str | None] = {}
        self.inputs = self._ports(
            endpoints.inputs, graph.inputs, translation.input_orders, "x"
        )
        self.outputs = self._ports(
            endpoints.outputs, graph.outputs, translation.output_orders, "output"
        )

    def shape(self, value: Value) -> list[int | str | None] | None:
        return None if value.shape is None else [self._size(dim) for dim in value.shape]

    def _size(self, dim: Dim) -> int | str | None:
        """A size's name, where it equals one of the inputs' at every size they accept."""
        if isinstance(dim, int):
            return dim
        if dim not in self._size_names:
            symbols, samples = self.constraints.symbols, self.constraints.samples
            name = (
                dim.atom.name
                if isinstance(dim.atom, Symbol) and dim.atom in symbols
                else None
            )
            if name is None and len(dim.symbols) == 1 and dim.symbols <= set(symbols):
                (symbol,) = dim.symbols
                tried = self.constraints.accepted(symbol) if samples else []
                if len(tried) > 1 and all(
                    substitute(dim, {symbol: n}) == n for n in tried
                ):
                    name = symbol.name
            self._size_names[dim] = name
        return self._size_names[dim]

    def _ports(
        self,
        endpoints: Sequence[Endpoint],
        values: Sequence[Value],
        orders: Sequence[Order],
        fallback: str,
    ) -> list[Port]:
        is_input = fallback == "x"
        namespace = Namespace(global_names() | set(() if is_input else _TUPLE_METHODS))
        ports = []
        stems = _stems(endpoints, self.translation.lifted.subject.nodes, fallback)
        if self.translation.body.is_authored:
            stems = role_names(stems, values, is_input)
        for endpoint, value, order, stem in zip(endpoints, values, orders, stems):
            shape = self.shape(value)
            ports.append(
                Port(
                    namespace.claim(stem),
                    endpoint.key,
                    str(endpoint.tensor),
                    list(order) if order else None,
                    value.dtype,
                    list(permuted(shape, inverse(order))) if shape and order else shape,
                    self._limit(value) if is_input and value.dtype != "bool" else None,
                )
            )
        return ports

    @functools.cached_property
    def _index_limits(self) -> dict[int, dict[Dim, None]]:
        """By each value's id, the bounds that its uses as indices set."""
        limits: dict[int, dict[Dim, None]] = defaultdict(dict)
        for node in reversed(self.nodes):
            handed_on = limits[id(node.output)] if node.op.kind in _KEEP_INDICES else {}
            for position, value in enumerate(node.inputs):
                own = node.op.index_limit(node, position)
                limits[id(value)] |= handed_on | ({} if own is None else {own: None})
        return limits

    def _limit(self, indices: Value) -> int | str | None:
        """The bound of an input that is used as indices. Keras feeds ids as floats."""
        known = self._index_limits.get(id(indices), {})
        fixed = [limit for limit in known if isinstance(limit, int)]
        # A sequence length may equal its axis' size, but one that is smaller serves too.
        free = (self._size(limit) or self._size(limit - 1) for limit in known)
        return min(fixed) if fixed else next(filter(None, free), None)

    def record(self, class_name: str, weights: str | None, options: Options) -> Record:
        endpoints, lifted = self.endpoints, self.translation.lifted
        has_state = any(isinstance(node.op, State) for node in self.nodes)
        given = {
            field.name: getattr(options, field.name)
            for field in dataclasses.fields(options)
            if getattr(options, field.name) != default_of(field)
        }
        return Record(
            class_name,
            weights,
            given,
            self.inputs,
            self.outputs,
            training_flags={str(t): holds for t, holds in endpoints.flags.items()},
            dropout_feeds={
                str(t): float(f.keeps) for t, f in endpoints.dropout_feeds.items()
            },
            fixed={str(tensor): value for tensor, value in endpoints.fixed.items()},
            modes=self.translation.modes,
            sample_sizes=[
                {s.name: n for s, n in sizes.items()}
                for sizes in self.constraints.samples
            ],
            freed_batch=lifted.freed_batch,
            state=lifted.forced if has_state else [],
            updates=list(lifted.subject.updates),
        )

    def notes(self) -> list[str]:
        lifted = self.translation.lifted
        stubs = [
            f"Warning: {problem.op} at {', '.join(problem.nodes[:3])} is a stub that raises."
            for problem in lifted.problems
        ]
        return [
            *lifted.subject.model.notes,
            *self.endpoints.notes,
            *self.graph.notes,
            *stubs,
        ]

    def unloaded_constants(self) -> list[str]:
        """With no checkpoint to load, a table such as a detector's anchors stays blank."""
        keys = [
            entry.key
            for entry in entries(self.translation.body)
            if entry.member.tensor and entry.weight.is_constant
            if not is_literal(entry.member)
        ]
        if not keys:
            return []
        more = f" and {len(keys) - 1} more" * (len(keys) > 1)
        warning = (
            f"Warning: the graph's constants in {keys[0]}{more} are blank until they are "
            "loaded. The manual's troubleshooting page shows how to load them alone."
        )
        return [warning]

    def differences(self) -> list[str]:
        of_ops = (text for node in self.nodes for text in node.op.differences(node))
        translation, model = self.translation, self.translation.lifted.subject.model
        missing = unrecorded(model, translation.modes)
        missing = [] if translation.body.setup else missing  # nothing trains
        return list(
            dict.fromkeys(
                [*model.differences, *self.graph.differences, *of_ops, *missing]
            )
        )

    def remarks(self) -> list[str]:
        """What the module's docstring says below its inputs and outputs."""
        remarks = self.constraints.sentences()
        if for_inference := bool(self.translation.body.setup):
            remarks.append(
                "For inference only: batch norm is folded away, and nothing trains."
            )
        for flag in () if for_inference else self.endpoints.flags:
            remarks.append(
                f"The `{flag.node}` placeholder is model.train() and model.eval()."
            )
        if any(isinstance(node.op, State) for node in self.nodes):
            resets = any(member.remembers for _, member in walk(self.translation.body))
            remarks.append(
                f"Each call updates the state{'; model.reset_state() zeroes it' * resets}."
            )
        evaluated = reached_in(self.graph, training=False)
        if any(
            isinstance(node.op, Random | RandomLike | NoiseLike) for node in evaluated
        ):
            remarks.append("It draws noise in eval mode too, as the graph does.")
        if any(node.op.data_dependent for node in self.nodes):
            remarks.append(
                "Its control flow or shapes depend on data, so it does not export."
            )
        model = self.translation.lifted.subject.model
        return [*remarks, *model.remarks, *self.differences()]


_GENERIC_PORT = re.compile(
    r"(placeholder|iterator_get_next|.*dequeue.*|identity|bias_add|add|mat_mul|reshape|concat"
    r"|squeeze|stateful_partitioned_call|relu|mul|transpose|args|model|keras_tensor|input_layer|input(?=_))(_\d+)?"
)


def _is_generic(word: str, is_alone: bool) -> bool:
    # A Sequential model names its input after its first layer.
    layer = re.fullmatch(r"(..+)_input", word)
    return bool(
        _GENERIC_PORT.fullmatch(word) or (is_alone and layer and is_stock(layer[1]))
    )


def _placeholders_fed_by(nodes: Nodes) -> dict[Tensor, str]:
    """Graphs often wrap an iterator's output in a placeholder, to give it a name."""
    wrappers = (n for n in nodes.values() if n.op == "PlaceholderWithDefault")
    return {node.inputs[0]: node.name for node in wrappers if node.inputs}


def _stems(endpoints: Sequence[Endpoint], nodes: Nodes, fallback: str) -> list[str]:
    """The shortest names that say something and differ."""
    paths, wrappers = [], _placeholders_fed_by(nodes)
    for endpoint in endpoints:
        name = (
            wrappers.get(endpoint.tensor, endpoint.tensor.node)
            if endpoint.key == str(endpoint.tensor)
            else endpoint.key
        )
        words = [snake_case(part, fallback) for part in re.split(r"[/$]", name)]
        paths.append(
            [word for word in words if not _is_generic(word, len(endpoints) == 1)]
            or [fallback]
        )
    # A word tells a path from its rivals, which end alike, if one of them lacks it.
    having = Counter((path[-1], word) for path in paths for word in set(path))
    stems = []
    for path in paths:
        rivals = having[path[-1], path[-1]]
        telling = [word for word in path[:-1] if having[path[-1], word] < rivals]
        stems.append(snake_case("_".join([*telling[:1], path[-1]]), fallback))
    return stems
