"""Decide where the module begins and ends, and which placeholders are mode switches."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tf2torch.contracts.errors import BadRequest, Refusal
from tf2torch.contracts.inspection import Candidate
from tf2torch.contracts.options import Options
from tf2torch.frontend import modes
from tf2torch.frontend.defaults.inputs import drawn_inputs, implied_inputs
from tf2torch.frontend.defaults.outputs import Defaults, default_outputs
from tf2torch.frontend.defaults.reach import Reach
from tf2torch.frontend.naming import find_tensor, layer_output
from tf2torch.sources.model import Signature, TfModel
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfShape
from tf2torch.tfgraph.traits import ASSIGNMENTS, FEEDERS, MERGES
from tf2torch.tfgraph.twins import training_twins
from tf2torch.tfgraph.walks import behind_calls, bypass_calls, needed_nodes, original


@dataclass(frozen=True)
class Endpoint:
    key: str  # the tensor's name, the signature's key or the Keras layer
    tensor: Tensor
    shape: TfShape = None  # as the user gave it


@dataclass(frozen=True)
class DropoutFeed:
    keeps: bool  # a keep probability, not a rate
    given: float | None  # its value in training, from --set


@dataclass
class Endpoints:
    inputs: list[Endpoint] = field(default_factory=list)
    outputs: list[Endpoint] = field(default_factory=list)
    training_outputs: list[Tensor] | None = None
    # Where the training trace reads the inputs that are inner tensors.
    training_inputs: dict[Tensor, Tensor] = field(default_factory=dict)
    flags: dict[Tensor, bool] = field(default_factory=dict)
    dropout_feeds: dict[Tensor, DropoutFeed] = field(default_factory=dict)
    fixed: dict[Tensor, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)  # for default outputs
    differences: list[str] = field(default_factory=list)

    @property
    def cut(self) -> set[Tensor]:
        """The tensors whose own nodes are not converted."""
        return {
            *(e.tensor for e in self.inputs),
            *self.training_inputs,
            *self.flags,
            *self.dropout_feeds,
            *self.fixed,
        }

    @property
    def has_switch(self) -> bool:
        """Whether the file can choose between training and inference."""
        return bool(self.flags or self.dropout_feeds or self.training_outputs)

    @property
    def results(self) -> list[Tensor]:
        return [e.tensor for e in self.outputs] + (self.training_outputs or [])


def choose_endpoints(
    nodes: Nodes,
    conds: Conds,
    signature: Signature | None,
    options: Options,
    model: TfModel | None = None,
) -> Endpoints:
    """`model` tells which variables have weights, and what its collections hold."""
    input_keys = signature.inputs if signature else {}
    output_keys = signature.outputs if signature else {}
    names = _Names(nodes, input_keys, model)
    chosen = Endpoints([names.input(text) for text in options.inputs])
    _choose_modes(chosen, conds, names, options)
    given = [endpoint.tensor for endpoint in chosen.inputs]
    implied = implied_inputs(conds, given, chosen.cut)

    if wanted := options.outputs or list(output_keys) or (model and model.results):
        names = replace(names, keys=output_keys)
        chosen.outputs = [names.endpoint(name, "--outputs") for name in wanted]
    else:
        reach = Reach(nodes, given, implied, chosen.cut - set(given))
        _take_defaults(
            chosen, reach, default_outputs(conds, reach, model, options.no_weights)
        )

    if signature and signature.training_outputs:
        _join_training_trace(chosen, nodes, signature)
    bypass_calls(nodes, {*chosen.cut, *implied})
    _complete_inputs(chosen, conds, input_keys, implied)
    return chosen


def _take_defaults(chosen: Endpoints, reach: Reach, defaults: Defaults) -> None:
    chosen.candidates = defaults.ranked
    found = [each.tensor for each in defaults.ranked if each.chosen]
    if not found and not reach.sources:
        raise Refusal(
            "No output could be found: nothing in this graph is fed, so it may hold only "
            "variables. Convert the graph that uses them, and give this with --checkpoint, "
            "or name tensors with --inputs and --outputs."
        )
    if not found:
        raise Refusal(
            "No output could be found in this graph. Name one with --outputs."
        )
    chosen.outputs = [Endpoint(name, Tensor.parse(name)) for name in found]
    others = [each.tensor for each in defaults.ranked if not each.chosen][:4]
    such = f", such as {' '.join(others)}" if others else ""
    chosen.notes += [
        f"The outputs were found in the graph; --outputs chooses others{such}.",
        *defaults.notes,
    ]


def _join_training_trace(chosen: Endpoints, nodes: Nodes, signature: Signature) -> None:
    """Find the endpoints again in the trace that Keras runs in training."""
    traced = signature.training_outputs or {}
    inputs, outputs = ([e.tensor for e in s] for s in (chosen.inputs, chosen.outputs))
    twins = training_twins(
        nodes,
        [Tensor.parse(signature.outputs[key]) for key in traced],
        map(Tensor.parse, traced.values()),
        inputs + outputs,
    )
    if twins is None:
        chosen.differences.append(
            "Train mode is not converted, so it computes what eval mode does: the "
            "tensors that were named have no counterpart in Keras' training trace. "
            "Name whole layers to keep it."
        )
        return
    chosen.training_outputs = [twins[tensor] for tensor in outputs]
    chosen.training_inputs = {twins[t]: t for t in inputs if twins[t] != t}
    if chosen.training_inputs:
        # The trace's own results wait for every update, those before the cut too.
        chosen.training_outputs = [original(nodes, t) for t in chosen.training_outputs]


def _choose_modes(
    chosen: Endpoints, conds: Conds, names: _Names, options: Options
) -> None:
    for name, text in options.set.items():
        chosen.fixed[names.endpoint(name, "--set").tensor] = _parse_value(name, text)
    flags = modes.Flags(conds)
    chosen.flags = dict(flags.found)
    if options.training_flag:
        flag = names.endpoint(options.training_flag, "--training-flag").tensor
        chosen.flags[flag] = flags.trains_when(flag)
    chosen.notes += [
        f"Whatever its name suggests, {flag.node} is {str(holds).lower()} in training."
        for flag, holds in chosen.flags.items()
        if flags.belies_its_name(flag)
    ]
    for tensor, keeps in modes.dropout_feeds(conds.nodes).items():
        if tensor in chosen.flags:
            continue
        given = chosen.fixed.pop(tensor, None)
        if given is not None and not (
            isinstance(given, int | float) and 0 <= given <= 1
        ):
            raise BadRequest(
                f"--set {tensor} controls dropout, and must be between 0 and 1."
            )
        chosen.dropout_feeds[tensor] = DropoutFeed(keeps, given)
    for tensor in (*chosen.fixed, *(endpoint.tensor for endpoint in chosen.inputs)):
        chosen.flags.pop(tensor, None)
        chosen.dropout_feeds.pop(tensor, None)


def _complete_inputs(
    chosen: Endpoints,
    conds: Conds,
    keys: Mapping[str, str],
    implied: Mapping[Tensor, str],
) -> None:
    """Add the inputs that the outputs need, and forget the switches that they do not."""
    nodes, cut = conds.nodes, chosen.cut
    used = _used_tensors(conds, chosen.results, {*cut, *implied})
    is_fed = any(t in implied or nodes[t.node].op in FEEDERS for t in used - cut)
    if not (is_fed or chosen.inputs):
        implied = drawn_inputs(nodes, used)
        used = _used_tensors(conds, chosen.results, {*cut, *implied})
    chosen.notes += [note for t, note in implied.items() if note and t in used]
    chosen.flags = {t: holds for t, holds in chosen.flags.items() if t in used}
    chosen.dropout_feeds = {
        t: feed for t, feed in chosen.dropout_feeds.items() if t in used
    }
    if unused := [e.key for e in chosen.inputs if e.tensor not in used]:
        chosen.notes.append(f"The outputs do not depend on {', '.join(unused)}.")

    missing = {t for t in used - cut if t in implied or nodes[t.node].op in FEEDERS}
    keyed = [Endpoint(key, Tensor.parse(name)) for key, name in keys.items()]
    chosen.inputs += [endpoint for endpoint in keyed if endpoint.tensor in missing]
    position = {name: index for index, name in enumerate(nodes)}
    unkeyed = missing - {endpoint.tensor for endpoint in keyed}
    for tensor in sorted(unkeyed, key=lambda t: (position[t.node], t.port)):
        chosen.inputs.append(Endpoint(str(tensor), tensor))


def _used_tensors(conds: Conds, results: list[Tensor], cut: set[Tensor]) -> set[Tensor]:
    """What the results, and the assignments that they force, are computed from."""
    nodes = conds.nodes
    reached = needed_nodes(
        nodes, [t.node for t in results if t not in cut], cut, controls=True
    )
    pending = [behind_calls(nodes, tensor, cut) for tensor in results]
    pending += [Tensor(name) for name in reached if nodes[name].op in ASSIGNMENTS]
    used, visited = set(pending), set()
    while pending:
        tensor = pending.pop()
        node = nodes[tensor.node]
        if tensor in cut or node.op in FEEDERS or node.name in visited:
            continue
        visited.add(node.name)
        # A cond between constants has its predicate on control edges only.
        guards = map(conds.guard_of, node.inputs if node.op in MERGES else ())
        fresh = {*node.inputs, *(p for guard in guards for p, _ in guard)} - used
        used |= fresh
        pending += fresh
    return used


@dataclass(frozen=True)
class _Names:
    """Reads the names that a flag is given."""

    nodes: Nodes
    keys: Mapping[str, str]  # of the signature
    model: TfModel | None

    def endpoint(self, name: str, flag: str) -> Endpoint:
        if name in self.keys:
            return Endpoint(name, Tensor.parse(self.keys[name]))
        model = None if Tensor.parse(name).node in self.nodes else self.model
        if model and (tensor := layer_output(self.nodes, model, name, flag)):
            return Endpoint(name, tensor)
        tensor = find_tensor(self.nodes, name, flag, self.keys)
        return Endpoint(str(tensor), tensor)

    def input(self, text: str) -> Endpoint:
        match = re.fullmatch(r"(.+)\[([^\[\]]*)\]", text)
        if not match or text in self.nodes:
            return self.endpoint(text, "--inputs")
        sizes = [s.strip() for s in match[2].split(",")] if match[2].strip() else []
        if not all(re.fullmatch(r"\d{1,9}|\?|-1|None", size) for size in sizes):
            raise BadRequest(
                f"--inputs {text!r}: write a shape as in 'image[?,224,224,3]'."
            )
        shape = tuple(int(size) if size.isdecimal() else None for size in sizes)
        return replace(self.endpoint(match[1], "--inputs"), shape=shape)


def _parse_value(name: str, text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        raise BadRequest(
            f"--set {name}={text}: give a number, true, false or a list."
        ) from None
