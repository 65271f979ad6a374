import dataclasses
import json
import re

import pytest
import tensorflow as tf
from harness import tf1
from projects import dense, save

import tf2torch
from tf2torch.contracts.verification import Comparison, Verification
from tf2torch.reporting.figures import error_plot, layer_diagram
from tf2torch.reporting.html_report import html_report
from tf2torch.reporting.json_report import json_report
from tf2torch.reporting.summary import conversion_summary


def residual():
    x = tf.tanh(dense(tf1.placeholder(tf.float32, [None, 5], name="x"), "stem", 4))
    tf.identity(dense(x + tf.tanh(dense(x, "branch", 4)), "head", 3), name="out")


@pytest.fixture(scope="module")
def conversion(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    converted = tf2torch.convert(
        save(folder, residual), folder / "net.py", outputs=["out"]
    )
    return dataclasses.replace(converted, differences=["Rounding <differs>."])


def test_the_summary_is_short_and_ends_with_the_verdict(conversion):
    lines = conversion_summary(conversion).splitlines()
    assert len(lines) < 20
    assert "  class Net: 3 layers, 48 trainable values" in lines
    assert "  x  float32  [N, 5]  x:0" in lines
    assert "  - Rounding <differs>." in lines
    verdict = lines.index("Result: verified against TensorFlow")
    assert re.fullmatch(
        r"  3 layers +(error \d\.\de-0[6-9] at most|equal)", lines[verdict + 2]
    )


@pytest.mark.parametrize("render", [conversion_summary, html_report])
@pytest.mark.parametrize(
    ("verification", "reason"),
    [(None, "--no-verify"), (Verification("not verified", "no input"), "no input")],
)
def test_an_unverified_conversion_says_why(conversion, render, verification, reason):
    text = render(dataclasses.replace(conversion, verification=verification))
    assert "not verified" in text.lower() and reason in text


def test_the_json_report_has_ports_weights_figures_and_differences(conversion):
    report = json.loads(json_report(conversion))
    assert report["format_version"] == 1 and report["training_inputs"] == []
    port = report["inputs"][0]
    assert (port["name"], port["tensor"], port["permutation"]) == ("x", "x:0", None)
    assert [weight["sources"] for weight in report["weights"]] == [
        ["stem"],
        ["branch"],
        ["head"],
    ]
    assert report["differences"] == ["Rounding <differs>."]
    assert len(report["verification"]["comparisons"]) == 4


def test_the_page_is_self_contained_and_complete(conversion):
    page = html_report(conversion)
    assert not re.search(r"\b(src|href)=|url\(|@import|<script", page)
    assert "Rounding &lt;differs&gt;." in page
    assert all(weight.key in page for weight in conversion.weights)
    errors, diagram = re.findall(r"<svg.*?</svg>", page, re.DOTALL)
    assert (errors.count("<circle"), errors.count("<rect")) == (3, 1)
    assert (diagram.count("<circle"), diagram.count("<path")) == (4, 4)


def test_a_skip_connection_has_a_lane_of_its_own(conversion):
    image, stem, branch, head = (x for x, _ in layer_diagram(conversion).dots)
    assert image == stem == head != branch


def test_errors_are_plotted_on_a_clipped_logarithmic_scale():
    errors = [0.0, 1e-6, 1e-3, 50.0, None]
    plot = error_plot([Comparison("layer", "a", "a:0", e, 1e-4, True) for e in errors])
    assert [mark.y for mark in plot.marks] == [180, 120, 60, 0, 0]
