"""Port the built-in losses and the regularisers of a compiled Keras model."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.record import Port
from tf2torch.emit.expressions import tidy
from tf2torch.emit.printer import literal
from tf2torch.ir.dtypes import short_float
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.keras_layers import (
    Config,
    KerasLayers,
    class_and_config,
    layer_specs,
)
from tf2torch.training.read.penalties import penalty_text
from tf2torch.training.write.loss_code import LossCode, Network
from tf2torch.training.write.parameters import Parameters

_CLIPPED = "{y}.clamp(1e-7, 1 - 1e-7)"
_SIGNS = "(2 * {t} - 1 if (({t} == 0) | ({t} == 1)).all() else {t})"
# On a prediction y and a target t, with the classes on axis c.
_FORMS = {
    "meansquarederror": "F.mse_loss({y}, {t})",
    "meanabsoluteerror": "F.l1_loss({y}, {t})",
    "meanabsolutepercentageerror": "100 * (({t} - {y}) / {t}.abs().clamp(min=1e-7)).abs().mean()",
    "meansquaredlogarithmicerror": "F.mse_loss({y}.clamp(min=1e-7).log1p(), {t}.clamp(min=1e-7).log1p())",
    "huber": "F.huber_loss({y}, {t}, delta={delta})",
    "logcosh": "({y} - {t} + F.softplus(2 * ({t} - {y})) - math.log(2)).mean()",
    "poisson": "F.poisson_nll_loss({y}, {t}, log_input=False, eps=1e-7)",
    "kldivergence": "F.kl_div({y}.clamp(1e-7, 1).log(), {t}.clamp(1e-7, 1), reduction='none').sum({c}).mean()",
    "cosinesimilarity": "-F.cosine_similarity({y}, {t}, dim={c}, eps=1e-6).mean()",
    "hinge": f"(1 - {_SIGNS} * {{y}}).clamp(min=0).mean()",
    "squaredhinge": f"(1 - {_SIGNS} * {{y}}).clamp(min=0).square().mean()",
    "binarycrossentropy": f"F.binary_cross_entropy({_CLIPPED}, {{t}})",
    "categoricalcrossentropy": "-({t} * ({y} / {y}.sum({c}, keepdim=True)).clamp(1e-7, 1 - 1e-7).log()).sum({c}).mean()",
    "sparsecategoricalcrossentropy": f"F.cross_entropy({_CLIPPED}.log(){{first}}, {{t}})",
}
# Later releases of Keras 2 add epsilon to what it has already clipped.
_KERAS2_BINARY = f"-({{t}} * ({_CLIPPED} + 1e-7).log() + (1 - {{t}}) * (1 - {_CLIPPED} + 1e-7).log()).mean()"
_FROM_LOGITS = {
    "binarycrossentropy": "F.binary_cross_entropy_with_logits({y}, {t})",
    "categoricalcrossentropy": "F.cross_entropy({y}{first}, {t}{first})",
    "sparsecategoricalcrossentropy": "F.cross_entropy({y}{first}, {t})",
}
_ALIASES = {
    "mse": "meansquarederror",
    "mae": "meanabsoluteerror",
    "mape": "meanabsolutepercentageerror",
    "msle": "meansquaredlogarithmicerror",
    "kld": "kldivergence",
    "kullbackleiblerdivergence": "kldivergence",
    "bce": "binarycrossentropy",
    "huberloss": "huber",
}
_BUILT_IN = (
    "Functional",
    "Sequential",
    "Model",
    "TFOpLambda",
    "SlicingOpLambda",
    "TensorFlowOpLayer",
)
_MEANS = (None, "auto", "sum_over_batch_size", "mean")


@dataclass(frozen=True)
class KerasLoss:
    name: str  # a key of _FORMS
    config: Config
    weight: float
    output: str  # the signature's key
    scored: str  # that key, or the key of its logits


def unported(what: str) -> Refusal:
    return Refusal(
        f"The model was compiled or built with {what}, which is not ported. Convert without "
        "--training, and write the training loop in PyTorch."
    )


def is_keras3(model: TfModel) -> bool:
    return model.written_by.startswith("Keras 3")


def _is_early(model: TfModel) -> bool:
    """Whether it is of a Keras that took its losses from probabilities, never from logits."""
    return bool(re.fullmatch(r"Keras (1\..*|2\.[01]\..*|2\.2\.\d)", model.written_by))


def keras_losses(model: TfModel) -> list[KerasLoss]:
    """Also adds to the model's signature the logits that Keras would take the loss from."""
    assert model.signature is not None and model.keras_training_config is not None
    keys, compiled = list(model.signature.outputs), model.keras_training_config
    specs, weights = (
        _by_output(compiled.get(name), keys) for name in ("loss", "loss_weights")
    )
    losses = []
    for key, spec, weight in zip(keys, specs, weights):
        if spec is None:
            continue
        name, config = class_and_config(spec)
        if (name := _ALIASES.get(name, name)) not in _FORMS:
            raise unported(f"the loss {name!r}")
        usual = {"reduction": _MEANS, "axis": (None, -1), "ignore_class": (None,)}
        for option, values in usual.items():
            if config.get(option) not in values:
                raise unported(f"{option}={config[option]!r} in its loss")
        scored = key
        if name in _FROM_LOGITS and not (config.get("from_logits") or _is_early(model)):
            scored = _add_logits(
                model, key, "Sigmoid" if "binary" in name else "Softmax"
            )
        losses.append(
            KerasLoss(
                name, config, 1.0 if weight is None else float(weight), key, scored
            )
        )
    if not losses:
        raise unported("no loss")
    return losses


