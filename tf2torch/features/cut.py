"""Choose the tensors that `Features` hands to the module: as few, and as early, as can be.

Whatever touches a string lies before the cut, and whatever has weights lies after it.
The arithmetic on ids in between may lie on either side, so this is a minimum cut.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

from tf2torch.contracts.errors import Unsupported
from tf2torch.features.rewriting.editor import OWN, Editor
from tf2torch.ir.dtypes import DISCRETE, SUPPORTED
from tf2torch.tfgraph.nodes import Tensor, TfNode

_RAW, _NETWORK = object(), object()
_NEVER = 1 << 40  # the cost of a cut that cannot be made


def is_textual(edit: Editor, node: TfNode) -> bool:
    """Whether a module of tensors cannot hold it."""
    dtypes = [*edit.dtypes(node), *map(edit.dtype, node.inputs)]
    return "string" in dtypes or node.op == f"{OWN}Cross"


def cut_tensors(edit: Editor, results: Sequence[Tensor]) -> list[Tensor]:
    """In the order in which the graph computes them. Empty if nothing touches strings."""
    nodes = edit.needed(results)
    textual = {node.name for node in nodes if is_textual(edit, node)}
    if not textual:
        return []
    learned = edit.learned(nodes)
    if late := sorted(textual & learned):
        raise Unsupported(f"{late[0]!r} makes the network's own results into strings")
    cheap = _cheap(edit, nodes, textual, learned)
    flow = _Flow()
    readers: dict[Tensor, list[Hashable]] = defaultdict(list)
    for node in nodes:
        if node.name in textual and node.name in cheap:
            flow.link(_RAW, node.name, _NEVER)
        for tensor in node.inputs:
            readers[tensor].append(node.name if node.name in cheap else _NETWORK)
    for tensor in results:
        readers[edit.behind_calls(tensor)].append(_NETWORK)
    makers: dict[Tensor, Hashable] = {
        t: _RAW if t in edit.fed else t.node
        for t in readers
        if t in edit.fed or t.node in cheap
    }
    for tensor, maker in makers.items():
        is_tensor = edit.dtype(tensor) in SUPPORTED and tensor.node not in edit.inner
        flow.link(maker, tensor, 1 if is_tensor else _NEVER)
        for reader in readers[tensor]:
            flow.link(tensor, reader, _NEVER)
            flow.link(reader, maker, _NEVER * (reader is not _NETWORK))
    before = flow.source_side()
    if _NETWORK in before:
        raise Unsupported("the network reads strings inside a branch or a loop")
    return [t for t, maker in makers.items() if maker in before and t not in before]


def _cheap(
    edit: Editor, nodes: Sequence[TfNode], textual: set[str], learned: set[str]
) -> set[str]:
    """The nodes that depend on the input, and that `Features` may compute."""
    of_input: set[str] = set()
    of_text: set[str] = set()
    for _ in range(2 if edit.inner else 1):  # again for the back edges of loops
        for node in nodes:
            read = {tensor.node for tensor in node.inputs if tensor not in edit.fed}
            is_text = node.name in textual
            if (
                is_text
                or len(read) < len({t.node for t in node.inputs})
                or read & of_input
            ):
                of_input.add(node.name)
            is_ids = DISCRETE.issuperset(edit.dtypes(node)) or node.name in edit.inner
            if is_text or (read & of_text and is_ids and node.name not in learned):
                of_text.add(node.name)
    pending = list(of_text)
    for name in pending:
        inputs = (t.node for t in edit.nodes[name].inputs if t not in edit.fed)
        fresh = of_input.intersection(inputs) - of_text
        of_text |= fresh
        pending += fresh
    return of_text


class _Flow:
    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)

    def link(self, a: Hashable, b: Hashable, capacity: int) -> None:
        self._room[a][b] = self._room[a].get(b, 0) + capacity
        self._room[b].setdefault(a, 0)

    def source_side(self) -> set[Hashable]:
        """What the raw input still reaches once the greatest flow has been sent."""
        while _NETWORK in (came_from := self._reached()):
            path = [_NETWORK]
            while path[-1] is not _RAW:
                path.append(came_from[path[-1]])
            edges = list(zip(path[1:], path))
            if min(self._room[a][b] for a, b in edges) > _NEVER // 2:
                break
            for a, b in edges:
                self._room[a][b] -= 1
                self._room[b][a] += 1
        return set(came_from)

    def _reached(self) -> dict[Hashable, Hashable]:
        came_from: dict[Hashable, Hashable] = {_RAW: _RAW}
        pending: deque[Hashable] = deque([_RAW])
        while pending and _NETWORK not in came_from:
            here = pending.popleft()
            for there, room in self._room[here].items():
                if room and there not in came_from:
                    came_from[there] = here
                    pending.append(there)
        return came_from
