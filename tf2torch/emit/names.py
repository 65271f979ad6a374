"""The names that generated code already has a use for."""

from __future__ import annotations

import builtins
import functools
import keyword

from tf2torch.emit.definitions import STOCK_IMPORTS, definitions

_USED = "self super range len int float bool max min abs zip list tuple enumerate"
_USED += " reversed sum layer l I O"


@functools.cache
def global_names() -> frozenset[str]:
    """What a variable or a class must not hide."""
    classes = (name for name in dir(builtins) if name[0].isupper())
    layers = (name for name, d in definitions().items() if ".layers." in d.module)
    used = _USED.split()
    return frozenset({*keyword.kwlist, *used, *classes, *STOCK_IMPORTS, *layers})
