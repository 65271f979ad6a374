"""The Python objects that a TensorFlow 2 SavedModel records beside its graph."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.limits import MOST_NAME_LENGTH
from tf2torch.sources.model import TfModel, Variable

_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
# Attributes that Keras and Hub add, which say nothing of what the author meant.
_ANONYMOUS = re.compile(
    r"(^|/)(layer(_with_weights)?-\d+|\w*variables|_operations|_layers)/"
)


class SavedObjects:
    """Objects go by their number, and the root is 0. A TensorFlow 1 file has none."""

    def __init__(self, object_graph: Any, model: TfModel) -> None:
        self.nodes: Sequence[Any] = object_graph.nodes
        self.traces: Any = object_graph.concrete_functions
        self._model = model
        for saved in self.nodes:
            references = [child.node_id for child in saved.children]
            references += [slot.slot_variable_node_id for slot in saved.slot_variables]
            if not all(0 <= number < len(self.nodes) for number in references):
                raise Refusal(
                    "The SavedModel's object graph is damaged. Download or export it again."
                )
        self.graph_nodes = self._graph_nodes()

    def children(self, number: int | None) -> dict[str, int]:
        if number is None or not self.nodes:
            return {}
        return {
            child.local_name: child.node_id for child in self.nodes[number].children
        }

    def child(self, *path: str) -> int | None:
        number: int | None = 0
        for name in path:
            number = self.children(number).get(name)
        return number

    def methods(self) -> list[str]:
        """The root's functions that were traced."""
        children = self.children(0).items()
        return sorted(
            name for name, n in children if self.nodes[n].function.concrete_functions
        )

    def named_variables(self) -> dict[str, Variable]:
        """The model's variables, with their authors' names and trainable flags."""
        variables = dict(self._model.variables)
        numbers = {name: n for n, name in self.graph_nodes.items() if name in variables}
        uses = Counter(self.nodes[number].variable.name for number in numbers.values())
        frozen = self._frozen()
        for name, number in numbers.items():
            saved, variable = self.nodes[number].variable, variables[name]
            path = variable.key.removesuffix(_VALUE)
            well_named = uses[saved.name] == 1 and not saved.name.endswith("Variable")
            variables[name] = dataclasses.replace(
                variable,
                label=(
                    saved.name
                    if well_named
                    else name if _ANONYMOUS.search(path) else path
                ),
                trainable=saved.trainable
                and number not in frozen
                and "float" in variable.dtype,
            )
        return variables

    def value(self, number: int | None) -> Any:
        """What the checkpoint holds for an object, or None if it is no stored variable."""
        node = None if number is None else self.graph_nodes.get(number)
        variable, weights = self._model.variables.get(node or ""), self._model.weights
        return (
            weights[variable.key] if variable and variable.stored and weights else None
        )

    def listed_nodes(self, number: int | None) -> list[str]:
        """The graph's nodes for a list of variables."""
        return [self.graph_nodes.get(n, "") for n in self.children(number).values()]

    def in_layer_order(self) -> list[str]:
        """The trainable variables as Keras orders them, for a file with no list of them."""
        pending, seen, found = [0], set(), []
        while pending:
            if (number := pending.pop()) not in seen:
                seen.add(number)
                found.append(self.graph_nodes.get(number, ""))
                children = self.children(number).items()
                pending += [n for name, n in reversed(children) if name != "optimizer"]
        variables = self._model.variables
        return [
            name for name in found if name in variables and variables[name].trainable
        ]

    def regularisers(self) -> list[tuple[str, list[str]]]:
        """The function of each penalty on the weights, and the nodes that it reads."""
        lists = (
            self.children(n).get("regularization_losses")
            for n in range(len(self.nodes))
        )
        # A layer lists its own, and again those of the layers directly in it.
        numbers = dict.fromkeys(
            n for each in lists for n in self.children(each).values()
        )
        return [
            (
                name,
                [self.graph_nodes.get(n, "") for n in self.traces[name].bound_inputs],
            )
            for number in numbers
            for name in self.nodes[number].function.concrete_functions[:1]
        ]

    def _frozen(self) -> set[int]:
        """A variable's own flag stays true in a frozen layer, and for recurrent state."""
        frozen: set[int] = set()
        for number in range(len(self.nodes)):
            lists = self.children(number)
            if "trainable_variables" in lists:
                held = (
                    self.children(lists.get("variables")).values()
                    if number
                    else range(len(self.nodes))
                )
                frozen |= set(held) - set(
                    self.children(lists["trainable_variables"]).values()
                )
        return frozen

    def _graph_nodes(self) -> dict[int, str]:
        """The graph's node for each variable and constant. A checkpoint key links the two."""
        by_key = {v.key: name for name, v in self._model.variables.items()}
        found = {}
        for number, path in self._paths().items():
            if self.nodes[number].HasField("constant"):
                found[number] = self.nodes[number].constant.operation
            elif path + _VALUE in by_key:
                found[number] = by_key[path + _VALUE]
        return self._tables() | found

    def _tables(self) -> dict[int, str]:
        """A table has no key. The graph's calls hand it to the functions that captured it."""
        found = {}
        for call in self._model.graph.node:
            name = call.attr["f"].func.name if "f" in call.attr else ""
            captured = self.traces[name].bound_inputs if name in self.traces else ()
            given = [each for each in call.input if not each.startswith("^")]
            for number, node in zip(reversed(captured), reversed(given)):
                if 0 <= number < len(self.nodes) and self.nodes[number].HasField(
                    "resource"
                ):
                    found[number] = node
        return found

    def _paths(self) -> dict[int, str]:
        """Each object's shortest path from the root, as checkpoint keys spell it."""

        def escaped(name: str) -> str:
            return name.replace(".", "..").replace("/", ".S")

        paths = {0: ""} if self.nodes else {}
        pending = list(paths)
        for number in pending:
            for name, child in self.children(number).items():
                if child not in paths and len(paths[number]) < MOST_NAME_LENGTH:
                    paths[child] = f"{paths[number]}/{escaped(name)}".removeprefix("/")
                    pending.append(child)
        for number in pending:
            for slot in self.nodes[number].slot_variables:
                owner = paths.get(slot.original_variable_node_id)
                paths[slot.slot_variable_node_id] = (
                    f"{owner}/.OPTIMIZER_SLOT/{paths[number]}/{escaped(slot.slot_name)}"
                )
        # A constant that only a function captures hangs from no object.
        return dict.fromkeys(range(len(self.nodes)), "") | paths
