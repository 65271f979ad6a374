"""The report for people: one page that loads nothing and runs nothing."""

import math
from importlib import resources

import jinja2

from tf2torch.contracts.results import Conversion
from tf2torch.reporting import figures, summary
from tf2torch.reporting.terminal import one_line


def render_page(template: str, **facts: object) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
    environment.filters.update(
        shape=summary.shape_text,
        torch_shape=summary.torch_shape,
        error=summary.error_text,
        thousands="{:,}".format,
    )
    page = resources.files("tf2torch.templates") / template
    return environment.from_string(page.read_text("utf-8")).render(**facts)


def html_report(conversion: Conversion) -> str:
    verification = conversion.verification
    layers = verification.layers if verification else []
    outputs = verification.outputs if verification else []
    return render_page(
        "report.html.jinja",
        conversion=conversion,
        verification=verification,
        checked=summary.checked(verification) if verification else [],
        trainable=sum(math.prod(w.shape) for w in conversion.weights if w.trainable),
        diagram=figures.layer_diagram(conversion),
        row_height=figures.ROW_HEIGHT,
        plot=figures.error_plot([*layers, *outputs]),
        compared={(each.name, each.tensor): each for each in layers},
    )
