"""Ways to damage a model's files."""

import json
import zipfile

import flatbuffers
import h5py
import numpy as np
import tensorflow as tf
from google.protobuf.descriptor import FieldDescriptor
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.python.framework import op_def_registry

v1 = tf.compat.v1
INTEGERS = [0, 0, 1, 1, 2, 2, 3, 4, 5, -1, -1, -2, -5, 100, 2**20, 2**31 - 1, -(2**31)]
FLOATS = [0.0, 1.0, -1.0, 0.5, 1e-30, 1e30, float("inf"), float("nan")]
TEXTS = [
    "",
    "SAME",
    "VALID",
    "NCHW",
    "EXPLICIT",
    "é",
    "a\nb",
    '"""',
    "{{7*7}}",
    "\x1b[2J",
]
DTYPES = [0, 1, 2, 3, 4, 7, 8, 9, 10, 14, 19, 20, 21, 101]
OPS = """Add Sub Mul RealDiv Maximum Pow Relu Tanh Identity Neg Exp Sum Mean Max Prod Min
Reshape Transpose Tile Pad ExpandDims Squeeze Shape Size Fill Range Cast MatMul BiasAdd
Conv2D DepthwiseConv2dNative MaxPool AvgPool ResizeNearestNeighbor SpaceToDepth Const
Placeholder Switch Merge Enter Exit NextIteration LoopCond NoOp Pack Unpack Select Less
ZerosLike StopGradient ReadVariableOp AssignAdd AssignVariableOp Softmax Unheard""".split()  # noqa: SIM905


def mutate(folder, random):
    """Damage one file of the folder in place."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    main = main_file(folder)
    if random.random() < {".tflite": 0.3, ".task": 1}.get(main.suffix, 0.1):
        path = random.choice([main, *files])
        path.write_bytes(damaged_bytes(path.read_bytes(), random))
    elif main.suffix == ".tflite":
        main.write_bytes(damaged_flatbuffer(main.read_bytes(), random))
    elif main.suffix == ".json":
        main.write_text(damaged_json(main.read_text(), random))
    elif main.suffix == ".h5":
        with h5py.File(main, "r+") as file:
            file.attrs["model_config"] = damaged_json(
                file.attrs["model_config"], random
            )
    elif main.suffix == ".keras":
        with zipfile.ZipFile(main) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        members["config.json"] = damaged_json(members["config.json"], random)
        with zipfile.ZipFile(main, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        kinds = {"saved_model.pb": SavedModel, "model.meta": v1.MetaGraphDef}
        message = kinds.get(main.name, v1.GraphDef).FromString(main.read_bytes())
        for _ in range(random.choice([1, 1, 1, 2, 4])):
            damage_message(message, random)
        main.write_bytes(message.SerializeToString(deterministic=True))


def main_file(folder):
    names = ["saved_model.pb", "model.meta", "model.pb", "model.h5", "model.keras"]
    names += ["model.tflite", "model.task", "model.json"]
    return next(folder / name for name in names if (folder / name).exists())


def damaged_bytes(content, random):
    at = random.randrange(len(content) + 1)
    if random.random() < 0.3:
        return content[:at]
    return content[:at] + random.randbytes(random.choice([1, 1, 8])) + content[at + 1 :]


def damaged_json(text, random):
    document = json.loads(text)
    places, pending = [], [document]
    while pending:
        parent = pending.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            if isinstance(parent[key], dict | list):
                pending.append(parent[key])
    parent, key = random.choice(places)
    if random.random() < 0.2:
        del parent[key]
    else:
        parent[key] = random.choice([*INTEGERS, *TEXTS, None, True, False, [], {}, 0.5])
    return json.dumps(document)


def damaged_flatbuffer(content, random):
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        graph = random.choice(model.subgraphs)
        tables = [
            graph.operators,
            graph.operators,
            graph.tensors,
            model.operatorCodes,
            model.buffers,
            [graph],
            [model],
        ]
        damage_table(random.choice(random.choice(tables) or [graph]), random)
    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    except (
        TypeError,
        OverflowError,
        AttributeError,
    ):  # a number that its field cannot hold
        return damaged_bytes(content, random)
    return bytes(builder.Output())


def damage_table(table, random):
    """Change one field, found by a random walk into a table of TensorFlow Lite's schema."""
    fields = [name for name, value in vars(table).items() if value is not None]
    if not fields:
        return
    value = getattr(table, name := random.choice(fields))
    if isinstance(value, list) and value:
        return damage_table(random.choice(value), random)
    if hasattr(value, "Pack") and random.random() < 0.9:
        return damage_table(value, random)
    if isinstance(value, np.ndarray) and value.size and random.random() < 0.8:
        value = value.copy()
        choices = FLOATS if value.dtype.kind == "f" else [*INTEGERS, *range(12)]
        value[random.randrange(value.size)] = np.array(random.choice(choices)).astype(
            value.dtype
        )
    elif isinstance(value, np.ndarray):
        value = random.choice([value[1:], value[::-1], np.tile(value, 2), None])
    elif isinstance(value, bytes):
        value = random.choice(TEXTS)
    elif isinstance(value, int | float):
        whole = [*INTEGERS, random.randrange(160), value + 1]
        value = random.choice(FLOATS if isinstance(value, float) else whole)
    else:
        value = None
    return setattr(table, name, value)


