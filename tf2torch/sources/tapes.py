"""Spell each `tape.gradient` of a traced step as `tf.gradients` would have.

A graph does not say where one tape's nodes end and the next one's begin, nor which
tensor they differentiate. A trace that is still in memory knows how each op was made.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tf2torch.tfgraph.nodes import Nodes, Tensor, ancestors
from tf2torch.tfgraph.traits import PASS_ON
from tf2torch.tfgraph.walks import original

_ENGINE = "imperative_grad"  # the function of TensorFlow that runs a tape backward
_SEEDERS = ("_ones", "ones_like")
_SCOPE = "gradient_tape/"
_PASS = re.compile(r"gradients_\d+")
_LOSS_SHAPE = re.compile(r"gradients_\d+/loss_shape")
# The gradients of these need read none of their operands.
_TRACELESS = frozenset(
    {"Add", "AddV2", "AddN", "Sub", "Neg", "Identity", "Cast", "Sum", "Mean"}
    | {"Reshape", "Squeeze", "Pack"}
)


@dataclass
class _Pass:
    seeding: list[Any] = field(default_factory=list)  # the ops that make its ones
    ops: list[Any] = field(default_factory=list)


def spell_out_tapes(function: Any, definition: Any) -> None:
    """Edit `definition`, a copy of the concrete function's FunctionDef."""
    ops, names = function.graph.get_operations(), dict[str, str]()
    forward = {op.name for op in ops}
    references = {node.name: node for node in definition.node_def}
    passes = list(_passes(ops))
    losses = [_loss(each, ops) for each in passes]
    if any(loss is None for loss in losses):
        return
    for number, (found, loss) in enumerate(zip(passes, losses), 1):
        scope = f"gradients_{number}/"
        for op in found.ops:
            owner, _, last = op.name.removeprefix(_SCOPE).rpartition("/")
            is_mirror = op.name.startswith(_SCOPE) and owner in forward
            names[op.name] = scope + (f"{owner}_grad/{last}" if is_mirror else op.name)
        seed = references[found.seeding[-1].name]
        names[seed.name] = f"{scope}Fill"
        _fill_like(definition, seed, loss, scope)
    for node in definition.node_def:
        node.name = names.get(node.name, node.name)
        node.input[:] = [_renamed(each, names) for each in node.input]
    for results in (definition.ret, definition.control_ret):
        for key, reference in list(results.items()):
            results[key] = _renamed(reference, names)


def _passes(ops: Sequence[Any]) -> Iterator[_Pass]:
    def callee(op: Any) -> str | None:
        frames = [frame.name for frame in op.traceback]
        return frames[frames.index(_ENGINE) + 1] if _ENGINE in frames else None

    found = None
    for op, name in zip(ops, map(callee, ops)):
        is_seed = name in _SEEDERS and not op.name.startswith(_SCOPE)
        if found and (name is None or (is_seed and found.ops)):
            yield found
            found = None
        # An op may capture a tensor for the function that holds it.
        if name and op.type != "Placeholder":
            found = found or _Pass()
            (found.seeding if is_seed else found.ops).append(op)
    yield from filter(None, [found])


