"""What a value is, as the step that makes it tells."""

from __future__ import annotations

import re
from collections import Counter
from itertools import islice

from tf2torch.emit.roles import REARRANGING, SELECTING, Hints
from tf2torch.ir.dtypes import COMPLEX
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op
from tf2torch.ir.symbols import Expr, Symbol
from tf2torch.modules.author_names import words_of
from tf2torch.modules.blocks import is_activation, is_pointwise, is_sum
from tf2torch.modules.names import snake_case
from tf2torch.modules.steps import Member, Step
from tf2torch.modules.walks import true_inputs
from tf2torch.ops.boxes import OnBoxes
from tf2torch.ops.calls import FunctionCall
from tf2torch.ops.control import LoopStart, State
from tf2torch.ops.creation import Fill, OneHot, Range
from tf2torch.ops.detection import CropAndResize, Suppression
from tf2torch.ops.gathering import Embedding
from tf2torch.ops.joining import Concat, Split, Stack, Unstack
from tf2torch.ops.linear import MatMul
from tf2torch.ops.lookup import LookUp
from tf2torch.ops.padding import Pad
from tf2torch.ops.pooling import Pool
from tf2torch.ops.reductions import Reduce, Softmax
from tf2torch.ops.reshaping import Reshape
from tf2torch.ops.resizing import Resize
from tf2torch.ops.sampling import NoiseLike, Random, RandomLike
from tf2torch.ops.searching import NonZero, SearchSorted, TopK
from tf2torch.ops.signals import Fourier
from tf2torch.ops.slicing import Slice
from tf2torch.ops.values import FromNumbers, Input, scalar_in
from tf2torch.patterns.moments import behind

_BY_CLASS: dict[object, str] = {Concat: "joined", Stack: "stacked", State: "state"}
_BY_CLASS |= {Split: "part", Unstack: "part", Slice: "part", FromNumbers: "sizes"}
_BY_CLASS |= {Softmax: "probabilities", MatMul: "product", Range: "positions"}
_BY_CLASS |= {Pool: "pooled", Pad: "padded", Resize: "resized", OneHot: "one_hot"}
_BY_CLASS |= {CropAndResize: "crops", NonZero: "places", SearchSorted: "buckets"}
_BY_CLASS |= {Random: "noise", RandomLike: "noise", NoiseLike: "noise"}
_BY_REDUCTION = {"amax": "largest", "amin": "smallest", "sum": "total"}
_BY_REDUCTION |= {"var": "variance", "mean": "mean", "argmax": "best"}
LONGEST_HINT = 22
FARTHEST_WEIGHTS = 8  # factors of a product, among which attention's are looked for


def hint_by_origin(step: Step, value: Value, known: Hints, uses: Counter[Value]) -> str:
    if value.hint:
        return value.hint
    if value.kind == "list":
        return "outputs"
    if value.kind == "number":
        whole = "count" if "int" in value.dtype else "number"
        return "flag" if value.dtype == "bool" else whole
    member = step.member
    is_chosen_from = any(getattr(u.op, "method", "") == "argmax" for u in value.users)
    if member and member.role == "fc" and is_chosen_from:
        return "logits"
    if isinstance(step.op, LookUp) and (source := known.get(step.operands[0])):
        return f"{source}_ids"
    if isinstance(step.op, Embedding) and step.operands[0].made_by(Fill):
        return "start"
    if member and (member.is_major or member.tensor or words_of(member)):
        return short_name(member)
    inputs = [x for x in true_inputs(step) if x in known and x.weight is None]
    sources = [known[x] for x in inputs]
    if value.dtype == "bool" and not isinstance(step.op, OneHot):
        return _of_mask(step, value)
    if name := _of_number(value, sources) or _by_sources(step, value, sources, known):
        return name
    if name := _by_op(step, uses):
        return name
    is_same = isinstance(step.op, REARRANGING) or is_activation(step)
    is_same |= isinstance(step.op, SELECTING) and inputs[:1] == step.operands[:1]
    if sources and (is_same or (member and member.role in ("bn", "norm"))):
        return sources[0]
    if sources and all("mask" in source for source in sources):
        return "mask"
    rank = len(value.shape or ())
    if "int" in value.dtype:
        is_index = any(user.op.is_a("Gather", "Embedding") for user in value.users)
        is_index |= step.op is not None and step.op.is_a("TopK", "HardSuppression")
        return ("indices" if is_index else "numbers") if rank else "count"
    return "features" if rank > 1 else "values"


def _of_mask(step: Step, mask: Value) -> str:
    if mask.made_by(Reshape) and _ends_a_loop(mask.node.inputs[0]):
        return "done"
    if _is_past_length(mask):
        return "finished"
    if mask.is_a("greater") and mask.node.inputs[0].is_a("box_areas"):
        return "has_area"
    is_end = step.loops and mask.is_a("equal") and _is_a_chosen_id(mask.node)
    return "ended" if is_end else "mask"


