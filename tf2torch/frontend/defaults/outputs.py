"""Choose the outputs of a graph that has no signature, and rank the other candidates.

The graph's loose ends are the defaults if they show every head of the network and little
else. Otherwise the heads are, each with what its author made of it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tf2torch.contracts.inspection import Candidate
from tf2torch.frontend.defaults.anatomy import Anatomy
from tf2torch.frontend.defaults.conventions import collected, conventional, last_tap
from tf2torch.frontend.defaults.heads import PICKS, Head, Heads
from tf2torch.frontend.defaults.loose_ends import is_named, loose_ends
from tf2torch.frontend.defaults.reach import Reach
from tf2torch.frontend.dropout_sites import dropout_sites
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.nodes import Tensor, TfNode
from tf2torch.tfgraph.traits import MEASURES, MERGES, VARIABLES, is_random
from tf2torch.tfgraph.walks import original

_MOST_SPARE = 2  # unnamed loose ends that may come along with the heads
_MOST_OTHERS = 20  # candidates that are listed and not chosen
_SAME_VALUES = ("Reshape", "Squeeze", "ExpandDims", "Transpose", "Cast", "Print")
_DECISIONS = ("ArgMax", "Softmax", "Sigmoid", "Multinomial")
_DISCRETE = ("ArgMax", "ArgMin", "Multinomial")
_CTC_DECODERS = ("CTCGreedyDecoder", "CTCBeamSearchDecoder")
_LOSS_WORD = re.compile("(?i)loss|cost|entropy")
_METRIC_WORD = re.compile("(?i)accuracy|correct|metric")
_REGRESSION = ("Sub", "SquaredDifference")


@dataclass
class Defaults:
    ranked: list[
        Candidate
    ]  # the chosen ones first, in the order that forward gives them
    notes: list[str] = field(default_factory=list)


def default_outputs(
    conds: Conds, reach: Reach, model: TfModel | None, no_weights: bool
) -> Defaults:
    has_weights = model and model.weights is not None and not no_weights
    variables = model.variables if model and has_weights else {}
    unstored = [n for n, v in variables.items() if v.trainable and not v.stored]
    anatomy = Anatomy(reach, [name for name in unstored if name in conds.nodes])
    choice = _Choice(conds, anatomy, collected(conds.nodes, model))
    chosen = choice.chosen()
    others = {t: why for t, why in choice.others().items() if t not in chosen}
    ranked = [Candidate(str(tensor), why, True) for tensor, why in chosen.items()]
    ranked += [Candidate(str(t), why) for t, why in others.items()][:_MOST_OTHERS]
    defaults = Defaults(ranked)
    if scores := choice.hidden_scores(chosen):
        defaults.notes.append(
            "No gradient passes through these outputs. To train the module, convert with "
            f"--outputs {' '.join(map(str, scores))}."
        )
    if anatomy.is_partial:
        defaults.notes.append(
            f"Warning: the checkpoint lacks {len(unstored)} of the graph's variables, such "
            f"as {unstored[0]}. The outputs are what the other weights compute."
        )
    return defaults


class _Choice:
    def __init__(
        self, conds: Conds, anatomy: Anatomy, listed: dict[Tensor, str]
    ) -> None:
        """`listed` are the tensors in the author's own collections."""
        self.anatomy, self.reach, self.nodes = anatomy, anatomy.reach, anatomy.nodes
        self.heads, self.listed = Heads(conds, anatomy), listed
        self.ends = loose_ends(conds, self.reach)
        self.all_copies = self.heads.copies()
        self.copies = self.heads.trained(self.all_copies)
        dropout = {site.noise for site in dropout_sites(self.nodes)}
        draws = {n.name for n in self.reach.order if is_random(n.op)} - dropout
        # Noise that some layer reads, as in a VAE, is part of the network.
        draws -= self.reach.upstream(
            name for name in anatomy.layers if not anatomy.loop_of(name)
        )
        self.drawn = self.reach.downstream(draws, MEASURES)
        self._awaited = {name for node in self.nodes.values() for name in node.controls}
        self._places: dict[str, list[int]] = {}  # of each node among the loose ends
        for index, tensor in enumerate(self.ends):
            self._places.setdefault(tensor.node, []).append(index)

    def chosen(self) -> dict[Tensor, str]:
        usual = conventional(self.nodes, self.reach.aside)
        named = [tensor for tensor in self.ends if self._is_named(tensor)]
        if usual and not (usual.keys() <= set(self.ends) and named == self.ends):
            return usual
        if usual or not self.copies or self._ends_serve():
            return {tensor: self._reason(tensor) for tensor in self.ends}
        found = last_tap(self.reach, self.ends)
        for copies in self.copies:
            found |= self._results(min(copies, key=self._cost))
        in_order = sorted(found, key=lambda t: (self.reach.position[t.node], t.port))
        return {tensor: found[tensor] for tensor in in_order}

    def others(self) -> dict[Tensor, str]:
        found: dict[Tensor, str] = {}
        for copies in self.copies[:_MOST_OTHERS]:
            head = min(copies, key=self._cost)
            found[head.result] = self._role(head)
            activated = [i for i, n in enumerate(head.steps) if n.op in _DECISIONS]
            for index in activated[:1] if activated[:1] != [0] else ():
                found[Tensor(head.steps[index - 1].name)] = "the logits of a last layer"
        named_first = sorted(self.ends, key=lambda tensor: not self._is_named(tensor))
        for tensor in [*self.listed, *named_first[:_MOST_OTHERS]]:
            found.setdefault(tensor, self._reason(tensor))
        trained = {copies[0].layer for copies in self.copies}
        for copies in self.all_copies:
            is_trained = copies[0].layer in trained
            why = (
                "a copy on the same weights" if is_trained else "no optimiser trains it"
            )
            for head in copies[:3]:
                found.setdefault(head.result, why)
        return found

    def hidden_scores(self, chosen: Collection[Tensor]) -> list[Tensor]:
        """The heads' results, where only decisions that are made from them are chosen."""
        heads = [min(copies, key=self._cost) for copies in self.copies[:_MOST_OTHERS]]
        layers = [head.layer for head in heads]
        smooth = self.reach.downstream(layers, (*MEASURES, *_DISCRETE, *_CTC_DECODERS))
        is_shown = any(tensor.node in smooth for tensor in chosen)
        return [] if is_shown else [head.result for head in heads]

    def _role(self, head: Head) -> str:
        if head.is_judged:
            return "what the network makes for a critic to judge"
        if self.anatomy.is_partial:
            return "the last result that the checkpoint's weights compute"
        if head.result.node in self.anatomy.on_gradient_path:
            return "what the loss reads"
        return "the result of a last layer"

    def _reason(self, tensor: Tensor) -> str:
        if fault := self._fault(tensor):
            return fault
        if tensor in self.listed:
            return f"in the collection {self.listed[tensor]!r}"
        if self._is_named(tensor):
            return "named by the author"
        if tensor.node in self.drawn:
            return "a random draw"
        if tensor.node not in self.heads.tail:
            return "a loose end before the last layer"
        is_read = tensor.node in self.anatomy.on_gradient_path
        return "the result of a last layer" if is_read else "a loose end"

    def _is_named(self, tensor: Tensor) -> bool:
        return tensor in self.listed or is_named(self.nodes[tensor.node])

    def _fault(self, tensor: Tensor) -> str | None:
        """Why a loose end is no result of the network."""
        if tensor.node in self.anatomy.unweighted:
            return "the checkpoint lacks its weights"
        if tensor.node in self.anatomy.beyond:
            return "a critic's, which only training needs"
        if tensor.node in self._awaited and self.nodes[tensor.node].op in MERGES:
            return "an assertion"
        if self._is_score(tensor):
            return "a loss or a metric"
        node, users = self._behind(tensor), self.reach.users[tensor.node]
        if node.op in _CTC_DECODERS and any(u.op == "EditDistance" for u in users):
            return "part of an error rate"
        if node.op == "ArgMax":
            shape = self.nodes[node.inputs[0].node].recorded_shape(node.inputs[0].port)
            if shape and shape[1:] == (1,):
                return "the argmax of one value, which is always 0"
            if not self._is_named(tensor) and self._is_for_accuracy(tensor):
                return "part of an accuracy"
        return None

    def _is_score(self, tensor: Tensor) -> bool:
        """An error for each sample, under another name, may be what the model is for."""
        scoring, node = self.heads.scoring, self.nodes[tensor.node]
        if node.name in scoring.labelled or node.name not in scoring.certain:
            return node.name in scoring.labelled
        is_total = node.recorded_shape(tensor.port) == ()
        return is_total or not is_named(node) or bool(_LOSS_WORD.search(node.name))

    def _is_for_accuracy(self, tensor: Tensor) -> bool:
        """As in `equal(argmax(scores), argmax(labels))`, or in a confusion matrix."""
        users, labelled = self.reach.users[tensor.node], self.heads.scoring.labelled
        if not users or any(user.name not in labelled for user in users):
            return False
        of_labels = (self.nodes[name] for name in labelled - self.heads.tail)
        is_one_hot = any(node.op == "ArgMax" for node in of_labels)
        return is_one_hot or bool(_METRIC_WORD.search(tensor.node))

    def _ends_of(self, head: Head) -> list[Tensor]:
        after = self.reach.downstream([head.layer], MEASURES)
        places = sorted(i for name in after for i in self._places.get(name, ()))
        return [self.ends[i] for i in places if not self._fault(self.ends[i])]

    def _shows(self, tensor: Tensor, head: Head) -> bool:
        """Whether a loose end after a head's layer can stand for the head."""
        is_plain = not self._is_named(tensor)
        if is_plain and tensor.node in self.heads.scoring.likely:
            # A prediction is often made beside the loss, under its name scope.
            return self._behind(tensor).op in _DECISIONS
        names = [node.name for node in head.steps]
        if tensor.node not in names:
            return True
        rest = head.steps[names.index(tensor.node) + 1 :]
        first = next((n for n in rest if n.op not in ("Identity", *_SAME_VALUES)), None)
        return first is None or self._makes_probabilities(first, head)

    def _behind(self, tensor: Tensor) -> TfNode:
        return self.nodes[original(self.nodes, tensor, _SAME_VALUES).node]

    def _makes_probabilities(self, activation: TfNode, head: Head) -> bool:
        """Logits may go without it. An image or a regression needs its last activation."""
        if activation.op != "Sigmoid":
            return activation.op in ("Softmax", "LogSoftmax")
        shape = activation.recorded_shape(0) or ()
        inputs = (self.nodes[t.node].recorded_shape(t.port) for t in head.sources)
        users = self.reach.users[head.result.node]
        gaps = [
            u
            for u in users
            if u.op in _REGRESSION and u.name in self.heads.scoring.likely
        ]
        # A cross-entropy subtracts too, but from 1.
        operands = (self.nodes[t.node] for gap in gaps for t in gap.inputs)
        regresses = bool(gaps) and all(node.op != "Const" for node in operands)
        return len(shape) < 4 and not regresses and (not shape or shape not in inputs)

    def _is_shown(self, head: Head, copies: list[Head]) -> bool:
        ends = self._ends_of(head)
        if any(copy.result.node not in self.drawn for copy in copies):
            ends = [tensor for tensor in ends if tensor.node not in self.drawn]
        if head is not copies[0]:
            # A sampler builds the network again, and leaves slices of it unused.
            ends = [
                t for t in ends if self._is_named(t) or self._behind(t).op not in PICKS
            ]
        return any(self._shows(tensor, head) for tensor in ends)

    def _ends_serve(self) -> bool:
        """Whether the loose ends show each head, and need no more than the heads do."""
        wanted: set[Tensor] = set()
        for copies in self.copies:
            showing = [head for head in copies if self._is_shown(head, copies)]
            if not showing:
                return False
            head = min(showing, key=lambda head: len(head.sources))
            wanted.update(self._distinct(self._ends_of(head)))
        # Whoever froze a graph chose its loose ends.
        if not any(node.op in VARIABLES for node in self.reach.order):
            return True
        needed = self.reach.sources_of(tensor.node for tensor in wanted)
        spare = [tensor for tensor in self.ends if tensor not in wanted]
        return (
            self.anatomy.beyond.isdisjoint(tensor.node for tensor in spare)
            and sum(not self._is_named(tensor) for tensor in spare) <= _MOST_SPARE
            and self.reach.sources_of(tensor.node for tensor in spare) <= needed
        )

    def _distinct(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Less those that a script built again on each pass of its training loop."""
        found: dict[object, Tensor] = {}
        for tensor in tensors:
            node = self.nodes[tensor.node]
            stem = re.sub(r"(_\d+)+(?=/|$)", "", node.name)
            operands = tuple(t for t in node.inputs if t.node in self.reach.data)
            found.setdefault((stem, node.op, tensor.port, operands), tensor)
        return list(found.values())

    def _cost(self, head: Head) -> tuple[int, bool, bool, bool]:
        """Of several copies, the one that is simplest to call is for inference."""
        feeders = (self.nodes[tensor.node].op for tensor in head.sources)
        return (
            len(head.sources),
            head.result.node in self.drawn,
            not all(op.startswith("Placeholder") for op in feeders),
            not any(map(self._is_named, self._ends_of(head))),
        )

    def _results(self, head: Head) -> dict[Tensor, str]:
        """A head's result, with the decisions and the named tensors that follow it."""
        steps = {node.name for node in head.steps}
        after = self.reach.downstream(steps)
        listed = [t for t in self.listed if t.node in after and not self._fault(t)]
        ends = self._distinct([*self._ends_of(head), *listed])
        ends = [t for t in ends if t.node not in steps or self._is_named(t)]
        named = [
            tensor
            for tensor in ends
            if self._is_named(tensor)
            and self.reach.sources_of([tensor.node]) <= head.sources
        ]
        decisions = [t for t in ends if self._behind(t).op in _DECISIONS]
        extra = list(dict.fromkeys([*named, *decisions]))[: max(min(len(named), 3), 2)]
        found = {tensor: self._reason(tensor) for tensor in extra}
        result = original(self.nodes, head.result)
        if all(original(self.nodes, tensor) != result for tensor in extra):
            found[head.result] = self._role(head)
        return found
