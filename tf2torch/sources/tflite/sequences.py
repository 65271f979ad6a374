"""Find the lists that a loop fills, which the converter spells as whole tensors.

As lists again, they let the patterns fold the loop into a recurrent layer.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tf2torch.sources.tflite.calls import Call
from tf2torch.sources.tflite.nodes import Operand
from tf2torch.sources.tflite.subgraphs import Subgraph
from tf2torch.sources.tflite.tensors import LiteTensor


@dataclass(frozen=True)
class Collected:
    slot: int  # among the loop's values
    item: Call  # which gives its first operand a leading axis
    index: LiteTensor | None  # None for a list of one item
    calls: list[Call]  # that the write replaces

    def written(self, items: Operand) -> Operand:
        index = 0 if self.index is None else self.item.subgraph.values[self.index]
        return self.item.tf("TensorListSetItem", items, index, self.item[0])


def list_for(loop: Call, slot: int) -> Operand:
    tensor = loop.tensor(slot)
    return loop.tf(
        "TensorListReserve",
        -1,
        tensor.shape[0],
        element_dtype=tensor.dtype,
        shape_type="int32",
    )


def collected_lists(loop: Call, test: Subgraph, step: Subgraph) -> Iterator[Collected]:
    trips = _trips(loop, test, step)
    for slot, before in enumerate(step.border.outputs):
        is_stored = loop.subgraph.stored(loop.tensor(slot)) and before.shape
        if not (trips and is_stored) or test.users[test.border.outputs[slot]]:
            continue
        last = step.producers.get(step.border.tensor(slot))
        if last is None or len(step.users[last.outputs[0]]) > 1 or before.is_scaled:
            continue
        if (found := _write(step, slot, last)) is None:
            continue
        # Every item must be written, so that what the tensor began with does not matter.
        is_filled = (
            before.shape[0] == 1
            if found.index is None
            else trips.get(found.index) == before.shape[0]
        )
        if is_filled and set(step.users[before]) <= set(found.calls):
            yield found


def _made_by(step: Subgraph, tensor: LiteTensor, *kinds: str) -> Call | None:
    call = step.producers.get(tensor)
    return call if call and call.kind in kinds else None


def _holds(call: Call, position: int, number: int) -> bool:
    array = call.array(position)
    return array is not None and bool((array == number).all())


def _follows(step: Subgraph, tensor: LiteTensor, counter: LiteTensor) -> bool:
    """Whether the tensor is `counter + 1`."""
    add = _made_by(step, tensor, "ADD")
    return bool(add and add.tensor(0) is counter and _holds(add, 1, 1))


def _trips(loop: Call, test: Subgraph, step: Subgraph) -> dict[LiteTensor, int]:
    """The arguments that count from 0, each with the fixed number of steps, if any."""
    counters = {
        slot: argument
        for slot, argument in enumerate(step.border.outputs)
        if argument.shape == ()
        and _holds(loop, slot, 0)
        and _follows(step, step.border.tensor(slot), argument)
    }
    tests = [test.producers.get(test.border.tensor(0))]
    if tests[0] and tests[0].kind == "LOGICAL_AND":
        tests = [test.producers.get(tests[0].tensor(side)) for side in (0, 1)]
    counted = [test.border.outputs[slot] for slot in counters]
    limits = [
        (
            each.array(1)
            if each and each.kind == "LESS" and each.tensor(0) in counted
            else None
        )
        for each in tests
    ]
    if any(limit is None or limit.size != 1 or limit.item() < 1 for limit in limits):
        return {}
    return dict.fromkeys(
        counters.values(), min(int(n.item()) for n in limits if n is not None)
    )


def _as_item(step: Subgraph, tensor: LiteTensor) -> Call | None:
    call = _made_by(step, tensor, "RESHAPE", "EXPAND_DIMS")
    is_item = call and tensor.shape == (1, *call.tensor(0).shape)
    return call if is_item and len(step.users[tensor]) == 1 else None


def _leading(step: Subgraph, vector: LiteTensor, rest: int) -> LiteTensor | None:
    """`i`, for a vector `[i, rest, rest, ...]`."""
    joined = _made_by(step, vector, "CONCATENATION", "PACK")
    if not joined or not all(
        _holds(joined, i, rest) for i in range(1, len(joined.inputs))
    ):
        return None
    if joined.kind == "PACK":
        return joined.tensor(0)
    first = _made_by(step, joined.tensor(0), "RESHAPE", "EXPAND_DIMS")
    return first.tensor(0) if first else None


def _write(step: Subgraph, slot: int, last: Call) -> Collected | None:
    before = step.border.outputs[slot]
    if _as_item(step, last.outputs[0]):
        return Collected(slot, last, None, [last])
    if len(last.inputs) != 3 or not (item := _as_item(step, last.tensor(1))):
        return None
    if item.outputs[0].shape[1:] != before.shape[1:]:
        return None
    if last.kind == "DYNAMIC_UPDATE_SLICE" and last.tensor(0) is before:
        index = _leading(step, last.tensor(2), 0)
        return Collected(slot, item, index, [item, last]) if index else None
    head, tail = (_made_by(step, last.tensor(side), "SLICE") for side in (0, 2))
    if last.kind != "CONCATENATION" or last.option("axis") or not (head and tail):
        return None
    index, start = _leading(step, head.tensor(2), -1), _leading(step, tail.tensor(1), 0)
    is_exact = (
        head.tensor(0) is tail.tensor(0) is before
        and all(step.sole_user(each.outputs[0]) for each in (head, tail))
        and _holds(head, 1, 0)
        and _holds(tail, 2, -1)
    )
    if not (is_exact and index and start and _follows(step, start, index)):
        return None
    return Collected(slot, item, index, [head, tail, item, last])
