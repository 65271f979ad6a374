"""Generated modules work with fx, TorchScript, the meta device and FSDP2."""

import subprocess
import sys

import pytest
import tensorflow as tf
import torch
from harness import compare, import_file, normal, variable

IMAGE = normal(2, 9, 12, 3)
SHARDED = """
import sys, torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from net import Net

rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method="file://" + sys.argv[2], rank=rank, world_size=2)
torch.manual_seed(0)
whole, sharded, x = Net(), Net(), torch.randn(4, 3, 9, 12)
sharded.load_state_dict(whole.state_dict())
mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
for module in (*sharded.unit, sharded):
    fully_shard(module, mesh=mesh)
whole(x).mean().backward()
sharded(x.chunk(2)[rank]).mean().backward()
for a, b in zip(whole.parameters(), sharded.parameters(), strict=True):
    torch.testing.assert_close(b.grad.full_tensor(), a.grad, atol=1e-5, rtol=1e-4)
dist.destroy_process_group()
"""


def network(x):
    def conv(x, name, stride):
        return tf.nn.conv2d(x, variable(f"{name}/kernel", 3, 3, 3, 3), stride, "SAME")

    x = tf.image.resize_with_crop_or_pad(conv(x, "stem", 2), 5, 5)
    for index in range(2):
        with tf.name_scope(f"unit_{index}"):
            x = x + conv(tf.tanh(conv(x, "first", 1)), "second", 1)
    x = tf.nn.avg_pool2d(tf.nn.max_pool2d(x, 2, 2, "SAME"), 2, 2, "SAME")
    return tf.compat.v1.image.resize_bilinear(x, (3, 4))


def written(folder, style):
    """The module from a real file, whose source TorchScript must be able to read."""
    net = compare(
        network, IMAGE, shapes=[(None, None, None, 3)], style=style, tolerance=1e-4
    )
    (folder / "net.py").write_text(net.source)
    return import_file(folder / "net.py").Net, net.model


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("style", ["compact", "authored"])
def test_fx_torchscript_and_the_meta_device(tmp_path, style):
    kind, loaded = written(tmp_path, style)
    with torch.device("meta"):
        model = kind()
    model.load_state_dict(loaded.state_dict(), assign=True)
    for form in (torch.fx.symbolic_trace(model), torch.jit.script(model)):
        for size in ((9, 12), (14, 7)):
            x = torch.randn(2, 3, *size)
            torch.testing.assert_close(form(x), loaded(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_dtype_is_read_from_inside_a_container(tmp_path):
    def build(ids):
        x = tf.cast(ids, tf.float32)
        for index in range(4):
            x = tf.tanh(x @ variable(f"dense_{index}/kernel", 3, 3))
        return x

    net = compare(build, (IMAGE[0, 0] * 3).astype("int32"), gradients=False)
    assert "[0].weight.dtype" in net.source
    (tmp_path / "net.py").write_text(net.source)
    model, ids = (
        import_file(tmp_path / "net.py").Net().double(),
        torch.ones(12, 3).int(),
    )
    for form in (torch.fx.symbolic_trace(model), torch.jit.script(model)):
        torch.testing.assert_close(form(ids), model(ids))


@pytest.mark.slow
def test_fsdp2_on_two_processes(tmp_path):
    written(tmp_path, "authored")
    (tmp_path / "sharded.py").write_text(SHARDED)
    commands = (
        [sys.executable, "sharded.py", rank, tmp_path / "store"] for rank in "01"
    )
    processes = [subprocess.Popen(command, cwd=tmp_path) for command in commands]
    try:
        assert [process.wait(timeout=120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
