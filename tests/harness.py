"""Build a small graph, convert it, and compare the module with live TensorFlow."""

import importlib.util
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch

import tf2torch

tf1 = tf.compat.v1
# Grappler rewrites some graphs wrongly, such as Maximum(2 * x, x).
AS_WRITTEN = tf1.ConfigProto()
AS_WRITTEN.graph_options.rewrite_options.disable_meta_optimizer = True


@tf.RegisterGradient("AnyCpuConv2D")
def _convolution_gradient(op, gradient):
    """Without oneDNN a CPU has no dilated gradient, so the kernel is spread with zeros."""
    x, kernel = op.inputs
    names = ("strides", "padding", "explicit_paddings", "data_format")
    attrs = {name: op.get_attr(name) for name in names}
    for axis, letter in enumerate((b"H", b"W")):
        step = op.get_attr("dilations")[attrs["data_format"].index(letter)]
        if step > 1:
            size = kernel.shape[axis]
            spread = np.eye((size - 1) * step + 1)[:, ::step]
            kernel = tf.einsum(
                ("ph,hwio->pwio", "pw,hwio->hpio")[axis],
                tf.constant(spread, kernel.dtype),
                kernel,
            )
    to_input = tf.raw_ops.Conv2DBackpropInput(
        input_sizes=tf.shape(x), filter=kernel, out_backprop=gradient, **attrs
    )
    to_kernel = tf.raw_ops.Conv2DBackpropFilter(
        input=x,
        filter_sizes=tf.shape(op.inputs[1]),
        out_backprop=gradient,
        dilations=op.get_attr("dilations"),
        **attrs,
    )
    return to_input, to_kernel


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def variable(name, *shape, scale=0.5, shift=0.0, **options):
    """A variable with seeded values, for use inside `build`."""
    values = normal(*shape, seed=sum(name.encode())) * scale + shift
    return tf1.Variable(np.float32(values), name=name, **options)


def import_file(path):
    spec = importlib.util.spec_from_file_location(f"generated_{id(path)}", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    exec(compile(Path(path).read_text(), str(path), "exec"), vars(module))
    return module


def to_torch(array, port):
    array = np.asarray(array)
    if array.dtype.name == "bfloat16":
        value = torch.from_numpy(array.astype("float32")).bfloat16()
    else:
        value = torch.from_numpy(array.copy())
    # Channels-last strides can crash the backward pass: see docs/troubleshooting.md.
    return value.permute(port.permutation).contiguous() if port.permutation else value


def to_numpy(value, port):
    if port.permutation:
        value = value.permute(np.argsort(port.permutation).tolist())
    value = value.detach()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def assert_close(got, want, tolerance=1e-5):
    """Floats agree within `tolerance` of the largest magnitude; other dtypes exactly."""
    want = np.asarray(want)
    want = want.astype("float32") if want.dtype.name == "bfloat16" else want
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind not in "fc":
        return np.testing.assert_array_equal(got, want)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1e-3)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


@dataclass
class Converted:
    conversion: tf2torch.Conversion
    model: torch.nn.Module  # loaded, and in eval mode
    source: str
    script: str
    graph: tf.Graph | None = None
    session: tf1.Session | None = None

    def layers(self, kind):
        return [layer for layer in self.model.modules() if isinstance(layer, kind)]

    @property
    def trainable(self):
        return sum(p.numel() for p in self.model.parameters() if p.requires_grad)

    def __call__(self, *arrays):
        """Run the module on arrays in TensorFlow's layout, and give a list of the same."""
        result = self.model(*map(to_torch, arrays, self.conversion.inputs))
        results = result if isinstance(result, tuple) else [result]
        return list(map(to_numpy, results, self.conversion.outputs))