def _loss(found: _Pass, ops: Sequence[Any]) -> Any:
    """None if the tape was given several targets, or `output_gradients`."""
    inner = {tensor.op for op in found.seeding for tensor in op.inputs}
    if len(seeds := [op for op in found.seeding if op not in inner]) != 1:
        return None
    if measured := [op for op in found.seeding if op.type in ("Shape", "OnesLike")]:
        return measured[0].inputs[0]
    # Ones of a fixed shape do not name their tensor. What the pass reads leads to it.
    (ones,), own = seeds[0].outputs, {*found.seeding, *found.ops}
    read = {t.name: t.op for op in found.ops for t in op.inputs if t.op not in own}
    needed = {op for op in read.values() if op.inputs}
    earlier = itertools.takewhile(lambda op: op not in own, ops)
    bits = {op: 1 << index for index, op in enumerate(needed)}
    reach: dict[Any, int] = {}
    learns: dict[Any, bool] = {}
    is_passed: dict[Any, bool] = {}  # whether the pass can have come through it
    fitting = []
    for op in earlier:
        sources = [tensor.op for tensor in op.inputs]
        reach[op] = bits.get(op, 0)
        for source in sources:
            reach[op] |= reach.get(source, 0)
        holds = any(t.dtype.name == "resource" for t in op.outputs) and not sources
        learns[op] = holds or (
            op.type != "StopGradient" and any(learns.get(each) for each in sources)
        )
        if op.type in _TRACELESS:
            is_passed[op] = all(is_passed.get(each, True) for each in sources)
        else:
            # The gradient of a scaling reads its factor.
            factors = [t for t in op.inputs if not learns.get(t.op)]
            is_scaling = op.type in ("Mul", "RealDiv") and factors
            traces = factors if is_scaling else [*op.inputs, *op.outputs]
            is_passed[op] = not learns[op] or any(t.name in read for t in traces)
        if reach[op].bit_count() == len(needed) and learns[op]:
            alike = (t for t in op.outputs if t.dtype == ones.dtype)
            fitting += [t for t in alike if t.shape.is_compatible_with(ones.shape)][:1]
    passed = [tensor for tensor in fitting if is_passed[tensor.op]]
    return passed[-1] if passed else next(iter(fitting), None)


def _fill_like(definition: Any, seed: Any, loss: Any, scope: str) -> None:
    """Turn the node `seed` into ones of the shape of `loss`."""
    import tensorflow as tf

    dtype = loss.dtype.as_datatype_enum
    one = definition.node_def.add(name=f"{scope}grad_ys_0", op="Const")
    one.attr["dtype"].type = dtype
    one.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(1, loss.dtype))
    shape = definition.node_def.add(name=f"{scope}loss_shape", op="Shape")
    shape.attr["T"].type, shape.attr["out_type"].type = dtype, tf.int32.as_datatype_enum
    # A function names a result by the op's argument. Only calls and loops have lists.
    results = [each.name for each in loss.op.op_def.output_arg]
    place = (0, loss.value_index) if len(results) == 1 else (loss.value_index, 0)
    shape.input.append(f"{loss.op.name}:{results[place[0]]}:{place[1]}")
    seed.op, seed.input[:] = "Fill", [f"{n.name}:output:0" for n in (shape, one)]
    seed.attr.clear()
    seed.attr["T"].type = dtype


def _renamed(reference: str, names: dict[str, str]) -> str:
    name, colon, rest = reference.removeprefix("^").partition(":")
    return "^" * reference.startswith("^") + names.get(name, name) + colon + rest


def model_results(nodes: Nodes) -> list[str]:
    """What the first call of each model hands on towards a loss.

    A model opens a name scope, and a later call numbers it: "critic", "critic_1".
    """
    losses = (n.inputs[0] for n in nodes.values() if _LOSS_SHAPE.fullmatch(n.name))
    behind = ancestors(nodes, (loss.node for loss in losses), controls=False)
    held: dict[str, set[str]] = {}  # the variables that each scope reads
    leaving: dict[str, dict[Tensor, None]] = {}
    for node in (node for node in nodes.values() if node.name in behind):
        scope = node.name.rpartition("/")[0].partition("/")[0]
        if node.op in PASS_ON or node.op == "IdentityN" or _PASS.fullmatch(scope):
            continue
        for tensor in (original(nodes, each) for each in node.inputs):
            source = nodes[tensor.node]
            if source.op == "VarHandleOp":
                held.setdefault(scope, set()).add(source.name)
            elif (own := source.name.partition("/")[0]) != scope:
                is_result = source.recorded_shape(tensor.port) != ()  # and no penalty
                if is_result and source.op != "ReadVariableOp":
                    leaving.setdefault(own, {})[tensor] = None
    results, seen = list[Tensor](), set[str]()
    for scope, variables in held.items():
        if scope in leaving and not variables <= seen:
            results += leaving[scope]
            seen |= variables
    return list(map(str, results))
