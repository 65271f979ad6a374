"""Divide what the losses need between the module and the loss functions."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from tf2torch.contracts.options import Options
from tf2torch.frontend.build import choose_subject
from tf2torch.frontend.defaults.loose_ends import is_flow
from tf2torch.frontend.endpoints import Endpoint, Endpoints, choose_endpoints
from tf2torch.frontend.lifter import Subject
from tf2torch.tfgraph.frames import find_frames
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, output_dtypes
from tf2torch.tfgraph.traits import (
    FEEDERS,
    MEASURES,
    VARIABLES,
    is_random,
    writes_variable,
)
from tf2torch.tfgraph.walks import forward_order, needed_nodes, original
from tf2torch.training.read.backward import Backward, Term, spread
from tf2torch.training.read.slopes import Slope, slopes_in
from tf2torch.training.read.train_ops import variables_read
from tf2torch.training.write.functions import LONGEST_CONSTANT

_LAYER_OPS = re.compile(
    r"Conv|Pool|BatchNorm|LRN|LSTM|GRU|Merge|Exit|Tensor(Array|List)"
)
_PRODUCTS = re.compile(r"Conv|MatMul|Einsum|BatchNorm|LSTM|GRU|Gather")
_KERNEL_OPS = re.compile(r"Conv|MatMul")
_TOTALS = frozenset({"L2Loss", "Sum", "Mean", "Max", "Min"})


@dataclass(frozen=True)
class GraphLoss:
    terms: Sequence[Term]
    nodes: Nodes  # without the control edges that make a loss wait for updates
    whole: Endpoints  # as if the module returned the loss
    labels: list[Endpoint]
    inputs: set[Tensor]  # those of the module that the loss function reads too
    results: list[Tensor]  # what the loss takes from the module
    variables: set[str]  # the variable nodes that the loss function reads itself
    slopes: Sequence[Slope]


def is_product(node: TfNode) -> bool:
    """Whether it is the heart of a layer, if one of its operands is a weight."""
    return bool(_PRODUCTS.search(node.op))


def _has_large_kernel(nodes: Nodes, node: TfNode) -> bool:
    """Whether it applies a constant that is too long to write into a function."""
    if not _KERNEL_OPS.search(node.op) or len(node.inputs) != 2:
        return False
    kernel = nodes[original(nodes, node.inputs[1]).node]
    sizes = kernel.attrs["value"].tensor_shape.dim if kernel.op == "Const" else ()
    return math.prod(each.size for each in sizes) > LONGEST_CONSTANT


def cut_losses(
    subject: Subject,
    options: Options,
    backward: Backward,
    losses: Sequence[Sequence[Term]],
    counters: Collection[str],
) -> tuple[Subject, list[GraphLoss]]:
    """Also gives a module that returns what they need. The Trainer keeps `counters`."""
    model, first = subject.model, subject.endpoints
    chosen = [e.key for e in first.inputs[len(options.inputs) :]]
    options = replace(options, inputs=(*options.inputs, *chosen))
    nodes = _without_waits(subject.nodes)
    wholes = []
    for terms in losses:
        ends = [t for term in terms for t in (term.tensor, term.weights) if t]
        slopes = slopes_in(backward, ends)
        needed = [*ends, *(t for slope in slopes for t in (slope.of, slope.at))]
        asked = replace(
            options,
            inputs=(*options.inputs, *(str(slope.tensor) for slope in slopes)),
            outputs=tuple(map(str, needed)),
        )
        whole = choose_endpoints(nodes, subject.conds, model.signature, asked, model)
        wholes.append((terms, whole, slopes))

    added, unlabelled = list[str](), subject.updates
    while True:
        cutter = _Cutter(replace(subject, nodes=nodes), counters, len(losses) > 1)
        cuts = [cutter.cut(*each) for each in wholes]
        returned = {original(nodes, each) for each in subject.endpoints.results}
        results = {original(nodes, t): str(t) for cut in cuts for t in cut.results}
        fresh = [name for tensor, name in results.items() if tensor not in returned]
        if set(fresh) <= set(added):
            break
        added += fresh
        outputs = (*(endpoint.key for endpoint in first.outputs), *added)
        wider = choose_subject(model, replace(options, outputs=outputs))
        subject = replace(subject, endpoints=wider.endpoints, updates=wider.updates)
    if added:
        # Center loss moves the rows that the labels name.
        subject = replace(subject, scatters=set(subject.updates) - set(unlabelled))
        taken = [e.key for e in subject.endpoints.inputs[len(first.inputs) :]]
        takes = f"takes {', '.join(taken)} and " * bool(taken)
        note = f"For the loss, the module also {takes}returns {', '.join(added)}."
        subject.endpoints.notes[:] = [*first.notes, note]
    return subject, cuts


def _without_waits(nodes: Nodes) -> Nodes:
    """A loss may wait for the updates of batch norms, which are the module's to make."""
    waiting, frames = set[str](), find_frames(nodes)
    plain = dict(nodes)
    for node in forward_order(nodes):
        if writes_variable(node.op) or not waiting.isdisjoint(node.dependencies()):
            waiting.add(node.name)
            if node.name not in frames and not waiting.isdisjoint(node.controls):
                controls = [name for name in node.controls if name not in waiting]
                plain[node.name] = replace(node, controls=controls)
    return plain