def convert(source, folder=None, verify=False, **options):
    """Convert anything that `tf2torch.convert` takes, and load the result."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(folder or scratch)
        conversion = tf2torch.convert(
            source, folder / "net.py", verify=verify, **options
        )
        model = getattr(import_file(folder / "net.py"), conversion.class_name)()
        if not options.get("no_weights"):
            model.load_state_dict(torch.load(folder / "net.pt", weights_only=True))
        texts = [(folder / name).read_text() for name in ("net.py", "net_weights.py")]
    return Converted(conversion, model.eval(), *texts)


def session_of(build):
    """An initialised session on the graph that `build()` makes."""
    with tf.Graph().as_default():
        build()
        session = tf1.Session(config=AS_WRITTEN)
        session.run(tf1.global_variables_initializer())
    return session


def convert_session(session, **options):
    """Convert a session's graph: through a checkpoint if it has variables."""
    with tempfile.TemporaryDirectory() as folder:
        with session.graph.as_default():
            source = session.graph.as_graph_def()
            if tf1.global_variables():
                source = tf1.train.Saver().save(session, f"{folder}/model.ckpt")
        converted = convert(source, **options)
    converted.graph, converted.session = session.graph, session
    return converted


def compare(
    build, *arrays, shapes=None, more=(), gradients=True, tolerance=1e-5, **options
):
    """Convert `build(*placeholders)`, and compare outputs and input gradients.

    The placeholders have the arrays' shapes, or `shapes`, where None is a free size.
    `more` lists other sets of arrays to compare on. Gives a Converted.
    """
    graph = tf.Graph()
    with graph.as_default(), graph.gradient_override_map({"Conv2D": "AnyCpuConv2D"}):
        inputs = [
            tf1.placeholder(array.dtype, shape, name=f"in{index}")
            for index, (array, shape) in enumerate(
                zip(arrays, shapes or [a.shape for a in arrays])
            )
        ]
        built = tf.nest.flatten(build(*inputs))
        outputs = [tf.identity(y, name=f"out{index}") for index, y in enumerate(built)]
        session = tf1.Session(config=AS_WRITTEN)
        session.run(tf1.global_variables_initializer())
    names = {"inputs": [x.name for x in inputs], "outputs": [y.name for y in outputs]}
    converted = convert_session(session, **names, **options)
    for feed in (arrays, *more):
        wanted = session.run(outputs, dict(zip(inputs, feed)))
        for got, want, port in zip(
            converted(*feed), wanted, converted.conversion.outputs, strict=True
        ):
            assert_close(got, want, tolerance)
            _assert_shape_rule(port.shape, got.shape, converted.conversion.inputs, feed)
    if gradients:
        _compare_gradients(converted, inputs, outputs, arrays, tolerance * 10)
    return converted


def _assert_shape_rule(inferred, actual, ports, arrays):
    sizes = {
        n: s
        for port, a in zip(ports, arrays)
        for n, s in zip(port.shape or (), a.shape)
    }
    for size, real in zip(inferred or (), actual, strict=inferred is not None):
        assert size is None or real == (sizes[size] if isinstance(size, str) else size)


def _compare_gradients(converted, inputs, outputs, arrays, tolerance):
    ports = converted.conversion
    arguments = list(map(to_torch, arrays, ports.inputs))
    sources = [i for i, x in enumerate(arguments) if x.is_floating_point()]
    for index in sources:
        arguments[index].requires_grad_()
    result = converted.model(*arguments)
    results = result if isinstance(result, tuple) else [result]
    total, seeds = 0, {}
    for y, value, port in zip(outputs, results, ports.outputs):
        if value.is_floating_point():
            seed = normal(*to_numpy(value, port).shape, seed=1)
            seeds[y] = np.asarray(seed, y.dtype.as_numpy_dtype)
            total = total + (value * to_torch(seeds[y], port)).sum()
    if not sources or not seeds:
        return
    if total.requires_grad:
        total.backward()
    variables = converted.graph.get_collection(tf1.GraphKeys.GLOBAL_VARIABLES)
    values = converted.session.run(variables)
    # Differentiating a cond or a loop rewrites it, which a used session does not allow.
    with converted.graph.as_default(), tf1.Session() as session:
        symbolic = tf.gradients(
            list(seeds),
            [inputs[index] for index in sources],
            [tf.constant(seed) for seed in seeds.values()],
            unconnected_gradients="zero",
        )
        dense = [tf.convert_to_tensor(gradient) for gradient in symbolic]
        initializers = [each.initializer for each in variables]
        session.run(
            initializers, {op.inputs[1]: v for op, v in zip(initializers, values)}
        )
        wanted = session.run(dense, dict(zip(inputs, arrays)))
    for index, want in zip(sources, wanted):
        x = arguments[index]
        got = torch.zeros_like(x) if x.grad is None else x.grad
        assert_close(to_numpy(got, ports.inputs[index]), want, tolerance)
