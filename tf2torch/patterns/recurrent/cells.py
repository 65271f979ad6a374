"""Recognise the steps that nn.LSTMCell, nn.GRUCell and nn.RNNCell take.

A gate is known by what its value does, so neither its name nor its position counts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.symbols import Dim
from tf2torch.ir.weights import Weight
from tf2torch.ops.control import LoopStart
from tf2torch.ops.creation import expand
from tf2torch.ops.joining import concat
from tf2torch.ops.loops import loops_in
from tf2torch.ops.recurrent import Cell, CellForm, CellKind
from tf2torch.ops.values import Stored, stored
from tf2torch.patterns.matcher import Formula, Match, call, var
from tf2torch.patterns.recurrent.affine import Affine, affine, stacked_rows
from tf2torch.patterns.recurrent.gates import assigned_variables


def _gate(name: str) -> Formula:
    return call("sigmoid", var(name))


_new_c = _gate("f") * var("c") + _gate("i") * call("tanh", var("g"))
_LSTM = _gate("o") * call("tanh", _new_c.named("new_c"))
_z, _h = _gate("z").named("keep"), var("h")
_n = call("tanh", var("n") + _gate("r") * var("hn")).named("candidate")
_GRU = _z * _h + (1 - _z) * _n | _n + _z * (_h - _n)
_RNN = call("tanh", var("sum")) | call("relu", var("sum"))

# The variables that a loop sets to each value.
Feeds = dict[Value, list[Value]]


@dataclass(frozen=True)
class _FoundCell:
    form: CellForm
    inputs: list[Value]  # side by side, these are x
    states: list[Value]
    weights: tuple[Weight, ...]
    results: list[Value]
    nodes: set[Node]

    @property
    def sources(self) -> set[Weight]:
        return {source for weight in self.weights for source in weight.sources}

    def is_closed(self) -> bool:
        hidden = (v for n in self.nodes for v in n.outputs if v not in self.results)
        return all(user in self.nodes for value in hidden for user in value.users)


def find_cells(graph: Graph) -> None:
    feeds: Feeds = defaultdict(list)
    for loop in loops_in(graph):
        for variable in loop.carried:
            node = variable.following.node
            for value in node.inputs[1:] if node.op.is_a("where") else ():
                feeds[value].append(variable.current)
            feeds[variable.following].append(variable.current)
    nodes = graph.nodes()
    cells = [cell for node in nodes if (cell := _cell_at(node, feeds))]
    replaced: dict[Value, Value] = {}
    for cell in _owning_their_weights(cells, nodes, assigned_variables(graph)):
        graph.naming = cell.results[0].node.name
        x = concat([replaced.get(value, value) for value in cell.inputs], 1)
        shape = cell.results[0].dims
        states = [_spread(replaced.get(state, state), shape) for state in cell.states]
        weights = [stored(graph, weight) for weight in cell.weights]
        made = graph.add_node(Cell(cell.form), x, *states, *weights).outputs
        for old, new, name in zip(cell.results, made, cell.form.state_names):
            graph.replace(old, new)
            replaced[old], new.hint = new, name


def _spread(state: Value, shape: Sequence[Dim]) -> Value:
    """A state that TensorFlow broadcasts, at the full size that PyTorch wants."""
    return expand(state, shape) if state.rank < 2 or 1 in state.dims else state


def _cell_at(node: Node, feeds: Feeds) -> _FoundCell | None:
    if node.op.kind not in _READERS:
        return None
    formula, read = _READERS[node.op.kind]
    cells = (read(m, feeds) for m in formula.matches(node.output, Match(node.output)))
    return next((cell for cell in cells if cell and cell.is_closed()), None)


def _owning_their_weights(
    cells: list[_FoundCell], nodes: Sequence[Node], assigned: set[Weight]
) -> list[_FoundCell]:
    """Leave out cells whose variables are used in other ways, which would untie them."""
    uses: dict[Weight, set[Node]] = defaultdict(set)
    for node in nodes if cells else ():
        if isinstance(node.op, Stored) and node.op.weight.trainable is not False:
            for source in node.op.weight.sources:
                uses[source].update(node.output.users)
    while True:
        covered = {node for cell in cells for node in cell.nodes}
        taken = {s for s, users in uses.items() if not users <= covered} | assigned
        arranged: dict[Weight, tuple[Weight, ...]] = {}
        for cell in cells:
            for source in cell.sources:
                if arranged.setdefault(source, cell.weights) != cell.weights:
                    taken.add(source)
        kept = [cell for cell in cells if taken.isdisjoint(cell.sources)]
        if len(kept) == len(cells):
            return kept
        cells = kept


def _sums(m: Match, names: Sequence[str]) -> list[Affine]:
    sums = [found for name in names if (found := affine(m[name]))]
    fits = (
        len(sums) == len(names)
        and len({v.shape and v.shape[1:] for v in (m.root, *(m[n] for n in names))})
        == 1
    )
    return sums if fits else []


def _hidden_input(m: Match, gate: Affine, feeds: Feeds) -> Value | None:
    """The input that is this cell's last result, or else the last one of its width."""
    fitting = [x for x in gate.products if x.dims[1] == m.root.dims[1]]
    own = [
        x
        for x in fitting
        if not set(feeds.get(m.root, ())).isdisjoint([x, *x.node.inputs])
    ]
    return (own or fitting)[-1] if fitting else None


