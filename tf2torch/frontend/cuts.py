"""Find where to cut a graph so that its stubs are left out, and its weights are not."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from tf2torch.ir.dtypes import SUPPORTED
from tf2torch.ir.graph import Graph, Node, Value, in_order
from tf2torch.ir.weights import Weight
from tf2torch.ops.control import Stub
from tf2torch.ops.values import Stored


class Cut(NamedTuple):
    """An empty side stays as it was."""

    inputs: list[Value]
    outputs: list[Value]


def trained_weights(nodes: Iterable[Node]) -> set[Weight]:
    """A frozen graph does not say which constants were trained, so its kernels count."""
    held = (node.op.weight for node in nodes if isinstance(node.op, Stored))
    return {w for w in held if w.trainable or (w.trainable is None and w.shape[1:])}


def possible_cuts(graph: Graph) -> Iterator[Cut]:
    """The mildest first. Each has yet to be tried."""
    nodes = in_order([graph.result])
    stubs = {node for node in nodes if isinstance(node.op, Stub)}
    weighted = _after(nodes, {node for node in nodes if trained_weights([node])})
    late = stubs & weighted or (set() if weighted else stubs)
    spoilt = _after(nodes, late)
    sound = [y for y in graph.outputs if y.node not in spoilt and y.dtype in SUPPORTED]
    endings = [sound] if sound else []
    if late:
        endings.append(list(dict.fromkeys([*sound, *_end_before(nodes, spoilt)])))
    for outputs in filter(None, endings):
        changed = [] if outputs == graph.outputs else outputs
        kept = in_order(y.node for y in outputs)
        for inputs in _beginnings(kept, stubs, weighted):
            yield Cut(inputs, changed)
    if not weighted:
        yield from (Cut(x, []) for x in _beginnings(nodes[:-1], stubs, set()) if x)


def _after(nodes: Sequence[Node], starts: Collection[Node]) -> set[Node]:
    found = set(starts)
    for node in nodes:
        if any(x.node in found for x in node.operands):
            found.add(node)
    return found


def _has_name(value: Value) -> bool:
    return bool(value.tensors) and value.dtype in SUPPORTED


def _end_before(nodes: Sequence[Node], spoilt: Collection[Node]) -> list[Value]:
    """What the stubs and all after them read, or else the last named tensors before that."""
    pending = [x for node in nodes if node in spoilt for x in node.inputs]
    of_data = _after(nodes, {x.node for x in nodes[-1].graph.inputs})
    found, seen = [], set(pending)
    for value in pending:
        if value.node in spoilt or value.node not in of_data or not value.node.inputs:
            continue
        if _has_name(value):
            found.append(value)
        else:
            pending += [x for x in value.node.inputs if x not in seen]
            seen.update(value.node.inputs)
    return found


def _beginnings(
    nodes: Sequence[Node], stubs: Collection[Node], weighted: Collection[Node]
) -> Iterator[list[Value]]:
    """Just after the last stubs, and then just before the first weights."""
    own = [node for node in nodes if node in stubs]
    if not own:
        yield []
        return
    behind = _after(nodes, own)
    yield _edge(nodes, behind, set(in_order(own)).__contains__)
    if weighted:
        yield _edge(nodes, behind, lambda node: node not in weighted)


def _edge(
    nodes: Sequence[Node], behind: Collection[Node], is_left_out: Callable[[Node], bool]
) -> list[Value]:
    """The tensors that the rest reads, moved on past any that cannot be named."""
    out, found = set[Node](), dict[Value, None]()
    for node in nodes:
        read = [x for x in node.operands if x.node in out]
        if node in behind and (is_left_out(node) or not all(map(_has_name, read))):
            out.add(node)
        else:
            found.update(dict.fromkeys(read))
    return list(found)
