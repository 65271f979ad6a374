"""Repeated structure becomes classes, and the keys that this gives are stable."""

import networks
import pytest
import tensorflow as tf
import torch
from harness import assert_close, compare, normal, variable
from torch import nn

IMAGE = normal(2, 6, 10, 3)

# Users store these. A change here needs a migration: see docs/generated-code.md.
PINNED_LAYERS = {
    "segmentation": """
        blocks.0.conv blocks.0.bn blocks.1.conv blocks.1.bn branch.0.conv branch.0.bn
        branch.1.conv branch.1.bn branch.2 head.0.conv head.0.bn head.1
    """,
    "resnet": """
        conv bn stage1.0.conv1 stage1.0.bn1 stage1.0.conv2 stage1.0.bn2 stage1.1.conv1
        stage1.1.bn1 stage1.1.conv2 stage1.1.bn2 stage2.0.conv1 stage2.0.bn1 stage2.0.conv2
        stage2.0.bn2 stage2.0.shortcut.0 stage2.0.shortcut.1 stage2.1.conv1 stage2.1.bn1
        stage2.1.conv2 stage2.1.bn2 stage2.2.conv1 stage2.2.bn1 stage2.2.conv2 stage2.2.bn2
        stage2.3.conv1 stage2.3.bn1 stage2.3.conv2 stage2.3.bn2 fc
    """,
    "scoped": """
        stem block1.0.reduce block1.0.reduce_bn block1.0.expand block1.1.reduce
        block1.1.reduce_bn block1.1.expand block2.0.reduce block2.0.reduce_bn
        block2.0.expand block2.1.reduce block2.1.reduce_bn block2.1.expand
    """,
}


def layer_paths(net):
    keys = net.model.state_dict()
    return [key.removesuffix(".weight") for key in keys if key.endswith(".weight")]


@pytest.mark.parametrize(
    "network", [networks.segmentation, networks.resnet, networks.scoped]
)
def test_grouped_and_flat_forms_agree_and_keep_their_keys(network):
    grouped, flat = networks.converted(network), networks.converted(network, flat=True)
    want = grouped.session.run("logits:0", {"image:0": IMAGE, "training:0": False})
    assert_close(*grouped(IMAGE), want)
    for training in (False, True):
        flat.model.train(training)
        grouped.model.train(training)
        assert_close(*flat(IMAGE), *grouped(IMAGE))
    assert not any(list(layer.children()) for layer in flat.model.children())
    assert layer_paths(grouped) == PINNED_LAYERS[network.__name__].split()


def test_residual_variants_are_one_class_with_arguments():
    source = networks.converted(networks.resnet).source
    assert source.count("(nn.Module):") == 2
    assert (
        "ResidualBlock(4, 6, stride=2), *[ResidualBlock(6, 6) for _ in range(3)]"
        in source
    )
    assert "self.shortcut = nn.Identity()" in source


def dense(x, name, units):
    return x @ variable(f"{name}/kernel", x.shape[-1], units) + variable(
        f"{name}/bias", units
    )


def test_a_block_that_lacks_its_skip_joins_the_class():
    def build(x):
        for index, units in enumerate([5, 7, 7, 7]):
            y = tf.tanh(
                dense(tf.nn.relu(dense(x, f"b{index}_up", 9)), f"b{index}_mid", 8)
            )
            y = dense(y, f"b{index}_down", units)
            x = x + y if units == x.shape[-1] else y
        return x

    net = compare(build, normal(2, 5))
    assert [
        block.residual for block in net.model.modules() if hasattr(block, "residual")
    ] == [True, False, True, True]


def test_blocks_with_a_side_input_run_in_a_loop():
    def build(x, mask):
        keep = tf.cast(mask, tf.float32)
        for index in range(4):
            y = tf.nn.relu(dense(x, f"encoder/layer_{index}/up", 9)) * keep
            x = x + dense(y, f"encoder/layer_{index}/down", 5)
        return dense(x, "logits", 2)

    net = compare(build, normal(3, 5), normal(3, 1) > 0)
    assert len(net.layers(nn.ModuleList)[0]) == 4
    assert "for layer in self.encoder:" in net.source


def test_shared_variables_are_one_block_called_twice():
    def build(left, right):
        weights = [variable(f"dense_{i}/kernel", 5, 5) for i in range(3)]
        slope = variable("slope", 5)

        def tower(x):
            for weight in weights:
                x = tf.tanh(x @ weight) * slope
            return x

        return tower(left) - tower(right)

    net = compare(build, normal(3, 5), normal(3, 5, seed=1), verify=True)
    assert net.source.count("self.tower(") == 2 and net.trainable == 80
    assert net.conversion.verification.status == "verified"