def _read_lstm(m: Match, feeds: Feeds) -> _FoundCell | None:
    gates = _sums(m, "ifgo")
    h = _hidden_input(m, gates[0], feeds) if gates else None
    if h is None or m["c"].shape is None:
        return None
    return _found(m, "LSTM", gates, [h, m["c"]], [m.root, m["new_c"]])


def _read_gru(m: Match, _: Feeds) -> _FoundCell | None:
    if not (sums := _sums(m, ["r", "z", "n", "hn"])):
        return None
    r, z, n, hn = sums
    if list(hn.products) != [m["h"]] or m["h"] in n.products or hn.offset:
        return None
    n.products |= hn.products
    n.biases += hn.biases
    n.nodes |= hn.nodes
    # The candidate's second bias is the one that the reset gate scales.
    if len(hn.biases) * 2 != len(n.biases):
        return None
    return _found(m, "GRU", [r, z, n], [m["h"]], [m.root])


def _read_rnn(m: Match, feeds: Feeds) -> _FoundCell | None:
    gates = _sums(m, ["sum"]) if m.root in feeds else []
    h = _hidden_input(m, gates[0], feeds) if gates else None
    if h is None or not any(x.made_by(LoopStart) for x in (h, *h.node.inputs)):
        return None
    return _found(m, "RNN", gates, [h], [m.root])


def _found(
    m: Match,
    family: CellKind,
    gates: Sequence[Affine],
    states: list[Value],
    results: list[Value],
) -> _FoundCell | None:
    """The cell with these gates, which are in PyTorch's order."""
    first, h = gates[0], states[0]
    inputs = [x for x in first.products if x is not h]
    alike = all(
        gate.products.keys() == {h, *inputs} and len(gate.biases) == len(first.biases)
        for gate in gates
    )
    if not inputs or not alike or len(first.biases) > 2:
        return None
    if any(x.dims[0] == 1 != m.root.dims[0] for x in inputs):
        return None
    columns = [[gate.products[x] for gate in gates] for x in (*inputs, h)]
    biases = [list(runs) for runs in zip(*(gate.biases for gate in gates))]
    parameters = [[run for runs in columns[:-1] for run in runs], columns[-1], *biases]
    if any(len({run.weight.trainable for run in runs}) > 1 for runs in parameters):
        return None
    *parts, recurrent = map(stacked_rows, columns)
    weights = (
        Weight.concat(parts, 1) if parts[1:] else parts[0],
        recurrent,
        *_biases(list(map(stacked_rows, biases)), gates, recurrent),
    )
    nonlinearity = m.root.node.op.kind if family == "RNN" else "tanh"
    form = CellForm(family, len(weights) > 2, nonlinearity)
    nodes = {*m.inner}.union(*(gate.nodes for gate in gates))
    return _FoundCell(form, inputs, states, weights, results, nodes)


def _biases(
    biases: list[Weight], gates: Sequence[Affine], recurrent: Weight
) -> list[Weight]:
    """None, or two. A second that TensorFlow lacks is zero and frozen."""
    (rows, size), dtype = recurrent.shape, recurrent.dtype
    if not biases and not any(gate.offset for gate in gates):
        return []
    zeros = Weight.full([rows], 0.0, dtype)
    first, second = [*biases, zeros, zeros][:2]
    for index, gate in enumerate(gates):
        if gate.offset:
            around = index * size, rows - (index + 1) * size
            first += Weight.full([size], gate.offset, dtype).pad(around)
    return [first, second]


_CELLS = (_LSTM, _read_lstm), (_GRU, _read_gru), (_RNN, _read_rnn)
_READERS = {kind: cell for cell in _CELLS for kind in cell[0].kinds}
