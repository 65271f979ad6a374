"""Put a compiled Keras model's loss into the layer graph.

Keras itself traces the regularisers and the losses that have no idiom, and those are
lifted like any graph. The stock losses, the masks and the weights are added to the result.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tf2torch.contracts.options import Options
from tf2torch.contracts.record import Port
from tf2torch.frontend.build import choose_subject
from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.op import Type
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.reductions import reduce
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.values import Input, constant
from tf2torch.passes.layout import lay_out
from tf2torch.sources.keras.compiled import Compiled, OutputLoss, unported
from tf2torch.sources.keras.tracing import from_traces, plain_message
from tf2torch.sources.model import TfModel
from tf2torch.training.read.keras_loss_ops import (
    FORMS,
    ClassIndices,
    StockLoss,
    Target,
    Weighted,
    stock_form,
)
from tf2torch.training.read.lifting import lift_part
from tf2torch.training.write.functions import graph_lines
from tf2torch.training.write.loss_code import LossCode, Network
from tf2torch.training.write.loss_function import simplify_loss

_LOCALS = ("labels", "smoothed", "losses", "counts", "penalty")


@dataclass(frozen=True)
class _Term:
    loss: OutputLoss
    label: Port
    sample_weight: Port

    @property
    def is_sparse(self) -> bool:
        return self.label.dtype == "int64"

    @property
    def has_idiom(self) -> bool:
        loss, settings = self.loss, self.loss.settings
        return (
            loss.is_stock
            and loss.title in FORMS
            and settings.get("axis", -1) == -1
            and settings.get("ignore_class") is None
            and not (_is_sparse(loss) and settings.get("label_smoothing"))
        )

    def key(self, role: str) -> str:
        return f"{self.label.name}/{role}"


def keras_loss_code(model: TfModel, network: Network) -> LossCode:
    compiled = model.compiled
    assert compiled is not None
    returned = {port.tensor: port for port in network.outputs}
    terms = [_term(compiled, x, returned[x.output], network) for x in compiled.losses]
    unused = {t.loss.output for t in terms if t.loss.logits and t.has_idiom}
    ports = {key: returned[key] for key in compiled.outputs if key not in unused}
    names = {key: network.names.claim(port.name) for key, port in ports.items()}
    labels = [term.label for term in terms]
    given = {**ports, **{term.key("target"): term.label for term in terms}}
    graph, values = _lift_traced(model, terms, given)

    parts, optional = [], []
    for term in terms:
        losses = (_stock_loss if term.has_idiom else _traced_loss)(model, term, values)
        losses.hint, weight = "losses", None
        # Where the loss takes the whole batch as one sample, there is nothing to weigh.
        if losses.shape and len(shape := returned[term.loss.output].shape or ()) > 1:
            weight = graph.add(Input(Type("float32", None)))
            graph.inputs.append(weight)
            optional.append(
                replace(term.sample_weight, shape=list(shape[: losses.rank]))
            )
        total = _reduced(model, term, losses, weight, values)
        factor = short_float(term.loss.weight)
        parts.append(total if factor == 1 else pointwise("mul", total, factor))
    parts += [values[key] for key in (compiled.layer_loss, "/penalty") if key in values]
    if not parts:
        raise unported("no loss")
    dtype = max((part.dtype for part in parts), key=lambda name: name[-2:])
    add = functools.partial(pointwise, "add")
    graph.set_inputs(
        graph.result, [functools.reduce(add, (cast(x, dtype) for x in parts))]
    )
    graph.sweep()
    if "/penalty" in values:
        values["/penalty"].hint = "penalty"
    simplify_loss(graph, network.parameters)

    arguments = [*given.values(), *optional]
    orders = [tuple(p.permutation) if p.permutation else None for p in arguments]
    inputs = [*names.values(), *(port.name for port in (*labels, *optional))]
    lines = [network.call([names.get(port.tensor) for port in network.outputs])]
    lay_out(graph, orders, [None])
    values_made = (value for node in graph.nodes() for value in node.outputs)
    named = {value: value.hint for value in values_made if value.hint in _LOCALS}
    lines += graph_lines(graph, inputs, named, network.parameters)
    return LossCode(
        "the compiled loss", labels, lines, list(compiled.differences), optional
    )


def _is_sparse(loss: OutputLoss) -> bool:
    return loss.title.lower().replace("_", "").startswith("sparsecategorical")


def _takes_indices(loss: OutputLoss, output: Port) -> bool:
    """No file says what a custom loss is given. Some fit only a class for each row."""
    import tensorflow as tf

    shape = [n if isinstance(n, int) else None for n in output.shape or ()]

    def fits(target: Sequence[int | None]) -> bool:
        specs = (tf.TensorSpec(each, _wide(output.dtype)) for each in (target, shape))
        call = tf.function(lambda t, y: loss.function(t, y, **loss.settings))
        try:
            call.get_concrete_function(*specs)
        except Exception:  # the user's own code can raise anything
            return False
        return True

    return not loss.is_stock and len(shape) > 1 and not fits(shape) and fits(shape[:-1])


def _term(
    compiled: Compiled, loss: OutputLoss, output: Port, network: Network
) -> _Term:
    if not output.shape:
        raise unported(f"a loss on {loss.output!r}, whose rank is unknown or 0")
    if len(output.shape) > 2 and not compiled.knows_masks:
        raise unported(
            "a mask that may reach the loss, in a file that does not trace it"
        )
    is_alone = len(compiled.losses) == 1
    name = network.names.claim("target" if is_alone else f"{output.name}_target")
    label = replace(output, name=name, tensor=loss.output, dtype=_wide(output.dtype))
    if _is_sparse(loss) or _takes_indices(loss, output):
        axis = loss.settings.get("axis", -1) % len(output.shape)
        shape = output.shape[:axis] + output.shape[axis + 1 :]
        label = replace(label, dtype="int64", shape=shape, permutation=None)
    name = network.names.claim("sample_weight" if is_alone else f"{output.name}_weight")
    weight = replace(
        label, name=name, dtype="float32", shape=output.shape[:1], permutation=None
    )
    return _Term(loss, label, weight)


def _wide(dtype: str) -> str:
    """Keras takes the loss of a half-precision output in float32."""
    return dtype if dtype == "float64" else "float32"


def _lift_traced(
    model: TfModel, terms: Sequence[_Term], given: Mapping[str, Port]
) -> tuple[Graph, dict[str, Value]]:
    """A graph with an input for each port, and its inputs and results by key."""
    import tensorflow as tf

    compiled = model.compiled
    assert compiled is not None
    specs = {
        key: tf.TensorSpec(
            [n if isinstance(n, int) else None for n in p.shape or ()], p.dtype
        )
        for key, p in given.items()
    }

    def traced(*tensors: Any) -> dict[str, Any]:
        inputs, results = dict(zip(specs, tensors)), dict[str, Any]()
        for term in (term for term in terms if not term.has_idiom):
            results |= _call_loss(term, inputs)
        penalties = [
            tf.cast(tf.reduce_sum(x), tf.float32) for x in compiled.penalties()
        ]
        return results | ({"/penalty": tf.add_n(penalties)} if penalties else {})

    try:
        trace = tf.function(traced).get_concrete_function(*specs.values())
    except Exception as error:  # the user's own code can raise anything
        cause = re.split(r"\n\s*(?=\w+Error: )", plain_message(error))[-1]
        raise unported(
            f"a loss that fits neither targets of its output's shape nor class indices ({cause:.600})"
        ) from error
    keys = sorted(trace.structured_outputs)
    labels = {id(variable.handle): key for key, variable in compiled.variables.items()}
    trained = {v.key for v in model.variables.values() if v.trainable}
    trainable = {handle for handle, key in labels.items() if key in trained}
    side, *_ = from_traces(
        [trace], specs, keys, labels, trainable, list(compiled.variables.values())
    )
    assert side.signature is not None
    # With no result of its own, the graph still needs its inputs.
    options = Options(
        inputs=tuple(specs), outputs=tuple(keys or side.signature.inputs.values())
    )
    subject = choose_subject(side, options)
    graph = lift_part(subject, subject.endpoints)
    return graph, dict(zip([*specs, *keys], [*graph.inputs, *graph.outputs]))


def _call_loss(term: _Term, inputs: Mapping[str, Any]) -> dict[str, Any]:
    import tensorflow as tf

    loss, dtype = term.loss, _wide(inputs[term.loss.output].dtype.name)
    prediction = tf.identity(tf.cast(inputs[loss.output], dtype))
    if loss.logits:
        prediction._keras_logits = tf.cast(inputs[loss.logits], dtype)
    target = tf.cast(inputs[term.key("target")], dtype)
    losses = loss.function(target, prediction, **loss.settings)
    results = {term.key("losses"): tf.convert_to_tensor(losses)}
    if (
        kept := getattr(losses, "_keras_mask", None)
    ) is not None:  # as `ignore_class` sets
        results[term.key("mask")] = kept
    return results


def _traced_loss(model: TfModel, term: _Term, values: Mapping[str, Value]) -> Value:
    """The lifted loss, now taken on a target of any type."""
    given = values[term.key("target")]
    users = list(given.users)
    target = _target(term, values, values[term.loss.output])
    for user in users:
        inputs = [target if value is given else value for value in user.inputs]
        user.graph.set_inputs(user, inputs)
    return values[term.key("losses")]


def _stock_loss(model: TfModel, term: _Term, values: Mapping[str, Value]) -> Value:
    loss, settings = term.loss, term.loss.settings
    y = values[loss.logits or loss.output]
    y, graph = cast(y, _wide(y.dtype)), y.node.graph
    t = _target(term, values, y)
    if y.rank == 1:
        y, t = (reshape(x, [y.dims[0], 1]) for x in (y, t))
    if smoothing := short_float(settings.get("label_smoothing") or 0):
        classes = 2 if loss.title.startswith("binary") else y.dims[-1]
        if not isinstance(classes, int):
            raise unported("label smoothing over a number of classes that is not fixed")
        t = pointwise("add", pointwise("mul", t, 1 - smoothing), smoothing / classes)
        t.hint = "smoothed"
    from_logits = bool(loss.logits or settings.get("from_logits"))
    form = stock_form(loss.title, from_logits, model.keras_version)
    delta = short_float(settings.get("delta", 1.0))
    return graph.add(StockLoss(form, y.rank - 1, delta), y, t)


def _target(term: _Term, values: Mapping[str, Value], y: Value) -> Value:
    given = values[term.key("target")]
    if term.is_sparse:
        target = y.node.graph.add(ClassIndices(), given)
    else:
        target = y.node.graph.add(Target(y.rank == 1 or y.dims[-1] == 1), given, y)
    target.hint = "labels"
    return target


def _reduced(
    model: TfModel,
    term: _Term,
    losses: Value,
    weight: Value | None,
    values: Mapping[str, Value],
) -> Value:
    """The loss of one output, from that of each sample."""
    graph, version, reduction = (
        losses.node.graph,
        model.keras_version,
        term.loss.reduction,
    )
    weigh = "weighted" if version >= (2, 3) else "weighted_among_nonzero"
    masks = [
        cast(
            (
                reshape(values[key], losses.dims)
                if values[key].rank > losses.rank
                else values[key]
            ),
            losses.dtype,
        )
        for key in (term.loss.mask, term.key("mask"))
        if key in values and key
    ]
    mask = (
        functools.reduce(functools.partial(pointwise, "mul"), masks) if masks else None
    )

    if mask:
        mask.hint = "counts"

    def total(kind: str, x: Value) -> Value:
        return reduce(kind, x, range(x.rank))

    def counted(function: str = weigh) -> Value:
        x = graph.add(Weighted(function), losses, weight) if weight else losses
        return pointwise("mul", x, mask) if mask else x

    if reduction == "mean_with_sample_weight" and weight:
        count = total("sum", counted("weight_of_each"))
        return pointwise("div_no_nan", total("sum", counted()), count)
    if reduction == "sum":
        return total("sum", counted())
    # From 2.3 to 2.9, the masked positions still counted in the mean.
    if not mask or (2, 3) <= version < (2, 10):
        return total("mean", counted())
    valid = pointwise("maximum", total("sum", mask), constant(graph, 1, mask.dtype))
    return pointwise("div", total("sum", counted()), valid)
