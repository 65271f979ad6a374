"""Group a flat module's steps into block classes and containers."""

from tf2torch.emit.grouping.stages import organise

__all__ = ["organise"]
