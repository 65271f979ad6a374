"""Replace calls, conds and loops with the nodes that TensorFlow 1 would have written."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tf2torch.contracts.limits import MOST_NAME_LENGTH
from tf2torch.tfgraph.function_library import (
    CASE_OPS,
    IF_OPS,
    WHILE_OPS,
    BrokenFunction,
    Function,
    Library,
)
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, op_definition

_NAME_OF_A_CALL = re.compile(r"(?<![^/])(Stateful)?PartitionedCall(_\d+)*/$")
# Stateful to TensorFlow, yet nothing is lost if their result goes unused.
_ONLY_READS = re.compile(
    "ReadVariableOp|ResourceGather|VariableShape|VarHandleOp|VarIsInitializedOp|DisableCopyOnRead|Random|TruncatedNormal|Multinomial"
)


class _Results(NamedTuple):
    tensors: list[Tensor]
    effects: list[str]  # nodes that must run although no result needs them


class Expander:
    """Adds nodes to `nodes`. A `pivot` is the node that runs when a branch or a body does."""

    def __init__(self, library: Library, reserved: Iterable[str]) -> None:
        self.nodes: Nodes = {}
        self.scaffolding: list[str] = []  # made here, and of no use unless read
        self._library = library
        self._taken = set(reserved)
        self._repeats: Counter[str] = Counter()
        self._loop_constants: set[str] = set()

    def expand(self, call: TfNode, pivot: str | None, among_switches: bool) -> bool:
        """Add the call's nodes, then an IdentityN in its name. True if it has side effects."""
        functions = self._library.called_by(call)
        if call.op in WHILE_OPS:
            results = self._loop(call, functions[0], functions[1], pivot)
        elif call.op in IF_OPS + CASE_OPS:
            results = self._branches(call, functions, pivot)
        else:
            results = self._call(call, functions[0], pivot, among_switches)
        node = TfNode(
            call.name, "NoOp", results.tensors, results.effects + call.controls
        )
        if results.tensors:
            node.op = "IdentityN"
            node.made_attrs = {"T": tuple(functions[-1].result_dtypes)}
        self._add(node, pivot)
        return bool(results.effects)

    def _call(
        self, call: TfNode, function: Function, pivot: str | None, among_switches: bool
    ) -> _Results:
        scope = _NAME_OF_A_CALL.sub("", call.name + "/")
        after = None
        if among_switches and call.inputs:
            # Only its inputs say which branch or frame the call lies in.
            types = tuple(function.argument_dtypes)
            after = self._make(
                f"{call.name}/start",
                "IdentityN",
                call.inputs,
                pivot,
                call.controls,
                T=types,
            ).node
        elif call.controls:
            after = self._make(
                f"{call.name}/start", "NoOp", [], pivot, call.controls
            ).node
        return self._inline(function, call.inputs, scope, pivot, after)

    def _inline(
        self,
        function: Function,
        given: Sequence[Tensor],
        scope: str,
        pivot: str | None,
        after: str | None = None,
    ) -> _Results:
        if len(given) != len(function.arguments):
            raise BrokenFunction(
                f"gives {len(given)} inputs to {function.name!r}, which takes {len(function.arguments)}"
            )
        arguments = dict(zip(function.arguments, given))
        # A branch's or a body's nodes often carry their scope already, or the end of it.
        starts = (m.start() for m in re.finditer("(?<![^/])[^/]", scope))
        repeated = [scope[start:] for start in starts][-8:] + [""]
        names = {}
        for name in function.nodes:
            carried = next(filter(name.startswith, repeated))
            names[name] = self._unique(scope + name.removeprefix(carried))

        def outer(tensor: Tensor) -> Tensor:
            return arguments.get(tensor.node) or Tensor(names[tensor.node], tensor.port)

        effects = []
        for inner in function.nodes.values():
            inputs = [outer(tensor) for tensor in inner.inputs]
            controls = [outer(Tensor(name)).node for name in inner.controls]
            if after and all(name in arguments for name in inner.dependencies()):
                controls.append(after)
            node = TfNode(
                names[inner.name],
                inner.op,
                inputs,
                controls,
                inner.proto,
                function.name,
            )
            if self._library.is_call(node):
                has_effects = self.expand(node, pivot, function.has_switches)
            else:
                self._add(node, pivot)
                has_effects = _has_effects(node.op)
            # Waiting for a node in a branch that is not taken would stop the caller.
            if function.has_switches:
                has_effects = inner.name in function.control_results
            if has_effects:
                effects.append(node.name)
        return _Results([outer(tensor) for tensor in function.results], effects)

    def _branches(
        self, call: TfNode, branches: list[Function], pivot: str | None
    ) -> _Results:
        """An If, or a Case as the chain `if index == 0 ... elif index == 1 ... else`."""
        scope, first = call.name + "/", branches[0]
        if not call.inputs or any(
            b.result_dtypes != first.result_dtypes for b in branches
        ):
            raise BrokenFunction("has no condition, or branches whose results differ")
        selector, *inputs = call.inputs
        taken = []
        for index, branch in enumerate(branches[:-1]):
            predicate = self._predicate(call, selector, index, pivot)
            switch = self._make(
                scope + "Switch", "Switch", [predicate] * 2, pivot, T="bool"
            ).node
            switches = [
                self._make(
                    scope + "Switch", "Switch", [tensor, predicate], pivot, T=dtype
                ).node
                for tensor, dtype in zip(inputs, first.argument_dtypes)
            ]
            if call.op in CASE_OPS:
                selector = self._make(
                    scope + "Switch", "Switch", [selector, predicate], pivot, T="int32"
                )
            on_true = self._make(
                scope + "switch_t", "Identity", [Tensor(switch, 1)], None, T="bool"
            ).node
            pivot = self._make(
                scope + "switch_f", "Identity", [Tensor(switch, 0)], None, T="bool"
            ).node
            given = [Tensor(name, 1) for name in switches]
            taken.append((self._inline(branch, given, scope, on_true), on_true, pivot))
            inputs = [Tensor(name, 0) for name in switches]
        other = self._inline(branches[-1], inputs, scope, pivot)
        for results, on_true, on_false in reversed(taken):
            merged = [
                self._make(scope + "Merge", "Merge", list(pair), None, T=dtype, N=2)
                for *pair, dtype in zip(
                    other.tensors, results.tensors, first.result_dtypes
                )
            ]
            effects = []
            if results.effects or other.effects:
                done = [
                    self._make(
                        scope + "done",
                        "Identity",
                        [Tensor(side)],
                        None,
                        waits,
                        T="bool",
                    )
                    for side, waits in (
                        (on_false, other.effects),
                        (on_true, results.effects),
                    )
                ]
                effects = [
                    self._make(scope + "done", "Merge", done, None, T="bool", N=2).node
                ]
            other = _Results(merged, effects)
        return other

    def _predicate(
        self, call: TfNode, selector: Tensor, index: int, pivot: str | None
    ) -> Tensor:
        import tensorflow as tf

        name = f"{call.name}/pred_id"
        controls = call.controls if index == 0 else []
        if call.op in CASE_OPS:
            value = tf.make_tensor_proto(index, tf.int32)
            constant = self._make(
                f"{call.name}/index",
                "Const",
                [],
                pivot,
                controls,
                dtype="int32",
                value=value,
            )
            return self._make(
                name, "Equal", [selector, constant], pivot, controls, T="int32"
            )
        dtype = call.attrs.get("Tcond", "bool")
        if not isinstance(dtype, str) or not re.fullmatch(
            r"bool|(u?int|b?float)\d+", dtype
        ):
            raise BrokenFunction("has a condition that is neither a bool nor a number")
        if dtype != "bool":
            return self._make(
                name, "Cast", [selector], pivot, controls, SrcT=dtype, DstT="bool"
            )
        return self._make(name, "Identity", [selector], pivot, controls, T="bool")

    def _loop(
        self, call: TfNode, cond: Function, body: Function, pivot: str | None
    ) -> _Results:
        scope, dtypes = call.name + "/", body.argument_dtypes
        if (
            not 0 < len(call.inputs) == len(dtypes)
            or body.result_dtypes != dtypes
            or cond.result_dtypes != ["bool"]
        ):
            raise BrokenFunction(
                "is a loop whose inputs, condition and body do not agree"
            )
        carried = [i for i in range(len(dtypes)) if not body.passes_through(i)] or [0]
        constant = set(range(len(dtypes))).difference(carried)
        after = (
            [self._make(scope + "start", "NoOp", [], pivot, call.controls).node]
            if call.controls
            else []
        )
        enters = [
            self._make(
                scope + "Enter",
                "Enter",
                [tensor],
                pivot,
                after,
                T=dtypes[i],
                frame_name=scope + "while_context",
                is_constant=i in constant,
            )
            for i, tensor in enumerate(call.inputs)
        ]
        self._loop_constants.update(enters[i].node for i in constant)

        merges = list(enters)
        for i in carried:
            merges[i] = self._make(
                scope + "Merge", "Merge", [enters[i]], None, T=dtypes[i], N=2
            )
        head = merges[carried[0]].node
        test = self._inline(cond, merges, scope, head)
        go_on = self._make(
            scope + "LoopCond", "LoopCond", test.tensors, head, test.effects
        )

        current, exits = list(enters), list(call.inputs)
        for i in carried:
            switch = self._make(
                scope + "Switch", "Switch", [merges[i], go_on], None, T=dtypes[i]
            ).node
            current[i] = self._make(
                scope + "Identity", "Identity", [Tensor(switch, 1)], None, T=dtypes[i]
            )
            exits[i] = self._make(
                scope + "Exit", "Exit", [Tensor(switch, 0)], None, T=dtypes[i]
            )
        inside = current[carried[0]].node
        step = self._inline(body, current, scope, inside)
        done = (
            [self._make(scope + "done", "NoOp", [], inside, step.effects).node]
            if step.effects
            else []
        )
        for i in carried:
            following = self._make(
                scope + "NextIteration",
                "NextIteration",
                [step.tensors[i]],
                inside,
                done,
                T=dtypes[i],
            )
            self.nodes[merges[i].node].inputs.append(following)
        if not (test.effects or step.effects):
            return _Results(exits, [])
        # A variable enters once, so no edge orders its uses in two iterations.
        for enter in enters:
            self.nodes[enter.node].made_attrs["parallel_iterations"] = 1
        return _Results(exits, [exits[carried[0]].node])

    def _make(
        self,
        name: str,
        op: str,
        inputs: Sequence[Tensor],
        pivot: str | None,
        controls: Sequence[str] = (),
        **attrs: Any,
    ) -> Tensor:
        node = TfNode(
            self._unique(name), op, list(inputs), list(controls), made_attrs=attrs
        )
        self._add(node, pivot)
        self.scaffolding.append(node.name)
        return Tensor(node.name)

    def _add(self, node: TfNode, pivot: str | None) -> None:
        if pivot and all(name in self._loop_constants for name in node.dependencies()):
            node.controls.append(pivot)
        self.nodes[node.name] = node

    def _unique(self, wanted: str) -> str:
        if len(wanted) > MOST_NAME_LENGTH:
            raise BrokenFunction(
                f"holds a name past the limit of {MOST_NAME_LENGTH} characters"
            )
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name


def _has_effects(op: str) -> bool:
    definition = op_definition(op)
    return bool(definition and definition.is_stateful) and not _ONLY_READS.match(op)
