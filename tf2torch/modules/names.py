"""Legal, unique and tidy Python names from whatever a graph calls things."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable

LONGEST_NAME = 48
LONG_NAME = 30


def snake_case(text: str, fallback: str = "x") -> str:
    text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    text = re.sub(r"P?ReLU", lambda word: word[0].capitalize(), text)
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", text)
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_") or fallback
    if len(name) > LONGEST_NAME:
        name = name[-LONGEST_NAME - 1 :].split("_", 1)[-1]
    return f"{fallback}_{name}" if name[0].isdigit() else name


def camel_case(text: str, fallback: str = "Net") -> str:
    return "".join(word.capitalize() for word in snake_case(text, fallback).split("_"))


# Listed, not read from torch, so that state_dict keys do not depend on its version.
MODULE_ATTRIBUTES = frozenset(keyword.kwlist) | frozenset(
    """add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
    dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia named_buffers named_children
    named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook reset_parameters reset_state
    set_extra_state set_submodule share_memory state_dict to to_empty train training type
    xpu zero_grad""".split()  # noqa: SIM905
)


class Namespace:
    """Hands out each name once."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.reserved = frozenset(reserved)
        self.taken: set[str] = set()
        self._next: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        stem = name = f"{wanted}_" if wanted in self.reserved else wanted
        while name in self.taken or name in self.reserved:
            self._next[stem] = self._next.get(stem, 1) + 1
            name = numbered(stem, self._next[stem])
        self.taken.add(name)
        return name


def numbered(stem: str, number: int) -> str:
    return f"{stem}_{number}" if stem[-1].isdigit() else f"{stem}{number}"


def shortened(name: str) -> str:
    """An SSD's `conv2d_13_pointwise_1_conv2d_2_1x1_32` begins with its input's name."""
    first, _, rest = name.partition("_")
    start = rest.rfind(f"_{first}_")
    return rest[start + 1 :] if len(name) > LONG_NAME and start > 0 else name
