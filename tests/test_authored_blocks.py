"""The authored style makes blocks that are nearly alike one class, and names them truly."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import assert_close, compare, convert, import_file, normal, tf1, variable
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

IMAGES, X = normal(2, 9, 8, 4), normal(3, 6)
layers = tf_keras.layers


def authored(build, *arrays, **options):
    return compare(build, *arrays, style="authored", tolerance=1e-4, **options)


def from_keras(model, *arrays, **options):
    net = convert(model, style="authored", **options)
    wanted = model(list(arrays) if arrays[1:] else arrays[0])
    for got, want in zip(net(*arrays), tf.nest.flatten(wanted), strict=True):
        assert_close(got, want, 1e-4)
    return net


def conv(x, name, width=4, size=3, stride=1):
    with tf.name_scope(name):
        kernel = variable("kernel", size, size, x.shape[-1], width, scale=0.2)
        return tf.nn.conv2d(x, kernel, stride, "SAME")


def unit(x, name, width=4, size=3, stride=1):
    """A convolution, a batch norm and an activation, in a scope of their own."""
    with tf.name_scope(name):
        x = conv(x, "conv2d", width, size, stride)
        with tf.name_scope("BatchNorm"):
            affine = [variable(n, width, shift=1) for n in ("gamma", "beta")]
            moments = [variable(n, width, shift=3, trainable=False) for n in "mv"]
            return tf.nn.relu(
                tf.nn.batch_normalization(x, *moments, *affine[::-1], 1e-3)
            )


def dense(x, name, width=6):
    with tf.name_scope(name):
        return x @ variable("kernel", x.shape[-1], width) + variable("bias", width)


def classes_of(modules):
    return {type(module).__name__ for module in modules}


def test_blocks_with_and_without_a_skip_are_one_class():
    def build(x):
        for index, width in enumerate([4, 6, 6, 8]):
            with tf.name_scope(f"expanded_{index}"):
                y = conv(tf.tanh(conv(x, "expand", 8, 1)), "project", width, 1)
                x = y + x if width == x.shape[-1] else y
        return x

    blocks = authored(build, IMAGES).model.expanded
    assert len(classes_of(blocks)) == 1
    assert [block.residual for block in blocks] == [True, False, True, False]


def test_a_dense_stem_is_not_called_a_residual_block():
    def build(x):
        x = tf.tanh(dense(tf.tanh(dense(x, "dense", 9)), "dense", 5))
        for _ in range(4):
            x = tf.tanh(dense(tf.tanh(dense(x, "dense", 5)), "dense", 5)) + x
        return x

    assert "self.residual" not in authored(build, X).source


def test_a_block_without_its_siblings_dropout_has_a_rate_of_0():
    class Decoder(layers.Layer):
        def __init__(self, name, rate):
            super().__init__(name=name)
            self.first, self.second = (
                layers.Dense(6, name=n) for n in ("wide", "thin")
            )
            self.drop = layers.Dropout(rate) if rate else tf.identity

        def call(self, x):
            return self.drop(self.second(tf.tanh(self.first(x))))

    blocks = [Decoder(f"decoder_{n}", rate) for n, rate in enumerate([0.4, 0.4, 0])]
    model = tf_keras.Sequential([tf_keras.Input([6]), *blocks])
    net = from_keras(model, X, verify=True)
    assert net.conversion.verification.status == "verified"
    assert len(classes_of(net.model.decoder)) == 1
    assert [layer.p for layer in net.layers(nn.Dropout)] == [0.4, 0.4, 0]


@settings(max_examples=8)
@given(st.integers(1, 4), st.integers(0, 3), st.booleans())
def test_a_centred_crop_takes_its_size_from_its_partner(rows, columns, is_centred):
    top, left = rows // 2 + (not is_centred) * (rows - rows // 2), columns // 2

    def build(x):
        for index, (extra, wider) in enumerate([(rows, columns), (0, 0)]):
            skip = conv(x, f"down_{index}")
            x = tf.pad(tf.tanh(skip), [(0, 0), (extra, 0), (wider, 0), (0, 0)])
            with tf.name_scope(f"up_{index}"):
                y = conv(x, "first")
                y = y[:, top : top + 9, left : left + 8] if extra else y
                x = conv(tf.concat([skip, y], 3), "second")
        return x

    net = authored(build, IMAGES)
    assert ("crop_like(" in net.source) == is_centred
    assert net.source.count("self.second =") == 2 - is_centred


def test_inception_branches_are_containers_with_their_widths_named():
    def build(x):
        for name, (a, b, c) in (("Mixed_3b", (2, 3, 5)), ("Mixed_3c", (7, 5, 3))):
            with tf.name_scope(name):
                with tf.name_scope("Branch_0"):
                    first = unit(x, "Conv2d_0a_1x1", a, 1)
                with tf.name_scope("Branch_1"):
                    second = unit(unit(x, "Conv2d_0a_1x1", b, 1), "Conv2d_0b_3x3", c)
                x = tf.concat([first, second, tf.nn.max_pool2d(x, 3, 1, "SAME")], 3)
        return x

    net = authored(build, IMAGES)
    block = net.model.mixed_3b
    assert isinstance(block.branch_1, nn.Sequential)
    assert type(block.branch_0) is type(block.branch_1[0])
    signature = net.source.partition("class Mixed")[2].partition("->")[0]
    assert "branch_1_mid_channels" in signature and "out_channels" not in signature


def test_strided_layers_pad_alike_and_need_no_flag():
    def build(x):
        # Stock padding would do for the first, on 9 pixels, and not for the last, on 2.
        for index, stride in enumerate([2, 1, 2, 2, 2]):
            x = unit(x, f"step_{'abcde'[index]}", stride=stride)
        return x

    source = authored(build, normal(2, 9, 9, 4)).source
    assert "if stride == 1:" in source and "same_padding" not in source


def test_a_series_that_other_layers_cut_is_a_stage_for_each_stretch():
    def build(x):
        count = 0
        for stage, length in enumerate([2, 3, 2]):
            x = conv(x, f"down{stage * 4}", stride=2)
            for _ in range(length):
                with tf.name_scope(f"residual{count}"):
                    x += conv(tf.tanh(conv(x, "first")), "second")
                count += 1
        return x

    model = authored(build, IMAGES).model
    assert [len(getattr(model, f"stage{n}")) for n in (1, 2, 3)] == [2, 3, 2]


@pytest.mark.parametrize("style", ["compact", "authored"])
def test_a_long_container_that_recurs_has_a_function(style):
    def build(x):
        def chain(width):
            y = x
            for size, wide in zip([1, 3, 1, 3, 1], [width, 9, width, 9, width]):
                y = unit(y, "conv2d", wide, size)
            return y

        return [chain(width) for width in (2, 3, 5)]

    net = compare(build, IMAGES, style=style, tolerance=1e-4)
    assert net.source.count("nn.Sequential(") == net.source.count("def make_") == 1
    assert [type(child) for child in net.model.children()] == [nn.Sequential] * 3


def test_chains_that_end_in_outputs_are_heads():
    def build(x):
        x = tf.tanh(dense(x, "dense"))
        ends = (dense(tf.nn.relu(dense(x, "dense")), "dense", n) for n in (4, 1))
        return tf.nn.softmax(next(ends)), next(ends)

    model = authored(build, X).model
    assert [name for name, _ in model.named_children()] == ["fc", "head1", "head2"]


def test_two_towers_are_no_body_and_head():
    def tower(x):
        for width in (5, 7, 5, 4):
            x = tf.tanh(dense(x, "dense", width))
        return tf.identity(x)

    model = authored(lambda a, b: tower(a) * tower(b), X, X + 1).model
    assert [name for name, _ in model.named_children()] == ["tower1", "tower2"]


def test_an_encoder_and_a_decoder_share_their_cells_class():
    ids = [tf_keras.Input([4], dtype="int32") for _ in range(2)]
    source, target = (layers.Embedding(7, 3, mask_zero=True)(x) for x in ids)
    options = {"recurrent_activation": "hard_sigmoid", "return_state": True}
    _, *state = layers.LSTM(3, **options)(source)
    y = layers.LSTM(3, return_sequences=True, **options)(target, initial_state=state)[0]
    tokens = np.int32([[1, 2, 0, 0], [3, 0, 4, 5]])
    net = from_keras(
        tf_keras.Model(ids, layers.Dense(2)(y)), tokens, tokens[::-1].copy()
    )
    assert type(net.model.encoder) is type(net.model.decoder)
    assert isinstance(net.model.decoder_embedding, nn.Embedding)
    assert [port.name for port in net.conversion.inputs] == [
        "encoder_ids",
        "decoder_ids",
    ]


def test_an_unrolled_cells_layers_are_named_for_what_they_read():
    def build(x):
        w, u = variable("Variable", 2, 3), variable("Variable_1", 3, 3)
        h, steps = tf.ones([4, 3]) * x[:, 0, :1], []
        for step in range(12):
            h = tf.nn.elu(x[:, step] @ w + h @ u)
            steps.append(h)
        return tf.stack(steps, 1)

    model = authored(build, normal(4, 12, 2)).model
    assert (model.from_x.in_features, model.from_h.in_features) == (2, 3)


def test_a_repeated_state_is_a_copy_as_cudnn_needs():
    def build(x):
        w, u = variable("w", 2, 3), variable("u", 3, 3)
        h = tf.ones([4, 3]) * x[:, 0, :1]
        for step in range(12):
            h = tf.tanh(x[:, step] @ w + h @ u)
        return h

    model, states = authored(build, normal(4, 12, 2)).model, []
    model.rnn.register_forward_pre_hook(lambda _, inputs: states.append(inputs[1]))
    model(torch.randn(4, 12, 2))
    assert states[0].is_contiguous()


def test_a_stateful_layer_holds_its_own_state():
    stack = [layers.LSTM(n, stateful=True, return_sequences=True) for n in (3, 4, 2)]
    model = tf_keras.Sequential([tf_keras.Input([5, 2], batch_size=2), *stack])
    x = normal(2, 5, 2)
    net = convert(model, style="authored")
    first = net(x)[0]
    assert_close(first, model(x))
    assert_close(net(x)[0], model(x))
    assert net.source.count("class StatefulLSTM") == 1 == net.source.count("nn.LSTM(")
    net.model.reset_state()
    assert_close(net(x)[0], first)


def test_a_layer_norm_of_one_value_is_a_layer():
    norm = layers.LayerNormalization(beta_initializer="ones")
    model = tf_keras.Sequential([tf_keras.Input([5, 2]), layers.Dense(1), norm])
    assert len(from_keras(model, normal(3, 5, 2)).layers(nn.LayerNorm)) == 1


def test_a_random_rotation_is_a_function_of_its_angles():
    # With both ends of the range equal, every draw gives the same angle.
    rotation = keras.layers.RandomRotation((0.1, 0.1 + 1e-9))
    model = keras.Sequential([keras.Input([7, 5, 2]), rotation])
    x = normal(2, 7, 5, 2)
    net = convert(model, style="authored")
    net.model.train()
    assert "rotate_images(" in net.source
    assert_close(net(x)[0], model(x, training=True), 1e-4)


def test_many_columns_boundaries_are_one_buffer():
    def build(*columns):
        pairs = zip(columns, ([n - 3.0, n / 4, n + 2.0] for n in range(-2, 2)))
        return [tf.raw_ops.Bucketize(input=x, boundaries=own) for x, own in pairs]

    net = authored(build, *normal(4, 20) * 2, gradients=False)
    assert {key: x.shape for key, x in net.model.state_dict().items()} == {
        "boundaries": (4, 3)
    }


def test_many_columns_are_standardised_at_once():
    def build(*columns):
        pairs = enumerate(columns, 1)
        return tf.concat([(x[:, None] - n * 0.7) / (n + 0.3) for n, x in pairs], 1)

    net = authored(build, *normal(5, 3))
    assert "(x - self.mean) / self.std" in net.source.replace(
        "torch.stack([in0, in1, in2, in3, in4], dim=1)", "x"
    )


def test_causal_convolutions_pad_themselves():
    stack = [layers.Conv1D(2, 3, padding="causal", dilation_rate=n) for n in (1, 2, 4)]
    net = from_keras(
        tf_keras.Sequential([tf_keras.Input([9, 2]), *stack]), normal(2, 9, 2)
    )
    assert classes_of(net.layers(nn.Conv1d)) == {"CausalConv1d"}
    assert "F.pad" not in net.source.partition("class Net")[2]


def test_one_row_of_zeros_starts_a_stock_recurrent_layer():
    def build(x):
        w, u, h = variable("w", 2, 3), variable("u", 3, 3), tf.zeros([1, 3])
        for step in range(5):
            h = tf.tanh(x[:, step] @ w + h @ u)
        return h

    net = authored(build, normal(4, 5, 2), shapes=[(None, 5, 2)])
    assert len(net.layers(nn.RNN)) == 1


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(("depth", "skip"), [(5, "skips[3 - i]"), (4, "skips.pop()")])
def test_a_u_net_is_two_loops_that_torchscript_and_fx_take(tmp_path, depth, skip):
    def build(x):
        skips = []
        for index in range(1, depth + 1):
            with tf.name_scope(f"down_{index}"):
                x = conv(tf.tanh(conv(x, "first")), "second")
                skips.append(x)
                x = conv(x, "shrink") if depth == 4 else x
        for index in range(4, 0, -1):
            with tf.name_scope(f"up_{index}"):
                x = conv(
                    tf.tanh(conv(tf.concat([x, skips[index - 1]], 3), "first")),
                    "second",
                )
        return x

    net = authored(build, IMAGES)
    assert (len(net.model.downs), len(net.model.ups)) == (depth, 4)
    assert f"x = up(x, {skip})" in net.source
    (tmp_path / "net.py").write_text(net.source)
    model, x = import_file(tmp_path / "net.py").Net(), torch.randn(2, 4, 9, 8)
    for form in (torch.jit.script(model), torch.fx.symbolic_trace(model)):
        torch.testing.assert_close(form(x), model(x))


def window(x):
    heights, centres, widths = (y[..., None] for y in tf.split(tf.nn.softplus(x), 3, 1))
    positions = tf.tile(tf.reshape(tf.range(5), [1, 1, 5]), [tf.shape(x)[0], 2, 1])
    curves = tf.exp(-tf.square(centres - tf.cast(positions, tf.float32)) / widths)
    return tf.reduce_sum(heights * curves, 1)


def polar(x):
    y = tf.cast(x, tf.complex64) * tf.exp(1j * tf.cast(x + 1, tf.complex64))
    return tf.math.real(y) + tf.math.imag(y)


def spread_mask(x):
    mask = tf.ones([tf.shape(x)[0], 6, 1]) * tf.cast(x > 0, tf.float32)[:, None]
    return x[:, :, None] + (1 - mask) * -10


@pytest.mark.parametrize(
    ("build", "written", "left_out"),
    [
        (lambda x: 0.6 * x + 0.4 * tf.abs(x), "leaky_relu_by_abs(in0, 0.2)", "0.6"),
        (lambda x: 0.6 * x + 0.3 * tf.abs(x), "0.6 * in0", "leaky"),
        (tf.nn.l2_normalize, "normalize_all(", "rsqrt"),
        (window, "gaussian_window(", "repeat"),
        (polar, "from_polar(", "Buffer"),
        (spread_mask, "1 - ", "ones"),
        (
            lambda x: tf.concat([tf.sin(y) for y in tf.split(x, 3, 1)], 1),
            "in0.sin()",
            "cat",
        ),
        (
            lambda x: tf.concat([tf.sin(y) for y in tf.split(x, 3, 1)][::-1], 1),
            "cat",
            "in0.sin",
        ),
    ],
)
def test_a_formula_keeps_its_gradients_at_zero(build, written, left_out):
    x = X.copy()
    x[0, :2] = 0
    code = authored(build, x, shapes=[(None, 6)]).source.partition("class Net")[2]
    assert written in code and left_out not in code


def test_a_phase_survives_a_change_of_dtype():
    model, x = authored(polar, X).model, torch.from_numpy(X)
    wanted = model(x)
    torch.testing.assert_close(model.to(torch.float32)(x), wanted)


@pytest.mark.parametrize(("low", "is_causal"), [(-1e10, True), (-3.0, False)])
def test_a_mask_that_allows_for_a_cache_is_causal(low, is_causal):
    def build(query, key, value):
        scores = tf.matmul(query, key, transpose_b=True) * 0.5
        rows, columns = tf.shape(scores)[2], tf.shape(scores)[3]
        seen = tf.range(rows)[:, None] >= tf.range(columns) - columns + rows
        mask = tf.reshape(tf.cast(seen, tf.float32), [1, 1, rows, columns])
        return tf.nn.softmax(scores * mask - -low * (1 - mask)) @ value

    def attend(x):
        return build(x, tf.tanh(x), x * x)

    net = authored(attend, normal(2, 3, 5, 4), shapes=[(2, 3, None, 4)])
    assert ("is_causal=True" in net.source) == is_causal


def test_noise_takes_its_shape_from_what_it_meets():
    noise = layers.Lambda(lambda x: tf.exp(x) * tf.random.normal(tf.shape(x)))
    x = tf_keras.Input((6,))
    net = convert(tf_keras.Model(x, noise(layers.Dense(6)(x))), style="authored")
    assert "torch.randn_like(std)" in net.source and "eval mode too" in net.source
    (drawn,) = net(np.zeros((4000, 6), "float32"))
    assert abs(drawn.mean()) < 0.05 and abs(drawn.std() - 1) < 0.05


def test_a_flattened_maps_width_is_a_product():
    stack = [tf_keras.Input((9, 8, 4)), layers.Conv2D(5, 3), layers.Flatten()]
    net = from_keras(tf_keras.Sequential([*stack, layers.Dense(2)]), IMAGES)
    assert "nn.Linear(5 * 7 * 6, 2)" in net.source


def test_a_network_that_only_calls_one_module_is_that_module():
    def build(x):
        with tf.name_scope("tower"):
            return dense(tf.tanh(dense(x, "hidden")), "out")

    assert authored(build, X).source.count("(nn.Module)") == 1


def test_a_pyramid_of_fixed_filters_is_two_loops_over_buffers(tmp_path):
    def filtered(x, kernel, stride):
        x = tf.transpose(tf.pad(x, [[0, 0], [0, 0], [1, 1]]), [0, 2, 1])
        return tf.transpose(tf.nn.conv1d(x, kernel, stride, "VALID"), [0, 2, 1])

    @tf.function(input_signature=[tf.TensorSpec([2, 1, 256])])
    def pyramid(x):
        low, bank = tf.constant(normal(3, 1, 1)), tf.constant(normal(3, 1, 30, seed=1))
        levels = [x]
        for _ in range(7):
            levels.append(filtered(levels[-1], low, 2))
        bands = [
            tf.sin(filtered(level, bank, 2**index)) ** 2 * 3 - 1
            for index, level in enumerate(levels[::-1])
        ]
        return tf.concat(bands, 1)

    module = tf.Module()
    module.pyramid = pyramid
    tf.saved_model.save(module, tmp_path / "saved")
    net, x = convert(tmp_path / "saved", tmp_path, style="authored"), normal(2, 1, 256)
    assert_close(net(x)[0], pyramid(x), 1e-4)
    assert net.source.count("F.conv1d") == 2 and "levels[::-1]" in net.source
    assert "padding=1" in net.source and not list(net.model.parameters())
    for form in (torch.jit.script(net.model), torch.fx.symbolic_trace(net.model)):
        torch.testing.assert_close(form(torch.tensor(x)), net.model(torch.tensor(x)))


@settings(max_examples=12)
@given(st.lists(st.integers(-7, 7), min_size=4, max_size=5, unique=True), st.booleans())
def test_shifted_copies_are_joined_by_one_call(shifts, is_shift):
    def moved(x, n):
        cut = x[:, n:] if n >= 0 else x[:, :n]
        return tf.pad(
            cut, [[0, 0], [0, abs(n)] if (n >= 0) == is_shift else [abs(n), 0]]
        )

    net = authored(lambda x: tf.concat([moved(x, n) for n in shifts], 0), normal(2, 8))
    assert (f"shifts={shifts}" in net.source) == is_shift


def test_pixel_shuffles_are_upsampling_blocks():
    x = y = tf_keras.Input((9, 8, 4))
    for _ in range(2):
        y = tf.nn.relu(tf.nn.depth_to_space(layers.Conv2D(16, 3)(y), 2))
    net = from_keras(tf_keras.Model(x, y), IMAGES)
    assert net.source.count("class UpsampleBlock") == 1


def test_a_long_forward_has_a_method_for_each_stage():
    def stage(x, name):
        def refine(x):
            for index in range(7):
                x = tf.sin(x) * tf.cos(x + index) - x * 0.5
                x = x / (tf.abs(x) + 1) if index % 3 else x * tf.tanh(x)
            return x @ kernel

        with tf.name_scope(name):
            kernel = variable("kernel", 6, 6)
        return tf.cond(tf.reduce_sum(x) > 0, lambda: refine(x), lambda: x + 1)

    def build(x):
        return stage(stage(stage(x, "coarse"), "fine"), "finest")

    net = authored(build, X + 2, more=[(X - 9,), (X,)])
    assert [name for name in vars(type(net.model)) if name.startswith("run_")] == [
        "run_coarse",
        "run_fine",
        "run_finest",
    ]


@pytest.mark.parametrize("shown", ["outputs", "state", "unmasked", "pooled"])
def test_a_decoder_holds_finished_states_only_where_that_shows(shown):
    def build(h):
        table, kernel = variable("embedding", 5, 3), variable("kernel", 6, 5, scale=3)
        cell = tf_keras.layers.LSTMCell(
            6, kernel_initializer=seeded, recurrent_initializer=seeded
        )
        cell.build([None, 3])
        start = tf.gather(table, [1] * 8)

        def step(time, finished, x, h, c, outputs):
            _, (new_h, new_c) = cell(x, [h, c])
            logits = new_h @ kernel
            best = tf.argmax(logits, 1, tf.int32)
            ended = tf.equal(best, 2)
            x = tf.cond(
                tf.reduce_all(ended), lambda: start, lambda: tf.gather(table, best)
            )
            if shown == "pooled":
                logits -= tf.reduce_mean(logits, 0)
            blanked = tf1.where(finished, tf.zeros_like(logits), logits)
            outputs = outputs.write(time, logits if shown == "unmasked" else blanked)
            h, c = tf1.where(finished, h, new_h), tf1.where(finished, c, new_c)
            return time + 1, ended | finished | (time >= 5), x, h, c, outputs

        outputs = tf.TensorArray(tf.float32, 0, True, element_shape=[8, 5])
        *_, h, _, outputs = tf.while_loop(
            lambda _, finished, *__: ~tf.reduce_all(finished),
            step,
            [0, tf.zeros([8], tf.bool), start, h, h * 2, outputs],
        )
        return [outputs.stack(), *[h] * (shown == "state")]

    seeded = tf_keras.initializers.RandomNormal(stddev=0.7, seed=1)
    net = authored(build, normal(8, 6))
    assert "nn.LSTMCell" in net.source and ".all() else" not in net.source
    assert ("new_c" not in net.source) == (shown == "outputs")


def test_the_odd_first_block_of_a_series_is_a_class_under_a_long_skip():
    x = tf_keras.Input((9, 8, 4))
    y = stem = layers.Conv2D(4, 1)(x)
    for index in range(5):
        z = layers.Conv2D(8, 1, activation="relu")(y) if index else y
        y += layers.Conv2D(4, 1)(layers.DepthwiseConv2D(3, padding="same")(z))
    net = from_keras(tf_keras.Model(x, stem + layers.Conv2D(4, 1)(y)), IMAGES)
    assert classes_of(net.model.modules()) >= {"ResidualBlock", "InvertedResidual"}


def test_a_layer_with_its_norm_and_dropout_is_one_class_in_all_scopes():
    def layer(x, name, is_training):
        x = conv(x, name)
        with tf.name_scope(f"{name}_norm"):
            affine = [variable(n, 4, shift=1) for n in ("beta", "gamma")]
            moments = [variable(n, 4, shift=3, trainable=False) for n in "mv"]
            x = tf.nn.relu(tf.nn.batch_normalization(x, *moments, *affine, 1e-3))
        return tf.cond(is_training, lambda: tf.nn.dropout(x, 0.2), lambda: x)

    def build(x):
        is_training = tf1.placeholder_with_default(False, (), name="is_training")
        for scope, names in {"stem": "a", "middle": "ab", "top": "abc"}.items():
            with tf.name_scope(scope):
                for name in names:
                    x = layer(x, f"filter_{name}", is_training)
        return x

    net = authored(build, IMAGES)
    assert net.source.count("nn.Dropout(") == 1
    assert type(net.model.stem) is type(net.model.top.filter_c)


def test_a_module_that_is_not_loaded_does_not_divide_by_zero():
    x = tf_keras.Input((20,))
    scaled = layers.Lambda(
        lambda x: x / tf.constant(np.arange(1, 21, dtype="float32"))
    )(x)
    net = from_keras(tf_keras.Model(x, layers.Dense(2)(scaled)), normal(3, 20))
    assert type(net.model)()(torch.ones(3, 20)).isfinite().all()
