"""The authored style's arguments and output fields: their order, dtype and names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from tf2torch.ir.graph import Graph, Node, Value, in_order
from tf2torch.modules.author_names import is_stock
from tf2torch.modules.blocks import is_pointwise
from tf2torch.modules.scopes import attribute_name, is_authors_scope
from tf2torch.ops.attention import Attention
from tf2torch.ops.creation import OneHot
from tf2torch.ops.elementwise import Cast
from tf2torch.ops.gathering import Embedding
from tf2torch.ops.linear import Linear
from tf2torch.ops.recurrent import Cell, Recurrent
from tf2torch.ops.reductions import LogSoftmax, Reduce, Softmax
from tf2torch.ops.reshaping import Reshape, Transpose
from tf2torch.ops.values import Input, scalar_in

_NAMELESS = re.compile(
    r"(x|inputs?|outputs?|input_layer|activation|softmax|sigmoid|tanh|arg_max|lambda"
    r"|concatenate|flatten|tensor|unknown|strided_slice|truediv|sub|sum|mean"
    r"|log_softmax|maximum|minimum|decode_(jpeg|png|image)|default|fc|(nhwc|nchw)_output"
    r"|output_(layer|conv)|batch|data|merge)_?\d*(_\d+)*"
)
FEWEST_COLUMNS = 4
FARTHEST_MASK = 12  # values between an input and the mask that is made of it
FARTHEST_SCOPE = 6  # ops between an input and the scope that it is named after
_BY_RANK = {3: "sequence", 4: "image", 5: "volume"}


def order_by_use(graph: Graph, keys: Sequence[str]) -> list[int]:
    """Positions of the inputs, as the network meets them, each mask after its input."""
    met = [
        node.output for node in in_order([graph.result]) if isinstance(node.op, Input)
    ]
    met = list(dict.fromkeys([*met, *graph.inputs]))
    order = [graph.inputs.index(value) for value in met]
    masks = [index for index in order if "mask" in keys[index]]
    order = [index for index in order if index not in masks]
    for mask in reversed(masks):
        owner = keys[mask].removesuffix("mask").removesuffix("attention_")
        places = (p for p, index in enumerate(order) if keys[index].startswith(owner))
        order.insert(next(places, len(order)) + 1, mask)
    return order


def note_columns(graph: Graph) -> None:
    """Keep the name of each column's scope, since the ops in it may yet be joined."""
    columns = [value for value in graph.inputs if len(value.shape or ()) == 1]
    for value in columns if len(columns) >= FEWEST_COLUMNS else ():
        value.hint = _place(value, is_input=True, is_far=True)


def take_ids_as_integers(graph: Graph) -> None:
    """Keras declares token ids as floats unless told otherwise, and casts them."""
    for value in graph.inputs:
        casts = [
            u.output
            for u in value.users
            if isinstance(u.op, Cast) and value in u.inputs
        ]
        others = (
            u for u in value.users if value in u.inputs and not isinstance(u.op, Cast)
        )
        are_ids = casts and all("int" in x.dtype and _is_looked_up(x) for x in casts)
        if value.dtype == "float32" and are_ids and all(map(_tests_for_zero, others)):
            value.dtype = "int64"
            value.node.op = Input(value.type)
            for x in casts:
                if all(isinstance(user.op, Embedding) for user in x.users):
                    graph.replace(x, value)


def _is_looked_up(ids: Value) -> bool:
    """Keras 3 first wraps negative ids around."""
    wrapped = (user.output for user in ids.users if is_pointwise(user.op, "where"))
    return any(isinstance(u.op, Embedding) for x in (ids, *wrapped) for u in x.users)


def _tests_for_zero(node: Node) -> bool:
    return (
        is_pointwise(node.op, "equal", "not_equal") and scalar_in(node.inputs[1]) == 0
    )


