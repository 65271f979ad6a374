"""Stand in for ops that today's TensorFlow lacks, or has only on a GPU.

Each is written here in plain TensorFlow, from its documentation and apart from the
converter's own form, and its node becomes a call of that function.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tf2torch.tfgraph.nodes import op_definition

Attrs = Mapping[str, Any]
# A function, and each operand's rank and dtype. A dtype of None is the node's own.
Form = tuple[Callable[..., Any], Sequence[tuple[int | None, str | None]]]

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def replace_foreign_ops(graph_def: Any) -> None:
    """Rewrite a GraphDef and its functions in place. Nodes keep their names and ports."""
    library = graph_def.library
    for node in graph_def.node:
        _replace(node, library)
    for function in list(library.function):
        renamed: dict[str, str] = {}
        for node in function.node_def:
            definition = op_definition(node.op)
            if _replace(node, library) and definition is not None:
                for port, result in enumerate(definition.output_arg):
                    renamed[f"{node.name}:{result.name}:0"] = (
                        f"{node.name}:output:{port}"
                    )
            elif node.op == "PartitionedCall" and definition is None:
                renamed[node.name] = f"{node.name}:output:0"
        for node in function.node_def if renamed else ():
            node.input[:] = [_renamed(name, renamed) for name in node.input]
        for key, name in list(function.ret.items()) if renamed else ():
            function.ret[key] = _renamed(name, renamed)


def _renamed(name: str, renamed: Mapping[str, str]) -> str:
    return renamed.get(name) or renamed.get(name.partition(":")[0], name)


def _replace(node: Any, library: Any) -> bool:
    op = node.op.removeprefix("Addons>")
    if op not in _FORMS or (op == node.op == "ImageProjectiveTransformV2"):
        return False
    import tensorflow as tf

    count = sum(not name.startswith("^") for name in node.input)
    texts = {key: value.s.decode() for key, value in node.attr.items() if value.s}
    flags = {key: value.b for key, value in node.attr.items() if value.HasField("b")}
    attrs = {**texts, **flags, "op": op}
    own = tf.as_dtype(node.attr["T" if "T" in node.attr else "dtype"].type or 1)
    function, operands = _FORMS[op](attrs, count)

    def tf2torch_stand_in(*values: Any) -> Any:
        # Functions are named after this one and its scope, and so unlike the file's own.
        with tf.name_scope("tf2torch_stand_in"):
            return function(*values)

    specs = [
        tf.TensorSpec(None if rank is None else [None] * rank, dtype or own)
        for rank, dtype in operands[:count]
    ]
    traced = tf.function(tf2torch_stand_in, autograph=False).get_concrete_function(
        *specs
    )
    library.function.extend(
        [*traced.graph.as_graph_def().library.function, traced.function_def]
    )
    node.ClearField("attr")
    node.op, node.attr["f"].func.name = (
        "PartitionedCall",
        traced.function_def.signature.name,
    )
    node.attr["Tin"].list.type.extend(spec.dtype.as_datatype_enum for spec in specs)
    node.attr["Tout"].list.type.extend(y.dtype.as_datatype_enum for y in traced.outputs)
    return True


def _step(mode: str, from_x: Any, from_h: Any, h: Any, c: Any) -> tuple[Any, Any]:
    import tensorflow as tf

    if mode == "lstm":
        i, f, g, o = tf.split(from_x + from_h, 4, axis=1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        return tf.sigmoid(o) * tf.tanh(c), c
    if mode == "gru":
        r, z, _ = tf.split(tf.sigmoid(from_x + from_h), 3, axis=1)
        n = tf.tanh(tf.split(from_x, 3, axis=1)[2] + r * tf.split(from_h, 3, axis=1)[2])
        return (1 - z) * n + z * h, c
    return (tf.nn.relu if mode == "rnn_relu" else tf.tanh)(from_x + from_h), c


def _network(
    attrs: Attrs, x: Any, h: Any, c: Any, params: Any, *lengths: Any
) -> list[Any]:
    """A cuDNN network that drops nothing out. Gives its outputs and its last h and c."""
    import tensorflow as tf

    mode, is_time_major = attrs.get("rnn_mode", "lstm"), attrs.get("time_major", True)
    directions, declared = 1 + (attrs.get("direction") == "bidirectional"), tf.shape(h)
    x = x if is_time_major else tf.transpose(x, [1, 0, 2])
    steps, batch, units = tf.shape(x)[0], tf.shape(x)[1], declared[2]
    h, c = (tf.reshape(s, [-1, batch, units]) for s in (h, c if mode == "lstm" else h))
    count, rows = tf.shape(h)[0], _GATES[mode] * units
    biases = tf.reshape(params[-2 * count * rows :], [count, 2, rows])
    is_real = tf.range(steps)[:, None, None] < (
        lengths[0][:, None] if lengths else steps
    )

    def run(x: Any, index: Any, start: Any, backward: bool) -> list[Any]:
        middle = start + rows * tf.shape(x)[2]
        kernel = tf.reshape(params[start:middle], [rows, -1])
        recurrent = tf.reshape(params[middle : middle + rows * units], [rows, units])

        def advance(states: Any, step: Any) -> tuple[Any, ...]:
            from_x = tf.matmul(step[0], kernel, transpose_b=True) + biases[index, 0]
            from_h = (
                tf.matmul(states[0], recurrent, transpose_b=True) + biases[index, 1]
            )
            new = _step(mode, from_x, from_h, *states)
            return tuple(tf.where(step[1], *pair) for pair in zip(new, states))

        hs, cs = tf.scan(advance, (x, is_real), (h[index], c[index]), reverse=backward)
        end = 0 if backward else -1
        y = tf.where(is_real, hs, tf.zeros_like(hs))
        return [y, hs[end][None], cs[end][None], middle + rows * units]

    def layer(first: Any, start: Any, x: Any, last_h: Any, last_c: Any) -> list[Any]:
        outputs = []
        for direction in range(directions):
            y, new_h, new_c, start = run(x, first + direction, start, direction == 1)
            last_h, last_c = tf.concat([last_h, new_h], 0), tf.concat(
                [last_c, new_c], 0
            )
            outputs.append(y)
        return [first + directions, start, tf.concat(outputs, 2), last_h, last_c]

    shapes = [tf.TensorShape([None] * rank) for rank in (0, 0, 3, 3, 3)]
    _, _, y, *last = tf.while_loop(
        lambda first, *_: first < count, layer, [0, 0, x, h[:0], c[:0]], shapes
    )
    y = y if is_time_major else tf.transpose(y, [1, 0, 2])
    return [y, *(tf.reshape(state, declared) for state in last)]


_NETWORK_OPERANDS = [
    (3, None),
    (3, None),
    (None, None),
    (1, None),
]


def _cudnn(attrs: Attrs, count: int) -> Form:
    def forward(*operands: Any) -> list[Any]:
        import tensorflow as tf

        reserves = [tf.zeros([0], operands[0].dtype), tf.zeros([0], tf.int8)]
        return _network(attrs, *operands) + reserves[: 1 + (attrs["op"] != "CudnnRNN")]

    return forward, [*_NETWORK_OPERANDS, (1, "int32")]


def _cudnn_gradient(attrs: Attrs, count: int) -> Form:
    taken = 5 if attrs["op"].endswith("V3") else 4

    def backward(*operands: Any) -> list[Any]:
        import tensorflow as tf

        results = _network(attrs, *operands[:taken])
        used = 3 if attrs.get("rnn_mode", "lstm") == "lstm" else 2
        seeds = list(operands[taken + 3 : taken + 3 + used])
        found = tf.gradients(
            results[:used], list(operands[:4]), seeds, unconnected_gradients="zero"
        )
        return [tf.convert_to_tensor(gradient) for gradient in found]

    lengths = [(1, "int32")] * (taken - 4)
    return backward, [*_NETWORK_OPERANDS, *lengths, *[(None, None)] * 7, (None, "int8")]


def _packing(attrs: Attrs, count: int) -> Form:
    def pack(*operands: Any) -> Any:
        import tensorflow as tf

        return tf.concat([tf.reshape(part, [-1]) for part in operands[3:]], 0)

    return pack, [*[(None, "int32")] * 3, *[(None, None)] * count]


def _gather_tree(tokens: Any, parents: Any, lengths: Any, end: Any) -> Any:
    import tensorflow as tf

    is_real = tf.range(tf.shape(tokens)[0])[:, None, None] < lengths[:, None]
    own = tf.broadcast_to(tf.range(tf.shape(tokens)[2]), tf.shape(tokens))
    parents = tf.where(is_real, tf.cast(parents, tf.int32), own)
    follow = functools.partial(tf.gather, axis=1, batch_dims=1)
    earlier = tf.scan(
        lambda beams, step: follow(step, beams), parents, own[0], reverse=True
    )
    beams = tf.concat([earlier[1:], own[:1]], 0)
    traced = tf.where(is_real, tf.gather(tokens, beams, axis=2, batch_dims=2), end)
    return tf.where(
        tf.cumsum(tf.cast(tf.equal(traced, end), tf.int32)) > 0, end, traced
    )


def _warp(attrs: Attrs, count: int) -> Form:
    def warp(images: Any, transforms: Any, *size: Any) -> Any:
        import tensorflow as tf

        return tf.raw_ops.ImageProjectiveTransformV2(
            images=images,
            transforms=transforms,
            output_shape=size[0] if size else tf.shape(images)[1:3],
            interpolation=attrs["interpolation"],
            fill_mode=attrs.get("fill_mode", "CONSTANT"),
        )

    return warp, [(4, None), (2, "float32"), (1, "int32")]


def _resample(images: Any, points: Any) -> Any:
    """Every pixel counts by a tent function of its distance from the point."""
    import tensorflow as tf

    flat = tf.reshape(points, [tf.shape(points)[0], -1, 2])
    across, down = (
        tf.nn.relu(1 - abs(flat[..., n : n + 1] - tf.cast(tf.range(size), flat.dtype)))
        for n, size in enumerate((tf.shape(images)[2], tf.shape(images)[1]))
    )
    found = tf.einsum("nph,nhwc,npw->npc", down, images, across)
    return tf.reshape(
        found, tf.concat([tf.shape(points)[:-1], tf.shape(images)[3:]], 0)
    )


_FORMS: dict[str, Callable[[Attrs, int], Form]] = {
    **dict.fromkeys(("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"), _cudnn),
    **{f"CudnnRNNBackprop{version}": _cudnn_gradient for version in ("", "V2", "V3")},
    **{f"CudnnRNNCanonicalToParams{version}": _packing for version in ("", "V2")},
    **dict.fromkeys(("ImageProjectiveTransform", "ImageProjectiveTransformV2"), _warp),
    "GatherTree": lambda *_: (
        _gather_tree,
        [(3, None), (3, None), (1, "int32"), (0, None)],
    ),
    "Resampler": lambda *_: (_resample, [(4, None), (None, None)]),
}