def damage_message(message, random):
    meta = message.meta_graphs[0] if getattr(message, "meta_graphs", None) else message
    graph = getattr(meta, "graph_def", meta)
    bodies = [graph.node, *(each.node_def for each in graph.library.function)]
    bodies = [body for body in bodies if body]
    if not bodies or random.random() < 0.1:
        return damage_field(message, random)
    body = bodies[0] if random.random() < 0.4 else random.choice(bodies)
    # What follows the output is the optimiser and the saver, which matter less.
    end = next((i + 1 for i, node in enumerate(body) if node.name == "out"), len(body))
    node = body[random.randrange(end if random.random() < 0.8 else len(body))]
    if node.op == "Const" and random.random() < 0.7:
        return change_constant(node, body, random)
    edits = [change_op, rewire, rewire, change_attribute, change_attribute, restructure]
    return random.choice(edits)(node, body, random)


def change_op(node, body, random):
    node.op = random.choice([*OPS, random.choice(body).op])


def rewire(node, body, random):
    other = random.choice(body)
    name = random.choice(
        [other.name, f"{other.name}:1", f"^{other.name}", *other.input]
    )
    choice = random.random()
    if not node.input or choice < 0.15:
        node.input.append(name)
    elif choice < 0.3:
        del node.input[random.randrange(len(node.input))]
    elif choice < 0.5:
        node.input[:] = random.sample(list(node.input), len(node.input))
    else:
        node.input[random.randrange(len(node.input))] = name


def change_attribute(node, body, random):
    definition = op_def_registry.get(node.op)
    names = (
        sorted({*node.attr, *(a.name for a in definition.attr)})
        if definition
        else sorted(node.attr)
    )
    name = random.choice(names or ["T"])
    if random.random() < 0.1:
        node.attr.pop(name, None)
    else:
        damage_field(node.attr[name], random)


def change_constant(node, body, random):
    try:
        tensor = node.attr["value"].tensor
        assert np.prod([dim.size for dim in tensor.tensor_shape.dim], dtype=float) < 1e5
        value = tf.make_ndarray(tensor).copy()
        assert value.size and value.dtype.kind in "if" and random.random() < 0.8
    except (AssertionError, ValueError, TypeError, KeyError):
        return damage_field(node.attr["value"], random)
    if random.random() < 0.25:
        value = random.choice(
            [value.T, value[None], value.ravel()[:1], value.ravel()[:0]]
        )
    else:
        choices = INTEGERS if value.dtype.kind == "i" else FLOATS
        value.flat[random.randrange(value.size)] = random.choice(choices)
    return tensor.CopyFrom(tf.make_tensor_proto(value))


def restructure(node, body, random):
    choice = random.random()
    if choice < 0.25:
        body.remove(node)
    elif choice < 0.4:
        body.add().CopyFrom(node)
    else:
        old, new = node.name, node.name + random.choice(TEXTS)
        if choice < 0.7 and node.input:  # its readers skip it
            new = node.input[0].partition(":")[0]
        else:
            node.name = new
        for reader in body:
            parts = [name.partition(":") for name in reader.input]
            reader.input[:] = [
                (new if n == old else n) + c + port for n, c, port in parts
            ]


def damage_field(message, random):
    """Change one scalar, found by a random walk into any protobuf message."""
    present = [field for field, _ in message.ListFields()]
    fields = present if present and random.random() < 0.9 else message.DESCRIPTOR.fields
    if not fields:
        return
    field = random.choice(fields)
    value = getattr(message, field.name)
    is_map = field.message_type and field.message_type.GetOptions().map_entry
    if random.random() < 0.08:
        message.ClearField(field.name)
    elif is_map:
        entry = value[random.choice(sorted(value))] if value else None
        if hasattr(entry, "ListFields"):
            damage_field(entry, random)
        elif isinstance(entry, str):
            value[random.choice(sorted(value))] = random.choice(TEXTS)
    elif field.message_type and hasattr(value, "add"):
        damage_field(
            random.choice(value) if value and random.random() < 0.9 else value.add(),
            random,
        )
    elif field.message_type:
        damage_field(value, random)
    elif not hasattr(value, "append"):
        setattr(message, field.name, scalar(field, random))
    elif value and random.random() < 0.8:
        value[random.randrange(len(value))] = scalar(field, random)
    else:
        value.append(scalar(field, random))


def scalar(field, random):
    match field.type:
        case FieldDescriptor.TYPE_STRING:
            return random.choice(TEXTS)
        case FieldDescriptor.TYPE_BYTES:
            return random.choice([*map(str.encode, TEXTS), b"\xff\x00"])
        case FieldDescriptor.TYPE_BOOL:
            return random.random() < 0.5
        case FieldDescriptor.TYPE_FLOAT | FieldDescriptor.TYPE_DOUBLE:
            return random.choice(FLOATS)
        case FieldDescriptor.TYPE_ENUM:
            return random.choice(DTYPES)
        case FieldDescriptor.TYPE_INT32 | FieldDescriptor.TYPE_INT64:
            return random.choice(INTEGERS)
    return random.choice([0, 1, 2, 100])
