"""Divide a model between `Features`, the module and `Features.decode`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tf2torch.contracts.errors import Refusal, Unsupported
from tf2torch.contracts.options import Options
from tf2torch.features.cut import cut_tensors, is_textual
from tf2torch.features.naming import derived_names, raw_names
from tf2torch.features.rewriting.columns import rewrite_columns
from tf2torch.features.rewriting.counts import rewrite_counts
from tf2torch.features.rewriting.editor import OWN, Editor
from tf2torch.features.rewriting.encodings import rewrite_encodings
from tf2torch.features.rewriting.examples import (
    Raw,
    multivalent_inputs,
    rewrite_examples,
)
from tf2torch.features.rewriting.labels import feed_label_ids, label_lookups
from tf2torch.features.rewriting.ragged import rewrite_ragged
from tf2torch.features.rewriting.signs import drop_wrapping
from tf2torch.features.rewriting.tables import Vocabulary, rewrite_tables, store_tables
from tf2torch.features.rewriting.words import (
    drop_idle_masks,
    keep_checks_for_unknown_words,
)
from tf2torch.features.stage import Stage
from tf2torch.frontend.build import declared_types
from tf2torch.frontend.endpoints import Endpoint
from tf2torch.frontend.lifter import Subject
from tf2torch.frontend.stubs import MALFORMED
from tf2torch.ir.graph import Graph
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.inline import to_graph_def
from tf2torch.tfgraph.nodes import Tensor, output_dtypes
from tf2torch.tfgraph.walks import needed_nodes

_COLUMN_OPS = (
    *("LookupTable", "Ragged", "SparseCross", "SparseFillEmptyRows", "SparseToDense"),
    *("SparseBincount", "DenseBincount", "DenseCountSparse", "SparseCountSparse"),
)


@dataclass
class Split:
    """`model` and `options` give the module. The rest goes into net_features.py."""

    model: TfModel
    options: Options
    notes: list[str] = field(default_factory=list)
    vocabularies: dict[str, Vocabulary] = field(default_factory=dict)  # by node
    stored: list[Vocabulary] = field(default_factory=list)  # those in the module
    raws: dict[str, Raw] = field(default_factory=dict)  # by argument
    multivalent: set[Tensor] = field(
        default_factory=set
    )  # raw, and padded as columns are
    has_idf: bool = False  # whether constants were adapted along with a vocabulary
    encoder: Stage | None = None
    graph: Graph | None = None  # the encoder's, lifted
    # The module's inputs, as the encoder gives them, and the tensor behind each.
    arguments: dict[Tensor, Tensor] = field(default_factory=dict)
    decoder: Stage | None = None
    decoded: list[Endpoint] = field(
        default_factory=list
    )  # the outputs that are strings

    @property
    def has_features(self) -> bool:
        return bool(self.encoder or self.decoder)


def split_features(subject: Subject, options: Options) -> Split | None:
    """None for a model with no strings, tables or feature columns.

    Raises Unsupported, or `stage.Unliftable`, where its strings cannot be split off.
    """
    endpoints, nodes = subject.endpoints, subject.nodes
    roots = [tensor.node for tensor in endpoints.results]
    needed = [nodes[name] for name in needed_nodes(nodes, roots, endpoints.cut, False)]
    inner = (node for node in needed if node.inputs or node.name in roots)
    has_labels = options.training and label_lookups(nodes, {n.name for n in needed})
    if not has_labels and not any(
        node.op.startswith(_COLUMN_OPS)
        or "string" in (output_dtypes(node) or ())
        or any("string" in _dtype(subject, t) for t in node.inputs)
        for node in inner
    ):
        return None
    try:
        return _Splitter(subject, options).split()
    except MALFORMED as error:
        raise Unsupported(f"one of its nodes is malformed ({error!r})") from None


def _dtype(subject: Subject, tensor: Tensor) -> Sequence[str]:
    dtypes = output_dtypes(subject.nodes[tensor.node]) or []
    return dtypes[tensor.port : tensor.port + 1]


class _Splitter:
    def __init__(self, subject: Subject, options: Options) -> None:
        self.subject, self.endpoints = subject, replace(subject.endpoints)
        self.edit = edit = Editor(subject.model, self.endpoints)
        self.result = Split(subject.model, options, vocabularies=rewrite_tables(edit))
        self.raws = [
            Raw(
                each.key,
                each.tensor,
                declared.dtype,
                _fixed(declared.shape),
                each.tensor,
            )
            for each, declared in zip(self.endpoints.inputs, declared_types(subject))
        ]
        edit.share_repeats()
        self.raws += rewrite_examples(edit)
        self.result.multivalent = multivalent_inputs(edit)
        rewrite_ragged(edit)
        drop_idle_masks(edit)
        keep_checks_for_unknown_words(edit)
        rewrite_counts(edit)
        rewrite_columns(edit)
        rewrite_encodings(edit)
        if edit.is_changed:
            drop_wrapping(edit, self.result.vocabularies)
        self.result.has_idf = any(
            edit.made_by(edit.source(node.inputs[0], "Cast"), "MultiHot")
            for node in edit.visit("Mul")
        )

    def split(self) -> Split | None:
        edit, result = self.edit, self.result
        names = raw_names(edit, self.raws)
        if result.options.training:
            result.notes += feed_label_ids(edit)
        self._split_decoder(names)
        if cut := cut_tensors(edit, self.endpoints.results) or self._parsed_numbers():
            self._split_encoder(cut, names)
        elif not (edit.is_changed or result.options.outputs != self._outputs()):
            return None
        used = {t for s in (result.encoder, result.decoder) if s for t in s.inputs}
        listed = self.raws if result.has_features else []
        # With only a decoder, the module's own inputs pass through.
        used.update([] if result.encoder else edit.fed)
        result.raws = {names[raw.tensor]: raw for raw in listed if raw.tensor in used}
        result.stored = store_tables(edit, result.vocabularies)
        result.model = replace(result.model, graph=self._graph_def())
        result.options = replace(result.options, outputs=self._outputs())
        result.notes += self.subject.endpoints.notes
        return result

    def _parsed_numbers(self) -> list[Tensor]:
        """The inputs of a network whose tf.Example holds only numbers."""
        if not any(raw.example for raw in self.raws):
            return []
        nodes = self.edit.needed(self.endpoints.results)
        read = {tensor for node in nodes for tensor in node.inputs}
        return [raw.tensor for raw in self.raws if raw.tensor in read]

    def _outputs(self) -> tuple[str, ...]:
        """As --outputs, unless the signature still tells them."""
        chosen, given = self.endpoints.outputs, self.result.options.outputs
        is_same = chosen == self.subject.endpoints.outputs
        if is_same and (
            given or self.subject.model.signature or not self.edit.is_changed
        ):
            return given
        return tuple(endpoint.key for endpoint in chosen)

    def _split_decoder(self, names: dict[Tensor, str]) -> None:
        """The outputs that are strings leave the module, which returns their numbers."""
        edit, endpoints, result = self.edit, self.endpoints, self.result
        texts = [e for e in endpoints.outputs if edit.dtype(e.tensor) == "string"]
        kept = [e for e in endpoints.outputs if e not in texts]
        for endpoint in texts:
            if edit.source(endpoint.tensor) in names:
                note = (
                    f"The output {endpoint.key} is left out: it only repeats an input."
                )
                result.notes.append(note)
            else:
                result.decoded.append(endpoint)
        returned = {edit.source(e.tensor): e for e in kept}
        for tensor in self._numbers_behind(result.decoded, set(returned)):
            returned[tensor] = Endpoint(str(tensor), tensor)
            kept.append(returned[tensor])
            result.notes.append(
                f"For Features.decode, the module also returns {tensor}."
            )
        if not kept:
            raise Unsupported("it computes no numbers, so there is no network in it")
        if texts:
            # The training trace is found again from the outputs that stay.
            traced = dict(zip(endpoints.outputs, endpoints.training_outputs or ()))
            twins = [traced[e] for e in kept if e in traced]
            if traced and len(twins) < len(kept):
                twins = self._numbers_behind(
                    [Endpoint("", t) for t in traced.values()], set()
                )
            endpoints.outputs, endpoints.training_outputs = kept, twins or None
        if result.decoded:
            given = {**names, **{t: str(e.tensor) for t, e in returned.items()}}
            tensors = [endpoint.tensor for endpoint in result.decoded]
            result.decoder = Stage(
                self.subject, edit, given, tensors, result.vocabularies
            )

    def _numbers_behind(
        self, texts: Sequence[Endpoint], known: set[Tensor]
    ) -> list[Tensor]:
        """The network's numbers that the strings are made of, unless `known` gives them."""
        edit = self.edit
        found: dict[Tensor, None] = {}
        if not texts:
            return []
        edit.fed, before = edit.fed | known, edit.fed
        nodes = edit.needed([endpoint.tensor for endpoint in texts])
        learned = edit.learned(nodes)
        edit.fed = before
        pending = [edit.source(endpoint.tensor) for endpoint in texts]
        for tensor in pending:
            node = edit.nodes[tensor.node]
            if tensor in known or tensor.node not in learned:
                continue
            if edit.dtype(tensor) != "string":
                found[tensor] = None
            elif is_textual(edit, node):
                pending += [
                    t for t in map(edit.source, node.inputs) if t not in pending
                ]
        return list(found)

    def _split_encoder(self, cut: list[Tensor], names: dict[Tensor, str]) -> None:
        edit, result = self.edit, self.result
        order = {tensor: position for position, tensor in enumerate(names)}

        def first_features(tensor: Tensor) -> tuple[int, list[int]]:
            read = [tensor, *(t for node in edit.needed([tensor]) for t in node.inputs)]
            positions = sorted({order[t] for t in read if t in order})
            return len(positions), positions

        cut = sorted(cut, key=first_features)
        stage = result.encoder = Stage(
            self.subject, edit, names, cut, result.vocabularies
        )
        raws = {raw.tensor: raw for raw in self.raws}
        result.graph = stage.lift(
            [(raws[t].dtype, raws[t].shape) for t in stage.inputs]
        )
        keys = {}
        for name, tensor, value in zip(
            derived_names(edit, cut, names), cut, result.graph.outputs
        ):
            given = edit.placeholder(
                f"features/{name}", value.dtype, _fixed(value.shape)
            )
            result.arguments[given], keys[name] = tensor, str(given)
        for given, tensor in result.arguments.items():
            self._hand_over(tensor, given)
        edit.fed = set(result.arguments)
        edit.rewire()
        edit.is_changed = True
        result.options = replace(result.options, inputs=())
        if signature := result.model.signature:
            signature = replace(signature, inputs=keys, input_shapes={})
            result.model = replace(result.model, signature=signature)

    def _hand_over(self, tensor: Tensor, given: Tensor) -> None:
        node = self.edit.nodes[tensor.node]
        if tensor in self.endpoints.results:
            if len(self.edit.dtypes(node)) > 1:
                raise Refusal(
                    f"The output {tensor} needs no network. Choose others with --outputs."
                )
            self.edit.replace(node, given)
        self.edit.move(tensor, given)

    def _graph_def(self) -> Any:
        nodes, source = self.edit.nodes, self.subject.model.graph
        graph = to_graph_def(nodes, source.library)
        graph.versions.CopyFrom(source.versions)
        for proto in graph.node:
            node = nodes[proto.name]
            if node.proto is not None and not node.op.startswith(OWN):
                for key in (key for key in node.proto.attr if key.startswith("_")):
                    proto.attr[key].CopyFrom(node.proto.attr[key])
                proto.attr["_name_in_file"].s = node.name_in_file.encode()
        return graph


def _fixed(shape: Sequence[object] | None) -> tuple[int | None, ...] | None:
    if shape is None:
        return None
    return tuple(size if isinstance(size, int) else None for size in shape)
