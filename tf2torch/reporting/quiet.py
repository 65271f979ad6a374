"""Keeping TensorFlow's log lines out of the output."""

import logging
import os
import sys


def import_tensorflow_quietly() -> None:
    """Import TensorFlow with its logs off, unless TF_CPP_MIN_LOG_LEVEL asks for them.

    A program that imported TensorFlow itself keeps the logging that it chose.
    """
    if "tensorflow" in sys.modules:
        return
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    # The libraries log while they load, before they have read the level.
    sys.stderr.flush()
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import tensorflow  # noqa: F401
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
