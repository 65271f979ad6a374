"""The stages of a conversion, in their order."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tf2torch.contracts.errors import Unsupported
from tf2torch.contracts.inspection import Problem
from tf2torch.contracts.options import Options
from tf2torch.features.layer_names import name_after_features
from tf2torch.features.split import Split, split_features
from tf2torch.features.stage import Unliftable
from tf2torch.frontend.advice import refusal
from tf2torch.frontend.argument_order import order_of_call
from tf2torch.frontend.build import Lifted, choose_subject, lift
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.check import check_graph
from tf2torch.ir.debug import show_graph
from tf2torch.ir.graph import Graph
from tf2torch.ir.op import Order
from tf2torch.modules.members import entries
from tf2torch.modules.ports import note_columns, order_by_use, take_ids_as_integers
from tf2torch.modules.stages import build_modules
from tf2torch.modules.steps import Body
from tf2torch.ops.control import Stub
from tf2torch.ops.loops import open_loops
from tf2torch.passes.in_place import work_in_place
from tf2torch.passes.inference import drop_training, setup_lines
from tf2torch.passes.inference_folding import fold_for_inference
from tf2torch.passes.io_layout import io_orders
from tf2torch.passes.layout import lay_out
from tf2torch.passes.weights import fold_constants, keep_state, tie_weights
from tf2torch.patterns.plain import simplify_for_reading
from tf2torch.patterns.stages import fold_patterns
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.traits import EXITS
from tf2torch.training.read.initialisers import read_initialisers
from tf2torch.training.read.plan import plan_training, with_calls
from tf2torch.training.read.steps import Plan
from tf2torch.training.write.resetting import initialisation


@dataclass(frozen=True)
class Translation:
    lifted: Lifted  # its graph is now folded and laid out
    modes: str  # which the file holds: "both", "training" or "inference"
    input_orders: list[Order]
    output_orders: list[Order]
    body: Body
    plan: Plan | None  # for --training
    split: Split | None = None  # for a model with strings, tables or feature columns

    def variable_nodes(self) -> list[str]:
        """The variables that the module's weights are made from."""
        sources = (s for entry in entries(self.body) for s in entry.weight.sources)
        keys = dict.fromkeys(s.arguments[0] for s in sources if s.step == "variable")
        return [self.lifted.variable_nodes[key] for key in keys]


def translate(model: TfModel, options: Options) -> Translation:
    subject = choose_subject(model, options)
    if split := _without_features(subject, options):
        model, options = split.model, split.options
    plan = plan_training(model, options) if options.training else None
    if plan or split:
        subject = plan.subject if plan else choose_subject(model, options)
    lifted = lift(subject)
    graph = lifted.graph
    show_graph(graph, "lifting")
    can_stub = not (lifted.problems and _has_broken_loop(graph))
    if lifted.problems and not (options.allow_unsupported and can_stub):
        raise refusal(lifted, options, can_stub)

    has_new_keys = options.style == "authored" or bool(plan and plan.has_new_keys)
    modes = fold_patterns(graph, subject.endpoints.has_switch, new_keys=has_new_keys)
    show_graph(graph, "patterns")
    if options.style == "authored":
        _take_inputs_as_authored(lifted, options)
    passes = [keep_state, fold_constants]
    if options.for_inference:
        passes = [drop_training, *passes, fold_for_inference]
    if options.style == "authored":
        passes.append(simplify_for_reading)
    for simplify in passes:
        simplify(graph)
        show_graph(graph, simplify.__name__)
        check_graph(graph)
    input_orders, output_orders = io_orders(graph, options.io_layout)
    lay_out(graph, input_orders, output_orders, keeps_heads=options.style == "authored")
    tie_weights(graph)
    work_in_place(graph, options.for_inference)
    show_graph(graph, "layout")
    check_graph(graph)

    body = build_modules(
        graph,
        options.flat,
        options.style,
        model.attribute_paths,
        any(not each.chosen for each in subject.endpoints.candidates),
    )
    if split and (split.vocabularies or split.has_features):
        inputs = lifted.subject.endpoints.inputs
        name_after_features(
            body, [e.key.rpartition("/")[2].removesuffix(":0") for e in inputs]
        )
    plan = plan and with_calls(plan, body)
    if options.for_inference:
        body.setup = setup_lines(graph)
    else:
        known = read_initialisers(model, subject.nodes)
        stored = [entry for entry in entries(body) if not entry.member.is_keyed]
        body.initialisation, assumed = initialisation(stored, known)
        graph.notes.update(dict.fromkeys(assumed))
    return Translation(lifted, modes, input_orders, output_orders, body, plan, split)


def _has_broken_loop(graph: Graph) -> bool:
    """A stub cannot stand for a loop's end."""
    stubs = (node.op for node in graph.nodes() if isinstance(node.op, Stub))
    return bool(open_loops(graph)) or any(stub.op in EXITS for stub in stubs)


def _without_features(subject: Subject, options: Options) -> Split | None:
    try:
        return split_features(subject, options)
    except Unliftable as error:
        problems = error.problems
    except Unsupported as error:
        problems = [
            Problem("The model", str(error), [subject.endpoints.outputs[0].key])
        ]
    if options.allow_unsupported:
        return None
    # The cuts that are advised are those of the graph as it stands.
    raise refusal(replace(lift(subject), problems=problems), options)


def _take_inputs_as_authored(lifted: Lifted, options: Options) -> None:
    graph, model = lifted.graph, lifted.subject.model
    inputs = lifted.subject.endpoints.inputs
    take_ids_as_integers(graph)
    note_columns(graph)
    if model.format == "SavedModel" and not options.inputs:
        order = order_of_call(model, [endpoint.tensor for endpoint in inputs])
        # A dict's keys are sorted, which tells nothing of the author's order.
        if order == sorted(order) and any("mask" in e.key for e in inputs):
            order = order_by_use(graph, [endpoint.key for endpoint in inputs])
        graph.inputs[:] = [graph.inputs[index] for index in order]
        inputs[:] = [inputs[index] for index in order]
