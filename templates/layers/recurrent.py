"""Recurrent layers on sequences of unequal length."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def run_padded(
    rnn: nn.RNNBase, x: Tensor, lengths: Tensor, *initial: Tensor
) -> tuple[Tensor, ...]:
    """The outputs, which are zeros past each length, and the states at each length."""
    steps, is_lstm = x.shape[rnn.batch_first], isinstance(rnn, nn.LSTM)
    # Packing refuses an empty sequence, so that runs for a step which is then undone.
    counts, empty = lengths.clamp(1, steps).cpu(), (lengths <= 0).unsqueeze(1)
    packed = pack_padded_sequence(x, counts, rnn.batch_first, enforce_sorted=False)
    packed, last = rnn(packed, initial or None) if is_lstm else rnn(packed, *initial)
    y, _ = pad_packed_sequence(packed, rnn.batch_first, total_length=steps)
    last = last if is_lstm else [last]
    first = initial or [torch.zeros_like(state) for state in last]
    states = [torch.where(empty, before, after) for before, after in zip(first, last)]
    return y.masked_fill(empty.unsqueeze(1 if rnn.batch_first else 0), 0), *states
