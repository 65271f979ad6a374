"""The former home of this name."""

from tf2torch.modules.lowering import lower

__all__ = ["lower"]
