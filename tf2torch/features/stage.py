"""One function of net_features.py, lifted by the same frontend as the module."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tf2torch.contracts.errors import Unsupported
from tf2torch.contracts.inspection import Problem
from tf2torch.features.cut import is_textual
from tf2torch.features.naming import derived_names
from tf2torch.features.ops.registry import TEXT, text_op, text_ops
from tf2torch.features.rewriting.editor import OWN, Editor
from tf2torch.features.rewriting.tables import Vocabulary
from tf2torch.frontend.build import lift_with_types
from tf2torch.frontend.endpoints import Endpoint, Endpoints
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.graph import Graph
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import Symbol
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.passes.weights import fold_constants
from tf2torch.sources.checks import check_weights
from tf2torch.sources.tables import Entries
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, TfShape, decode_shape
from tf2torch.tfgraph.traits import (
    BACK_EDGES,
    ENTERS,
    EXITS,
    MERGES,
    PASS_ON,
    VARIABLES,
)
from tf2torch.tfgraph.walks import needed_nodes

LONGEST_LIST = 16  # strings that are written into the code; more are a vocabulary
_STRUCTURAL = PASS_ON | MERGES | ENTERS | EXITS | BACK_EDGES | {"IdentityN"}
_STRUCTURAL |= {"Shape", "ShapeN", "Size", "Rank", "EnsureShape"}


class Unliftable(Exception):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(problems)
        self.problems = problems


class Stage:
    def __init__(
        self,
        subject: Subject,
        edit: Editor,
        given: Mapping[Tensor, str],
        results: Sequence[Tensor],
        vocabularies: dict[str, Vocabulary],
    ) -> None:
        """`given` names the tensors that it may start from. It copies its nodes at once."""
        self._subject, self._edit, self._given = subject, edit, given
        self._vocabularies, self._fixed = vocabularies, edit.endpoints.fixed
        self.results = [edit.source(tensor) for tensor in results]
        self._nodes: Nodes = {}
        cut, used = {*given, *self._fixed}, set(self.results)
        roots = [tensor.node for tensor in self.results if tensor not in cut]
        for name in needed_nodes(edit.nodes, roots, cut, controls=False):
            node = edit.nodes[name]
            used.update(node.inputs)
            # Only a constant's control edge tells which branch it lies in.
            is_placed = name in edit.inner and not node.inputs
            self._copy(node, node.controls if is_placed else [])
        pivots = [name for node in self._nodes.values() for name in node.controls]
        for name in needed_nodes(edit.nodes, pivots, cut, controls=False):
            if name not in self._nodes:
                used.update(edit.nodes[name].inputs)
                self._copy(edit.nodes[name], [])
        self.inputs = [tensor for tensor in given if tensor in used]
        for tensor in used & cut:
            given_node = TfNode(tensor.node, f"{OWN}Given", [])
            if tensor in self._fixed:  # whose node tells its dtype
                given_node = replace(edit.nodes[tensor.node], inputs=[], controls=[])
            self._nodes.setdefault(tensor.node, given_node)
        self.names = [given[tensor] for tensor in self.inputs]

    def _copy(self, node: TfNode, controls: list[str]) -> None:
        edit = self._edit
        copy = replace(node, inputs=list(node.inputs), controls=list(controls))
        holds_text = node.attrs.get("dtype") == "string"
        if node.op in ("Const", *VARIABLES) and holds_text:
            copy = self._constant(node, controls)
        elif "table" in node.attrs and node.op.startswith(OWN):
            name = self._named(self._vocabularies[node.attrs["table"]], node)
            copy.made_attrs = {"table": name}
        elif holds_text and node.op in ("ReadVariableOp", "PlaceholderWithDefault"):
            copy = TfNode(node.name, "Identity", copy.inputs)
        elif is_textual(edit, node) and node.op not in _STRUCTURAL:
            copy.op, copy.made_attrs = text_op(node.op), dict(node.attrs)
            # An attribute that is no UTF-8 would lose its bytes as it is decoded.
            for key, value in node.proto.attr.items() if node.proto else ():
                if value.s and not key.startswith("_"):
                    copy.made_attrs[key] = value.s.decode(errors="surrogateescape")
        if copy.op in _STRUCTURAL and copy.attrs.get("T") == "string":
            copy.made_attrs = copy.made_attrs | {
                "T": "int64"
            }  # which the frontend allows
            copy = replace(copy)
        self._nodes[node.name] = copy

    def _constant(self, node: TfNode, controls: list[str]) -> TfNode:
        model, edit = self._subject.model, self._edit
        if variable := model.variables.get(node.name):
            check_weights(model, [node.name])
            array, place = (model.weights or {})[variable.key], {
                "variable": variable.key
            }
        else:
            declared = decode_shape(node.attrs["value"].tensor_shape) or ()
            size = math.prod(n or 0 for n in declared)
            if size > max(node.attrs["value"].ByteSize(), 4096):
                raise Unsupported(
                    f"{node.name!r} declares strings that it does not hold"
                )
            array, place = edit.array(Tensor(node.name), math.inf), None  # type: ignore[assignment]
            if array is None:  # it lies in a branch
                import tensorflow as tf

                array = tf.make_ndarray(node.attrs["value"])
        attrs: dict[str, Any] = {"shape": array.shape}
        if place or array.size > LONGEST_LIST:
            entries: Entries = np.arange(array.size), array.ravel()
            vocabulary = Vocabulary(node.name, lambda: entries, None, "string", place)
            vocabulary = self._vocabularies.setdefault(node.name, vocabulary)
            attrs["table"] = self._named(vocabulary, node)
        else:
            attrs["items"] = tuple(
                x.decode(errors="surrogateescape") for x in array.flat
            )
        return TfNode(node.name, text_op("Const"), [], list(controls), made_attrs=attrs)

    def _named(self, vocabulary: Vocabulary, reader: TfNode) -> str:
        """After the feature that is looked up in it, or else as what it gives."""
        if not vocabulary.name:
            lookups = (n for n in self._edit.nodes.values() if n.op == f"{OWN}LookUp")
            own = [n for n in lookups if n.attrs["table"] == vocabulary.node]
            if not own or vocabulary.value_dtype == "string":
                stem = "names" if vocabulary.key_dtype is None else "classes"
            else:
                keys = (reader if reader in own else own[0]).inputs[0]
                (stem,) = derived_names(self._edit, [keys], self._given)
            namespace = Namespace(each.name for each in self._vocabularies.values())
            namespace.taken, namespace.reserved = set(namespace.reserved), frozenset()
            vocabulary.name = namespace.claim(snake_case(stem))
        return vocabulary.name

    def lift(self, declared: Sequence[tuple[str, TfShape]]) -> Graph:
        """`declared` holds each input's dtype and shape. Free first sizes are one size."""
        types = []
        for number, (dtype, shape) in enumerate(declared):
            shape = (None,) if shape is None and dtype == "string" else shape
            sizes = tuple(
                Symbol(f"S{number}_{axis}").expr if size is None else size
                for axis, size in enumerate(shape or ())
            )
            dims = None if shape is None else sizes
            types.append(Type(TEXT if dtype == "string" else dtype, dims))
        endpoints = Endpoints(
            [Endpoint(name, tensor) for name, tensor in zip(self.names, self.inputs)],
            [Endpoint(str(tensor), tensor) for tensor in self.results],
            fixed={t: v for t, v in self._fixed.items() if t.node in self._nodes},
        )
        model = replace(self._subject.model, constants_in_file=False)
        ops = {**self._subject.ops, **text_ops()}
        subject = Subject(model, self._nodes, Conds(self._nodes), endpoints, (), ops)
        lifted = lift_with_types(subject, types, None)
        if lifted.problems:
            raise Unliftable([_in_plain_words(each) for each in lifted.problems])
        fold_constants(lifted.graph)
        return lifted.graph


def _in_plain_words(problem: Problem) -> Problem:
    op = problem.op.rpartition(">")[2]
    is_unknown = problem.reason.endswith(("out of scope", "not supported"))
    reason = "it works on strings in a way that is not supported"
    is_text = op != problem.op and is_unknown and problem.op not in text_ops()
    return Problem(op, reason if is_text else problem.reason, problem.nodes)
