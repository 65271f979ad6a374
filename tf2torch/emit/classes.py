"""Write each module's class."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tf2torch.emit.constructors import Construct, construct_of
from tf2torch.emit.expressions import tidy
from tf2torch.emit.factories import repeated_sequences
from tf2torch.emit.freezing import freezing_lines, tying_lines
from tf2torch.emit.function import Context, is_opaque, written
from tf2torch.emit.hints import argument_names, standing_names, value_hints
from tf2torch.emit.instance_numbers import (
    cell_widths,
    flattened_widths,
    head_widths,
    kept_numbers,
    output_widths,
)
from tf2torch.emit.methods import Method, in_stages, tensors_type
from tf2torch.emit.names import all_global_names
from tf2torch.emit.parameters import Constructor
from tf2torch.emit.printer import MARK, Part, Printed
from tf2torch.emit.signatures import setting_type
from tf2torch.emit.trees import parse
from tf2torch.emit.variants import (
    class_steps,
    own_attribute,
    split_variants,
)
from tf2torch.ir.graph import Value
from tf2torch.modules.blocks import families_in
from tf2torch.modules.members import entries, has_key, walk
from tf2torch.modules.names import Namespace
from tf2torch.modules.partial import partial_body
from tf2torch.modules.steps import Body, Family, Member


@dataclass(frozen=True)
class Class:
    name: str
    methods: list[Method]
    base: str = "nn.Module"  # empty for a function, which is its one method


@dataclass(frozen=True)
class Interface:
    """How the outermost module meets its users."""

    name: str
    arguments: Mapping[Value, str]
    results: Mapping[Value, str]  # the fields of `result_class`
    result_class: str  # empty for one result


def write_classes(body: Body, interface: Interface) -> list[Class]:
    split_variants(body.family)
    made = repeated_sequences(body)
    families = [f for f in families_in(body.family) if f.is_class or f in made]
    namespace = Namespace({*all_global_names(), *interface.arguments.values()})
    for family in families:
        is_taken = family.name in (interface.name, interface.result_class)
        family.name = namespace.claim(family.name + "Block" * is_taken)
    writer = _Writer(body, interface)
    inner = [
        writer.factory(f) if f in made else writer.block_class(f) for f in families
    ]
    return [*inner, writer.root_class(interface)]


class _Writer:
    def __init__(self, root: Body, interface: Interface) -> None:
        self.root = root
        self.spelled = flattened_widths(root)
        self.calls: dict[Body, Construct] = {}
        # A module for inference freezes itself whole, in its setup.
        self.freezing = {} if root.setup else freezing_lines(root)
        self.hints = value_hints(root, interface.arguments, interface.results)

    def _construct(self, member: Member) -> Construct:
        if member.block is None:
            plain = construct_of(member)
            return replace(
                plain, arguments={**plain.arguments, **self.spelled.get(member, {})}
            )
        if member.block in self.calls:
            return self.calls[member.block]
        is_sequence = member.block.family.kind == "sequence"
        kind = "nn.Sequential" if is_sequence else "nn.ModuleList"
        items = [self._construct(item) for item in member.block.members]
        return Construct(kind, member.role, {}, {}, items)

    def factory(self, family: Family) -> Class:
        """A function that makes each of a family of nn.Sequential."""
        members = (Member("block", (), block=body) for body in family.bodies)
        chains = dict(enumerate(map(self._construct, members)))
        constructor = Constructor([chains], len(chains), ["layers"], is_authored=True)
        constructor.finish()
        for instance, body in enumerate(family.bodies):
            self.calls[body] = constructor.call(family.name, "block", instance)
        (choice,) = constructor.choices
        texts = [tidy(constructor.resolved(c).text()) for c, _ in choice.variants]
        tests = [f"if {test()}:" for test in choice.tests]
        lines = [
            line
            for pair in zip(tests, texts)
            for line in (pair[0], f"    return {pair[1]}")
        ]
        lines.append(f"return {texts[-1]}")
        function = Method(
            family.name, constructor.declarations(), "nn.Sequential", lines
        )
        return Class(family.name, [function], base="")

    def block_class(self, family: Family) -> Class:
        model, count = family.bodies[0], len(family.bodies)
        attributes = [
            {i: self._construct(member) for i, member in enumerate(column)}
            for column in zip(*(body.members for body in family.bodies))
        ]
        places = kept_numbers(family)
        kept = list(dict.fromkeys(places.values()))
        names, relations = [m.name for m in model.members], head_widths(family, kept)
        relations += cell_widths(family) if self.root.is_authored else []
        constructor = Constructor(
            attributes, count, names, self.root.is_authored, relations
        )
        constructor.parameters += dict.fromkeys(
            [*(r.parameter for r in relations), *kept]
        )
        sources = {place: f"self.{each.origin}" for place, each in places.items()}
        steps = class_steps(model, sources, self.hints)
        has_skip = None
        if family.skip_is_optional:
            skips = [
                i for i, b in enumerate(family.bodies) if len(b.steps) == len(steps)
            ]
            others = [i for i in range(count) if i not in skips]
            has_skip = constructor.test(skips, others, "residual")
            _make_skip_optional(steps[-2], model.steps[-2].operands[0])
        constructor.finish(list(map(output_widths, family.bodies)))
        for instance, body in enumerate(family.bodies):
            self.calls[body] = constructor.call(family.name, "block", instance)

        lines = [
            "super().__init__()",
            *([f"self.residual = {has_skip()}"] if has_skip else []),
        ]
        lines += [f"self.{p.origin} = {p.name}" for p in kept]
        for member, choice in zip(model.members, constructor.choices):
            constructs = [
                constructor.resolved(construct) for construct, _ in choice.variants
            ]
            lines += _chosen(member, constructs, [test() for test in choice.tests])
        lines += self.freezing.get(family, [])
        context = self._context(model, argument_names(model, self.hints))
        init = Method("__init__", constructor.declarations(), "None", lines)
        is_needed = bool(init.parameters or lines[1:])
        return Class(
            family.name, [init] * is_needed + [_method("forward", steps, context)[0]]
        )

    def root_class(self, interface: Interface) -> Class:
        body = self.root
        context = self._context(body, interface.arguments)
        context = replace(context, results={**context.results, **interface.results})
        read = {s for step in body.steps for s in step.settings}
        lines = ["super().__init__()"]
        lines += [f"self.{s.name} = {s.name}" for s in body.settings if s in read]
        steps = class_steps(body, {}, self.hints)
        used = {
            step.member for step in (body.steps if body.partial_forwards else steps)
        }
        for member in body.members:
            if member in used or has_key(member):
                lines += _chosen(member, [self._construct(member)], [])
        lines += tying_lines(body) + self.freezing.get(body.family, [])
        lines += ["self.reset_parameters()"] * bool(body.initialisation)
        lines += body.setup
        settings = [f"{s.name}: {setting_type(s)} = {s.default}" for s in body.settings]
        methods = [Method("__init__", settings, "None", lines)]
        forward = replace(context, result_class=interface.result_class)
        taken = {*(member.name for member in body.members), *body.partial_forwards}
        method, tensors = _method("forward", steps, forward)
        methods += in_stages(method, tensors, taken) if body.is_authored else [method]
        for name, positions in body.partial_forwards.items():
            part = partial_body(body, positions)
            arguments = {value: interface.arguments[value] for value in part.arguments}
            steps = class_steps(part, {}, self.hints)
            methods.append(
                _method(name, steps, replace(context, arguments=arguments))[0]
            )
        if body.initialisation:
            methods.append(Method("reset_parameters", [], "None", body.initialisation))
        if resets := _reset_lines(body):
            methods.append(Method("reset_state", [], "None", resets))
        return Class(interface.name, methods)

    def _context(self, body: Body, arguments: Mapping[Value, str]) -> Context:
        return Context(
            own_attribute,
            lambda step, value: self.hints.get(value, "y"),
            arguments,
            standing_names(body, self.hints),
            some_weight=_some_weight(body.family),
        )


def _method(
    name: str, steps: list[Printed], context: Context
) -> tuple[Method, set[str]]:
    """With the names of its variables that hold tensors."""
    returns = context.result_class or tensors_type(len(steps[-1].parts))
    parameters = [f"{argument}: Tensor" for argument in context.arguments.values()]
    lines, names = written(steps, context)
    tensors = {name for value, name in names.items() if value.kind == "tensor"}
    return Method(name, parameters, returns, lines), tensors


def _reset_lines(root: Body) -> list[str]:
    """A line for each state, or a loop over the layers that hold their own."""
    families = [
        f
        for f in families_in(root.family)
        if f.kind == "stateful" and any(m.remembers for m in f.bodies[0].members)
    ]
    inner = {member for f in families for body in f.bodies for member in body.members}
    own = [
        path for path, member in walk(root) if member.remembers and member not in inner
    ]
    lines = [f"self.{path} = torch.zeros_like(self.{path})" for path in own]
    lines += ["for layer in self.modules():"] * bool(families)
    for family in families:
        lines.append(f"    if isinstance(layer, {family.name}):")
        names = (member.name for member in family.bodies[0].members if member.remembers)
        lines += [f"        layer.{n} = torch.zeros_like(layer.{n})" for n in names]
    return lines


def _some_weight(family: Family) -> str | None:
    """The source of a float32 tensor that each instance has, as near the top as may be."""
    first, *others = (
        {e.key: e for e in entries(body) if e.weight.dtype == "float32"}
        for body in family.bodies
    )
    keys = [key for key in first if all(key in other for other in others)]
    keys = [key for key in keys if not first[key].member.is_keyed] or keys
    paths = {key: re.sub(r"\.(\d+)(?=\.)", r"[\1]", f"self.{key}") for key in keys}
    ranks = {key: (is_opaque(paths[key]), max(key.count("."), 1)) for key in keys}
    return paths[min(keys, key=ranks.__getitem__)] if keys else None


def _make_skip_optional(join: Printed, main: Value) -> None:
    """Where there is no skip, the main path's last dropout is idle."""
    (part,) = join.parts
    alone = parse(f"{MARK}{part.operands.index(main)}")
    join.parts = [
        Part(ast.IfExp(parse("self.residual"), part.tree, alone), part.operands)
    ]


def _chosen(
    member: Member, constructs: Sequence[Construct], tests: Sequence[str]
) -> list[str]:
    """The lines that assign one attribute, in the way that the tests choose."""
    target, texts = f"self.{member.name}", [
        tidy(construct.text()) for construct in constructs
    ]
    if not tests:
        return [f"{target}{': Tensor' * member.is_state} = {texts[0]}"]
    is_subclass = all(
        c.kind.removesuffix("Same") in constructs[0].kind for c in constructs
    )
    if len(tests) == 1 and tests[0].startswith("not "):
        tests, texts, is_subclass = [tests[0][4:]], texts[::-1], False
    lines = [] if is_subclass else [f"{target}: nn.Module"]
    for position, text in enumerate(texts):
        keyword = "elif" if position else "if"
        lines += [
            f"{keyword} {tests[position]}:" if position < len(tests) else "else:",
            f"    {target} = {text}",
        ]
    return lines