def _by_output(given: Any, keys: Sequence[str]) -> list[Any]:
    if isinstance(given, dict) and given.get("class_name") == "__tuple__":
        given = given["config"]["value"]
    if isinstance(given, dict) and "class_name" not in given:
        if not set(given) <= set(keys):
            raise unported(
                f"losses for {sorted(given)}, where its outputs are {list(keys)}"
            )
        return [given.get(key) for key in keys]
    if isinstance(given, list) and len(given) != len(keys):
        raise unported(f"{len(given)} losses for {len(keys)} outputs")
    return given if isinstance(given, list) else [given] * len(keys)


def _add_logits(model: TfModel, key: str, activation: str) -> str:
    signature = model.signature
    assert signature is not None
    traces = [t for t in (signature.outputs, signature.training_outputs) if t]
    ends = [Tensor.parse(trace[key]) for trace in traces]
    nodes = flatten(model.graph, [end.node for end in ends])
    last = [nodes[original(nodes, end).node] for end in ends]
    if last[0].op in {"Sigmoid", "Softmax"} - {activation}:
        # Some releases take the logits from either activation, and others do not.
        raise unported(
            f"a {last[0].op} at {key!r} under a loss that is meant for a {activation}"
        )
    if any(node.op != activation for node in last):
        return key
    added = (
        "logits" if len(signature.outputs) == 1 and key != "logits" else f"{key}_logits"
    )
    outputs, *training = (
        {**trace, added: str(node.inputs[0])} for trace, node in zip(traces, last)
    )
    model.signature = replace(
        signature, outputs=outputs, training_outputs=next(iter(training), None)
    )
    return added


def keras_loss_code(
    model: TfModel, losses: Sequence[KerasLoss], network: Network
) -> LossCode:
    ports = {port.tensor: port for port in network.outputs}
    names = {
        loss.scored: network.names.claim(ports[loss.scored].name) for loss in losses
    }
    lines = [network.call([names.get(port.tensor) for port in network.outputs])]
    labels, terms = [], []
    for loss in losses:
        port = ports[loss.scored]
        if not port.shape:
            raise unported(f"a loss on {loss.output!r}, whose rank is unknown")
        _check_layers(model, len(port.shape))
        stem = "target" if len(losses) == 1 else f"{ports[loss.output].name}_target"
        label = replace(port, name=network.names.claim(stem), tensor=loss.output)
        if loss.name.startswith("sparse"):
            label = replace(
                label, dtype="int64", shape=port.shape[:-1], permutation=None
            )
        labels.append(label)
        preparation, term = _loss_term(
            model, loss, port, names[loss.scored], label.name
        )
        lines += preparation
        terms.append(term if loss.weight == 1 else f"{literal(loss.weight)} * ({term})")
    terms += _penalties(model, network.parameters)
    lines.append(f"return {tidy(' + '.join(terms))}")
    return LossCode("the compiled loss", labels, lines, _custom_classes(model))


