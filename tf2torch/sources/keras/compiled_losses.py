"""Find the loss of each output of a compiled Keras model, and return what it needs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.calls import unique
from tf2torch.sources.keras.compiled import (
    KerasOptimizer,
    OutputLoss,
    Spec,
    is_keras_own,
    read_spec,
    unported,
)
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.tfgraph.walks import original

# The signature's keys for what a loader traced beside the outputs, until it is named.
MASK, LAYER_LOSS = "<mask of {}>", "<layer loss>"
LONGEST_SCHEDULE = 4000  # characters of its config
_RENAMED = dict.fromkeys(("cosine", "cosine_proximity"), "cosine_similarity")


def keras_package(model: TfModel) -> Any:
    if model.keras_version >= (3,):
        import keras

        return keras
    import tf_keras

    return tf_keras


def registered(package: Any, spec: Spec) -> Any:
    """The user's own class or function of this name, if Keras has been given one."""
    names = f"{spec.package}>{spec.name}", spec.name
    return next(filter(None, map(package.saving.get_registered_object, names)), None)


def built(found: Any, spec: Spec) -> Any:
    """A function as it is, or an instance of a class."""
    is_class = inspect.isclass(found)
    return found.from_config(dict(spec.settings)) if is_class else found


def needs_code(what: str, spec: Spec) -> Refusal:
    return Refusal(
        f"The model was compiled or built with the custom {what} {spec.name!r:.200}, whose code "
        "the file does not hold. Give the Python file that defines it with --code, or "
        "convert without --training."
    )


def with_schedule(model: TfModel, optimizer: KerasOptimizer) -> KerasOptimizer:
    """Rebuild the schedule that the optimiser's config holds, if it holds one."""
    import tf_keras

    given = optimizer.spec.settings.get("learning_rate")
    if not isinstance(given, dict):
        return optimizer
    spec, schedules = read_spec(given), tf_keras.optimizers.schedules
    stock = None if spec.is_custom else getattr(schedules, spec.name, None)
    kind = registered(keras_package(model), spec) or stock
    if not isinstance(kind, type):
        raise needs_code("learning-rate schedule", spec)
    if len(str(given)) > LONGEST_SCHEDULE:
        raise unported("a learning-rate schedule that is too long to print")
    try:
        return replace(optimizer, schedule=built(kind, spec))
    except (TypeError, ValueError) as error:
        raise unported(
            f"a schedule that Keras cannot rebuild ({error!s:.300})"
        ) from None


def output_losses(
    model: TfModel, loss: Any, outputs: Sequence[tuple[str, str | None]]
) -> list[OutputLoss]:
    """`outputs` pairs Keras' name for each output, in its order, with the signature's key."""
    names = [name for name, _ in outputs]
    weights = (model.keras_training_config or {}).get("loss_weights")
    losses = []
    for (name, key), given, weight in zip(
        outputs, _by_output(loss, names), _by_output(weights, names)
    ):
        if given is None:
            continue
        if key is None:
            raise Refusal(
                f"The model has a loss on its output {name!r}, which the signature does not "
                "return as it is. Load the model with `tf_keras.models.load_model` and "
                "pass it to `tf2torch.convert`, or convert without --training."
            )
        try:
            found = _loss_on(key, _loss_object(model, read_spec(given)))
            losses.append(replace(found, weight=float(1 if weight is None else weight)))
        except (TypeError, ValueError, LookupError) as error:
            raise unported(
                f"a loss that Keras cannot rebuild ({error!s:.300})"
            ) from None
    return losses


def ambiguous_losses(model: TfModel, loss: Any) -> list[str]:
    """The older formats write a function as its bare name, as they do a stock loss."""
    given = loss.values() if isinstance(loss, dict) else loss
    names = [loss] if isinstance(loss, str) else list(given or ())
    is_bare = "optimizer_config" in (model.keras_training_config or {})
    doubt = (
        "The file names a loss 'huber_loss', which is taken for Keras' own. If it was a "
        "function of yours, give that with --code."
    )
    is_stock = not registered(keras_package(model), Spec("huber_loss"))
    return [doubt] * (is_bare and is_stock and "huber_loss" in names)


def _by_output(given: Any, names: Sequence[str]) -> list[Any]:
    if isinstance(given, dict) and given.get("class_name") == "__tuple__":
        given = given["items"] if "items" in given else given["config"]["value"]
    if isinstance(given, Mapping) and "class_name" not in given:
        if not set(given) <= set(names):
            raise unported(f"losses for {sorted(given)}, where its outputs are {names}")
        return [given.get(name) for name in names]
    if not isinstance(given, list | tuple):
        return [given] * len(names)
    if given and len(given) != len(names):
        raise unported(f"{len(given)} losses for {len(names)} outputs")
    return list(given) or [None] * len(names)


