"""Rows that hold different numbers of values. Among ids, a negative one is padding."""

import torch
from torch import Tensor, nn


class PaddedEmbeddingBag(nn.EmbeddingBag):
    """Combines the embeddings of the ids along the last axis. Negative ids are padding.

    The combiner is "sum", "mean", or "sqrtn", which divides by the weights' norm.
    """

    def __init__(self, num_embeddings: int, embedding_dim: int, combiner: str) -> None:
        super().__init__(num_embeddings, embedding_dim, mode="sum")
        self.combiner = combiner

    def forward(self, ids: Tensor, weights: Tensor | None = None) -> Tensor:  # type: ignore[override]
        shares = (ids >= 0).to(self.weight.dtype)
        if weights is not None:
            shares = shares * weights.to(shares.dtype)
        if self.combiner != "sum":
            order = 1 if self.combiner == "mean" else 2
            total = torch.linalg.vector_norm(shares, order, dim=-1, keepdim=True)
            shares = shares / total.where(total > 0, 1)
        rows = ids.shape[:-1]
        starts = torch.arange(rows.numel(), device=ids.device) * ids.shape[-1]
        bags = super().forward(ids.clamp(min=0).flatten(), starts, shares.flatten())
        return bags.reshape(*rows, self.embedding_dim)


def to_multi_hot(
    ids: Tensor, size: int, dtype: torch.dtype, counts: bool = False
) -> Tensor:
    """Whether, or how often, each id below `size` is in the last axis."""
    is_known = (ids >= 0) & (ids < size)
    zeros = ids.new_zeros(*ids.shape[:-1], size, dtype=dtype)
    found = zeros.scatter_add(-1, ids.long() * is_known, is_known.to(dtype))
    return found if counts else found.clamp(max=1)


def encode_column(ids: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    """A column of ids as one-hot rows, with zeros for an id that is out of range."""
    return (ids == torch.arange(size, device=ids.device)).to(dtype)


def pad_rows(
    values: Tensor, lengths: Tensor, fill: float = 0.0, width: int | None = None
) -> Tensor:
    """Rows of these lengths, cut or filled to `width`, or else to the longest."""
    width = max(lengths.tolist(), default=0) if width is None else width
    columns = torch.arange(width, device=values.device)
    places = (lengths.cumsum(0) - lengths)[:, None] + columns
    values = torch.cat([values, values.new_full((1, *values.shape[1:]), fill)])
    return values[places.where(columns < lengths[:, None], -1)]


def row_coordinates(lengths: Tensor) -> Tensor:
    """The row and the column of each value, in rows of these lengths."""
    rows = torch.repeat_interleave(lengths)
    starts = lengths.cumsum(0) - lengths
    columns = torch.arange(len(rows), device=lengths.device) - starts[rows]
    return torch.stack([rows, columns], dim=1)


def longest_row(lengths: Tensor) -> Tensor:
    return torch.cat([lengths, lengths.new_zeros(1)]).max()


def ranges_by_row(starts: Tensor, ends: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """Where each row's range begins and ends among the values, and the values."""
    lengths = (-((starts - ends) // steps)).clamp(min=0).reshape(-1).long()
    rows, columns = row_coordinates(lengths).unbind(1)
    values = starts.expand_as(lengths)[rows] + steps.expand_as(lengths)[rows] * columns
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]), values.to(starts.dtype)
