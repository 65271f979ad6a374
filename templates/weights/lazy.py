"""The mapping that every reader returns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any


class LazyArrays(Mapping[str, Any]):
    """Arrays that are read when asked for, so that few are in memory at once."""

    def __init__(self, names: Iterable[str], read: Callable[[str], Any]) -> None:
        self.names, self.read = dict.fromkeys(sorted(names)), read

    def __getitem__(self, name: str) -> Any:
        if name not in self.names:
            raise KeyError(name)
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
