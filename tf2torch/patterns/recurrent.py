"""Fold loops and unrolled cells into recurrent layers."""

from tf2torch.ir.graph import Graph


def fold_cells(graph: Graph) -> None:
    """Runs while training and inference are still apart."""


def tidy_loops(graph: Graph) -> None:
    """Runs once they are merged."""
