"""Check a node against TensorFlow's definition of its op, so that no lifter has to."""

from __future__ import annotations

from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.tfgraph.nodes import (
    Nodes,
    TfNode,
    dtype_name,
    is_of_kind,
    op_definition,
    output_dtypes,
)


def check_signature(node: TfNode, nodes: Nodes) -> None:
    """Raise Unsupported for attributes or operands that TensorFlow would not load."""
    if (definition := op_definition(node.op)) is None:
        return
    # A node that inlining made has sound attributes, but takes the caller's operands.
    written = {} if node.proto is None else node.proto.attr
    for attr in definition.attr:
        if attr.name in written and not is_of_kind(written[attr.name], attr.type):
            raise Unsupported(f"its attribute {attr.name} is not of type {attr.type}")
    if (wanted := _operand_dtypes(node, definition)) is None:
        return
    if len(wanted) != len(node.inputs):
        raise Unsupported(
            f"its {len(node.inputs)} operands are not as many as the op takes"
        )
    for tensor, dtype in zip(node.inputs, wanted):
        source = nodes[tensor.node]
        # Listing a wide node's dtypes for each of its readers would be quadratic.
        given = output_dtypes(source) if tensor.port == 0 else None
        if given is not None and dtype is not None and given[:1] != [dtype]:
            raise Unsupported(f"it takes {dtype}, which {str(tensor)!r} is not")


def _operand_dtypes(node: TfNode, definition: Any) -> list[str | None] | None:
    """None stands for what an old file leaves out."""
    dtypes: list[str | None] = []
    for operand in definition.input_arg:
        if counter := operand.type_list_attr or operand.number_attr:
            if counter not in node.attrs:
                return None
            if operand.type_list_attr:
                dtypes += node.attrs[counter] or ()
                continue
        count = min(node.attrs[counter], len(node.inputs) + 1) if counter else 1
        dtype = (
            node.attrs.get(operand.type_attr)
            if operand.type_attr
            else dtype_name(operand.type)
        )
        dtypes += [dtype] * count
    return dtypes
