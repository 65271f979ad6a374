"""The stages of a conversion, in their order."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.emit.grouping import organise
from tf2torch.emit.lowering import lower
from tf2torch.emit.steps import Body
from tf2torch.frontend.build import Lifted, choose_subject, lift
from tf2torch.frontend.refusals import refusal
from tf2torch.ir.check import check_graph
from tf2torch.ir.op import Order
from tf2torch.options import Options
from tf2torch.passes.io_layout import io_orders
from tf2torch.passes.layout import lay_out
from tf2torch.passes.weights import fold_constants, keep_state, tie_weights
from tf2torch.patterns.stages import fold_patterns
from tf2torch.sources.model import TfModel


@dataclass(frozen=True)
class Translation:
    lifted: Lifted  # its graph is now folded and laid out
    modes: str  # which the file holds: "both", "training" or "inference"
    input_orders: list[Order]
    output_orders: list[Order]
    body: Body


def translate(model: TfModel, options: Options) -> Translation:
    subject = choose_subject(model, options)
    lifted = lift(subject)
    graph = lifted.graph
    if lifted.problems and not options.allow_unsupported:
        raise refusal(graph, lifted.problems)

    modes = fold_patterns(graph, subject.endpoints.has_switch)
    for simplify in (keep_state, fold_constants):
        simplify(graph)
        check_graph(graph)
    input_orders, output_orders = io_orders(graph, options.io_layout)
    lay_out(graph, input_orders, output_orders)
    tie_weights(graph)
    check_graph(graph)

    body = lower(graph)
    organise(body, options.flat)
    return Translation(lifted, modes, input_orders, output_orders, body)
