"""Parse a marshalled code object into plain data."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

Version = tuple[int, int]
MOST_BYTES = 100_000
MOST_DEPTH = 30
_REMEMBERED = 0x80  # set in a type byte if a later reference may name the object
_SINGLETONS = {"N": None, "T": True, "F": False, ".": ...}
_FIXED = {"i": "<i", "I": "<q", "g": "<d"}
_TEXT_LENGTHS = {"u": "<I", "t": "<I", "a": "<I", "A": "<I", "z": "<B", "Z": "<B"}
_FREE = 0x80  # the kind of a variable that belongs to an enclosing function


class Malformed(Exception):
    """The bytes are not what this version of Python writes."""


@dataclass(frozen=True)
class Code:
    name: str
    positional: int
    keyword_only: int
    flags: int
    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    variables: tuple[str, ...]  # the arguments first, and the free variables last
    cells: int  # before 3.11, how many come before the free ones and are not plain
    free: int
    lines: bytes


def parse(data: bytes, version: Version) -> Code:
    if len(data) > MOST_BYTES:
        raise Malformed(f"it is longer than {MOST_BYTES:,} bytes")
    reader = _Reader(data, version)
    code = reader.value(0)
    if not isinstance(code, Code) or reader.position != len(data):
        raise Malformed("it is not one code object")
    return code


class _Reader:
    def __init__(self, data: bytes, version: Version) -> None:
        self.data, self.version, self.position = data, version, 0
        self.remembered: list[Any] = []

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        if self.position > len(self.data):
            raise Malformed("it is cut short")
        return self.data[start : self.position]

    def number(self, form: str) -> Any:
        return struct.unpack(form, self.take(struct.calcsize(form)))[0]

    def value(self, depth: int) -> Any:
        if depth > MOST_DEPTH:
            raise Malformed("it is nested too deeply")
        tag = self.number("<B")
        kind, is_python_2 = chr(tag & ~_REMEMBERED), self.version < (3, 0)
        if is_python_2 and tag & _REMEMBERED:
            raise Malformed("it has references")
        if kind == ("R" if is_python_2 else "r"):
            index = self.number("<I")
            if index >= len(self.remembered) or self.remembered[index] is self:
                raise Malformed("it refers to nothing")
            return self.remembered[index]
        if not (kind == "t" if is_python_2 else tag & _REMEMBERED):
            return self.contents(kind, depth)
        index = len(self.remembered)
        self.remembered.append(self)  # stands for one that is still being read
        self.remembered[index] = self.contents(kind, depth)
        return self.remembered[index]

    def contents(self, kind: str, depth: int) -> Any:
        if kind in _SINGLETONS:
            return _SINGLETONS[kind]
        if kind in _FIXED:
            return self.number(_FIXED[kind])
        if kind == "y":
            return complex(self.number("<d"), self.number("<d"))
        if kind == "l":
            return self.long_integer()
        if kind == "s":
            data = self.take(self.number("<I"))
            return data.decode("latin-1") if self.version < (3, 0) else data
        if kind in _TEXT_LENGTHS:
            data = self.take(self.number(_TEXT_LENGTHS[kind]))
            is_utf_8 = kind == "u" or (kind == "t" and self.version > (3, 0))
            return data.decode("utf-8" if is_utf_8 else "latin-1", "replace")
        if kind in "()>":  # a constant set serves only `in` and loops, as a tuple does
            count = self.number("<B" if kind == ")" else "<I")
            return tuple(self.value(depth + 1) for _ in range(count))
        if kind == "c":
            return self.code(depth + 1)
        raise Malformed(f"it holds an object of type {kind!r}")

    def long_integer(self) -> int:
        count = self.number("<i")
        if abs(count) > 64:
            raise Malformed("it holds a huge number")
        value = sum(self.number("<H") << 15 * place for place in range(abs(count)))
        return int(-value if count < 0 else value)

    def code(self, depth: int) -> Code:
        is_recent = self.version >= (3, 11)
        positional = self.number("<I")
        self.take(4 * (self.version >= (3, 8)))  # how many of those take no keyword
        keyword_only = self.number("<I") if self.version > (3, 0) else 0
        self.take(4 if is_recent else 8)  # the sizes of the locals and the stack
        flags, bytecode = self.number("<I"), self.byte_string(depth)
        constants, names, variables = (
            self.table(depth),
            self.names(depth),
            self.names(depth),
        )
        if is_recent:
            cells, free = 0, sum(bool(kind & _FREE) for kind in self.byte_string(depth))
        else:
            free_names, cell_names = self.names(depth), self.names(depth)
            variables += cell_names + free_names
            cells, free = len(cell_names), len(free_names)
        _, name, *_ = (self.value(depth) for _ in range(3 if is_recent else 2))
        self.take(4)  # the first line's number
        lines = self.byte_string(depth)
        if is_recent:
            self.byte_string(depth)  # the exception handlers, which are never followed
        if not isinstance(name, str) or positional + keyword_only + free > len(
            variables
        ):
            raise Malformed("its fields do not fit together")
        return Code(
            name,
            positional,
            keyword_only,
            flags,
            bytecode,
            constants,
            names,
            variables,
            cells,
            free,
            lines,
        )

    def byte_string(self, depth: int) -> bytes:
        value = self.value(depth)
        if isinstance(value, str) and self.version < (3, 0):
            return value.encode("latin-1", "replace")
        if not isinstance(value, bytes):
            raise Malformed("it lacks its bytecode")
        return value

    def table(self, depth: int) -> tuple[Any, ...]:
        if not isinstance(value := self.value(depth), tuple):
            raise Malformed("it lacks a table")
        return value

    def names(self, depth: int) -> tuple[str, ...]:
        names = self.table(depth)
        if not all(isinstance(name, str) for name in names):
            raise Malformed("it has a name that is no text")
        return names
