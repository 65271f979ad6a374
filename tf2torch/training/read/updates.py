"""Read an optimiser from the nodes that update the variables."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.errors import Refusal
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.dtypes import python_number
from tf2torch.tfgraph.nodes import TfNode, ancestors, op_definition
from tf2torch.tfgraph.walks import original
from tf2torch.training.read import optimizers
from tf2torch.training.read.clipping import common_clips, read_clipping
from tf2torch.training.read.formulas import Bound, match, matches, number_in
from tf2torch.training.read.gradients import descendants, written_variable
from tf2torch.training.read.initialisers import graph_initialisers
from tf2torch.training.read.optimizers import Algorithm, Optimizer
from tf2torch.training.read.schedules import Scalars

PORTED = "SGD, momentum, Adam, RMSProp, Adagrad and Adadelta"
# After this many steps Adam's powers have underflowed, and correct nothing.
MANY_STEPS = 1_000_000
# For each op, the inputs that are its slots, in the order of the Algorithm's.
_SLOTS = {
    "GradientDescent": (),
    "Momentum": ("accum",),
    "KerasMomentum": ("accum",),
    "Adam": ("m", "v"),
    "RMSProp": ("ms", "mom"),
    "CenteredRMSProp": ("ms", "mom", "mg"),
    "Adagrad": ("accum",),
    "AdagradV2": ("accum",),
    "Adadelta": ("accum", "accum_update"),
}
_ADAM_RATE = (
    "Div",
    ("Mul", "lr", ("Sqrt", ("Sub", 1, "beta2_power"))),
    ("Sub", 1, "beta1_power"),
)
_ADAM_STEP = ("Div", ("Mul", _ADAM_RATE, "m"), ("Add", ("Sqrt", "v"), "epsilon"))


@dataclass(frozen=True)
class _Update:
    """One variable's update, as the dense Apply op that it equals."""

    node: TfNode
    op: str
    inputs: Bound  # by the names that the Apply op has for them
    sparse: bool = False