def _loss_term(
    model: TfModel, loss: KerasLoss, port: Port, y: str, t: str
) -> tuple[list[str], str]:
    """The lines that prepare the target, and the loss."""
    assert port.shape is not None
    classes_first = bool(port.permutation) or len(port.shape) == 2
    axis = 1 if classes_first else -1
    if loss.name.startswith("sparse"):
        lines = [f"{t} = {t}.long()"]
    else:
        # Keras takes a target with or without an axis of one class.
        lines = [
            f"{t} = {t}.to({y}.dtype){f'.reshape_as({y})' * (port.shape[-1] == 1)}"
        ]
    smoothing = float(loss.config.get("label_smoothing") or 0)
    if smoothing and loss.name.startswith("sparse"):
        raise unported("label smoothing on class indices")
    if smoothing:
        classes = 2 if loss.name.startswith("binary") else f"{y}.shape[{axis}]"
        lines.append(
            f"{t} = {t} * (1 - {literal(smoothing)}) + {literal(smoothing)} / {classes}"
        )
    from_logits = loss.scored != loss.output or loss.config.get("from_logits")
    form = _FROM_LOGITS.get(loss.name) if from_logits else None
    if loss.name.startswith("binary") and not (is_keras3(model) or _is_early(model)):
        form = form or _KERAS2_BINARY
    first = "" if classes_first else ".movedim(-1, 1)"
    delta = literal(float(loss.config.get("delta", 1)))
    return lines, (form or _FORMS[loss.name]).format(
        y=y, t=t, c=axis, first=first, delta=delta
    )


def _check_layers(model: TfModel, rank: int) -> None:
    """Refuse the layers that change the loss or the weights behind the optimiser's back."""
    for spec in layer_specs(model.keras_config or {}):
        kind, config = spec.get("class_name"), spec["config"]
        acting = [
            k
            for k in config
            if k.endswith("_constraint") or k == "activity_regularizer"
        ]
        found = [key for key in acting if config[key]]
        found += ["a loss of its own"] * (kind in ("AddLoss", "ActivityRegularization"))
        if rank > 2 and (kind == "Masking" or config.get("mask_zero")):
            found.append("a mask that may reach the loss")
        if found:
            raise unported(f"{found[0]} in layer {config.get('name')!r}")


def _custom_classes(model: TfModel) -> list[str]:
    """A config does not show what the code of a class adds to training."""
    import tf_keras

    config = model.keras_config or {}
    custom = {
        str(spec.get("class_name"))
        for spec in (config, *layer_specs(config))
        if not str(spec.get("module")).startswith(("keras", "tf_keras"))
    }
    custom -= {*dir(tf_keras.layers), *_BUILT_IN}
    difference = (
        f"Any `add_loss` or `train_step` in {', '.join(sorted(custom))} is not ported."
    )
    return [difference] * bool(custom)


def _penalties(model: TfModel, parameters: Parameters) -> list[str]:
    layers = KerasLayers(model.keras_config)
    groups: dict[tuple[str, float], list[str]] = defaultdict(list)
    counts_frozen = not is_keras3(model)
    placed = {
        id(layers.layer_of(variable.label)) for variable in model.variables.values()
    }
    for spec in layer_specs(model.keras_config or {}):
        config = spec["config"]
        if id(config) not in placed and any(
            config[k] for k in config if k.endswith("_regularizer")
        ):
            raise unported(
                f"a regulariser in {config.get('name')!r}, whose weights were not found"
            )
    for variable in model.variables.values():
        spec = layers.setting(variable.label, "regularizer")
        counts = counts_frozen and parameters.of_variable(variable.key)
        if not spec or not (variable.trainable or counts):
            continue
        name, config = class_and_config(spec)
        keys = parameters.covering(variable.key)
        if name not in ("l1", "l2", "l1l2") or keys is None:
            raise unported(f"the regulariser {name!r} on {variable.label!r}")
        for order, method in (("l1", "abs"), ("l2", "square")):
            if scale := short_float(config.get(order) or 0):
                groups[method, scale] += keys
    return [
        penalty_text(method, scale, keys, parameters)
        for (method, scale), keys in groups.items()
    ]
