"""Tell a TensorFlow.js model by its content."""

from __future__ import annotations

import re
from pathlib import Path

_START = rb'(\xef\xbb\xbf)?\s*\{.*("(modelTopology|weightsManifest)"|"format"\s*:\s*"\w+-model")'


def is_tfjs(file: Path) -> bool:
    with file.open("rb") as stream:
        return bool(re.match(_START, stream.read(1 << 16), re.DOTALL))
