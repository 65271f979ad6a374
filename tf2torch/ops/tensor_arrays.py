"""TensorArrays and TensorLists, lifted as lists."""

from __future__ import annotations

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import Dim
from tf2torch.ops.creation import Range
from tf2torch.ops.gathering import gather
from tf2torch.ops.lists import (
    Lengthen,
    NewList,
    SetItem,
    Unbind,
    concat_items,
    get_item,
    length_of,
    stack_items,
    with_unknowns,
)
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.values import numbers_in


def _list(tf: TfOp) -> Value:
    """A TensorArray is followed by its flow, which is the last input of its ops."""
    items = tf.inputs[-1 if tf.op.startswith("TensorArray") else 0]
    if items.kind != "list":
        raise Unsupported("its list comes from an op that is not supported")
    return items


def _declared(tf: TfOp, position: int) -> tuple[int | None, ...] | None:
    """The shape of an item, as an attribute or an input states it."""
    if "element_shape" in tf.attrs:
        stated: tuple[int | None, ...] | None = tf.attrs["element_shape"]
        return stated
    if tf.op.startswith("TensorArray") or not tf.inputs[position].shape:
        return None
    numbers = numbers_in(tf.inputs[position])
    if numbers is None:
        return None
    return tuple(n if isinstance(n, int) and n >= 0 else None for n in numbers)


@lifts(
    "TensorArrayV3",
    attrs="dtype element_shape dynamic_size clear_after_read "
    "identical_element_shapes tensor_array_name",
)
def lift_tensor_array(tf: TfOp) -> list[Value]:
    shape, (length,) = with_unknowns(_declared(tf, 0)), tf.sizes(0)
    op = NewList(
        length, Type(tf.attrs["dtype"], shape, "list"), tf.attrs["dynamic_size"]
    )
    return [tf.add(op)] * 2


@lifts("TensorListReserve", "EmptyTensorList", attrs="element_dtype")
def lift_reserve(tf: TfOp) -> Value:
    (length,) = tf.sizes(1) if tf.op == "TensorListReserve" else (0,)
    shape = with_unknowns(_declared(tf, 0))
    return tf.add(NewList(length, Type(tf.attrs["element_dtype"], shape, "list")))


@lifts("TensorListFromTensor")
def lift_from_tensor(tf: TfOp) -> Value:
    return tf.add(Unbind(), tf.inputs[0])


def _counts_to(indices: Value, length: Dim) -> bool:
    """Whether the indices are 0, 1, 2 and so on, up to `length`."""
    if (array := indices.array) is not None:
        return array.shape == (length,) and array.tolist() == list(range(array.size))
    op = indices.made_by(Range)
    return op is not None and (op.start, op.stop, op.step) == (0, length, 1)


@lifts("TensorArrayScatterV3", limits="Fills a new array in order, as `unstack` does.")
def lift_scatter(tf: TfOp) -> Value:
    return _filled(tf, *tf.inputs[1:3])


def _filled(tf: TfOp, indices: Value, x: Value) -> Value:
    new = _list(tf).made_by(NewList)
    if new is None or not _counts_to(indices, x.dims[0]):
        raise Unsupported("it does not fill a new array in order")
    items = tf.add(Unbind(), x)
    fits = new.length in (0, x.dims[0])
    return items if fits else tf.add(Lengthen(new.length, new.grows), items)


@lifts("TensorArrayWriteV3", "TensorListSetItem", attrs="resize_if_index_out_of_bounds")
def lift_write(tf: TfOp) -> Value:
    grows = tf.attrs.get("resize_if_index_out_of_bounds")
    if grows is None:
        new = tf.inputs[0].made_by(NewList)
        grows = new is None or new.grows
    return tf.add(SetItem(tf.sizes(1)[0], grows), _list(tf), tf.inputs[2])


@lifts("TensorListScatter", "TensorListScatterV2", limits="Fills a new list in order.")
def lift_list_scatter(tf: TfOp) -> Value:
    x, indices = tf.inputs[:2]
    (length,) = tf.sizes(3) if len(tf.inputs) > 3 else [-1]
    if not _counts_to(indices, x.dims[0]):
        raise Unsupported("it does not fill its list in order")
    items = tf.add(Unbind(), x)
    return items if length in (-1, x.dims[0]) else tf.add(Lengthen(length, True), items)


@lifts("TensorListScatterIntoExistingList", limits="Fills a new list in order.")
def lift_scatter_into_list(tf: TfOp) -> Value:
    _, x, indices = tf.inputs
    return _filled(tf, indices, x)


@lifts("TensorListPushBack")
def lift_push(tf: TfOp) -> Value:
    return tf.add(SetItem(None, True), _list(tf), tf.inputs[1])


@lifts("TensorArrayReadV3", "TensorListGetItem")
def lift_read(tf: TfOp) -> Value:
    items, (index,) = _list(tf), tf.sizes(1)
    if items.made_by(Lengthen) and items.node.inputs[0].made_by(Unbind):
        # Reading past what `unstack` wrote is an error in TensorFlow too.
        items = items.node.inputs[0]
    return get_item(items, index, _declared(tf, 2))


@lifts("TensorListStack", attrs="num_elements")
def lift_stack(tf: TfOp) -> Value:
    return stack_items(_list(tf), _declared(tf, 1))


@lifts("TensorArrayGatherV3", "TensorListGather", attrs="element_shape")
def lift_gather_items(tf: TfOp) -> Value:
    items, indices = _list(tf), tf.inputs[1]
    stacked = stack_items(items, _declared(tf, 2))
    whole = _counts_to(indices, length_of(items))
    return stacked if whole else gather(stacked, indices, 0)


@lifts(
    *("TensorArrayConcatV3", "TensorListConcatV2"),
    attrs="element_shape_except0",
    limits="Every item is written. The second output, the lengths, is not available.",
)
def lift_concat_items(tf: TfOp) -> Value:
    return concat_items(_list(tf))


@lifts("TensorArraySizeV3", "TensorListLength")
def lift_length(tf: TfOp) -> Value:
    return tf.scalar(length_of(_list(tf)), "int32")
