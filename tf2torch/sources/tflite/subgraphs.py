"""Translate the ops of a subgraph in their order.

A quantised tensor becomes the floats that it stands for, rounded to its grid.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tf2torch.contracts.errors import Refusal, Unsupported
from tf2torch.contracts.limits import MOST_CONSTANT_BYTES, MOST_NESTING, MOST_NODES
from tf2torch.sources.model import Variable
from tf2torch.sources.tflite.calls import Call, Translate, activated
from tf2torch.sources.tflite.names import tensor_name
from tf2torch.sources.tflite.nodes import Body, Operand
from tf2torch.sources.tflite.rounding import Rounding, is_on_grid, rounded
from tf2torch.sources.tflite.tensors import LiteTensor, describe_tensor, numbers
from tf2torch.tfgraph.nodes import op_definition

# The activation of these is their cell's, and is not applied to their result.
_RECURRENT = ("LSTM", "RNN", "SVDF")
_WEIGHTED = (*_RECURRENT, "CONV_2D", "CONV_3D", "_CONV", "CONNECTED", "MATMUL", "WHILE")


@dataclass
class Translation:
    """What the subgraphs of one file share."""

    translators: Mapping[str, Translate]
    model: Any  # the schema's ModelT
    member: str  # of the bundle
    is_plain: bool  # whether to use only TensorFlow's own ops, and round nothing
    values_left: int  # that constants may still hold
    keeps_sizes: bool  # False where --inputs may give other sizes than the file's
    # The first input, if its batch size is 1 and sizes may be respelled to follow it.
    batched: Operand | None = None
    roundings: dict[str, Rounding] = field(default_factory=dict)  # by node
    variables: dict[str, Variable] = field(default_factory=dict)
    differences: dict[str, None] = field(default_factory=dict)
    # For each table of detections: the tensor that counts them, and the rows of each.
    counted: dict[LiteTensor, tuple[int, int]] = field(default_factory=dict)
    steps_left: int = MOST_NODES


class Subgraph:
    def __init__(self, shared: Translation, index: int, depth: int = 0) -> None:
        from tf2torch.templates.weights.tflite_reading import (
            TfliteSubgraph,
            tflite_op_name,
        )

        if index < 0 or depth > MOST_NESTING:
            raise ValueError("its subgraphs call each other without end")
        self.shared, self.index, self.depth = shared, index, depth
        self.file = TfliteSubgraph(shared.model, index)
        listed = self.file.subgraph
        shared.steps_left -= len(listed.tensors or ()) + len(listed.operators or ()) + 1
        if shared.steps_left < 0:
            raise Refusal(
                f"The model has over {MOST_NODES:,} tensors and ops once its subgraphs are inlined, which is the limit."
            )
        self.tensors = [
            describe_tensor(shared.model, *pair)
            for pair in enumerate(listed.tensors or ())
        ]
        self.border = self._call("SUBGRAPH", 0, self.file.ops["SUBGRAPH"][0])
        self.calls: list[Call] = []
        self.producers: dict[LiteTensor, Call] = {}
        self.users: dict[LiteTensor | None, list[Call]] = defaultdict(list)
        counts = Counter[str]({"SUBGRAPH": 1})
        for operator in listed.operators or ():
            kind = tflite_op_name(shared.model, operator)
            self.calls.append(call := self._call(kind, counts[kind], operator))
            self.producers.update(dict.fromkeys(call.outputs, call))
            counts[kind] += 1
        self.learnt: set[LiteTensor | None] = set()  # what some layer's weights affect
        for call in self.calls:
            if call.kind.endswith(_WEIGHTED) or not self.learnt.isdisjoint(call.inputs):
                self.learnt.update(call.outputs)
        for call in (*self.calls, self.border):
            for tensor in call.inputs:
                self.users[tensor].append(call)
        self.body: Body
        self.values: dict[LiteTensor, Operand] = {}
        self.effects: list[str] = []  # the last node that read or wrote a variable
        self.handles: dict[Any, Operand] = {}
        self.initial_values: dict[Any, Call] = {}  # the op that first assigns each
        self.assigned: set[str] = set()  # the variables that its own ops may change
        self._constants: dict[tuple[int, ...], Operand] = {}
        self._postponed: dict[Call, int] = {}  # activations, by the reshape they follow

    def _call(self, kind: str, number: int, operator: Any) -> Call:
        inputs, outputs = numbers(operator.inputs), numbers(operator.outputs)
        self.shared.steps_left -= len(inputs) + len(outputs)
        valid = range(len(self.tensors))
        if not all(i in valid for i in (*outputs, *(i for i in inputs if i != -1))):
            raise ValueError(f"a {kind:.100} op names a tensor that the file lacks")
        if self.shared.steps_left < -10 * MOST_NODES:
            raise ValueError("its ops have more operands than any model needs")
        given = [None if i == -1 else self.tensors[i] for i in inputs]
        return Call(
            self, kind, number, operator, given, [self.tensors[i] for i in outputs]
        )

    def inner(self, index: int) -> Subgraph:
        return Subgraph(self.shared, index, self.depth + 1)

    def translate(self, body: Body, skipped: Sequence[Call] = ()) -> None:
        """Its arguments must be in `values`."""
        self.body, left_out = body, set(skipped)
        for call in self.calls:
            is_unpacking = call.outputs and self.stored(call.outputs[0])
            if call not in left_out and not is_unpacking:
                body.scope = tensor_name(call.outputs[0].name) if call.outputs else ""
                try:
                    self._translate(call)
                except Unsupported as reason:
                    self._unknown(call, f"{call.kind} {reason}".strip())
        body.scope = ""

    def _translate(self, call: Call) -> None:
        kind = "Flex" if call.kind.startswith("Flex") else call.kind
        if kind not in self.shared.translators:
            raise Unsupported("")
        count, made = len(self.body.nodes), self.shared.translators[kind](call)
        results = [made] if isinstance(made, Operand) else made
        if len(results) != len(call.outputs):
            raise ValueError(f"a {call.kind} op has {len(call.outputs)} results")
        fused = 0 if kind.endswith(_RECURRENT) else call.activation
        if fused > 3:  # the kernels skip whatever is not a clamp
            raise Unsupported(f"with activation number {fused}")
        if reshape := self._undoes_second_axis(call):
            self._postponed[reshape] = fused
            self.values[call.outputs[0]] = results[0]
            return
        for position, (tensor, y) in enumerate(zip(call.outputs, results)):
            y = activated(self.body, y, self._postponed.get(call, fused))
            if call in self._postponed or not is_on_grid(call, tensor, y):
                y = rounded(call, position, y)
            is_new = len(results) == 1 and len(self.body.nodes) > count
            self._define(tensor, y, is_new)

    def _define(self, tensor: LiteTensor, value: Operand, is_new: bool) -> None:
        """Give the value the tensor's name, which --inputs and --outputs may ask for."""
        name = tensor_name(tensor.name)
        if (
            value.dtype in ("variant", "resource")
            or value.node in self.shared.roundings
        ):
            self.values[tensor] = value
        elif is_new:
            self.values[tensor] = self.body.renamed(value, name)
        else:
            self.values[tensor] = self.body("Snapshot", value, name=name)

    def _undoes_second_axis(self, call: Call) -> Call | None:
        """The reshape that ends a 1-D convolution, which must directly follow it to fold."""
        if not call.kind.endswith(("CONV_2D", "_CONV")):
            return None
        user = self.sole_user(call.outputs[0])
        if user is None or user.kind not in ("RESHAPE", "SQUEEZE"):
            return None
        before, after = call.outputs[0], user.outputs[0]
        is_flat = len(after.shape) == 3 and 1 in before.shape[1:3]
        return user if is_flat and before.grid == after.grid else None

    def sole_user(self, tensor: LiteTensor) -> Call | None:
        users = self.users[tensor]
        return users[0] if len(users) == 1 and users[0] is not self.border else None

    def _unknown(self, call: Call, op: str) -> None:
        """A node that the frontend refuses with the others, or makes a stub of."""
        import tensorflow as tf

        inputs = [
            call[position]
            for position, tensor in enumerate(call.inputs)
            if tensor and not tensor.is_state
        ]
        # A custom op may have the name of one of TensorFlow's, and do anything else.
        op = f"Custom{op}" if op_definition(op) or not op else op[:200]
        node = self.body.node(self.body.scope or op, op, inputs, self.effects)
        for tensor in call.outputs:
            shape = tf.TensorShape(tensor.shape or None).as_proto()
            node.attr["_output_shapes"].list.shape.append(shape)
        dtypes = [tensor.dtype for tensor in call.outputs]
        self.values.update(zip(call.outputs, self.body.results(node, dtypes)))
        if not call.outputs:
            raise Refusal(
                f"The model has the op {op!r}, which is run for its effect alone, and cannot be converted. Give the TensorFlow model that it was made from."
            )

    def stored(self, tensor: LiteTensor) -> LiteTensor | None:
        """The constant that a tensor is, or is unpacked from."""
        source = self.tensors[self.file.unpacked.get(tensor.index, tensor.index)]
        is_empty = 0 in source.shape and source not in self.producers
        is_argument = is_empty and source in self.border.outputs
        return source if source.is_constant or (is_empty and not is_argument) else None

    def array(self, call: Call, positions: Sequence[int]) -> Any:
        sources = [self.stored(call.tensor(position)) for position in positions]
        if None in sources:
            return None
        for source in filter(None, sources):
            if source.size > self.shared.values_left:
                raise Refusal(
                    f"The model declares more weights than its file holds, by over the limit of {MOST_CONSTANT_BYTES:,} bytes."
                )
            if source.stored_dtype == "string":
                return np.array(b"")  # the frontend refuses it by its dtype alone
            grid = self.file.subgraph.tensors[source.index].quantization
            if grid is not None and grid.details is not None:
                raise Refusal(
                    f"The weight {source.name!r:.200} is quantised in blocks, or in a custom way, which is not supported. Give the model as it was before quantisation."
                )
        array = self.file.read(call.kind, call.number, "values", *positions)
        self.shared.values_left -= array.size
        return array

    def place(self, call: Call, *where: Any) -> tuple[Any, ...]:
        return self.shared.member, self.index, call.kind, call.number, *where

    def operand(self, call: Call, positions: Sequence[int], name: str) -> Operand:
        tensors = [call.tensor(position) for position in positions]
        key = tuple((self.stored(tensor) or tensor).index for tensor in tensors)
        if key in self._constants:
            return self._constants[key]
        if (array := self.array(call, positions)) is None:
            if len(tensors) > 1:
                parts = [self.operand(call, [each], name) for each in positions]
                return self.body("ConcatV2", parts, 0)
            if tensors[0] not in self.values:
                raise ValueError(f"nothing gives the tensor {tensors[0].name!r:.200}")
            return self.values[tensors[0]]
        name = name or tensor_name(self.tensors[key[0]].name)
        place = self.place(call, "values", *positions)
        constant = self.body.constant(array, name, place)
        # The converter merges equal constants, so layers that start alike seem tied.
        if array.size > 1 and (array != array.flat[0]).any():
            self._constants[key] = constant
        return constant

    def follows_batch(self, tensor: LiteTensor) -> bool:
        """Whether its sizes are all fixed, in a model whose batch of 1 may be freed."""
        is_fixed = None not in tensor.shape and math.prod(tensor.shape or [0]) > 0  # type: ignore[arg-type]
        return self.shared.batched is not None and is_fixed and not self.stored(tensor)