def role_names(
    stems: Sequence[str], values: Sequence[Value], is_input: bool
) -> list[str]:
    """The stems, with what a port is in place of each that a library made up."""
    nameless = [
        _is_made_up(stem) or (is_input and _is_networks_name(stem, value))
        for stem, value in zip(stems, values)
    ]
    role_of = _input_role if is_input else _output_role
    names = [
        role_of(v) if is_free else _trimmed(s)
        for s, v, is_free in zip(stems, values, nameless)
    ]
    if is_input and nameless == [True] and names != ["token_ids"]:
        return ["x"]
    for index, value in enumerate(values if values[1:] and not is_input else ()):
        names[index] = _as_a_modules_output(names[index], value)
    counts = Counter(names)
    for index, value in enumerate(values):
        if nameless[index] and counts[names[index]] > 1:
            # A column's own name says all that `features` would.
            role = names[index]
            if role == "token_ids" and (own := _ids_of_table(value)):
                names[index] = own
                continue
            if role == "lengths" and (owner := _measured(value, values, names)):
                names[index] = f"{owner}_lengths"
                continue
            place = value.hint * is_input
            place = place or _place(value, is_input, is_far=role in ("features", "ids"))
            is_vague = role in ("features", "prediction")
            names[index] = (
                f"{place}_{role}" if place and not is_vague else place or role
            )
    counts, seen = Counter(names), Counter[str]()
    for index, name in enumerate(names):
        seen[name] += 1
        names[index] = f"{name}{seen[name]}" if counts[name] > 1 else name
    return names


def _as_a_modules_output(name: str, value: Value) -> str:
    """`encoder_output` and `pooler_output`, as transformers has them."""
    scopes = map(attribute_name, _source(value).node.name.split("/")[:-1])
    module = next((s for s in scopes if s in ("encoder", "decoder", "pooler")), None)
    is_vague = name in (module, "prediction", "features")
    return f"{module}_output" if module and is_vague else name


def _measured(lengths: Value, inputs: Sequence[Value], names: Sequence[str]) -> str:
    """The name of the input whose positions a mask compares with these lengths."""
    tests = (u for x in lengths.users for y in x.outputs for u in y.users)
    positions = (_source(u.inputs[0]) for u in tests if is_pointwise(u.op, "less"))
    sizes = {x.dims[0] for x in positions if x.is_a("Range")}
    owners = (n for n, x in zip(names, inputs) if sizes & {*(x.shape or ())[1:2]})
    return next(owners, "")


def _ids_of_table(value: Value) -> str:
    """`token_type_ids`, where they are looked up in `token_type_embeddings`."""
    user, _ = _first_user(value)
    table = user.inputs[1].weight if user and isinstance(user.op, Embedding) else None
    named = table and re.search(r"(?:^|/)([a-z_]+)_embeddings?(/|$)", table.label)
    return f"{named[1]}_ids" if named else ""


def _trimmed(stem: str) -> str:
    """Less the op that a library named after the author's own words."""
    return re.sub(r"_(concat|fully_connected|dense|bias_add)(_\d+)?$", "", stem)


def _is_made_up(stem: str) -> bool:
    layer = stem.removesuffix("_input")
    return bool(_NAMELESS.fullmatch(layer)) or (is_stock(layer) and len(layer) > 1)


def _is_networks_name(stem: str, value: Value) -> bool:
    """An input pipeline that is built inside the network's scope has no other name."""
    user, _ = _first_user(value)
    is_layer = user is not None and user.op.layer(user) is not None
    is_piped = "IteratorGetNext" in value.node.name
    return bool(user and is_layer and is_piped and user.name.startswith(stem))


def _first_user(value: Value) -> tuple[Node | None, Value]:
    """Past any casts and reshapes, with the value that it reads."""
    while (
        user := next((u for u in value.users if value in u.inputs), None)
    ) and isinstance(user.op, Cast | Reshape | Transpose):
        value = user.output
    return user, value


def _source(value: Value) -> Value:
    while isinstance(value.node.op, Cast | Reshape | Transpose) and not value.hint:
        value = value.node.inputs[0]
    return value