class _Cutter:
    """The module keeps each layer that sees no label, and the loss function the rest."""

    def __init__(
        self, subject: Subject, counters: Collection[str], is_several: bool
    ) -> None:
        self.subject, self.nodes, self.own = subject, subject.nodes, subject.endpoints
        self.counters, self.is_several = counters, is_several

    def cut(
        self, terms: Sequence[Term], whole: Endpoints, slopes: Sequence[Slope]
    ) -> GraphLoss:
        nodes, inputs = self.nodes, {endpoint.tensor for endpoint in self.own.inputs}
        taken = {slope.tensor for slope in slopes}
        labels = [e for e in whole.inputs if e.tensor not in inputs | taken]
        ends = [t for term in terms for t in (term.tensor, term.weights) if t]
        forced = [t for s in slopes for t in (s.of, s.at) if t not in inputs]
        unseen = {label.tensor for label in labels} - self._feeding(forced, whole)
        while True:
            traits = _Traits(self.subject, whole, unseen | taken)
            found, reads, in_module = self._frontier(traits, ends, forced, whole)
            layers = (n for n in self._labelled_layers(traits, in_module, ends, whole))
            if not (seen := self._feeding(map(Tensor, layers), whole) & unseen):
                break
            unseen -= seen
        variables = {r: original(nodes, r, ("ReadVariableOp",)).node for r in reads}
        # A variable that only the loss reads still belongs with the module's weights.
        held = {*in_module, *self.counters}
        found += [read for read, variable in variables.items() if variable not in held]
        direct = self._feeding(
            ends, replace(whole, fixed=whole.fixed | dict.fromkeys(found))
        )
        return GraphLoss(
            terms,
            nodes,
            whole,
            labels,
            direct & inputs,
            found,
            set(variables.values()),
            slopes,
        )

    def _feeding(self, tensors: Iterable[Tensor], whole: Endpoints) -> set[Tensor]:
        """The tensors of the cut that these are computed from."""
        cut, ends = whole.cut, list(tensors)
        roots = [tensor.node for tensor in ends if tensor not in cut]
        needed = needed_nodes(self.nodes, roots, cut, controls=False)
        return cut & {*ends, *(t for name in needed for t in self.nodes[name].inputs)}

    def _frontier(
        self,
        traits: _Traits,
        ends: Sequence[Tensor],
        forced: Sequence[Tensor],
        whole: Endpoints,
    ) -> tuple[list[Tensor], list[Tensor], set[str]]:
        returned = [original(self.nodes, t) for t in self.own.results]
        results = list(forced)
        while True:
            roots = [
                t.node for t in (*self.own.results, *results) if t not in whole.cut
            ]
            in_module = set(needed_nodes(self.nodes, roots, whole.cut, controls=False))
            found, reads = traits.frontier(ends, in_module, {*returned, *results})
            found = list(dict.fromkeys([*found, *forced]))
            if set(found) <= set(results):
                return found, reads, in_module
            results = found

    def _labelled_layers(
        self,
        traits: _Traits,
        in_module: set[str],
        ends: Sequence[Tensor],
        whole: Endpoints,
    ) -> list[str]:
        """Those that the module must hold although they see a label, as a critic does."""
        roots = [tensor.node for tensor in ends if tensor not in whole.cut]
        needed = needed_nodes(self.nodes, roots, whole.cut, controls=False)
        found = []
        for node in (self.nodes[n] for n in needed if n in traits.labelled):
            weights = [t.node for t in node.inputs if t.node in traits.weights]
            if node.name in traits.frozen:
                found.append(node.name)
            elif weights and is_product(node) and node.name not in traits.sampled:
                is_shared = not in_module.isdisjoint(
                    variables_read(self.nodes, weights)
                )
                # A CRF looks its transitions up in a loop, and is no layer.
                is_cell = node.name in traits.frames and "Gather" not in node.op
                found += [node.name] * (is_shared or is_cell or self.is_several)
        return found