def _loss_object(model: TfModel, spec: Spec) -> Any:
    """A function, or an instance of `Loss`. Keras is never asked to import a module."""
    if spec.live is not None:
        return spec.live
    package = keras_package(model)
    if given := registered(package, spec):
        return built(given, spec)
    try:
        stock = package.losses.get(_RENAMED.get(spec.name, spec.name))
    except (ValueError, TypeError):
        stock = None
    # Keras writes a function of its own under its full name, never under an alias.
    is_alias = spec.is_function and getattr(stock, "__name__", None) != spec.name
    is_too_new = "huber" in spec.name and model.keras_version < (2, 3)
    if spec.is_custom or not callable(stock) or is_alias or is_too_new:
        raise needs_code("loss", spec)
    if not isinstance(stock, package.losses.Loss):
        return stock
    # A class of the user's, under a stock name, has none of the stock class's own settings.
    own = stock.get_config().keys() - {"name", "reduction", "fn", "dtype"}
    if own and spec.settings and own.isdisjoint(spec.settings):
        raise needs_code("loss", spec)
    settings = {k: v for k, v in spec.settings.items() if k not in ("fn", "dtype")}
    return type(stock)(**settings)


def _loss_on(key: str, loss: Any) -> OutputLoss:
    reduction = getattr(loss, "reduction", "sum_over_batch_size")
    if reduction in (None, "none"):
        raise unported("a loss that is not reduced to one number")
    function, settings = getattr(loss, "call", loss), {}
    if is_keras_own(type(loss).__module__) and hasattr(loss, "fn"):
        function, settings = loss.fn, loss._fn_kwargs
    elif isinstance(loss, functools.partial):
        function, settings = functools.partial(loss.func, *loss.args), loss.keywords
    named = loss if hasattr(loss, "call") and not hasattr(loss, "fn") else function
    title = getattr(named, "__name__", type(named).__name__)
    is_stock = is_keras_own(getattr(named, "__module__", None))
    return OutputLoss(key, title, function, settings, is_stock, reduction)


def name_loss_outputs(
    model: TfModel, losses: Sequence[OutputLoss]
) -> tuple[list[OutputLoss], str | None]:
    """Give the signature the logits, masks and layer losses that the loss needs, and no others.

    Returns the losses with those keys, and the key of the layers' loss.
    """
    signature = model.signature
    assert signature is not None
    traces = [t for t in (signature.outputs, signature.training_outputs) if t]
    ends = {key: [Tensor.parse(t[key]) for t in traces] for key in signature.outputs}
    nodes = flatten(model.graph, [end.node for own in ends.values() for end in own])
    last = {k: [nodes[original(nodes, t).node] for t in own] for k, own in ends.items()}
    spare = {LAYER_LOSS, *map(MASK.format, range(len(ends)))}
    kept = {key: own for key, own in ends.items() if key not in spare}
    positions = {key: index for index, key in enumerate(kept)}

    def add(name: str, tensors: list[Tensor]) -> str:
        kept[key := unique(name, set(kept))] = tensors
        return key

    named = []
    for loss in losses:
        is_alone = len(positions) == 1
        if _takes_logits(model, loss, {node.op for node in last[loss.output]}):
            stem = "" if is_alone and loss.output != "logits" else f"{loss.output}_"
            logits = [node.inputs[0] for node in last[loss.output]]
            loss = replace(loss, logits=add(f"{stem}logits", logits))
        if mask := ends.get(MASK.format(positions[loss.output])):
            name = "mask" if is_alone else f"{loss.output}_mask"
            loss = replace(loss, mask=add(name, mask))
        named.append(loss)
    is_added = any(node.op != "Const" for node in last.get(LAYER_LOSS, ()))
    layer_loss = add("layer_loss", ends[LAYER_LOSS]) if is_added else None
    outputs, *training = (
        {key: str(own[index]) for key, own in kept.items()}
        for index in range(len(traces))
    )
    model.signature = replace(
        signature, outputs=outputs, training_outputs=next(iter(training), None)
    )
    return named, layer_loss


def _takes_logits(model: TfModel, loss: OutputLoss, last_ops: set[str]) -> bool:
    """Keras goes behind a last sigmoid or softmax for a cross-entropy."""
    if model.keras_version < (2, 3) or last_ops not in ({"Sigmoid"}, {"Softmax"}):
        return False
    if not loss.is_stock:
        return True  # it may call one
    if "crossentropy" not in loss.title:
        return False
    is_matched = ("binary" in loss.title) == (last_ops == {"Sigmoid"})
    if model.keras_version[:2] == (2, 4) and not is_matched:
        raise unported(
            f"a {min(last_ops)} at {loss.output!r} under {loss.title}, which the releases "
            "that call themselves Keras 2.4 take in different ways"
        )
    # From 2.5 an activation hands its logits to any cross-entropy, even with `from_logits`.
    if model.keras_version >= (2, 5):
        return True
    return is_matched and not loss.settings.get("from_logits")
