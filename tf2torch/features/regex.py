"""Translate a pattern of RE2, which TensorFlow uses, into one for Python's `re`.

The two differ in `\\s`, `$`, case folding, POSIX and Unicode classes, and more. So each
class is written out as ranges, and TensorFlow itself is asked what it holds.
"""

from __future__ import annotations

import functools
import itertools
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tf2torch.contracts.errors import Unsupported

LONGEST_PATTERN = 10_000
MOST_UNICODE_CLASSES = 16  # each is tried on every character
DEEPEST_GROUP = 50
Ranges = tuple[tuple[int, int], ...]  # of code points, with both ends in them
_LAST, _SURROGATES = 0x10FFFF, range(0xD800, 0xE000)
_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[0-7]{1,3}|.)"
_ATOM = re.compile(
    rf"\[\^?\]?(?:\[:\^?\w+:\]|{_ESCAPE}|[^\]\\])*\]|{_ESCAPE}|.", re.DOTALL
)
_REPEAT = re.compile(r"([*+?]|\{([0-9]+)(,[0-9]*)?\})(\??)")
_GROUP = re.compile(r"\((?:\?P?<\w+>|\?([imsU]*)(?:-([imsU]+))?([:)]))?")
_ANCHORS = {r"\A": r"\A", r"\z": r"\Z", r"\b": r"\b", "^": r"\A", "$": r"\Z"}


class Pattern(NamedTuple):
    text: str
    groups: int
    can_be_empty: bool


@dataclass(frozen=True)
class _Part:
    """A piece of a pattern, with the atoms at which a match of it can start and end."""

    text: str = ""
    can_be_empty: bool = True
    never_fails: bool = True
    first: tuple[int, ...] = ()
    last: tuple[int, ...] = ()
    # It can match one text in many ways, and `re` tries them all if what follows fails.
    is_ambiguous: bool = False


def translate_pattern(source: str, is_whole: bool) -> Pattern:
    """`is_whole` says that it must match a whole text. Raises Unsupported."""
    if len(source) > LONGEST_PATTERN:
        raise Unsupported(f"its pattern is over {LONGEST_PATTERN:,} characters long")
    if len(set(re.findall(r"\\[pP]\{?\w+", source))) > MOST_UNICODE_CLASSES:
        raise Unsupported(
            f"its pattern has over {MOST_UNICODE_CLASSES} Unicode classes"
        )
    _matches(source, [])
    parser = _Parser(source)
    whole = parser.choice(frozenset(), 0)
    if is_whole and whole.is_ambiguous:
        raise _too_slow()
    return Pattern(whole.text, parser.groups, whole.can_be_empty)


def translate_rewrite(rewrite: str, pattern: Pattern) -> str:
    def translated(escape: re.Match[str]) -> str:
        if escape[1] == "\\":
            return escape[0]
        if escape[1] not in map(str, range(pattern.groups + 1)):
            raise Unsupported(f"its replacement has the invalid escape {escape[0]!r}")
        return rf"\g<{escape[1]}>"

    return re.sub(r"\\(.?)", translated, rewrite, flags=re.DOTALL)


def _too_slow() -> Unsupported:
    return Unsupported(
        "its pattern repeats a group that can match one text in several ways, on which "
        "Python's `re` may never finish"
    )


