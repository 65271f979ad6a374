"""Tell a TensorFlow.js model by its content."""

from __future__ import annotations

import re
from pathlib import Path

_START = rb'(\xef\xbb\xbf)?\s*\{.*("(modelTopology|weightsManifest)"|"format"\s*:\s*"\w+-model")'


def is_tfjs(file: Path) -> bool:
    if file.name.startswith("tensorflowjs_model") and file.suffix == ".pb":
        return True  # which would pass for a frozen graph whose weights are all zero
    with file.open("rb") as stream:
        return bool(re.match(_START, stream.read(1 << 16), re.DOTALL))
