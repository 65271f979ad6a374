"""Sparse tensors, given as the coordinates of their entries and those entries' values."""

import torch
import torch.nn.functional as F
from torch import Tensor


def sparse_matmul(
    indices: Tensor, values: Tensor, dense: Tensor, rows: int, transpose: bool = False
) -> Tensor:
    """A sparse matrix, or its transpose, times a dense one. The result has `rows` rows."""
    row, column = (indices.flip(1) if transpose else indices).unbind(1)
    terms = values[:, None] * dense.index_select(0, column)
    return terms.new_zeros(rows, dense.shape[1]).index_add(0, row, terms)


def fill_empty_rows(
    indices: Tensor, values: Tensor, default: Tensor, rows: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gives the new indices and values, which rows were empty, and where each entry went."""
    is_empty = indices[:, 0].bincount(minlength=rows) == 0
    added = F.pad(is_empty.nonzero(), (0, indices.shape[1] - 1))
    indices = torch.cat([indices, added])
    order = indices[:, 0].argsort(stable=True)
    filled = torch.cat([values, default.expand(len(added))])
    return indices[order], filled[order], is_empty, order.argsort()[: len(values)]


def reshape_sparse(
    indices: Tensor, shape: Tensor, new: Tensor
) -> tuple[Tensor, Tensor]:
    """The indices under a new shape, and that shape with any -1 worked out."""

    def strides(sizes: Tensor) -> Tensor:
        return F.pad(sizes[1:], (0, 1), value=1).flip(0).cumprod(0).flip(0)

    new = torch.where(new < 0, shape.prod() // new.prod().abs().clamp(min=1), new)
    flat = (indices * strides(shape)).sum(dim=1, keepdim=True)
    return flat // strides(new) % new, new
