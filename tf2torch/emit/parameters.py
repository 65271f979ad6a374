"""Work out a class's constructor: what differs between its instances is an argument."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple

from tf2torch.emit.constructors import REQUIRED, Construct, argument_text
from tf2torch.emit.names import global_names
from tf2torch.emit.signatures import Column, Parameter, names_a_width
from tf2torch.ir.op import Code
from tf2torch.ir.symbols import Expr
from tf2torch.modules.names import Namespace


def _is_whole(parameter: Parameter, column: Column) -> bool:
    """Whether both are plain integers in each of the column's instances."""
    return all(
        type(value) is type(parameter.values.get(i)) is int
        for i, value in column.items()
    )


@dataclass(frozen=True)
class _Use:
    """A parameter in an expression, printed once the parameters have their names."""

    parameter: Parameter
    form: str = "{}"
    second: Parameter | None = None

    def text(self) -> str:
        return self.form.format(self.parameter.name, self.second and self.second.name)


class Relation(NamedTuple):
    """How a layer's argument may follow from a parameter."""

    argument: str
    parameter: Parameter
    form: str
    function: Callable[[Any], Any]


@dataclass
class Choice:
    """The ways in which one attribute is constructed, each with its instances."""

    variants: list[tuple[Construct, list[int]]]
    # One for each but the last.
    tests: list[Callable[[], str]] = field(default_factory=list)