def _of_number(value: Value, sources: list[str]) -> str | None:
    if value.shape != ():
        return None
    if value.is_a("amax") and "length" in "".join(sources[:1]):
        return "max_length"
    total = behind(value, "Cast", "minimum")
    return (
        "found" if total.is_a("sum") and total.node.inputs[0].dtype == "bool" else None
    )


def _ends_a_loop(flags: Value) -> bool:
    return bool(flags.made_by(LoopStart)) and any(u.op.is_a("all") for u in flags.users)


def _is_a_chosen_id(test: Node) -> bool:
    """Whether a decoder's choice is compared with a constant, which ends a sequence."""
    chosen, other = test.inputs
    return behind(chosen, "Cast").is_a("argmax") and scalar_in(other) is not None


def _is_past_length(mask: Value) -> bool:
    """`step >= lengths`, in a loop over a padded batch."""
    test = mask.node.inputs[0] if mask.is_a("Reshape") else mask
    number = scalar_in(test.node.inputs[0]) if test.is_a("greater_equal") else None
    origins = mask.node.graph.origins
    atom = number.atom if isinstance(number, Expr) else None
    return (
        isinstance(atom, Symbol) and atom in origins and origins[atom].is_a("LoopStart")
    )


def short_name(member: Member) -> str:
    words = re.split("[._]", (member.holder or member).name)
    while words[1:] and (len("_".join(words)) > LONGEST_HINT or words[0].isdigit()):
        del words[0]
    return "features" if words[0].isdigit() else snake_case("_".join(words))


def _by_sources(
    step: Step, value: Value, sources: list[str], known: Hints
) -> str | None:
    op, first = step.op, step.operands[0] if step.operands else None
    if (
        sources[:1] == ["boxes"]
        and is_sum(step)
        and first
        and first.shape == value.shape
    ):
        return "boxes"
    if sources == ["part"] * 2 and is_pointwise(op, "sub") and step.node:
        wholes = {
            known.get(x.node.inputs[0]) for x in step.node.inputs if x.made_by(Slice)
        }
        return "sides" if wholes == {"boxes"} and value.dims[-1:] == (2,) else None
    is_adjusted = is_pointwise(op, "add", "sub", "mul", "div") and not step.operands[1:]
    if is_adjusted and sources[:1] in (["image"], ["pixels"], ["sides"]):
        return "sides" if sources == ["sides"] else "pixels"
    is_picture = len(value.shape or ()) == 4 and 3 in value.dims[1::2]
    if is_adjusted and is_picture and first and first.made_by(Input):
        return "pixels"
    if is_adjusted and sources == ["places"] and "int" in value.dtype:
        return "places"
    if isinstance(op, Slice) and value.shape == () and first and first.made_by(Input):
        return sources[0].removesuffix("s") or None  # one of the `thresholds`
    if isinstance(op, TopK) and sources:
        return "order" if value.index else sources[0]
    if sources == ["positions"] * 2 and is_pointwise(op, "sub"):
        return "distances"
    return None


def _by_op(step: Step, uses: Counter[Value]) -> str | None:
    op, y = step.op, step.results[0]
    if op == Reduce("sum", (1,)) and _is_attended(step.operands[0]):
        return "context"
    if isinstance(op, Reduce):
        return _BY_REDUCTION.get(op.method)
    if isinstance(op, Suppression):
        return "kept"
    if isinstance(op, OnBoxes):
        return "areas" if op.is_a("box_areas") else "boxes"
    if _is_window(op):
        return "attention"
    if isinstance(op, Fourier) and y.dtype in COMPLEX:
        return "spectrum" if step.operands[0].dtype not in COMPLEX else None
    if isinstance(op, Fill) and step.node:
        return {0: "zeros", 1: "ones"}.get(scalar_in(step.node.inputs[0]))  # type: ignore[arg-type]
    if op and is_pointwise(op, "cos", "sin", "magnitude"):
        return op.kind
    if is_pointwise(op, "sigmoid", "hardsigmoid"):
        return "gate" if any(is_pointwise(u.op, "mul") for u in y.users) else None
    if is_sum(step) and "int" not in y.dtype and len(y.shape or ()) > 1:
        is_skip = any(uses[x] > 1 and x.shape == y.shape for x in step.operands)
        return "hidden" if is_skip else None
    return _BY_CLASS.get(type(op))


def _is_attended(product: Value) -> bool:
    """Whether it is a sequence times the weights that attention gives its positions."""
    factors = [product]
    for factor in islice(factors, FARTHEST_WEIGHTS):
        factors += factor.node.inputs if factor.is_a("mul", "Reshape") else ()
    weights = (x.node.op for x in factors if len(x.shape or ()) == 2)
    return any(isinstance(op, Softmax) or _is_window(op) for op in weights)


def _is_window(op: Op | None) -> bool:
    return isinstance(op, FunctionCall) and op.function == "gaussian_window"
