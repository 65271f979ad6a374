"""The former home of these names."""

from tf2torch.emit.printer import DEVICE, FLOAT
from tf2torch.modules.steps import Body, Member, Step

__all__ = ["DEVICE", "FLOAT", "Body", "Member", "Step"]
