"""Choose the part of a model to convert, and lift it until its input sizes are settled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.inspection import Problem
from tf2torch.contracts.options import Options
from tf2torch.frontend.batch import keeps_samples_apart
from tf2torch.frontend.constants import Constants
from tf2torch.frontend.endpoints import choose_endpoints
from tf2torch.frontend.input_shapes import input_dtype, input_shape
from tf2torch.frontend.lifter import Lifter, Subject
from tf2torch.frontend.refusals import problems_of
from tf2torch.frontend.variables import optional_updates
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Graph, in_order
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import Dim, Expr, Symbol, substitute
from tf2torch.ops.control import Store, Stub
from tf2torch.ops.loops import prune_loops
from tf2torch.ops.own import with_own_ops
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.tfgraph.traits import DECODERS

MOST_ROUNDS = 4


@dataclass(frozen=True)
class Lifted:
    subject: Subject
    graph: Graph
    problems: list[Problem]
    constants: Constants
    variable_nodes: dict[str, str]  # by key
    forced: list[str]  # the nodes that assign variables on every run
    freed_batch: int | None


def choose_subject(model: TfModel, options: Options) -> Subject:
    roots = None
    if signature := model.signature:
        keyed = signature.inputs, signature.outputs, signature.training_outputs or {}
        roots = [
            Tensor.parse(name).node for tensors in keyed for name in tensors.values()
        ]
    if options.outputs:
        named = {Tensor.parse(name).node for name in options.outputs}
        roots = [*(roots or ()), *(n.name for n in model.graph.node if n.name in named)]
    nodes = flatten(model.graph, roots, keep_rest=bool(options.outputs))
    conds = Conds(nodes)
    endpoints = choose_endpoints(nodes, conds, model.signature, options, model)
    updates = optional_updates(nodes, model, endpoints)
    ops, is_authored = with_own_ops(model.own_ops), options.style == "authored"
    return Subject(
        model, nodes, conds, endpoints, updates, ops, is_authored=is_authored
    )


def lift(subject: Subject) -> Lifted:
    types = declared_types(subject)
    if freed := _with_free_batch(subject, types):
        batch, symbol, free_types = freed
        lifted = lift_with_types(subject, free_types, (batch, symbol))
        if not lifted.problems and keeps_samples_apart(lifted.graph, symbol):
            note = f"The batch size, fixed at {batch} in the file, is free."
            lifted.graph.notes[note] = None
            return lifted
    return lift_with_types(subject, types, None)


def declared_types(subject: Subject) -> list[Type]:
    types = []
    signature, producer = subject.model.signature, subject.model.graph.versions.producer
    for number, endpoint in enumerate(subject.endpoints.inputs, 1):
        shape = endpoint.shape
        if shape is None and signature:
            shape = signature.input_shapes.get(endpoint.key)
        if shape is None:
            shape = input_shape(subject.nodes, endpoint.tensor, producer)
        suffix = "" if number == 1 else str(number)
        is_file = subject.nodes[endpoint.tensor.node].op in DECODERS
        dims = None if shape is None else _with_symbols(shape, suffix, is_file)
        types.append(Type(input_dtype(subject.nodes, endpoint.tensor), dims))
    return types


def _with_symbols(
    shape: Sequence[int | None], suffix: str, is_file: bool
) -> tuple[Dim, ...]:
    letters = {2: "NL", 3: "NLC", 4: "NHWC", 5: "NDHWC"}.get(
        len(shape), "NABCDEFGHIJK" * 22
    )
    if len(shape) in (3, 4) and shape[-1] is None and shape[1] is not None:
        letters = "NCL" if len(shape) == 3 else "NCHW"
    if is_file:  # one image or one recording, and no batch of them
        letters = {1: "L", 2: "LC", 3: "HWC"}.get(len(shape), letters)
    return tuple(
        Symbol(f"{a}{suffix}").expr if n is None else n for a, n in zip(letters, shape)
    )


def lift_with_types(
    subject: Subject, types: list[Type], freed: tuple[int, Dim] | None
) -> Lifted:
    for _ in range(MOST_ROUNDS):
        lifter = Lifter(subject, types, freed)
        graph = lifter.lift_all()
        if not (learnt := _solved(graph, types)):
            break
        types = [
            replace(
                t, shape=t.shape and tuple(_resolved(dim, learnt) for dim in t.shape)
            )
            for t in types
        ]
    for endpoint, value in zip(subject.endpoints.outputs, graph.outputs):
        if value.kind == "list":
            raise Refusal(
                f"{endpoint.key!r} is a list of tensors, and cannot be returned. Name the tensor that stacks it with --outputs."
            )
    _drop_needless_stores(graph)
    prune_loops(graph)
    graph.sweep()
    problems = problems_of(graph, lifter.reasons)
    variables, batch = lifter.variables.node_names, freed[0] if freed else None
    return Lifted(
        subject, graph, problems, lifter.constants, variables, lifter.forced, batch
    )


def _solved(graph: Graph, types: Sequence[Type]) -> dict[Symbol, Dim]:
    """The input sizes that the graph fixes, or makes equal to another."""
    free = {dim.atom for t in types for dim in t.shape or () if isinstance(dim, Expr)}
    learnt: dict[Symbol, Dim] = {}
    for a, b in graph.requirements:
        gap = _resolved(a - b, learnt)
        if not isinstance(gap, Expr):
            continue
        terms = [(m[0], c) for m, c in gap.terms if len(m) == 1 and m[0] in free]
        if not terms:
            continue
        symbol, scale = terms[-1]
        assert isinstance(symbol, Symbol)
        solution = (symbol.expr * scale - gap) // scale
        is_size = solution > 0 if isinstance(solution, int) else solution.atom in free
        if (
            is_size
            and solution != symbol.expr
            and substitute(gap, {symbol: solution}) == 0
        ):
            learnt[symbol] = solution
    return learnt


def _resolved(dim: Dim, learnt: dict[Symbol, Dim]) -> Dim:
    """The size with no solved symbol left in it."""
    passed: list[Symbol] = []
    while isinstance(dim, Expr):
        known = {symbol: learnt[symbol] for symbol in dim.symbols if symbol in learnt}
        if not known:
            break
        passed += known
        dim = substitute(dim, known)
    # Shorten the chains that were followed, so that the next look is quick.
    for symbol in reversed(passed):
        if isinstance(value := learnt[symbol], Expr) and isinstance(value.atom, Symbol):
            learnt[symbol] = learnt.get(value.atom, value)
    return dim


def _with_free_batch(
    subject: Subject, types: Sequence[Type]
) -> tuple[int, Expr, list[Type]] | None:
    leading = {t.shape[0] for t in types if t.shape and len(t.shape) > 1}
    if len(leading) != 1 or any(e.shape is not None for e in subject.endpoints.inputs):
        return None
    (batch,), symbol = leading, Symbol("N").expr
    if not isinstance(batch, int):
        return None
    freed = [
        (
            replace(t, shape=(symbol, *t.shape[1:]))
            if t.shape and t.shape[0] == batch
            else t
        )
        for t in types
    ]
    return batch, symbol, freed


def _drop_needless_stores(graph: Graph) -> None:
    """Drop counters and seeds that nothing reads, and updates that cannot be converted."""
    stores = [(node, node.op) for node in graph.roots if isinstance(node.op, Store)]
    state = [n for n, op in stores if op.variable.dtype in FLOATS and not op.optional]
    needed = in_order([graph.result, *state])
    read = {w.base for node in needed if node.outputs and (w := node.output.weight)}
    stubbed = set()
    for node in graph.nodes():
        if isinstance(node.op, Stub) or any(x.node in stubbed for x in node.inputs):
            stubbed.add(node)
    for node in list(graph.roots):
        if not isinstance(node.op, Store):
            continue
        variable = node.op.variable
        if variable.dtype not in FLOATS and variable not in read:
            graph.remove_root(node)
        elif node.op.optional and node in stubbed:
            if variable in read:
                graph.differences[f"Training does not update {variable.label}."] = None
            graph.remove_root(node)
