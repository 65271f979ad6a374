"""Group a flat module's steps into blocks."""

from tf2torch.emit.members import name_members
from tf2torch.emit.steps import Body


def organise(body: Body, flat: bool) -> None:
    name_members(body)
