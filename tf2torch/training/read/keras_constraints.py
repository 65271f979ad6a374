"""Port what Keras does along a weight's own axes, which the module may have moved."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from tf2torch.contracts.options import Options
from tf2torch.frontend.build import choose_subject
from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Graph
from tf2torch.modules.members import StoredTensor
from tf2torch.ops.axes import Elementwise
from tf2torch.passes.layout import lay_out
from tf2torch.patterns.stages import fold_patterns
from tf2torch.sources.keras.compiled import Spec, unported
from tf2torch.sources.keras.compiled_losses import needs_code
from tf2torch.sources.keras.optimizer import muon_uses_adam
from tf2torch.sources.keras.tracing import from_concrete_function, plain_message
from tf2torch.sources.model import TfModel, Variable
from tf2torch.training.read.lifting import lift_part
from tf2torch.training.write.functions import graph_lines
from tf2torch.training.write.parameters import Parameters, evaluate

_NORMS = ("maxnorm", "unitnorm", "minmaxnorm")


def constraint_lines(
    model: TfModel, parameters: Parameters
) -> tuple[list[str], list[str]]:
    """Lines for the Trainer's constructor, and those that follow each update."""
    setup: list[str] = []
    by_statement: dict[str, list[str]] = defaultdict(list)
    functions: dict[tuple[str, ...], str] = {}
    for variable in model.variables.values():
        origin = model.keras_origins.get(variable.key)
        if not (variable.trainable and origin and (spec := origin.constraint)):
            continue
        for entry in _parts(variable, parameters, f"the constraint {spec.name}"):
            if spec.is_custom or spec.plain_name not in (*_NORMS, "nonneg"):
                body = _traced_constraint(spec, variable, entry, parameters)
                if body not in functions:
                    functions[body] = name = parameters.attribute("constrained")
                    setup += [f"def {name}(w: Tensor) -> Tensor:", *body]
                    setup.append(f"self.{name} = {name}")
                statement = (
                    f"{{0}}.detach().copy_(self.{functions[body]}({{0}}.detach()))"
                )
            else:
                statement = _stock_constraint(spec, variable, entry)
            by_statement[statement].append(entry.key)
    lines = []
    for statement, keys in by_statement.items():
        if len(keys) == 1:
            lines.append(statement.format(parameters.one(keys[0])))
        else:
            lines.append(f"for p in {parameters.listed(keys, 'limited')}:")
            lines.append(f"    {statement.format('p')}")
    return setup, lines


def _parts(variable: Variable, parameters: Parameters, what: str) -> list[StoredTensor]:
    entries = parameters.of_variable(variable.key)
    if entries and parameters.covering(variable.key) is None:
        raise _moved_apart(what, variable)
    return entries


def _moved_apart(what: str, variable: Variable) -> Exception:
    return unported(
        f"{what} on {variable.label!r}, which the module holds in another form"
    )


def _stock_constraint(spec: Spec, variable: Variable, entry: StoredTensor) -> str:
    if spec.plain_name == "nonneg":
        return "{0}.detach().clamp_(min=0)"
    settings, axis = spec.settings, spec.settings.get("axis", 0)
    axes = range(len(variable.shape)) if axis is None else np.ravel(axis).tolist()
    if (dims := _dims_of(variable, entry, axes)) is None:
        raise _moved_apart(f"the constraint {spec.name}", variable)
    limits = {
        "maxnorm": (0, settings.get("max_value", settings.get("m", 2))),
        "unitnorm": (1, 1),
        "minmaxnorm": (settings.get("min_value", 0), settings.get("max_value", 1)),
    }
    low, high = (short_float(limit) for limit in limits[spec.plain_name])
    rate = short_float(settings.get("rate", 1))
    partly = f", rate={rate!r}" * (rate != 1)
    return f"limit_norm_({{0}}, dim={dims}, low={low!r}, high={high!r}{partly})"


def _dims_of(
    variable: Variable, entry: StoredTensor, axes: Collection[int]
) -> tuple[int, ...] | None:
    """The dims of a parameter that a sum over these axes of its variable runs over."""
    shape, summed = variable.shape, {axis % len(variable.shape) for axis in axes}
    kept = [1 if axis in summed else size for axis, size in enumerate(shape)]
    # Number each element by the sum that it goes into, and see where the numbers go.
    sums = np.broadcast_to(
        np.arange(math.prod(kept), dtype="int32").reshape(kept), shape
    )
    moved = evaluate(entry.weight, {variable.key: sums})
    dims = tuple(
        dim
        for dim, size in enumerate(moved.shape)
        if size > 1 and (moved == moved.take([0], dim)).all()
    )
    terms = math.prod(moved.shape[dim] for dim in dims)
    return dims if terms * math.prod(kept) == math.prod(shape) else None


def _traced_constraint(
    spec: Spec, variable: Variable, entry: StoredTensor, parameters: Parameters
) -> tuple[str, ...]:
    """The body of a function of `w`, from the constraint's own code."""
    import tensorflow as tf

    if spec.live is None:
        raise needs_code("constraint", spec)
    try:
        trace = tf.function(lambda w: spec.live(w)).get_concrete_function(
            tf.TensorSpec(variable.shape, variable.dtype)
        )
    except Exception as error:  # the user's own code can raise anything
        cause = f"{plain_message(error):.600}"
        raise unported(f"a constraint that cannot be traced ({cause})") from error
    subject = choose_subject(from_concrete_function(trace), Options())
    graph = lift_part(subject, subject.endpoints)
    fold_patterns(graph, has_switch=False)
    order = _order_of(entry)
    if order is None and not _is_pointwise(graph):
        raise _moved_apart(f"the constraint {spec.name}", variable)
    lay_out(graph, [order or None], [order or None])
    return tuple(f"    {line}" for line in graph_lines(graph, ["w"], {}, parameters))


def _order_of(entry: StoredTensor) -> tuple[int, ...] | None:
    """How a parameter permutes its variable: () for not at all, and None if it does more."""
    weight = entry.weight
    if weight.step == "permute" and weight.operands[0].step == "variable":
        return weight.arguments
    return () if weight.step == "variable" else None


def _is_pointwise(graph: Graph) -> bool:
    """Whether it treats each element alike, wherever that lies."""
    return all(
        isinstance(node.op, Elementwise) if node.inputs else node.output.shape == ()
        for node in graph.nodes()
        if not node.op.is_root
    )


def check_layouts(model: TfModel, parameters: Parameters) -> None:
    """Some optimisers take the norm of a whole variable, or treat it as a matrix."""
    assert model.compiled is not None
    spec = model.compiled.optimizer.spec
    if spec.plain_name not in ("lamb", "adafactor", "muon"):
        return
    for variable in (v for v in model.variables.values() if v.trainable):
        if spec.plain_name == "muon" and muon_uses_adam(spec.settings, variable):
            continue
        entries = _parts(variable, parameters, spec.name)
        is_split = len(entries) > 1
        if entries and (
            is_split
            or (spec.plain_name != "lamb" and not _is_matrix(variable, entries[0]))
        ):
            raise _moved_apart(spec.name, variable)


def _is_matrix(variable: Variable, entry: StoredTensor) -> bool:
    """Whether the variable's last two axes, if it has two, are the parameter's first two."""
    shape = entry.weight.shape
    if min(len(variable.shape), len(shape)) < 2:
        return max(len(variable.shape), len(shape)) < 2
    found = {_dims_of(variable, entry, [axis]) for axis in (-1, -2)}
    return found == {(dim,) * (shape[dim] > 1) for dim in (0, 1)}
