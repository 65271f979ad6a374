"""A generated module behaves like any other, and its source passes the usual checkers."""

import copy
import pickle
import subprocess
import sys

import black
import networks
import pytest
import tensorflow as tf
import torch
from harness import assert_close, normal, variable
from onnx.reference import ReferenceEvaluator


def with_constants(layers, image):
    """Creates tensors, and holds small and large constants."""
    x = networks.resnet(layers, (image - [0.5, 0.4, 0.3]) / 0.2)
    ones = tf.ones([tf.shape(x)[0], 20]) * tf.range(20.0)
    return tf.concat([x, ones + normal(20) + variable("offset", 20)], 1)


@pytest.fixture(scope="module", params=[networks.segmentation, with_constants])
def net(request):
    return networks.converted(request.param)


def image(*shape):
    return torch.from_numpy(normal(*shape))


def test_it_copies_pickles_and_changes_dtype_and_device(net):
    x = image(2, 3, 8, 12)
    want = net.model(x).detach()
    assert torch.equal(pickle.loads(pickle.dumps(net.model))(x), want)
    doubled = copy.deepcopy(net.model).double()(x.double())
    assert_close(doubled.detach().numpy(), want.double().numpy())
    assert copy.deepcopy(net.model).to("meta")(x.to("meta")).device.type == "meta"
    with torch.autocast("cpu"):
        assert_close(net.model(x).detach().float().numpy(), want.numpy(), 0.05)


def test_it_compiles_whole_and_exports_with_free_sizes(net):
    x, other = image(2, 3, 8, 12), image(3, 3, 16, 20)
    assert torch.equal(
        torch.compile(net.model, fullgraph=True, backend="eager")(x), net.model(x)
    )
    sizes = [dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)]
    exported = torch.export.export(net.model, (x,), dynamic_shapes=sizes)
    assert torch.equal(exported.module()(other), net.model(other))
    proto = torch.onnx.export(exported, verbose=False).model_proto
    (got,) = ReferenceEvaluator(proto).run(None, {"image": other.numpy()})
    assert_close(got, net.model(other).detach().numpy())


def test_its_source_passes_black_and_ruff(net):
    for source in (net.source, net.script):
        assert black.format_str(source, mode=black.Mode()) == source
        ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "-"]
        done = subprocess.run(
            ruff, input=source, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout


def test_its_source_passes_mypy(tmp_path, request):
    for network in (networks.segmentation, networks.scoped, with_constants):
        (tmp_path / f"{network.__name__}.py").write_text(
            networks.converted(network).source
        )
    cache = request.config.cache.mkdir("mypy")
    mypy = [sys.executable, "-m", "mypy", "--cache-dir", cache, "."]
    done = subprocess.run(
        mypy, cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout
