"""Turn the bytecode of each version of Python into one small set of instructions."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tf2torch.sources.keras.lambdas.marshalled import Code, Malformed, Version, parse
from tf2torch.sources.keras.lambdas.opcodes import VERSIONS, opcodes

# The name of a method of `Frame`, and its arguments.
Instruction = tuple[Any, ...]
UNKNOWN: Instruction = ("unknown",)

_ARITHMETIC = ("+", "&", "//", "<<", "@", "*", "%", "|", "**", ">>", "-", "/", "^")
_BINARY = (*_ARITHMETIC, *(f"{sign}=" for sign in _ARITHMETIC))
_COMPARISONS = ("<", "<=", "==", "!=", ">", ">=", "in", "not in", "is", "is not")
_INTRINSICS = {3: "RAISE_VARARGS", 5: "UNARY_POSITIVE", 6: "LIST_TO_TUPLE"}
_FIXED: dict[str, list[Instruction]] = {
    "NOP": [],
    "POP_TOP": [("drop",)],
    "END_FOR": [("drop",), ("drop",)],
    "DUP_TOP": [("copy", 1)],
    "DUP_TOP_TWO": [("copy", 2), ("copy", 2)],
    "ROT_TWO": [("swap", 2)],
    "ROT_THREE": [("swap", 3), ("swap", 2)],
    "ROT_FOUR": [("swap", 4), ("swap", 3), ("swap", 2)],
    "UNARY_POSITIVE": [],
    "UNARY_NEGATIVE": [("unary", "-")],
    "UNARY_INVERT": [("unary", "~")],
    "UNARY_NOT": [("unary", "not")],
    "TO_BOOL": [("unary", "not"), ("unary", "not")],
    "CLASSIC_DIVIDE": [("binary", "classic /")],
    "BINARY_SUBSCR": [("binary", "[]")],
    "BINARY_SLICE": [("slice", 2), ("binary", "[]")],
    "SLICE_0": [("push", None), ("slice", 1), ("binary", "[]")],
    "SLICE_1": [("push", None), ("slice", 2), ("binary", "[]")],
    "SLICE_2": [("slice", 1), ("binary", "[]")],
    "SLICE_3": [("slice", 2), ("binary", "[]")],
    "STORE_SUBSCR": [("store_item",)],
    "STORE_MAP": [("swap", 2), ("map_add", 1)],
    "LIST_TO_TUPLE": [("joined", tuple, 1)],
    "GET_ITER": [("iterate",)],
    "PUSH_NULL": [("push_null",)],
    "RETURN_GENERATOR": [("push", None)],
    "RETURN_VALUE": [("return",)],
    "YIELD_VALUE": [("yield",)],
    "LOAD_ASSERTION_ERROR": [("fail",)],
    "RAISE_VARARGS": [("fail",)],
    "POP_BLOCK": [("leave_loop",)],
    "BREAK_LOOP": [("break_loop",)],
    **{sign: [("binary", sign)] for sign in _BINARY},
}
# Those that hand their argument on as it is.
_COUNTED = {
    "COPY": "copy",
    "SWAP": "swap",
    "LOAD_FAST": "load",
    "STORE_FAST": "store",
    "DELETE_FAST": "clear",
    "LOAD_FAST_AND_CLEAR": "take",
    "MAKE_CELL": "make_cell",
    "BUILD_TUPLE": "tuple",
    "BUILD_LIST": "list",
    "BUILD_SLICE": "slice",
    "BUILD_CONST_KEY_MAP": "keyed_map",
    "UNPACK_SEQUENCE": "unpack",
    "LIST_APPEND": "append",
    "LIST_EXTEND": "extend",
    "DICT_UPDATE": "update",
    "SET_FUNCTION_ATTRIBUTE": "set_function_part",
}
_CELLS = {
    "LOAD_CLOSURE": "load",
    "LOAD_DEREF": "load_cell",
    "STORE_DEREF": "store_cell",
}


@dataclass(frozen=True)
class Program:
    """A function's code. Two are equal if they do the same, whichever Python wrote them."""

    name: str
    positional: int
    keyword_only: int
    flags: int
    variables: tuple[str, ...]
    free: int
    instructions: tuple[Instruction, ...]
    is_python_2: bool
    # False if it, or a function inside it, has an instruction that is not understood.
    is_understood: bool = dataclasses.field(compare=False)


class _Target(NamedTuple):
    """Where a jump goes, in bytes."""

    offset: int


def readings(data: bytes) -> dict[Version, Program]:
    """What the bytes would mean to each version of Python that could have written them."""
    found = {}
    for version in VERSIONS:
        with contextlib.suppress(Malformed):
            found[version] = _Decoder(version).program(parse(data, version))
    understood = {v: program for v, program in found.items() if program.is_understood}
    return understood or found


class _Decoder:
    def __init__(self, version: Version) -> None:
        self.version = version
        self.decoded = 0  # references can repeat a code object without end

    def program(self, code: Code) -> Program:
        self.decoded += 1 + len(code.bytecode) + len(code.constants)
        if self.decoded > 100_000:
            raise Malformed("it is too long")
        self._check_lines(code)
        constants = [
            self.program(c) if isinstance(c, Code) else c for c in code.constants
        ]
        code = dataclasses.replace(code, constants=tuple(constants))
        listed, starts = list(self._cell_prologue(code)), {}
        split = list(self._split(code.bytecode))
        self._check_dicts([(name, argument) for *_, name, argument in split])
        try:
            for start, end, name, argument in split:
                starts[start] = len(listed)
                listed += self._lowered(code, name, argument, end)
            instructions = tuple(
                tuple(starts[x.offset] if isinstance(x, _Target) else x for x in each)
                for each in listed
            )
        except LookupError:
            raise Malformed("an instruction refers to nothing") from None
        inner = (c.is_understood for c in constants if isinstance(c, Program))
        return Program(
            code.name,
            code.positional,
            code.keyword_only,
            code.flags,
            code.variables,
            code.free,
            instructions,
            is_python_2=self.version < (3, 0),
            is_understood=UNKNOWN not in instructions and all(inner),
        )

    def _check_lines(self, code: Code) -> None:
        """Only this tells 3.10, whose jumps count words, from 3.9, whose jumps count bytes."""
        covers_all = sum(code.lines[::2]) == len(code.bytecode)
        if (3, 8) <= self.version <= (3, 10) and covers_all != (
            self.version == (3, 10)
        ):
            raise Malformed("its line table is another version's")

    def _check_dicts(self, listed: list[tuple[str, int]]) -> None:
        """This tells 3.4, which fills a dict item by item, from 3.5."""
        has_items = any(name == "BUILD_MAP" and count for name, count in listed)
        if self.version == (3, 4) and has_items and ("STORE_MAP", 0) not in listed:
            raise Malformed("its dicts are another version's")

    def _cell_prologue(self, code: Code) -> Iterator[Instruction]:
        """What Python did by itself before 3.11: a captured argument moves into its cell."""
        plain = code.variables[: len(code.variables) - code.cells - code.free]
        slots = {name: slot for slot, name in enumerate(plain)}
        for slot in range(len(plain), len(plain) + code.cells):
            if code.variables[slot] in slots:
                yield from (("take", slots[code.variables[slot]]), ("store", slot))
            yield ("make_cell", slot)

    def _split(self, data: bytes) -> Iterator[tuple[int, int, str, int]]:
        """Each instruction's start, end, name and argument."""
        table, end, extension = opcodes(self.version), 0, 0
        while (start := end) < len(data):
            number = data[start]
            width = 1 if self.version >= (3, 6) else 2 if number >= 90 else 0
            argument = int.from_bytes(data[start + 1 : start + 1 + width], "little")
            end, caches = start + 1 + width, 0
            while self.version >= (3, 11) and data[end : end + 1] == b"\0":
                end, caches = end + 2, caches + 1
            name, expected = table.get(number, ("", caches))
            if not number or caches != expected or end > len(data):
                raise Malformed("its instructions are another version's")
            argument |= extension
            extension = argument << 8 * width if name == "EXTENDED_ARG" else 0
            if extension >> 32:
                raise Malformed("an argument is too large")
            yield start, end, "NOP" if name == "EXTENDED_ARG" else name, argument

    def _lowered(self, code: Code, name: str, n: int, end: int) -> list[Instruction]:
        name = _INTRINSICS.get(n, "") if name == "CALL_INTRINSIC_1" else name
        if name in _FIXED:
            return _FIXED[name]
        if name in _COUNTED:
            return [(_COUNTED[name], n)]
        if name in _CELLS:
            first = len(code.variables) - code.cells - code.free
            return [(_CELLS[name], n if self.version >= (3, 11) else first + n)]
        if "JUMP" in name or name in ("FOR_ITER", "SETUP_LOOP"):
            return self._jump(name, n, end)
        if name.startswith(("CALL", "MAKE")):
            return self._call(name, n)
        return self._named(code, name, n) or self._other(name, n)

    def _jump(self, name: str, n: int, end: int) -> list[Instruction]:
        distance = n * 2 if self.version >= (3, 10) else n
        is_absolute = self.version < (3, 11) and ("_IF_" in name or "ABSOLUTE" in name)
        signed = -distance if "BACKWARD" in name else distance
        target = _Target(distance if is_absolute else end + signed)
        if name == "FOR_ITER":
            return [("next", target, self.version >= (3, 12))]
        if name == "SETUP_LOOP":
            return [("enter_loop", target)]
        if name.endswith("NONE"):
            test = [("push", None), ("binary", "is")]
            return [*test, ("jump_if", target, "NOT" not in name)]
        if name.endswith("OR_POP"):
            return [("copy", 1), ("jump_if", target, "TRUE" in name), ("drop",)]
        return [
            ("jump_if", target, "TRUE" in name) if "_IF_" in name else ("jump", target)
        ]

    def _call(self, name: str, n: int) -> list[Instruction]:
        if name.startswith("MAKE"):
            if self.version < (3, 6):
                return [("make_old_function", n, name == "MAKE_CLOSURE")]
            parts = [bit for bit in (8, 4, 2, 1) if n & bit and self.version < (3, 13)]
            qualified_name = [("drop",)] * (self.version < (3, 11))
            setting = [("set_function_part", bit) for bit in parts]
            return [*qualified_name, ("make_function",), *setting]
        if self.version < (3, 6):
            named = n >> 8
            # Only 3.5 puts the starred argument under the keywords.
            star = ("_VAR" in name) * (2 * named + 1 if self.version == (3, 5) else 1)
            return [("old_call", n & 255, named, star, "_KW" in name)]
        slots = 2 if self.version >= (3, 11) else 1
        if name == "CALL_FUNCTION_EX":
            return [("star_call", bool(n & 1), slots)]
        return [*[("name_arguments",)] * name.endswith("_KW"), ("call", n, slots)]

    def _named(self, code: Code, name: str, n: int) -> list[Instruction]:
        """Those that read the code's tables of constants and names."""
        after: dict[str, list[Instruction]] = {
            "LOAD_CONST": [],
            "RETURN_CONST": [("return",)],
            "KW_NAMES": [("name_arguments",)],
        }
        if name in after:
            return [("push", code.constants[n]), *after[name]]
        if name in ("IMPORT_NAME", "IMPORT_FROM"):
            return [(name.lower(), code.names[n])]
        if name not in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
            return []
        is_called = name == "LOAD_METHOD" and self.version >= (3, 11)
        if self.version >= ((3, 11) if name == "LOAD_GLOBAL" else (3, 12)):
            n, is_called = n >> 1, bool(n & 1)
        load = ("load_global" if name == "LOAD_GLOBAL" else "attribute", code.names[n])
        null = [("push_null",)] * is_called
        is_first = name == "LOAD_GLOBAL" and self.version < (3, 13)
        return [*null, load] if is_first else [load, *null]

    def _other(self, name: str, n: int) -> list[Instruction]:
        shift = {(3, 12): 4, (3, 13): 5}.get(self.version, 0)
        if name in ("BINARY_OP", "COMPARE_OP"):
            return [
                (
                    "binary",
                    _BINARY[n] if name == "BINARY_OP" else _COMPARISONS[n >> shift],
                )
            ]
        first, second = n >> 4, n & 15
        rest: dict[str, list[Instruction]] = {
            "IS_OP": [("binary", "is not" if n else "is")],
            "CONTAINS_OP": [("binary", "not in" if n else "in")],
            "DUP_TOPX": [("copy", n)] * min(n, 3),
            "UNPACK_EX": [("unpack", n & 255, n >> 8)],
            "BUILD_MAP": [("map", n if self.version >= (3, 5) else 0)],
            "MAP_ADD": [*[("swap", 2)] * (self.version < (3, 8)), ("map_add", n)],
            "BUILD_LIST_UNPACK": [("joined", list, n)],
            "BUILD_TUPLE_UNPACK": [("joined", tuple, n)],
            "BUILD_MAP_UNPACK": [("merged", n & 255)],
            "LOAD_FAST_LOAD_FAST": [("load", first), ("load", second)],
            "STORE_FAST_LOAD_FAST": [("store", first), ("load", second)],
            "STORE_FAST_STORE_FAST": [("store", first), ("store", second)],
        }
        return rest.get(name, [UNKNOWN])