def test_a_variable_used_two_ways_stays_one_parameter():
    def build(x):
        weight = variable("tied", 5, 3)
        return tf.matmul(tf.tanh(x @ weight), weight, transpose_b=True)

    net = compare(build, normal(2, 5))
    net.model.zero_grad()
    net.model(torch.from_numpy(normal(2, 5))).sum().backward()
    with net.graph.as_default():
        (gradient,) = tf.gradients(
            net.graph.get_tensor_by_name("out0:0"), tf.compat.v1.trainable_variables()
        )
    (parameter,) = net.model.parameters()
    assert_close(
        parameter.grad.T.numpy(), net.session.run(gradient, {"in0:0": normal(2, 5)})
    )


def test_causal_padding_that_varies_is_an_argument():
    def build(x):
        for gap in (1, 2, 4, 8, 16):
            padded = tf.pad(x, [[0, 0], [gap, 0], [0, 0]])
            y = tf.nn.conv1d(
                padded, variable(f"conv_{gap}/w", 2, 3, 5), 1, "VALID", dilations=gap
            )
            x = x + tf.nn.conv1d(
                tf.tanh(y), variable(f"conv_{gap + 50}/w", 1, 5, 3), 1, "VALID"
            )
        return x

    net = compare(build, normal(2, 21, 3), shapes=[(None, None, 3)])
    assert net.source.count("F.pad(") == 1 and "dilation=16" in net.source


@pytest.mark.parametrize(
    "scopes, names",
    [
        ("enc_1 mid_1 dec_1", "enc mid dec"),
        ("conv_1_1 conv_1_2 conv_2_2", "conv_1_1 conv_1_2 conv_2_2"),
        ("UpConv_0/up_conv1 UpConv_1/up_conv2 out", "up_conv1 up_conv2 out"),
        (
            "UpConv_0/up_conv1 UpConv_1/up_conv1 out",
            "up_conv_0_up_conv1 up_conv_1_up_conv1 out",
        ),
        ("PReLU1 ReLUGate Cast_1", "prelu1 relu_gate fc"),
    ],
)
def test_names_keep_what_tells_layers_apart(scopes, names):
    def build(x):
        for scope in scopes.split():
            x = tf.tanh(dense(x, scope, 5))
        return x

    assert layer_paths(compare(build, normal(2, 5))) == names.split()


def test_a_first_block_with_no_number_joins_its_series():
    def build(x):
        for scope in ("mixer", "mixer_1", "mixer_2", "mixer_3"):
            x = x + dense(tf.tanh(dense(x, f"{scope}/up", 9)), f"{scope}/down", 5)
        return dense(x, "logits", 2)

    assert len(compare(build, normal(2, 5)).model.mixer) == 4


def convolved(x, name, channels, size=3, **options):
    weight = variable(f"{name}/kernel", size, size, x.shape[-1], channels)
    return tf.nn.conv2d(x, weight, 1, "SAME", **options)


def test_padding_follows_from_the_dilation_and_the_kernel():
    def build(x):
        for index, (size, gap) in enumerate([(3, 1), (3, 2), (5, 2), (5, 3)]):
            y = convolved(x, f"b{index}/a", 4, size, dilations=gap)
            x = x + convolved(tf.tanh(y), f"b{index}/b", 3, 1)
        return x

    assert "padding=dilation * (kernel_size // 2)" in compare(build, IMAGE).source


def test_the_heads_of_a_detector_are_one_class():
    def build(x):
        boxes = []
        for level in range(6):
            x = convolved(x, f"conv2d_{level}", 5)[:, :, 1:]
            y = tf.nn.relu(convolved(x, f"loc_{level}/hidden", 6))
            y = tf.nn.relu(convolved(y, f"loc_{level}/hidden2", 7))
            y = convolved(y, f"loc_{level}/out", 8)
            boxes.append(tf.reshape(y, [tf.shape(y)[0], -1, 4]))
        return tf.concat(boxes, 1)

    net = compare(build, IMAGE, shapes=[(None, 6, 10, 3)])
    assert net.source.count("permute(0, 2, 3, 1)") == 1


def test_patches_are_transposed_once_before_dense_layers():
    def build(x):
        x = tf.reshape(convolved(x, "patches", 5), [-1, 60, 5])
        x += variable("positions", 70, 5)[:60][None]
        for index in range(3):
            x = x + dense(tf.tanh(dense(x, f"b{index}/up", 9)), f"b{index}/down", 5)
        return tf.squeeze(tf.reduce_mean(x, 1, keepdims=True), 1)

    source = compare(build, IMAGE).source
    assert source.count("transpose(") == 1
    assert "squeeze" not in source and "keepdim" not in source
