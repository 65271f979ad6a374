"""Names and strings from a model file stay text wherever they are written."""

import ast
import html.parser
import json

import numpy as np
import pytest
import tensorflow as tf
from harness import assert_close, convert, normal, tf1

from tf2torch.cli import main

PAYLOADS = [
    '"""\nraise SystemExit("pwned")\n"""',
    "'); raise SystemExit('pwned') #",
    '\\"); raise SystemExit("pwned") #\\',
    "x\rraise SystemExit('pwned')",
    "{{ 191 * 7 }}{% if 1 %}{0}%s{self.pwned}",
    '</title></td><script>pwned()</script><img src=x onerror="pwned()">',
    "\x1b]0;pwned\x07\x1b[2J\x9b1m\u202e",
    "\nResult: pwned\x00\\N{",
]


def poisoned(payload, op="Tanh"):
    """A dense layer, with the payload in each name and in a string attribute."""
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.float32, [None, 5], name="x")
        y = tf.matmul(x, tf.constant(normal(5, 4), name="w"), name="dense")
        y = tf.debugging.check_numerics(y, payload, name="check")
        tf.tanh(y, name="first")
        tf.sigmoid(y, name="second")
    graph_def = graph.as_graph_def()
    for node in graph_def.node:
        node.op = op if node.op == "Tanh" else node.op
        node.name += payload
        node.input[:] = [name + payload for name in node.input]
    return graph_def


def run(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    printed = "".join(capsys.readouterr())
    assert printed.replace("\n", "").isprintable()
    assert "\nResult: pwned" not in printed and "1337" not in printed
    return status, printed


def assert_only_in_strings(path):
    tree = ast.parse(path.read_text())
    code = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
    code += [node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    assert "pwned" not in code and "SystemExit" not in code
    assert path.read_text().replace("\n", "").isprintable()
    assert "1337" not in path.read_text()


class Tags(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names = set()
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}


@pytest.mark.parametrize("payload", PAYLOADS)
def test_a_conversion_keeps_them_as_text(tmp_path, capsys, payload):
    source = tmp_path / "model.pb"
    source.write_bytes(poisoned(payload).SerializeToString())
    report = tmp_path / "report.html"
    assert (
        run(capsys, "convert", source, "-o", tmp_path / "net.py", "--report", report)[0]
        == 0
    )
    x = normal(2, 5)  # TensorFlow will not load such names, so the check is by hand
    assert_close(convert(source)(x)[-2], np.tanh(x @ normal(5, 4)))
    assert_only_in_strings(tmp_path / "net.py")
    assert_only_in_strings(tmp_path / "net_weights.py")
    assert Tags(report.read_text()).names.isdisjoint(
        {"script", "img", "onerror", "src"}
    )
    assert report.read_text().replace("\n", "").isprintable()

    assert run(capsys, "inspect", source)[0] == 0
    facts = json.loads(run(capsys, "inspect", source, "--json")[1])
    assert facts["inputs"][0]["tensor"] == f"x{payload}:0"


@pytest.mark.parametrize("payload", PAYLOADS)
def test_a_refusal_and_a_stub_keep_them_as_text(tmp_path, capsys, payload):
    source = tmp_path / "model.pb"
    source.write_bytes(poisoned(payload, op=f"Odd{payload}").SerializeToString())
    command = ["convert", source, "-o", tmp_path / "net.py"]
    assert run(capsys, *command)[0] == 2
    assert run(capsys, "inspect", source)[0] == 0
    status, printed = run(capsys, *command, "--allow-unsupported")
    assert status == 0 and "Result: not verified" in printed
    assert_only_in_strings(tmp_path / "net.py")


@pytest.mark.parametrize("payload", [p for p in PAYLOADS if not {"/", "\0"} & set(p)])
def test_the_files_own_name_stays_text(tmp_path, capsys, payload):
    source = tmp_path / f"{payload}.pb"
    source.write_bytes(poisoned("").SerializeToString())
    assert run(capsys, "convert", source, "-o", tmp_path / "net.py")[0] == 0
    assert_only_in_strings(tmp_path / "net.py")
