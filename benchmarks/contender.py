"""Times one way of running a model: `contender.py FOLDER KIND [MODULE] [OPTION ...]`.

For each line that it reads, it runs for a moment and prints the seconds that one call took.
It imports nothing of tf2torch, so that it runs in the peers' environment too.
"""

import copy
import json
import os
import runpy
import sys
import time
from collections.abc import Callable
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np

LEAST_SECONDS = 0.5
WARM_UP_CALLS = 3
folder, kind, *options = Path(sys.argv[1]), *sys.argv[2:]
plan = json.loads((folder / "plan.json").read_text())
arrays = list(np.load(folder / "inputs.npz").values())


def with_tensorflow() -> Callable[[], Any]:
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    tf.import_graph_def(
        tf.GraphDef.FromString((folder / "graph.pb").read_bytes()), name=""
    )
    session = tf.Session()
    for name, value in zip(
        plan["variables"], np.load(folder / "variables.npz").values()
    ):
        target, fed = session.graph.get_tensor_by_name(f"{name}:0"), tf.placeholder(
            value.dtype
        )
        if target.dtype == tf.resource:
            session.run(
                tf.raw_ops.AssignVariableOp(resource=target, value=fed), {fed: value}
            )
        else:
            session.run(tf.assign(target, fed), {fed: value})
    feeds = dict(zip(plan["inputs"], arrays)) | plan["flags"]
    return lambda: session.run(plan["outputs"], feeds)


def with_onnx2torch() -> Callable[[], Any]:
    import onnx2torch
    import tensorflow.compat.v1 as tf
    import tf2onnx
    import torch

    graph = tf.GraphDef.FromString((folder / "frozen.pb").read_bytes())
    # It fails on TensorFlow 1's softmax, so it is spared what follows the last layer.
    names = {"input_names": plan["inputs"], "output_names": [plan["last_layer"]]}
    shapes = {name: list(array.shape) for name, array in zip(plan["inputs"], arrays)}
    onnx_model, _ = tf2onnx.convert.from_graph_def(
        graph, **names, opset=13, shape_override=shapes
    )
    crop_apart(onnx_model.graph)
    model, inputs = onnx2torch.convert(onnx_model).eval(), list(
        map(torch.from_numpy, arrays)
    )
    return torch.no_grad()(lambda: model(*inputs))


def crop_apart(graph: Any) -> None:
    """onnx2torch refuses uneven pads on a transposed convolution, so slice off the excess."""
    from onnx import helper, numpy_helper

    for position, node in reversed(list(enumerate(graph.node))):
        pads = next((a.ints for a in node.attribute if a.name == "pads"), [0] * 4)
        if node.op_type != "ConvTranspose" or pads[:2] == pads[2:]:
            continue
        ends = [(before - after) or 2**31 for before, after in zip(pads[:2], pads[2:])]
        pads[2:] = pads[:2]
        result = node.output[0]
        node.output[0] = f"{result}/whole"
        bounds = {
            f"{result}/{i}": values for i, values in enumerate([[0, 0], ends, [2, 3]])
        }
        graph.initializer.extend(
            numpy_helper.from_array(np.array(v), k) for k, v in bounds.items()
        )
        graph.node.insert(
            position + 1, helper.make_node("Slice", [node.output[0], *bounds], [result])
        )
    makers = {
        name: index for index, node in enumerate(graph.node) for name in node.output
    }
    needs = {
        i: [makers[n] for n in node.input if n in makers]
        for i, node in enumerate(graph.node)
    }
    ordered = [
        copy.copy(graph.node[index])
        for index in TopologicalSorter(needs).static_order()
    ]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(ordered)


def with_onnxruntime() -> Callable[[], Any]:
    import onnxruntime

    if not (folder / "model.onnx").exists():
        import tensorflow.compat.v1 as tf
        import tf2onnx

        graph = tf.GraphDef.FromString((folder / "frozen.pb").read_bytes())
        names = {"input_names": plan["inputs"], "output_names": plan["outputs"]}
        tf2onnx.convert.from_graph_def(
            graph, **names, output_path=str(folder / "model.onnx")
        )
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return lambda: session.run(None, dict(zip(plan["inputs"], arrays)))


def with_tflite() -> Callable[[], Any]:
    import tensorflow as tf

    interpreter = tf.lite.Interpreter(options[0], num_threads=os.cpu_count())
    interpreter.allocate_tensors()
    places = [each["index"] for each in interpreter.get_input_details()]

    def run() -> None:
        for place, array in zip(places, arrays):
            interpreter.set_tensor(place, array)
        interpreter.invoke()

    return run


def with_module() -> Callable[[], Any]:
    import torch

    path = Path(options[0])
    definitions = runpy.run_path(str(path))
    model = definitions["Net"]().eval()
    if path.with_suffix(".pt").exists():
        model.load_state_dict(torch.load(path.with_suffix(".pt")))
    inputs = [
        torch.from_numpy(array)
        .permute(order or list(range(array.ndim)))
        .clone(memory_format=torch.contiguous_format)
        for array, order in zip(arrays, plan["permutations"])
    ]
    if "channels-last" in options:
        model = model.to(memory_format=torch.channels_last)
        inputs = [x.to(memory_format=torch.channels_last) for x in inputs]
    if "train" not in options:
        model = definitions["tune"](model, *inputs) if "tuned" in options else model
        model = torch.compile(model) if "compiled" in options else model
        return torch.no_grad()(lambda: model(*inputs))
    optimizer = torch.optim.Adam(model.train().parameters())

    def step() -> None:
        optimizer.zero_grad()
        result = model(*inputs)
        results = result if isinstance(result, tuple) else [result]
        sum(y.square().mean() for y in results if y.requires_grad).backward()
        optimizer.step()

    return step


call = globals()[f"with_{kind}"]()
for _ in range(WARM_UP_CALLS):
    call()
for _ in sys.stdin:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < LEAST_SECONDS:
        call()
        calls += 1
    print("seconds", elapsed / calls, flush=True)
