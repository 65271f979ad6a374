"""The former home of these names."""

from tf2torch.modules.members import StoredTensor, entries, walk

__all__ = ["StoredTensor", "entries", "walk"]
