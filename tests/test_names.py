"""Whatever a graph calls things, the module's names are legal and distinct."""

import keyword

import tensorflow as tf
from harness import compare, normal, variable
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tf2torch.modules.names import MODULE_ATTRIBUTES, Namespace, snake_case

AWKWARD = [
    "class",
    "forward",
    "training",
    "x",
    "F",
    "torch",
    "self",
    "1st",
    "a.b",
    "a-b",
    "a_b",
    "A_B",
    "weight",
    "0",
]


@settings(max_examples=200)
@given(st.lists(st.text() | st.sampled_from(AWKWARD)))
def test_any_text_gives_a_new_identifier(texts):
    namespace = Namespace(MODULE_ATTRIBUTES)
    names = [namespace.claim(snake_case(text)) for text in texts]
    assert len(set(names)) == len(names)
    for name in names:
        assert name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
        assert not hasattr(nn.Module(), name)


def test_every_attribute_of_a_module_is_reserved():
    public = {name for name in dir(nn.Module()) if snake_case(name) == name}
    assert public <= MODULE_ATTRIBUTES


def test_camel_case_is_cut_at_its_words():
    names = ["probR", "MobileNet/fc1", "Conv2d_1a_3x3", "HTTPServer", "café"]
    assert list(map(snake_case, names)) == [
        "prob_r",
        "mobile_net_fc1",
        "conv2d_1a_3x3",
        "http_server",
        "cafe",
    ]


@settings(max_examples=10)
@given(st.lists(st.sampled_from(AWKWARD), min_size=2, max_size=6, unique=True))
def test_layers_with_awkward_names_convert(names):
    def build(x):
        results = []
        for name in names:
            x = tf.tanh(x @ variable(f"{name}/kernel", 3, 3))
            results.append(x)
        return tf.add_n(results)

    assert len(compare(build, normal(2, 3), gradients=False).layers(nn.Linear)) == len(
        names
    )
