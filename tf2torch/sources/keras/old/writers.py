"""Which Keras saved a model."""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Writer:
    release: str  # as the file gives it: "2.2.4-tf"
    on_theano: bool

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d{1,4}", self.release)[:3]))

    @property
    def is_keras_1(self) -> bool:
        return () < self.version < (2,)

    @property
    def is_standalone(self) -> bool:
        """Whether it was its own package, and not a part of TensorFlow."""
        return () < self.version < (2, 4) and not self.release.endswith("-tf")

    @property
    def is_read_by_keras(self) -> bool:
        """Whether today's Keras loads its weights rightly."""
        return not (self.is_keras_1 or self.on_theano)