class Constructor:
    def __init__(
        self,
        attributes: Sequence[Mapping[int, Construct]],
        count: int,
        names: Sequence[str],
        is_authored: bool = False,
        relations: Sequence[Relation] = (),
    ) -> None:
        """`attributes` gives, for each attribute, how each of `count` instances makes it.

        The parameters of the `relations` are the caller's to add.
        """
        self.relations = relations
        self.count, self.is_authored = count, is_authored
        self.parameters: list[Parameter] = []
        groups = [_grouped(constructs) for constructs in attributes]
        self.choices = [Choice([]) for _ in attributes]
        # Shortcuts come last, so that they reuse the main path's parameters.
        is_shortcut = [
            any(c.role == "shortcut" for c in a.values()) for a in attributes
        ]
        for index in sorted(range(len(groups)), key=is_shortcut.__getitem__):
            for group in groups[index]:
                construct = self._generalised(group, attributes[index])
                self.choices[index].variants.append((construct, list(group)))
            for parameter in self.parameters:
                parameter.attribute = parameter.attribute or names[index]
        for choice, name in zip(self.choices, names):
            instances = [own for _, own in choice.variants]
            for position, own in enumerate(instances[:-1]):
                later = list(itertools.chain(*instances[position + 1 :]))
                flag = f"{'other' if position else 'plain'}_{name}"
                kinds = [construct.kind for construct, _ in choice.variants]
                is_same = is_authored and kinds[1:] == [f"{kinds[0][3:]}Same"]
                flag = "not same_padding" if is_same else flag
                choice.tests.append(self.test(own, later, flag))

    def _generalised(
        self, group: Mapping[int, Construct], everywhere: Mapping[int, Construct]
    ) -> Construct:
        first = next(iter(group.values()))
        arguments = {}
        names = dict.fromkeys(
            name for construct in group.values() for name in construct.arguments
        )
        # Padding comes last, as it often follows from the dilation.
        for name in sorted(names, key=lambda name: name == "padding"):
            column = {
                i: c.arguments.get(name, c.defaults.get(name)) for i, c in group.items()
            }
            # A value such as a stride is a parameter if it varies over all the variants.
            others = {
                i: c.arguments[name]
                for i, c in everywhere.items()
                if name in c.arguments
            }
            is_shared = len(others) == self.count and name != "padding"
            default = first.defaults.get(name, REQUIRED)
            fixed = all(value == default for value in column.values())
            arguments[name] = (
                default
                if fixed
                else self._argument(name, others if is_shared else column, default)
            )
        children = [
            self._generalised(
                inner := {i: c.children[position] for i, c in group.items()}, inner
            )
            for position in range(len(first.children))
        ]
        ordered = {name: arguments[name] for name in names}
        return replace(first, arguments=ordered, children=children)

    def _argument(self, name: str, column: Column, default: Any) -> Any:
        first = next(iter(column.values()))
        is_constant = all(
            value == first for value in column.values()
        ) and not isinstance(first, Expr)
        if is_constant and len(column) == self.count:
            return first
        for parameter, form, function in self._relations(name):
            known = all(i in parameter.values for i in column)
            if known and all(
                function(parameter.values[i]) == value for i, value in column.items()
            ):
                return _Use(parameter, form)
        if is_constant:
            return first
        if name == "padding" and (use := self._dilated_padding(column)):
            return use
        parameter = Parameter(name, column)
        if not any(isinstance(value, Expr | list) for value in column.values()):
            counts = Counter(column.values())
            # The layer's own default stays, unless few instances have it.
            is_usual = 4 * counts[default] >= len(column)
            if name == "groups" or not parameter.is_width or len(column) < self.count:
                parameter.default = default if is_usual else counts.most_common(1)[0][0]
            if name == "p" and self.is_authored and 0.0 in counts:
                parameter.default = 0.0
            if name in ("stride", "groups", "dilation") and default is not REQUIRED:
                parameter.default = default if default in counts else parameter.default
        self.parameters.append(parameter)
        return _Use(parameter)

    def _dilated_padding(self, column: Column) -> _Use | None:
        dilations, kernels = (
            [p for p in self.parameters if p.origin == origin and _is_whole(p, column)]
            for origin in ("dilation", "kernel_size")
        )
        for dilation in dilations:
            halves = {i: Fraction(n) / dilation.values[i] for i, n in column.items()}
            if len(set(halves.values())) == 1:
                half = next(iter(halves.values()))
                if half.denominator == 1:
                    return _Use(dilation, f"{half} * {{}}")
            for kernel in kernels:
                if all(kernel.values[i] // 2 == half for i, half in halves.items()):
                    return _Use(dilation, "{} * ({} // 2)", kernel)
        return None

    def _relations(
        self, name: str
    ) -> Iterator[tuple[Parameter, str, Callable[[Any], Any]]]:
        yield from (
            relation[1:] for relation in self.relations if relation.argument == name
        )
        alike = [
            p
            for p in self.parameters
            if p.origin == name
            or (p.is_width and names_a_width(name))
            or (self.is_authored and {p.origin, name} == {"p", "dropout"})
        ]
        for parameter in reversed(alike):
            yield parameter, "{}", lambda value: value
        whole = [
            p for p in self.parameters if all(type(v) is int for v in p.values.values())
        ]
        for parameter in reversed(whole):
            if name == "padding" and parameter.origin in ("kernel_size", "dilation"):
                yield parameter, "{} // 2", lambda value: value // 2
                yield parameter, "{}", lambda value: value
            # That a block's output is a multiple of its input is chance, not design.
            scales = parameter in alike[1:] and parameter.is_width
            for factor in (2, 3, 4, 6, 8, 16) if scales else ():
                yield parameter, f"{factor} * {{}}", factor.__mul__
                yield parameter, f"{{}} // {factor}", factor.__rtruediv__

    def test(
        self, chosen: Sequence[int], others: Sequence[int], flag: str
    ) -> Callable[[], str]:
        """A condition that holds in the chosen instances and in none of the others."""
        complete = [p for p in self.parameters if len(p.values) == self.count]
        known = _facts(complete, chosen[0], self._output_width())
        facts = [fact for fact in known if fact.instances >= {*chosen}]
        for few in (
            *itertools.combinations(facts, 1),
            *itertools.combinations(facts, 2),
        ):
            if not set(others).intersection(*(fact.instances for fact in few)):
                return lambda: " and ".join(fact.use.text() for fact in few)
        negation, _, name = flag.rpartition(" ")
        values = {i: (i in chosen) != bool(negation) for i in range(self.count)}
        is_usual = 2 * len(chosen) >= self.count
        parameter = Parameter(name, values, is_usual != bool(negation))
        parameter.attribute = "other" * bool(negation)
        self.parameters.append(parameter)
        return lambda: f"{negation} {parameter.name}".lstrip()

    def finish(self, output_widths: Sequence[Collection[object]] = ()) -> None:
        """Name and order the parameters. `output_widths` are each instance's results' sizes."""
        widths = [p for p in self.parameters if p.is_width]
        unit = (
            "features"
            if any(
                ("features" in p.origin and p.origin != "num_features")
                or (self.is_authored and p.origin == "input_size")
                for p in widths
            )
            else "channels"
        )
        last = self._output_width()
        namespace = Namespace(global_names())
        own = self._after_attributes(widths, unit, output_widths)
        for parameter in self.parameters:
            name = parameter.origin
            if parameter in own:
                name = own[parameter]
            elif name == "groups" or not parameter.is_width:
                rivals = [p for p in self.parameters if p.origin == name]
                busiest = max(
                    rivals, key=lambda p: sum(v != p.default for v in p.values.values())
                )
                name = name if parameter is busiest else f"{parameter.attribute}_{name}"
            elif parameter is widths[0] and not name.startswith("out_"):
                name = unit if parameter is last else f"in_{unit}"
            else:
                name = f"out_{unit}" if parameter is last else f"mid_{unit}"
            parameter.name = namespace.claim({"p": "dropout"}.get(name, name))
        self.parameters.sort(key=lambda parameter: parameter.default is not REQUIRED)

    def _after_attributes(
        self, widths: list[Parameter], unit: str, outputs: Sequence[Collection[object]]
    ) -> dict[Parameter, str]:
        """Names for the parameters that `in`, `mid` and `out` do not tell apart."""
        if not (self.is_authored and outputs):
            return {}
        names = {p: p.attribute for p in self.parameters if p.origin == "values"}
        if all(c.is_tensor for choice in self.choices for c, _ in choice.variants):
            return names | {p: f"{p.attribute}_size" for p in widths}
        last = self._output_width()
        inner = [p for p in widths[1:] if p.origin != "groups" and p is not last]
        if (
            last in widths[1:]
            and last
            and any(n not in outputs[i] for i, n in last.values.items())
        ):
            inner.append(last)
        latest = {p.attribute: p for p in inner}
        for p in inner if inner[1:] or last in inner else ():
            stem = p.attribute.removesuffix("_predictor")
            names[p] = (
                f"{stem}_{unit}" if latest[p.attribute] is p else f"{stem}_mid_{unit}"
            )
        return names

    def _output_width(self) -> Parameter | None:
        for choice in reversed(self.choices):
            for construct, _ in choice.variants:
                layers = [
                    c
                    for c in construct.children
                    if any(n.startswith("out_") for n in c.arguments)
                ]
                last = layers[-1] if layers and self.is_authored else construct
                for name, use in last.arguments.items():
                    if name.startswith("out_") and construct.role != "shortcut":
                        return (
                            use.parameter
                            if isinstance(use, _Use) and use.form == "{}"
                            else None
                        )
        return None

    def resolved(self, construct: Construct) -> Construct:
        """With each use of a parameter as source."""
        arguments = {
            name: (Code(value.text()) if isinstance(value, _Use) else value)
            for name, value in construct.arguments.items()
        }
        children = [self.resolved(child) for child in construct.children]
        return replace(construct, arguments=arguments, children=children)

    def declarations(self) -> list[str]:
        return [
            f"{p.name}: {p.annotation}"
            + ("" if p.default is REQUIRED else f" = {argument_text(p.default)}")
            for p in self.parameters
        ]

    def call(self, kind: str, role: str, instance: int) -> Construct:
        defaults = {p.name: p.default for p in self.parameters}
        return Construct(
            kind,
            role,
            defaults,
            {p.name: p.values.get(instance, p.default) for p in self.parameters},
        )


class _Fact(NamedTuple):
    """A test of the parameters, and the instances in which it holds."""

    use: _Use
    instances: set[int]


def _facts(
    parameters: Sequence[Parameter], example: int, output: Parameter | None
) -> Iterator[_Fact]:
    for p in (p for p in parameters if p.origin == "stride"):
        plain = {i for i, stride in p.values.items() if stride == 1}
        yield _Fact(_Use(p, "{} == 1"), plain)
        yield _Fact(_Use(p, "{} != 1"), set(p.values) - plain)
    widths = [p for p in parameters if p.is_width and _is_whole(p, p.values)]
    # A residual sum needs the output's width, so that comes before one that merely agrees.
    for p in sorted(widths[1:], key=lambda p: p is not output):
        first = widths[0]
        if (ratio := first.values[example] // max(p.values[example], 1)) in (1, 2, 4):
            form = "{} == {}" if ratio == 1 else f"{{}} == {ratio} * {{}}"
            holding = {i for i, n in p.values.items() if first.values[i] == ratio * n}
            yield _Fact(_Use(first, form, p), holding)


def _grouped(constructs: Mapping[int, Construct]) -> list[dict[int, Construct]]:
    """The instances that construct an attribute alike, the plainest form first."""
    groups: dict[object, dict[int, Construct]] = {}
    for instance, construct in constructs.items():
        groups.setdefault(construct.outline(), {})[instance] = construct

    def plainness(group: dict[int, Construct]) -> tuple[bool, bool, int]:
        first = next(iter(group.values()))
        return (
            first.kind != "nn.Identity",
            not first.kind.startswith("nn."),
            len(first.children),
        )

    return sorted(groups.values(), key=plainness)