class GraphOptimizer:
    def __init__(self, subject: Subject, nodes: Sequence[TfNode]) -> None:
        self.nodes, self.model = subject.nodes, subject.model
        self.initialisers = graph_initialisers(self.nodes)
        waiting = descendants(self.nodes, [node.name for node in nodes])
        run = ancestors(self.nodes, waiting)
        # Every node of the train op that writes to a variable, with that variable.
        self.writes = {
            name: variable
            for name, node in self.nodes.items()
            if name in run
            and (variable := written_variable(self.nodes, node)) in self.model.variables
            and variable
        }
        self.counters = [v for name, v in self.writes.items() if self._counts(name)]
        self.scalars = Scalars(subject.conds, self._saved_number, self.counters)
        if guarded := [node.name for node in nodes if subject.conds.guards[node.name]]:
            raise Refusal(
                f"The update {guarded[0]!r} runs under a condition. Convert without --training."
            )
        self.updates = {self.writes[node.name]: self._update(node) for node in nodes}
        own = {update.node.name for update in self.updates.values()}
        for name, variable in self.writes.items():
            if variable in self.updates and name not in own:
                raise self._unported(self.nodes[name])

    def read(self) -> Optimizer:
        first, *others = self.updates.values()
        algorithm = self._algorithm(first)
        if odd := [each for each in others if self._algorithm(each) != algorithm]:
            raise Refusal(
                f"{first.node.name!r} and {odd[0].node.name!r} are two optimisers, or two "
                "settings of one, on the same loss. Convert without --training."
            )
        variables = {name: self.model.variables[name] for name in self.updates}
        clipped = [
            read_clipping(
                self.scalars, u.inputs["grad"], len(variables[name].shape), u.sparse
            )
            for name, u in self.updates.items()
        ]
        slots = {
            variables[name].key: arrays
            for name, update in self.updates.items()
            if (arrays := self._saved_slots(update, algorithm))
        }
        counter = algorithm.rate.counter or next(iter(self.counters), None)
        step = int(self._saved_number(counter)) if counter else 0
        made = self._adam_steps(first) if first.op == "Adam" and slots else step
        return Optimizer(
            algorithm,
            common_clips(self.scalars, clipped),
            [variable.key for variable in variables.values()],
            slots,
            step if counter or made == MANY_STEPS else made,
            made,
        )

    def other_writes(self) -> dict[str, str]:
        """The train op's writes that are not the optimiser's own."""
        inputs = (t for update in self.updates.values() for t in update.inputs.values())
        own = {
            *self.updates,
            *self.counters,
            *(self.scalars.source(t).node for t in inputs),
        }
        return {
            name: variable
            for name, variable in self.writes.items()
            if variable not in own
        }

    def _counts(self, name: str) -> bool:
        node = self.nodes[name]
        if node.op.startswith("AssignAdd"):
            return number_in(self.nodes, node.inputs[1]) == 1
        added = node.op.startswith("Assign") and match(
            self.nodes, node.inputs[1], ("Add", "x", 1)
        )
        read = added and original(self.nodes, added["x"], ("ReadVariableOp",)).node
        return read == original(self.nodes, node.inputs[0]).node

    def _saved(self, name: str) -> NDArray[Any] | None:
        variable, weights = self.model.variables.get(name), self.model.weights
        return (
            weights[variable.key] if variable and variable.stored and weights else None
        )

    def _saved_number(self, name: str) -> float:
        saved = self._saved(name)
        number: float | None = self._initial(name)
        if saved is not None:
            number = python_number(saved.flat[0]) if saved.size == 1 else None
        if number is None:
            raise Refusal(
                f"The optimiser reads {name!r}, which the weights do not hold as one number. "
                "Give a full checkpoint with --checkpoint, or convert without --training."
            )
        return number

    def _initial(self, name: str) -> float | None:
        initialiser = self.initialisers.get(name)
        return (
            initialiser.shift
            if initialiser and initialiser.kind == "constant"
            else None
        )

    def _slot_names(self, update: _Update) -> list[str]:
        names = list(_SLOTS[update.op])
        if "mom" in names and not self.scalars.constant(update.inputs["momentum"]):
            names.remove("mom")
        return [self.scalars.source(update.inputs[name]).node for name in names]

    def _saved_slots(self, update: _Update, algorithm: Algorithm) -> list[NDArray[Any]]:
        arrays = [
            self._saved(name)
            for name in self._slot_names(update)[: len(algorithm.slots)]
        ]
        found = [array for array in arrays if array is not None]
        return found if len(found) == len(arrays) else []

    def _update(self, node: TfNode) -> _Update:
        op = node.op.removeprefix("Resource").removesuffix("VariableOp")
        kind = op.partition("Apply")[2]
        if op.startswith("SparseApply") and kind in _SLOTS and "Adagrad" not in kind:
            raise Refusal(
                f"{node.op} at {node.name!r} updates only the rows of an embedding that a "
                "batch uses, where PyTorch's optimisers move them all. Convert without --training."
            )
        extras = node.attrs.get("update_slots") is False or (
            kind == "Adam" and node.attrs.get("use_nesterov")
        )
        if kind in _SLOTS and not extras:
            renamed = {"alpha": "lr", "delta": "grad"}
            names = [
                renamed.get(a.name, a.name) for a in op_definition(node.op).input_arg
            ]
            return _Update(node, kind, dict(zip(names, node.inputs)))
        spelled: dict[str, Callable[[TfNode], _Update | None]] = {
            "ScatterSub": self._sparse_descent,
            "ScatterAdd": self._sparse_descent,
            "AssignSub": self._sparse_adam,
        }
        if op in spelled and (update := spelled[op](node)):
            return update
        raise self._unported(node)

    def _sparse_descent(self, node: TfNode) -> _Update | None:
        gradient = "grad" if node.op.endswith("Sub") else ("Neg", "grad")
        bound = match(self.nodes, node.inputs[-1], ("Mul", gradient, "lr"))
        return _Update(node, "GradientDescent", bound, sparse=True) if bound else None

    def _sparse_adam(self, node: TfNode) -> _Update | None:
        """It decays every row, then adds to those of the batch, and so equals dense Adam."""
        step = match(self.nodes, node.inputs[-1], _ADAM_STEP)
        if step is None:
            return None
        inputs = dict(step)
        gains = {"m": "grad", "v": ("Mul", "grad", "grad")}
        for (slot, gain), beta in zip(gains.items(), ("beta1", "beta2")):
            read = self.nodes[step[slot].node]
            nearby = [read, *(self.nodes[name] for name in read.controls)]
            scatter = next((n for n in nearby if n.op.endswith("ScatterAdd")), None)
            formula = ("Mul", gain, ("Sub", 1, beta))
            bound = scatter and next(
                matches(self.nodes, scatter.inputs[2], formula, inputs), None
            )
            if scatter is None or not bound:
                return None
            inputs = {**bound, slot: scatter.inputs[0]}
        return _Update(node, "Adam", inputs)

    def _algorithm(self, update: _Update) -> Algorithm:
        def numbers(*names: str) -> list[Any]:
            return [self.scalars.constant(update.inputs[name]) for name in names]

        rate, op = self.scalars.rate(update.inputs["lr"]), update.op
        if op == "GradientDescent":
            return optimizers.gradient_descent(rate)
        if op.endswith("Momentum"):
            port = optimizers.momentum_sgd if op == "Momentum" else optimizers.keras_sgd
            return port(rate, numbers("momentum")[0], update.node.attrs["use_nesterov"])
        if op == "Adam":
            return optimizers.adam(rate, *numbers("beta1", "beta2", "epsilon"))
        if op == "Adadelta":
            return optimizers.adadelta(rate, *numbers("rho", "epsilon"))
        initial = self._initial(self._slot_names(update)[0])
        if op.endswith("RMSProp"):
            rho, momentum, epsilon = numbers("rho", "momentum", "epsilon")
            start = 1.0 if initial is None else initial
            return optimizers.rmsprop(
                rate, rho, momentum, epsilon, op != "RMSProp", start
            )
        outside = numbers("epsilon") if op == "AdagradV2" else []
        return optimizers.adagrad(rate, 0.1 if initial is None else initial, *outside)

    def _adam_steps(self, update: _Update) -> int:
        """The steps made, from the power of the larger beta, which underflows last."""
        beta, power = max(
            (
                self.scalars.constant(update.inputs[name]),
                self.scalars.constant(update.inputs[f"{name}_power"], counting=False),
            )
            for name in ("beta1", "beta2")
        )
        if not (0 < beta < 1 and 1e-30 < power <= 1):
            return MANY_STEPS
        return max(round(math.log(power) / math.log(np.float32(beta))) - 1, 0)

    def _unported(self, node: TfNode) -> Refusal:
        return Refusal(
            f"The optimiser updates {self.writes[node.name]!r} with {node.op} at {node.name!r}, "
            f"and only TensorFlow's own {PORTED} are ported. Convert without --training."
        )
