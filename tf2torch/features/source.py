"""Write net_features.py, and the ports that describe it."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.record import Port, Record
from tf2torch.emit.function import Context, function_lines
from tf2torch.emit.module import port_table
from tf2torch.emit.printer import literal
from tf2torch.emit.render import render_python
from tf2torch.features.naming import reserved_names
from tf2torch.features.ops.moving import table_attribute
from tf2torch.features.ops.registry import TEXT
from tf2torch.features.rewriting.editor import OWN
from tf2torch.features.rewriting.examples import PADDING, Raw
from tf2torch.features.split import Split
from tf2torch.features.stage import Unliftable
from tf2torch.ir.dtypes import python_number
from tf2torch.ir.graph import Graph, Value
from tf2torch.modules.lowering import lower
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.modules.steps import Step
from tf2torch.ops.axes import inverse
from tf2torch.ops.reshaping import transpose
from tf2torch.tfgraph.nodes import Tensor

LONGEST_CONSTANT = 100_000  # numbers that are written into the code
NO_VALUE = (
    "In a tf.Example feature of variable length, an empty string or -1 is padding. "
    "TensorFlow would take one that an example really holds as a value."
)
# By the calls that need them. The module `farmhash` comes in the package cityhash.
_LIBRARIES = {
    "cityhash": r"\b(hash_bucket|fingerprints)\(",
    "siphash24": r"\bsalted_hash_bucket\(",
}
_KINDS = {"string": "str", "bool": "bool", None: "None"}


@dataclass(frozen=True)
class _Method:
    parameters: list[str]
    lines: list[str]


class FeatureFile:
    def __init__(self, split: Split, record: Record) -> None:
        self._split, self._record = split, record
        ports = {Tensor.parse(port.graph_tensor): port for port in record.inputs}
        self._arguments = [ports.get(given) for given in split.arguments or ports]
        behind = split.arguments.values() or ports
        self._passed = {t: port for t, port in zip(behind, self._arguments) if port}
        self._names = {raw.tensor: name for name, raw in split.raws.items()}
        keys = [raw.example for raw in split.raws.values() if raw.example]
        self.differences = [NO_VALUE] * any(key.kind != "dense" for key in keys)
        self.decoded: list[Port] = []
        self._decoder = self._decode() if split.decoder else None
        self._encoder = self._encode()
        self.raw_inputs = [self._raw_port(*item) for item in split.raws.items()]

    def _raw_port(self, name: str, raw: Raw) -> Port:
        passed = self._passed.get(raw.tensor)
        limit = passed.limit if passed and isinstance(passed.limit, int) else None
        return raw.port(name, limit)

    def source(self, module: str, vocabularies: str | None) -> str:
        held = [each for each in self._split.vocabularies.values() if each.name]
        kinds = [
            [_KINDS.get(d, "float" if "float" in str(d) else "int") for d in dtypes]
            for dtypes in ((each.key_dtype, each.value_dtype) for each in held)
        ]
        remarks = list(self.differences)
        if any(raw.example for raw in self._split.raws.values()):
            remarks.insert(
                0,
                "The arguments are the keys of a tf.Example. Rows may be uneven where a size is free.",
            )
        methods = filter(None, (self._encoder, self._decoder))
        code = "\n".join(line for method in methods for line in method.lines)
        if needed := [
            name for name, calls in _LIBRARIES.items() if re.search(calls, code)
        ]:
            remarks.append(f"For its hashes: pip install {' '.join(needed)}")
        return render_python(
            "net_features.py.jinja",
            module=module,
            class_name=self._record.class_name,
            rows=port_table(self.raw_inputs),
            remarks=[line for remark in remarks for line in textwrap.wrap(remark, 88)],
            file=vocabularies,
            attributes=[table_attribute(each.name).text for each in held],
            kinds=[(each.name, *own) for each, own in zip(held, kinds)],
            encoder=self._encoder,
            decoder=self._decoder,
        )

    def _encode(self) -> _Method:
        split, graph = self._split, self._split.graph
        inputs = split.encoder.inputs if split.encoder else list(self._names)
        method = self._reading([self._names[tensor] for tensor in inputs])
        ports = [port for port in self._arguments if port]
        if graph is None:
            entries = [
                _permuted(self._names[t], port) for t, port in self._passed.items()
            ]
            items = (f"{p.name!a}: {entry}" for p, entry in zip(ports, entries))
            return _Method(
                method.parameters, [*method.lines, f"return {{{', '.join(items)}}}"]
            )
        results = [
            transpose(value, port.permutation) if port.permutation else value
            for value, port in zip(graph.outputs, self._arguments)
            if port
        ]
        graph.set_inputs(graph.result, results)
        names = [self._names[tensor] for tensor in inputs]
        method.lines.extend(
            self._lines(graph, names, [port.name for port in ports], "{}")
        )
        return method

    def _decode(self) -> _Method:
        stage, record = self._split.decoder, self._record
        assert stage is not None
        outputs = {port.graph_tensor: port for port in record.outputs}
        raws = [self._names[t] for t in stage.inputs if t in self._names]
        method, namespace = self._reading(raws), Namespace({*reserved_names(), *raws})
        names, declared = [], list[Any]()
        for tensor, given in zip(stage.inputs, stage.names):
            if tensor in self._names:
                raw = self._split.raws[given]
                names.append(given)
                declared.append((raw.dtype, raw.shape))
                continue
            port = outputs[given]
            names.append(namespace.claim(port.name))
            sizes = port.shape and [
                n if isinstance(n, int) else None for n in port.shape
            ]
            declared.append((port.dtype, sizes if sizes is None else tuple(sizes)))
            result = (
                "outputs" + f".{port.name}" * (len(outputs) > 1) + ".detach().cpu()"
            )
            order = port.permutation and inverse(tuple(port.permutation))
            method.lines.append(
                f"{names[-1]} = {result}" + f".permute{order}" * bool(order)
            )
        try:
            graph = stage.lift(declared)
        except Unliftable as error:
            problem = error.problems[0]
            keys = " ".join(port.tensor for port in record.outputs)
            raise Refusal(
                f"An output that holds strings cannot be converted: {problem.op} at {problem.nodes[0]!r}: {problem.reason}. Leave it out with --outputs {keys}."
            ) from None
        fields = Namespace()
        for each, value in zip(self._split.decoded, graph.outputs):
            name = fields.claim(
                snake_case(each.key.rpartition("/")[2].removesuffix(":0"))
            )
            shape = [n if isinstance(n, int) else None for n in value.shape or ()]
            self.decoded.append(
                Port(name, each.key, str(each.tensor), None, "string", [*shape])
            )
        keys_ = [port.name for port in self.decoded]
        method.lines.extend(self._lines(graph, names, keys_, "string_lists({})"))
        return method

    def _reading(self, names: Sequence[str]) -> _Method:
        """The parameters for these raw features, and the lines that check them."""
        raws = {name: self._split.raws[name] for name in names}
        optional = [name for name, raw in raws.items() if _default(raw) is not None]
        parameters = [f"{name}: Any" for name in raws if name not in optional]
        parameters += [f"{name}: Any = None" for name in optional]
        lines = []
        keyed = [f"{name}={name}" for name, raw in raws.items() if raw.example]
        if optional or len(keyed) > 1:
            lines.append(
                "examples = " * bool(optional) + f"count_examples({', '.join(keyed)})"
            )
        for name, raw in raws.items():
            given = _completed(name, raw, self._split)
            shape = (
                (None,) if raw.shape is None and raw.dtype == "string" else raw.shape
            )
            if raw.dtype == "string":
                lines.append(f"{name} = read_strings({given}, {name!a}, {shape})")
            elif shape is None:
                lines.append(
                    f"{name} = torch.as_tensor({given}, dtype=torch.{raw.dtype})"
                )
            else:
                dtype = f"torch.{raw.dtype}"
                lines.append(
                    f"{name} = read_numbers({given}, {name!a}, {shape}, {dtype})"
                )
        return _Method(parameters, lines)

    def _lines(
        self, graph: Graph, arguments: Sequence[str], keys: Sequence[str], form: str
    ) -> list[str]:
        """The body of a method, which returns a dict of its results, each in this form."""
        self.differences += graph.differences
        graph.sweep()
        steps = lower(graph).steps
        named = dict(zip(graph.inputs, arguments))
        preferred = _variable_names(graph, named) | dict(zip(graph.outputs, keys))
        members = {step: _constant(step) for step in steps if step.member}

        def hint(step: Step, value: Value) -> str:
            return preferred.get(value, "values")

        context = Context(members.__getitem__, hint, named, preferred)
        body = "".join(f"    {line}\n" for line in function_lines(steps, context))
        function = _on_the_cpu(f"def method():\n{body}")
        *statements, ending = function.body
        assert isinstance(ending, ast.Return) and ending.value is not None
        results = ending.value.elts if len(keys) > 1 else [ending.value]  # type: ignore[attr-defined]
        items = (f"{k!a}: {form.format(ast.unparse(x))}" for k, x in zip(keys, results))
        lines = [line for each in statements for line in ast.unparse(each).split("\n")]
        return [*lines, f"return {{{', '.join(items)}}}"]


def _on_the_cpu(source: str) -> ast.FunctionDef:
    """The function with no `device=`, and with its patterns and keys spelled as usual."""
    (function,) = ast.parse(source).body
    assert isinstance(function, ast.FunctionDef)
    for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
        call.args = list(map(_as_pattern, call.args))
        call.keywords = [each for each in call.keywords if each.arg != "device"]
        for each in (each for each in call.keywords if each.arg == "key"):
            each.value = ast.Name(hex(ast.literal_eval(each.value)))
    return function


def _as_pattern(node: ast.expr) -> ast.expr:
    """A text with backslashes is a raw string, if nothing in it could end one."""
    text = node.value if isinstance(node, ast.Constant) else None
    if not isinstance(text, str) or "\\" not in text:
        return node
    is_safe = re.fullmatch(r"[ !#-~]+", text) and not text.endswith("\\")
    return ast.Name(f'r"{text}"' if is_safe else ascii(text))


def _permuted(name: str, port: Port) -> str:
    return f"{name}.permute{tuple(port.permutation)}" if port.permutation else name


def _variable_names(graph: Graph, arguments: Mapping[Value, str]) -> dict[Value, str]:
    """Such as `city_ids`: the feature, where there are several, and what the value is."""
    features: dict[Value, set[str]] = {v: {snake_case(n)} for v, n in arguments.items()}
    names = {}
    for node in graph.nodes():
        read = set[str]().union(*(features.get(x, ()) for x in node.inputs))
        for value in (value for value in node.outputs if value not in arguments):
            features[value] = read
            kind = (
                "mask"
                if value.dtype == "bool"
                else "ids" if "int" in value.dtype else "values"
            )
            is_changed_text = value.dtype == TEXT and not value.hint
            role = value.hint or ("cleaned" if is_changed_text else kind)
            is_own = len(read) == 1 < len(arguments)
            names[value] = f"{min(read)}_{role}" if is_own else role
    return names


def _constant(step: Step) -> str:
    """`Features` has no buffers, so a constant is written where it is used."""
    assert step.member is not None and step.node is not None
    array = step.node.output.array if step.member.tensor else None
    if array is None or array.size > LONGEST_CONSTANT:
        raise Refusal(
            f"{step.node.name.removeprefix(OWN)!r} is a layer or a large constant, and strings depend on it. Begin after those strings with --inputs."
        )
    numbers = np.array([python_number(each) for each in array.flat], object)
    values, dtype = numbers.reshape(array.shape).tolist(), step.node.output.dtype
    is_usual = array.size and dtype in ("float32", "int64", "bool")
    return (
        f"torch.tensor({literal(values)}{'' if is_usual else f', dtype=torch.{dtype}'})"
    )


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _default(raw: Raw) -> Any:
    """What an example that lacks a key of fixed shape is given."""
    key = raw.example
    if key is None or key.default is None or None in key.shape:
        return None
    items = [x if isinstance(x, bytes) else python_number(x) for x in key.default.flat]
    return _plain(np.array(items, object).reshape(key.shape).tolist())  # type: ignore[arg-type]


def _completed(name: str, raw: Raw, split: Split) -> str:
    """The argument, with its defaults and its padding."""
    key = raw.example
    if (default := _default(raw)) is not None:
        return f"with_default({name}, {literal(default)}, examples)"
    if key and key.kind != "dense":
        padding = _plain(PADDING[raw.dtype])
        # Ids keep their places where weights may lie beside them.
        keys = [each.example for each in split.raws.values() if each.example]
        has_weights = any(k.kind != "dense" and "float" in k.dtype for k in keys)
        dropped = "" if has_weights else f", drop={padding!a}"
        return f"even_rows({name}, {padding!a}{dropped})"
    if key and key.shape == (None,) and key.default is not None:
        return f"even_rows({name}, {literal(_plain(key.default.ravel().tolist()[0]))})"
    is_multivalent = raw.tensor in split.multivalent
    if is_multivalent and raw.shape == (None, None) and raw.dtype in PADDING:
        return f"even_rows({name}, {_plain(PADDING[raw.dtype])!a})"
    return name
