"""CTC and beam search. Logits are [steps, batch, classes], and the last class is the blank."""

import heapq
import math
from collections.abc import Sequence
from itertools import groupby

import torch
import torch.nn.functional as F
from tf2torch.templates.layers.arithmetic import at_least_float32
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def ctc_loss(
    logits: Tensor,
    indices: Tensor,
    labels: Tensor,
    lengths: Tensor,
    collapse: bool = False,
    skip_long: bool = False,
) -> Tensor:
    """Each sequence's loss. `indices` and `labels` are a sparse tensor, in row order."""
    logits, (steps, batch, classes) = at_least_float32(logits), logits.shape
    rows, labels = indices[labels < classes - 1, 0], labels[labels < classes - 1].long()
    repeats = (rows.diff(prepend=rows[:1] - 1) == 0) & (labels == labels.roll(1))
    if collapse:
        rows, labels, repeats = rows[~repeats], labels[~repeats], repeats[~repeats]
    counts = rows.bincount(minlength=batch)
    loss = F.ctc_loss(
        logits.log_softmax(dim=2),
        labels,
        lengths.long(),
        counts,
        classes - 1,
        "none",
        True,
    )
    # With too few steps for any path, the loss is infinite and its gradient the softmax.
    is_stuck = counts + rows[repeats].bincount(minlength=batch) > lengths
    is_stuck &= (lengths > 0) & ((counts <= lengths) | (not skip_long))
    is_real = torch.arange(steps, device=logits.device)[:, None] < lengths
    scale = torch.where(is_real, logits.logsumexp(dim=2), 0).sum(dim=0)
    return torch.where(is_stuck, math.inf + scale, loss)


def ctc_greedy_decode(
    logits: Tensor, lengths: Tensor, merge_repeated: bool = False, blank: int = -1
) -> tuple[Tensor, Tensor]:
    """The best labels, padded with -1, and the negated sums of their logits."""
    peaks, best = logits.detach().transpose(0, 1).max(dim=2)
    is_real = torch.arange(len(logits), device=logits.device) < lengths[:, None]
    kept = is_real & (best != blank % logits.shape[2])
    if merge_repeated:
        kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    paths = list(torch.split(best[kept], kept.sum(dim=1).tolist()))
    scores = -torch.where(is_real, peaks, 0).sum(dim=1, keepdim=True)
    return pad_sequence(paths, batch_first=True, padding_value=-1), scores


def log_add(a: float, b: float) -> float:
    high = max(a, b)
    return high if high == -math.inf else high + math.log1p(math.exp(-abs(a - b)))


# For each prefix, the log chances of the paths to it that end in a blank, and in a label.
Beam = dict[tuple[int, ...], tuple[float, float]]


def advance_beam(old: Beam, scores: Sequence[float], width: int) -> Beam:
    """One step of TensorFlow's prefix search."""
    totals = {prefix: log_add(*chances) for prefix, chances in old.items()}

    def before(prefix: tuple[int, ...], label: int) -> float:
        """The chance of the paths that `label` makes longer. A repeat needs a blank."""
        return old[prefix][0] if prefix and prefix[-1] == label else totals[prefix]

    beam: Beam = {}
    for prefix, (_, labelled) in old.items():
        if prefix and prefix[:-1] in old:
            labelled = log_add(labelled, before(prefix[:-1], prefix[-1]))
        labelled += scores[prefix[-1]] if prefix else 0
        beam[prefix] = totals[prefix] + scores[-1], labelled
    ranked = sorted((log_add(*chances), prefix) for prefix, chances in beam.items())

    def beats_worst(chance: float) -> bool:
        return chance > (ranked[0][0] if len(ranked) == width else -math.inf)

    dropped = set()
    for prefix in sorted(old, key=totals.__getitem__, reverse=True):
        if prefix in dropped or not beats_worst(totals[prefix]):
            continue
        for label, score in enumerate(scores[:-1]):
            longer, chance = (*prefix, label), before(prefix, label) + score
            if longer not in beam and beats_worst(chance):
                if len(ranked) == width:
                    del beam[heapq.heappop(ranked)[1]]
                heapq.heappush(ranked, (chance, longer))
                beam[longer] = -math.inf, chance
            elif longer not in beam:
                dropped.add(longer)
    return beam


def ctc_beam_search(
    logits: Tensor,
    lengths: Tensor,
    width: int,
    paths: int,
    merge_repeated: bool = False,
) -> tuple[Tensor, ...]:
    """A tensor of labels padded with -1 for each of the best paths, then their log chances."""
    found, chances = [], []
    sequences = at_least_float32(logits).log_softmax(dim=2).transpose(0, 1).tolist()
    for steps, length in zip(sequences, lengths.tolist()):
        beam: Beam = {(): (0.0, -math.inf)}
        for scores in steps[:length]:
            beam = advance_beam(beam, scores, width)
        best = heapq.nlargest(paths, ((log_add(*beam[p]), p) for p in beam))
        chances.append([chance for chance, _ in best])
        merged = ([k for k, _ in groupby(p)] if merge_repeated else p for _, p in best)
        found.append([lengths.new_tensor(path).long() for path in merged])
    padded = [pad_sequence(list(each), True, -1) for each in zip(*found, strict=True)]
    return *padded, at_least_float32(logits).new_tensor(chances)


def trace_beams(
    tokens: Tensor, parents: Tensor, lengths: Tensor, end: Tensor
) -> Tensor:
    """Follow each beam of [steps, batch, beams] back from its last step. `end` pads."""
    beams = torch.arange(tokens.shape[2], device=tokens.device).expand(tokens.shape[1:])
    traced = tokens.clone()
    for step in reversed(range(len(tokens))):
        is_real = (step < lengths)[:, None]
        traced[step] = torch.where(is_real, tokens[step].gather(1, beams), end)
        beams = torch.where(is_real, parents[step].gather(1, beams), beams)
    return torch.where((traced == end).cumsum(dim=0) > 0, end, traced)


def edit_distance(
    guess_indices: Tensor,
    guesses: Tensor,
    truth_indices: Tensor,
    truths: Tensor,
    count: int,
    normalize: bool = False,
) -> Tensor:
    """The Levenshtein distances between the rows of two sparse tensors."""
    distances = []
    for row in range(count):
        guess = guesses[guess_indices[:, 0] == row].tolist()
        truth = truths[truth_indices[:, 0] == row].tolist()
        costs = list(range(len(truth) + 1))
        for item in guess:
            above, costs = costs, [costs[0] + 1]
            for place, other in enumerate(truth):
                swap = above[place] + (item != other)
                costs.append(min(swap, above[place + 1] + 1, costs[-1] + 1))
        if normalize and costs[-1]:
            distances.append(costs[-1] / len(truth) if truth else math.inf)
        else:
            distances.append(costs[-1])
    return torch.tensor(distances, dtype=torch.float32, device=guesses.device)