class _Traits:
    """Sets of node names, by what the nodes depend on."""

    def __init__(self, subject: Subject, whole: Endpoints, labels: set[Tensor]) -> None:
        self.nodes, self.guards, self.cut = (
            subject.nodes,
            subject.conds.guards,
            whole.cut,
        )
        nodes, self.frames = self.nodes.values(), find_frames(self.nodes)
        readers: dict[str, list[str]] = defaultdict(list)
        for node in nodes:
            for tensor in set(node.inputs) - self.cut:
                readers[tensor.node].append(node.name)

        def after(tensors: set[Tensor]) -> set[str]:
            takers = (node.name for node in nodes if tensors.intersection(node.inputs))
            return spread(takers, readers.__getitem__)

        def rearranging(name: str) -> list[str]:
            others = (other for other in readers[name] if other not in data)
            return [other for other in others if self.nodes[other].op not in _TOTALS]

        self.labelled, data = after(labels), after({e.tensor for e in whole.inputs})
        # Those that depend on variables alone.
        self.weights = spread((n.name for n in nodes if n.op in VARIABLES), rearranging)
        weighted = {user for name in self.weights for user in readers[name]} & data
        # The layers of a frozen network, as in a perceptual loss.
        self.frozen = {n.name for n in nodes if _has_large_kernel(self.nodes, n)} & data
        weighted |= self.frozen
        # On a layer or on chance, so not to be computed twice.
        drawn = (node.name for node in nodes if is_random(node.op))
        self.learned = spread([*weighted, *drawn], readers.__getitem__)
        # A sampled loss reads a few rows of a layer's weights, and is no layer.
        samplers = (n.name for n in nodes if n.op.endswith("CandidateSampler"))
        self.sampled = spread(samplers, readers.__getitem__)
        self.layers = weighted | {
            n for n in self.learned if _LAYER_OPS.search(self.nodes[n].op)
        }

    def frontier(
        self, ends: Sequence[Tensor], in_module: set[str], returned: set[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Walk back from the loss, to the module's tensors and to the reads of variables."""
        results, reads, pending, seen = [], [], list(dict.fromkeys(ends)), set(ends)
        for tensor in pending:
            node = self.nodes[tensor.node]
            if tensor in self.cut or node.op in FEEDERS:
                continue
            if tensor in returned or self._is_the_modules(node, in_module):
                results.append(tensor)
            elif self._reads_variable(node):
                reads.append(tensor)
            elif node.op == "VarHandleOp":  # a lookup takes the variable itself
                reads += self._plain_reads(node)[:1]
            else:
                fresh = [t for t in dict.fromkeys(node.inputs) if t not in seen]
                seen.update(fresh)
                pending += fresh
        return results, reads

    def _plain_reads(self, variable: TfNode) -> list[Tensor]:
        return [
            Tensor(node.name)
            for node in self.nodes.values()
            if node.op == "ReadVariableOp"
            and node.inputs[0].node == variable.name
            and not node.controls
        ]

    def _is_the_modules(self, node: TfNode, in_module: set[str]) -> bool:
        name = node.name
        is_inner = name in self.frames or self.guards[name]
        if name not in self.learned or name in self.labelled or is_inner:
            return False
        is_measure = node.op in MEASURES and not node.op.endswith("Like")
        is_list = is_flow(self.nodes, node) or "variant" in (output_dtypes(node) or ())
        if is_measure or is_list or node.op.startswith("Identity"):
            return False
        is_size = node.attrs.get("T") in ("int32", "int64")
        return name in self.layers or (name in in_module and not is_size)

    def _reads_variable(self, node: TfNode) -> bool:
        if node.op not in ("Identity", "ReadVariableOp", "Variable", "VariableV2"):
            return False
        source = original(self.nodes, Tensor(node.name), ("ReadVariableOp",))
        return self.nodes[source.node].op in VARIABLES
