"""Evaluate a decoded function, on values and functions that are all on a list."""

from __future__ import annotations

import builtins
import inspect
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

from tf2torch.sources.keras.lambdas import values
from tf2torch.sources.keras.lambdas.decoding import Program
from tf2torch.sources.keras.lambdas.library import Library, Namespace
from tf2torch.sources.keras.lambdas.marshalled import Malformed
from tf2torch.sources.keras.lambdas.values import Budget, Pure, Unreadable

_NULL, _UNBOUND = object(), object()


@dataclass
class Cell:
    contents: Any = _UNBOUND


@dataclass
class Function:
    program: Program
    defaults: tuple[Any, ...] = ()
    keyword_defaults: dict[str, Any] = field(default_factory=dict)
    closure: tuple[Cell, ...] = ()
    name = "a function"

    def bind(self, arguments: list[Any], keywords: dict[str, Any]) -> list[Any]:
        """Its variables at the start of a call."""
        program, keywords = self.program, dict(keywords)
        count, names = program.positional, program.variables
        defaults = dict(zip(names[:count][::-1], self.defaults[::-1]))
        defaults |= self.keyword_defaults
        slots = arguments[:count]
        for name in names[len(slots) : count + program.keyword_only]:
            slots.append(keywords.pop(name, defaults.get(name, _UNBOUND)))
            if slots[-1] is _UNBOUND:
                raise Unreadable(f"is called without its argument {name!r:.80}")
        for flag, rest in (
            (inspect.CO_VARARGS, tuple(arguments[count:])),
            (inspect.CO_VARKEYWORDS, keywords),
        ):
            if program.flags & flag:
                slots.append(rest)
            elif rest:
                raise Unreadable("is called with too many arguments")
        if len(self.closure) != program.free:
            raise Unreadable("lacks the values of the variables that it closes over")
        return [
            *slots,
            *[_UNBOUND] * (len(names) - len(slots) - program.free),
            *self.closure,
        ]


