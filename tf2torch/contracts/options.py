"""The choices that shape a conversion."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the flag of `tf2torch convert` that has the same name."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    checkpoint: str | None = None
    signature: str | None = None
    tags: tuple[str, ...] | None = None
    ema: bool = False
    training_flag: str | None = None
    set: Mapping[str, str] = field(default_factory=dict)
    io_layout: Literal["torch", "tf"] = "torch"
    class_name: str | None = None
    no_weights: bool = False
    training: bool = False
    loss: str | None = None
    for_inference: bool = False
    flat: bool = False
    allow_unsupported: bool = False
    allow_code: bool = False
    style: Literal["compact", "authored"] = "compact"
    code: tuple[str, ...] = ()  # never recorded, so that it runs only when it is named

    @property
    def runs_code(self) -> bool:
        """Whether a Keras file's layers may hold Python that is not Keras' own."""
        return self.allow_code or bool(self.code)