@dataclass
class _Parser:
    """Of a pattern that RE2 has accepted."""

    source: str
    at: int = 0
    groups: int = 0
    atoms: list[Ranges] = field(default_factory=list)
    follows: list[list[int]] = field(default_factory=list)  # the atoms after each atom

    def choice(self, flags: frozenset[str], depth: int) -> _Part:
        if depth > DEEPEST_GROUP:
            raise Unsupported(f"its pattern nests over {DEEPEST_GROUP} groups")
        parts = [_Part()]
        while (sign := self.source[self.at : self.at + 1]) not in ("", ")"):
            start, group = len(self.atoms), _GROUP.match(self.source, self.at)
            if sign == "|":
                self.at += 1
                parts.append(_Part())
            elif group and group[3] == ")":
                self.at, flags = group.end(), _changed(flags, group)
            else:
                item = self._group(group, flags, depth) if group else self._atom(flags)
                parts[-1] = self._then(parts[-1], self._repeated(item, flags, start))
        return _Part(
            "|".join(part.text for part in parts),
            any(part.can_be_empty for part in parts),
            any(part.never_fails for part in parts),
            tuple(atom for part in parts for atom in part.first),
            tuple(atom for part in parts for atom in part.last),
            any(part.is_ambiguous for part in parts),
        )

    def _group(
        self, opening: re.Match[str], flags: frozenset[str], depth: int
    ) -> _Part:
        self.at, captures = opening.end(), opening[3] is None
        self.groups += captures
        inner = self.choice(_changed(flags, opening), depth + 1)
        self.at += 1
        return replace(inner, text=f"({'' if captures else '?:'}{inner.text})")

    def _atom(self, flags: frozenset[str]) -> _Part:
        if self.source.startswith(r"\Q", self.at):
            quoted, _, rest = self.source[self.at + 2 :].partition(r"\E")
            escaped = "".join(rf"\x{{{ord(each):x}}}" for each in quoted)
            self.source = self.source[: self.at] + (escaped or "(?:)") + rest
            return _Part()
        found = _ATOM.match(self.source, self.at)
        assert found is not None
        self.at, atom = found.end(), found[0]
        if atom in (r"\C", r"\B"):
            raise Unsupported(f"its pattern has {atom}, which can split a character")
        if atom in _ANCHORS:
            is_line = "m" in flags and atom in "^$"
            return _Part(f"(?m:{atom})" if is_line else _ANCHORS[atom], True, False)
        self.atoms.append(ranges := _ranges_of(atom, "".join(sorted(flags & {*"is"}))))
        self.follows.append([])
        own = (len(self.atoms) - 1,)
        return _Part(_class_of(ranges), False, False, own, own)

    def _repeated(self, item: _Part, flags: frozenset[str], start: int) -> _Part:
        if (repeat := _REPEAT.match(self.source, self.at)) is None:
            return item
        self.at = repeat.end()
        least = int(repeat[2] or repeat[1] == "+")
        is_ambiguous = item.is_ambiguous
        if repeat[1] != "?":
            if item.can_be_empty:
                raise Unsupported("its pattern repeats a group that can match nothing")
            for atom in item.last:
                self.follows[atom] += item.first
            choices = [list(item.first), *self.follows[start:]]
            is_few = (
                repeat[2]
                and repeat[3] != ","
                and int((repeat[3] or f",{least}")[1:]) <= 4
            )
            is_ambiguous |= not is_few and any(map(self._overlap, choices))
            if is_ambiguous and least > 1:
                raise _too_slow()
        is_lazy = bool(repeat[4]) != ("U" in flags)
        body = item.text if item.first else f"(?:{item.text})"
        return replace(
            item,
            text=body + repeat[1] + "?" * is_lazy,
            can_be_empty=item.can_be_empty or not least,
            never_fails=item.never_fails or not least,
            is_ambiguous=is_ambiguous,
        )

    def _overlap(self, atoms: list[int]) -> bool:
        ranges = sorted(each for atom in atoms for each in self.atoms[atom])
        return any(a[1] >= b[0] for a, b in itertools.pairwise(ranges))

    def _then(self, a: _Part, b: _Part) -> _Part:
        if a.is_ambiguous and not b.never_fails:
            raise _too_slow()
        for atom in a.last:
            self.follows[atom] += b.first
        return _Part(
            a.text + b.text,
            a.can_be_empty and b.can_be_empty,
            a.never_fails and b.never_fails,
            a.first + b.first * a.can_be_empty,
            b.last + a.last * b.can_be_empty,
            a.is_ambiguous or b.is_ambiguous,
        )


def _changed(flags: frozenset[str], group: re.Match[str]) -> frozenset[str]:
    return flags.union(group[1] or "").difference(group[2] or "")


def _matches(pattern: str, texts: list[str]) -> list[bool]:
    import tensorflow as tf

    try:
        with tf.__internal__.eager_context.eager_mode(), tf.device("CPU"):
            given = tf.constant(texts, tf.string)
            source = pattern.encode(errors="surrogateescape")
            return list(tf.raw_ops.RegexFullMatch(input=given, pattern=source).numpy())
    except tf.errors.OpError:
        raise Unsupported("its pattern is not valid") from None


@functools.cache
def _cased() -> list[int]:
    letters = map(chr, range(0x1F000))
    return [
        ord(each) for each in letters if each.lower() != each or each.upper() != each
    ]


@functools.lru_cache(maxsize=256)
def _ranges_of(atom: str, flags: str) -> Ranges:
    if len(atom) == 1 and atom != "." and "i" not in flags:
        return ((ord(atom), ord(atom)),)
    # Whether a character matches can change only next to one of these.
    named = [
        *map(ord, atom),
        *(int(x, 16) for x in re.findall(r"\\x\{([0-9a-fA-F]+)", atom)),
    ]
    named += _cased() if "i" in flags else []
    near = {code + step for code in named for step in (0, 1)} | {*range(0x201), 0xE000}
    codes = range(_LAST + 1) if re.search(r"\\[pP]", atom) else sorted(near)
    codes = [code for code in codes if code not in _SURROGATES and code <= _LAST]
    found = _matches(f"(?{flags}:{atom})", list(map(chr, codes)))
    changes = [
        c for c, now, before in zip(codes, found, [False, *found]) if now != before
    ]
    return tuple(zip(changes[::2], (end - 1 for end in [*changes[1::2], _LAST + 1])))


def _class_of(ranges: Ranges) -> str:
    def spelled(spans: Ranges) -> str:
        ends = ([a] if a == b else [a, b] for a, b in spans)
        return "".join("-".join(re.escape(chr(end)) for end in each) for each in ends)

    if not ranges:
        return "(?!)"
    if ranges[-1][1] < _LAST:
        is_one = len(ranges) == 1 and ranges[0][0] == ranges[0][1]
        return spelled(ranges) if is_one else f"[{spelled(ranges)}]"
    starts = [0, *(end + 1 for _, end in ranges)]
    gaps = tuple((a, b - 1) for a, (b, _) in zip(starts, ranges) if a < b)
    return f"[^{spelled((*gaps, (0xDC80, 0xDCFF)))}]"  # nor a byte that is no character