class Machine:
    """One call of a Lambda layer, with all that it calls."""

    def __init__(self, library: Library) -> None:
        self.library, self.budget = library, Budget()

    def call(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(callee, Function):
            steps = Frame(self, callee.program, callee.bind(arguments, keywords)).run()
            if callee.program.flags & inspect.CO_GENERATOR:
                return steps
            try:
                next(steps)
            except StopIteration as ending:
                return ending.value
            raise Malformed("a plain function yields")
        if values.is_number_type(callee):
            callee = self.library.conversion_to(callee)
        if not isinstance(callee, Pure):
            raise Unreadable(
                f"calls a {getattr(callee, 'name', type(callee).__name__)}"
            )
        result = callee.function(
            *(self._argument(callee, each) for each in arguments),
            **{name: self._argument(callee, each) for name, each in keywords.items()},
        )
        return self.budget.result(result)

    def _argument(self, callee: Pure, value: Any) -> Any:
        if callee.takes_functions and isinstance(value, Function | Pure):
            return lambda *given: self.budget.plain(self.call(value, list(given), {}))
        if isinstance(value, Generator):
            value = list(self.budget.items(value))
        return self.budget.plain(value)


class Frame:
    """A running function. Each method is an instruction that `decoding` makes."""

    def __init__(
        self, machine: Machine, program: Program, slots: builtins.list[Any]
    ) -> None:
        self._machine, self._budget = machine, machine.budget
        self._program, self._slots, self._position = program, slots, 0
        self._stack: builtins.list[Any] = []
        self._loops: builtins.list[builtins.tuple[int, int]] = []
        self._keywords: builtins.tuple[str, ...] = ()

    def run(self) -> Generator[Any, None, Any]:
        budget, instructions = self._budget, self._program.instructions
        while self._position < len(instructions):
            name, *arguments = instructions[self._position]
            self._position += 1
            budget.spend()
            if name == "return":
                return self._pop()
            if name == "yield":
                yield self._pop()
                self.push(None)
                continue
            budget.depth += 1
            if budget.depth > values.MOST_DEPTH:
                raise Unreadable("nests calls more deeply than the limit")
            getattr(self, name)(*arguments)
            budget.depth -= 1
        raise Malformed("it does not return")

    def _peek(self, depth: int, kind: type = object) -> Any:
        if not 0 < depth <= len(self._stack) or not isinstance(
            self._stack[-depth], kind
        ):
            raise Malformed("an instruction lacks its operand")
        return self._stack[-depth]

    def _pop(self, kind: type = object) -> Any:
        self._peek(1, kind)
        return self._stack.pop()

    def _pop_many(self, count: int) -> builtins.list[Any]:
        return [self._pop() for _ in range(count)][::-1]

    def _slot(self, slot: int, kind: type = object) -> Any:
        if slot >= len(self._slots) or not isinstance(self._slots[slot], kind):
            raise Malformed("an instruction lacks its variable")
        return self._slots[slot]

    def _bound(self, value: Any, slot: int) -> Any:
        if value is _UNBOUND:
            name = self._program.variables[slot]
            raise Unreadable(f"reads {name!r:.80} before it has a value")
        return value

    def unknown(self) -> None:
        raise Unreadable("has a statement that is more than tensor arithmetic")

    def fail(self) -> None:
        raise Unreadable("raises an exception")

    def push(self, value: Any) -> None:
        self._stack.append(value)

    def push_null(self) -> None:
        self.push(_NULL)

    def drop(self) -> None:
        self._pop()

    def copy(self, depth: int) -> None:
        self.push(self._peek(depth))

    def swap(self, depth: int) -> None:
        self._stack[-1], self._stack[-depth] = self._peek(depth), self._peek(1)

    def load(self, slot: int) -> None:
        self.push(self._bound(self._slot(slot), slot))

    def store(self, slot: int) -> None:
        self._slot(slot)
        self._slots[slot] = self._pop()

    def clear(self, slot: int) -> None:
        self.push(_UNBOUND)
        self.store(slot)

    def take(self, slot: int) -> None:
        self.push(self._slot(slot))
        self.clear(slot)

    def make_cell(self, slot: int) -> None:
        self._slots[slot] = Cell(self._slot(slot))

    def load_cell(self, slot: int) -> None:
        self.push(self._bound(self._slot(slot, Cell).contents, slot))

    def store_cell(self, slot: int) -> None:
        self._slot(slot, Cell).contents = self._pop()

    def load_global(self, name: str) -> None:
        self.push(self._machine.library.named(name, self._program.is_python_2))

    def import_name(self, name: str) -> None:
        _, members = self._pop_many(2)
        self.push(self._machine.library.module(name if members else name.split(".")[0]))

    def import_from(self, name: str) -> None:
        self.copy(1)
        self.attribute(name)

    def attribute(self, name: str) -> None:
        owner = self._pop()
        if isinstance(owner, Namespace):
            self.push(self._machine.library.member(owner, name))
        else:
            self.push(values.attribute(owner, name))

    def unary(self, sign: str) -> None:
        x = self._pop()
        result = (
            not x if sign == "not" else -self._budget.plain(x) if sign == "-" else ~x
        )
        self.push(self._budget.result(result))

    def binary(self, sign: str) -> None:
        self.push(values.binary(self._budget, sign, *self._pop_many(2)))

    def store_item(self) -> None:
        value, owner, key = self._budget.plain(self._pop_many(3))
        if not isinstance(owner, builtins.list | dict):
            values.binary(self._budget, "[]", owner, key)  # which checks the size
        owner[key] = value

    def tuple(self, count: int) -> None:
        self.push(builtins.tuple(self._pop_many(count)))

    def list(self, count: int) -> None:
        self.push(self._pop_many(count))

    def slice(self, count: int) -> None:
        self.push(builtins.slice(*self._pop_many(count)))

    def map(self, count: int) -> None:
        items = self._pop_many(2 * count)
        self.push(dict(zip(self._budget.plain(items[::2]), items[1::2])))

    def keyed_map(self, count: int) -> None:
        keys = self._budget.plain(self._pop(builtins.tuple))
        self.push(dict(zip(keys, self._pop_many(count))))

    def joined(self, kind: type, count: int) -> None:
        parts = self._pop_many(count)
        self.push(kind(item for part in parts for item in self._budget.items(part)))

    def merged(self, count: int) -> None:
        parts = self._budget.plain(self._pop_many(count))
        self.push({key: value for part in parts for key, value in dict(part).items()})

    def append(self, depth: int) -> None:
        item = self._pop()
        self._peek(depth, builtins.list).append(item)

    def extend(self, depth: int) -> None:
        items = builtins.list(self._budget.items(self._pop()))
        self._peek(depth, builtins.list).extend(items)

    def map_add(self, depth: int) -> None:
        key, value = self._pop_many(2)
        self._peek(depth, dict)[self._budget.plain(key)] = value

    def update(self, depth: int) -> None:
        items = self._budget.plain(self._pop(dict))
        self._peek(depth, dict).update(items)

    def unpack(self, before: int, after: int | None = None) -> None:
        items = builtins.list(self._budget.items(self._pop()))
        end = len(items) - (after or 0)
        if end < before or (after is None and end > before):
            raise Unreadable(f"cannot unpack {len(items)} values")
        starred = [] if after is None else [items[before:end]]
        self._stack += [*items[:before], *starred, *items[end:]][::-1]

    def iterate(self) -> None:
        self.push(self._budget.items(self._pop()))

    def next(self, target: int, stays: bool) -> None:
        """From 3.12 on, the iterator stays for the instruction at the loop's end."""
        item = builtins.next(self._peek(1, Generator), _NULL)
        self.push(item)
        if item is _NULL:
            self._pop_many(0 if stays else 2)
            self.jump(target)

    def jump(self, target: int) -> None:
        self._position = target

    def jump_if(self, target: int, wanted: bool) -> None:
        if bool(self._pop()) == wanted:
            self.jump(target)

    def enter_loop(self, end: int) -> None:
        self._loops.append((end, len(self._stack)))

    def leave_loop(self) -> int:
        if not self._loops:
            raise Malformed("it leaves a loop that it is not in")
        end, depth = self._loops.pop()
        del self._stack[depth:]
        return end

    def break_loop(self) -> None:
        self.jump(self.leave_loop())

    def make_function(self) -> None:
        self.push(Function(self._pop(Program)))

    def set_function_part(self, bit: int) -> None:
        function, part = self._pop(Function), self._pop()
        name = {1: "defaults", 2: "keyword_defaults", 8: "closure"}.get(bit)
        if name:
            setattr(function, name, part)
        self.push(function)

    def make_old_function(self, defaults: int, closes: bool) -> None:
        if defaults > 255:  # keyword-only defaults, or annotations
            self.unknown()
        self._pop_many(0 if self._program.is_python_2 else 1)  # its qualified name
        function = Function(self._pop(Program))
        function.closure = self._pop(builtins.tuple) if closes else ()
        function.defaults = builtins.tuple(self._pop_many(defaults))
        self.push(function)

    def name_arguments(self) -> None:
        self._keywords = self._budget.plain(self._pop(builtins.tuple))

    def call(self, count: int, slots: int) -> None:
        names, self._keywords = self._keywords, ()
        keywords = dict(zip(names, self._pop_many(len(names))))
        self._call(self._pop_many(count - len(names)), keywords, slots)

    def star_call(self, has_keywords: bool, slots: int) -> None:
        keywords = self._pop(dict) if has_keywords else {}
        self._call([*self._budget.items(self._pop())], keywords, slots)

    def old_call(self, count: int, named: int, star: int, double_star: bool) -> None:
        """`star` is how deep the starred argument lies, or 0."""
        keywords = self._pop(dict) if double_star else {}
        self._peek(star or 1)
        starred = self._stack.pop(-star) if star else ()
        self.map(named)
        keywords = self._pop() | keywords
        if not all(isinstance(name, str) for name in keywords):
            raise Malformed("a keyword is no name")
        rest = self._budget.items(starred)
        self._call([*self._pop_many(count), *rest], keywords, 1)

    def _call(
        self, arguments: builtins.list[Any], keywords: dict[str, Any], slots: int
    ) -> None:
        """From 3.11 on, a second slot beside the callee holds a first argument or nothing."""
        self._budget.spend(len(keywords))
        filled = [each for each in self._pop_many(slots) if each is not _NULL] or [None]
        self.push(self._machine.call(filled[0], [*filled[1:], *arguments], keywords))