def _input_role(value: Value) -> str:
    user, read = _first_user(value)
    if value.hint.endswith("_ids"):
        return value.hint
    if user and isinstance(user.op, Cell | Recurrent) and read in user.op.states(user):
        return user.op.form.state_names[user.op.states(user).index(read)]
    if _is_looked_up(value) or _is_looked_up(read):
        return "token_ids"
    if value.dtype == "bool" or _masks_attention(value):
        return "mask"
    if "int" in value.dtype and len(value.shape or ()) == 1 and _bounds_steps(value):
        return "lengths"
    if "int" in value.dtype and len(value.shape or ()) < 3:
        return "ids" if user and isinstance(user.op, OneHot) else "indices"
    is_picture = len(value.shape or ()) == 3 and not value.order and value.dims[2] == 3
    is_picture &= not (user and user.op.is_a("Element", "Recurrent"))
    return "image" if is_picture else _BY_RANK.get(len(value.shape or ()), "features")


def _bounds_steps(value: Value) -> bool:
    """Whether positions or a loop's step are compared with it."""
    spread = (user.output for user in value.users if isinstance(user.op, Reshape))
    tests = (u for x in (value, *spread) for u in x.users if x in u.inputs[1:])
    return any(
        is_pointwise(test.op, "less", "greater_equal")
        and _counts_up(_source(test.inputs[0]))
        for test in tests
    )


def _counts_up(value: Value) -> bool:
    if value.array is not None:
        numbers: list[float] = value.array.ravel().tolist()
        return numbers == list(range(max(len(numbers), 2)))
    return value.is_a("Range", "FromNumbers")


def _masks_attention(value: Value) -> bool:
    """Whether it reaches attention as the mask, before it meets a weight."""
    reached = [value]
    for x in islice(reached, FARTHEST_MASK):
        for user in (u for u in x.users if x in u.inputs):
            if isinstance(user.op, Attention):
                return x in user.inputs[3:]
            reached += user.outputs if user.op.layer(user) is None else ()
    return False


def _output_role(value: Value) -> str:
    source = _source(value)
    op = source.node.op
    if source.hint:
        return source.hint.removeprefix("new_")
    if is_pointwise(op, "sigmoid") and (role := _made_by_a_sigmoid(value)):
        return role
    if isinstance(op, Softmax) or is_pointwise(op, "sigmoid"):
        return "probabilities"
    if isinstance(op, Linear) and _is_an_embedding_table(source.node.inputs[1]):
        return "logits"
    if isinstance(op, LogSoftmax):
        return "log_probabilities"
    if isinstance(op, Reduce) and op.method == "argmax":
        return "classes"
    if any(
        isinstance(u.op, Softmax) or is_pointwise(u.op, "sigmoid") for u in source.users
    ):
        return "logits"
    return (
        "mask"
        if value.dtype == "bool"
        else "features" if len(source.users) > 1 else "prediction"
    )


def _made_by_a_sigmoid(value: Value) -> str | None:
    """A generator and an autoencoder use one only to bound their data."""
    if "generator" in value.node.name.lower():
        return "samples"
    shapes = [x.shape for x in value.node.graph.inputs]
    is_wide = value.shape is not None and value.shape[1:2] not in ((), (1,))
    return "prediction" if is_wide and shapes == [value.shape] else None


def _is_an_embedding_table(weight: Value) -> bool:
    return any(isinstance(user.op, Embedding) for user in _source(weight).users)


def _place(value: Value, is_input: bool, is_far: bool) -> str:
    """The outermost scope of the author's that takes or gives it. `is_far` looks further."""
    nodes = [_source(value).node] * (not is_input)
    while is_input and len(nodes) < FARTHEST_SCOPE and (user := _first_user(value)[0]):
        nodes.append(user)
        is_mixed = user.op.layer(user) or user.op.is_a("Concat", "Element", "Return")
        if is_mixed or len(user.outputs) != 1 or not is_far:
            break
        value = user.output
    scopes = (scope for node in nodes for scope in node.name.split("/")[:-1])
    names = (attribute_name(scope) for scope in scopes if is_authors_scope(scope))
    name = next((name for name in names if not _NAMELESS.fullmatch(name)), "")
    return re.sub(r"(_bucketized)?(_indicator|_embedding)?(_\d+)?$", "", name, count=1)
