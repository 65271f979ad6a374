"""Learn the inputs of a subclassed model, which Keras does not always keep."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock
from weakref import WeakKeyDictionary


@contextlib.contextmanager
def recording_inputs() -> Iterator[None]:
    """Meanwhile, `save_spec` gives a model's first argument in either Keras."""
    import keras
    import tensorflow as tf
    import tf_keras

    recorded: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def recording(call: Any) -> Any:
        def record(model: Any, *args: Any, **kwargs: Any) -> Any:
            leaves = tf.nest.flatten(args[:1])
            if leaves and all(hasattr(x, "__array__") for x in leaves):
                recorded.setdefault(model, tf.nest.map_structure(_spec_of, args[0]))
            return call(model, *args, **kwargs)

        return record

    def answering(save_spec: Any) -> Any:
        def answer(model: Any, *args: Any, **kwargs: Any) -> Any:
            known = [[recorded[model]], {}] if model in recorded else None
            return save_spec(model, *args, **kwargs) or known or _built_for(model)

        return answer

    with contextlib.ExitStack() as stack:
        for kind in (keras.Model, tf_keras.Model):
            own = getattr(kind, "save_spec", lambda model: None)
            methods = {
                "__call__": recording(kind.__call__),
                "save_spec": answering(own),
            }
            stack.enter_context(mock.patch.multiple(kind, create=True, **methods))
        yield


def _spec_of(x: Any) -> Any:
    import numpy as np
    import tensorflow as tf

    # Keras computes in float32 on NumPy's default float64.
    is_wide = isinstance(x, np.ndarray) and x.dtype == "float64"
    return tf.TensorSpec(_any_batch(x.shape), "float32" if is_wide else x.dtype)


def _built_for(model: Any) -> Any:
    """`model.build(shape)` names no dtype, so it is the model's own, as in Keras."""
    import tensorflow as tf

    shapes = getattr(model, "_build_shapes_dict", None) or {}
    shape = next(iter(shapes.values()), getattr(model, "_build_input_shape", None))
    if not shape or not all(isinstance(size, int | None) for size in shape):
        return None
    return [[tf.TensorSpec(_any_batch(shape), model.dtype or "float32")], {}]


def _any_batch(shape: Any) -> list[int | None]:
    return [None, *shape[1:]] if len(shape) else []
