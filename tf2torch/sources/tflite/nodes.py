"""Write TensorFlow nodes from their op, operands and attributes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2torch.sources.calls import legal_name
from tf2torch.tfgraph.nodes import TfNode, op_definition, output_dtypes


class Operand(NamedTuple):
    node: str
    port: int
    dtype: str
    in_function: str  # how a function's body spells it

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


class Body:
    """The nodes of the graph, or of one function.

    An operand may be a list of them, or Python numbers, which become a constant.
    """

    def __init__(
        self, graph: Any, places: dict[str, Any], function: Any = None
    ) -> None:
        self.graph, self.function = graph, function
        self.places = places  # the table for `read_tflite`
        self.nodes = graph.node if function is None else function.node_def
        self.scope = ""
        self._counts: dict[str, int] = {}

    def __call__(self, op: str, *inputs: Any, **attrs: Any) -> Operand:
        return self.add(op, *inputs, **attrs)[0]

    def add(
        self,
        op: str,
        *inputs: Any,
        name: str = "",
        after: Sequence[str] = (),
        **attrs: Any,
    ) -> list[Operand]:
        """The operands' dtypes and numbers give the attributes that state them."""
        from tensorflow.python.framework.op_def_library import value_to_attr_value

        definition, operands = op_definition(op), []
        for declared, given in zip(definition.input_arg, inputs, strict=True):
            is_list = declared.number_attr or declared.type_list_attr
            group = [self.operand(each) for each in (given if is_list else [given])]
            dtypes = [each.dtype for each in group]
            if declared.number_attr:
                attrs[declared.number_attr] = len(group)
            if declared.type_list_attr:
                attrs[declared.type_list_attr] = dtypes
            if declared.type_attr:
                attrs.setdefault(declared.type_attr, dtypes[0])
            operands += group
        node = self.node(name or self.inner(op), op, operands, after)
        kinds = {attr.name: attr.type for attr in definition.attr}
        for key, value in attrs.items():
            node.attr[key].CopyFrom(value_to_attr_value(value, kinds[key], key))
        return self.results(node)

    def inner(self, word: str) -> str:
        return f"{self.scope}/{word}" if self.scope else word

    def free_name(self, name: str) -> str:
        name = stem = legal_name(name[:400])
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 0
        return name

    def node(
        self, name: str, op: str, inputs: Sequence[Operand], after: Sequence[str] = ()
    ) -> Any:
        is_graph = self.function is None
        references = [str(x) if is_graph else x.in_function for x in inputs]
        references += [f"^{each}" for each in after]
        return self.nodes.add(name=self.free_name(name), op=op, input=references)

    def results(self, node: Any, dtypes: Sequence[str] = ()) -> list[Operand]:
        """`dtypes` are for an op that TensorFlow does not define."""
        parsed = TfNode(node.name, node.op, [], proto=node)
        known = output_dtypes(parsed)
        spellings = _spellings(parsed) if known is not None else None
        return [
            Operand(
                node.name,
                port,
                dtype,
                f"{node.name}:{next(spellings) if spellings else f'output:{port}'}",
            )
            for port, dtype in enumerate(dtypes if known is None else known)
        ]

    def renamed(self, value: Operand, name: str) -> Operand:
        """The value under this name, by renaming its node if nothing reads that yet."""
        last = self.nodes[-1] if self.nodes else None
        if (
            last is None
            or last.name != value.node
            or last.op in ("Const", "Placeholder")
        ):
            return self("Snapshot", value, name=name)
        last.name = self.free_name(name)
        spelling = last.name + value.in_function.removeprefix(value.node)
        return value._replace(node=last.name, in_function=spelling)

    def operand(self, given: Any) -> Operand:
        if isinstance(given, Operand):
            return given
        array = np.asarray(given)
        if array.dtype.kind != "f" or not array.size:
            return self.constant(array.astype(np.int32), self.inner("Const"))
        return self.constant(array.astype(np.float32), self.inner("Const"), given)

    def constant(self, array: Any, name: str, place: Any = None) -> Operand:
        """`place` says where the weight script finds it."""
        import tensorflow as tf

        node = self.node(name, "Const", [])
        tensor = node.attr["value"].tensor
        tensor.CopyFrom(tf.make_tensor_proto(array))
        node.attr["dtype"].type = tensor.dtype
        if place is not None:
            prefix = "" if self.function is None else f"{self.function.signature.name}:"
            self.places[prefix + node.name] = place
        return self.results(node)[0]

    def new_function(
        self, name: str, dtypes: Sequence[str]
    ) -> tuple[Body, list[Operand]]:
        """An empty function of the library, and its arguments."""
        import tensorflow as tf

        function = self.graph.library.function.add()
        function.signature.name = f"{name}_{len(self.graph.library.function)}"
        body, arguments = Body(self.graph, self.places, function), []
        for dtype in dtypes:
            argument = body.free_name("argument")
            number = tf.as_dtype(dtype).as_datatype_enum
            function.signature.input_arg.add(name=argument, type=number)
            arguments.append(Operand(argument, 0, dtype, argument))
        return body, arguments

    def close(self, results: Sequence[Operand]) -> Any:
        """End a function, and give what an attribute names it by."""
        import tensorflow as tf

        signature = self.function.signature
        for index, result in enumerate(results):
            number = tf.as_dtype(result.dtype).as_datatype_enum
            signature.output_arg.add(name=f"result_{index}", type=number)
            self.function.ret[f"result_{index}"] = result.in_function
        return tf.compat.v1.NameAttrList(name=signature.name)

    def part(self, x: Operand, *index: int | slice | None) -> Operand:
        """`x[index]`."""
        spans = [
            each if isinstance(each, slice) else slice(each or 0, 0) for each in index
        ]

        def mask(flags: Any) -> int:
            return sum(bool(flag) << axis for axis, flag in enumerate(flags))

        return self(
            "StridedSlice",
            x,
            [span.start or 0 for span in spans],
            [span.stop or 0 for span in spans],
            [span.step or 1 for span in spans],
            begin_mask=mask(span.start is None for span in spans),
            end_mask=mask(span.stop is None for span in spans),
            new_axis_mask=mask(each is None for each in index),
            shrink_axis_mask=mask(isinstance(each, int) for each in index),
        )

    def size(self, x: Operand, axis: int) -> Operand:
        return self.part(self("Shape", x), axis)

    def clamp(self, x: Operand, low: Any, high: Any) -> Operand:
        return self("Maximum", self("Minimum", x, high), low)


def _spellings(node: TfNode) -> Iterator[str]:
    for output in op_definition(node.op).output_arg:
        count = node.attrs[output.number_attr] if output.number_attr else 1
        if output.type_list_attr:
            count = len(node.attrs[output.type_list_attr])
        yield from (f"{output.name}:{index}" for index in range(count))
