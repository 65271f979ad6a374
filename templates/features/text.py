"""TensorFlow's string ops, which count in bytes and know only ASCII unless told."""

import re
from collections.abc import Sequence

import torch
from tf2torch.templates.features.strings import (
    Strings,
    aligned_strings,
    cut_rows,
    from_utf8,
    joined_rows,
    utf8,
)
from torch import Tensor


def lower_ascii(text: Strings) -> Strings:
    """Only A to Z change, as in TensorFlow."""
    return text.map(lambda item: from_utf8(utf8(item).lower()))


def upper_ascii(text: Strings) -> Strings:
    """Only a to z change, as in TensorFlow."""
    return text.map(lambda item: from_utf8(utf8(item).upper()))


def strip_spaces(text: Strings) -> Strings:
    return text.map(lambda item: item.strip(" \t\n\v\f\r"))


def count_bytes(text: Strings) -> Tensor:
    return text.numbers(lambda item: len(utf8(item)), torch.int32)


def count_characters(text: Strings) -> Tensor:
    """Each byte that does not continue a character starts one."""
    return text.numbers(lambda x: sum(b >> 6 != 2 for b in utf8(x)), torch.int32)


def split_words(text: Strings) -> tuple[Strings, Tensor]:
    """Split at ASCII whitespace. Gives all the words, and how many each text has."""
    words = re.compile(r"[^ \t\n\v\f\r]+").findall
    # `str.split` is faster, and knows more spaces, but none of those is printable.
    return joined_rows([x.split() if x.isprintable() else words(x) for x in text.items])


def split_first_words(text: Strings, splits: int) -> tuple[Strings, Tensor]:
    """What is left after the last split is a word too, even if it is empty."""
    rows = []
    for item in text.items:
        words = [from_utf8(word) for word in utf8(item).split(None, splits)]
        rows.append(words + [""] * (len(words) == splits))
    return joined_rows(rows)


def split_at(text: Strings, separator: str, splits: int = -1) -> tuple[Strings, Tensor]:
    """Gives all the pieces, and how many each text has."""
    return joined_rows([item.split(separator, splits) for item in text.items])


def split_at_any(
    text: Strings, separators: bytes, keep_empty: bool = False
) -> tuple[Strings, Tensor]:
    """Split at each of these bytes. Gives all the pieces, and how many each text has."""
    split = re.compile(b"[" + re.escape(separators) + b"]").split
    rows = [split(utf8(item)) if item else [] for item in text.items]
    return joined_rows([[from_utf8(x) for x in row if x or keep_empty] for row in rows])


def split_bytes(text: Strings) -> tuple[Strings, Tensor]:
    rows = [[from_utf8(bytes([byte])) for byte in utf8(item)] for item in text.items]
    return joined_rows(rows)


def fill_with_word(
    words: Strings, lengths: Tensor, word: str
) -> tuple[Strings, Tensor]:
    """Each row that has no words is given this one."""
    return joined_rows([row or [word] for row in cut_rows(words.items, lengths)])


def to_code_points(
    text: Strings, errors: str = "replace", replace_controls: bool = False
) -> tuple[Tensor, Tensor]:
    """The code points of all the texts, and how many each has."""
    rows = [utf8(item).decode("utf-8", errors) for item in text.items]
    if replace_controls:
        replacement = "" if errors == "ignore" else "\ufffd"
        rows = [re.sub("[\0-\x1f]", replacement, row) for row in rows]
    codes = torch.tensor(list(map(ord, "".join(rows))), dtype=torch.int32)
    return codes, torch.tensor([len(row) for row in rows], dtype=torch.int64)


def from_code_points(
    codes: Tensor, lengths: Tensor | None = None, errors: str = "replace"
) -> Strings:
    """A string for each code point, or for each run of these lengths."""

    def character(code: int) -> str:
        if 0 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF:
            return chr(code)
        if errors == "strict":
            raise ValueError(f"{code} is no code point of a character.")
        return "\ufffd" if errors == "replace" else ""

    characters = list(map(character, codes.flatten().tolist()))
    if lengths is None:
        return Strings(characters)
    return Strings(["".join(row) for row in cut_rows(characters, lengths)])


def make_ngrams(
    words: Strings,
    lengths: Tensor,
    widths: Sequence[int],
    separator: str = " ",
    ends: tuple[str, str] = ("", ""),
    padding: int = 0,
    keep_short: bool = False,
) -> tuple[Strings, Tensor]:
    """Each row's n-grams of each width in turn, and how many each row has.

    A row is first padded with `ends`, by `padding` or, for -1, as far as a width reaches.
    """

    def padded(row: list[str], count: int) -> list[str]:
        return [ends[0]] * count + row + [ends[1]] * count

    rows = []
    for row in cut_rows(words.items, lengths):
        found: list[str] = []
        for width in widths if words.items else ():
            whole = padded(row, width - 1 if padding < 0 else min(padding, width - 1))
            starts = range(len(whole) - width + 1)
            found += [separator.join(whole[i : i + width]) for i in starts]
        if keep_short and row and not found:
            found = [separator.join(padded(row, padding))]
        rows.append([x if x.isascii() else from_utf8(utf8(x)) for x in found])
    return joined_rows(rows)


def join_strings(*parts: Strings | str, separator: str = "") -> Strings:
    columns = aligned_strings(*parts)
    rows = zip(*(column.items for column in columns))
    joined = [from_utf8(utf8(separator.join(row))) for row in rows]
    return Strings(joined, columns[0].shape)


def join_last_axis(text: Strings, separator: str = "") -> Strings:
    lengths = torch.full([text.shape[:-1].numel()], text.shape[-1])
    rows = cut_rows(text.items, lengths)
    joined = [from_utf8(utf8(separator.join(row))) for row in rows]
    return Strings(joined, text.shape[:-1])


def join_segments(
    text: Strings, segments: Tensor, count: int, separator: str = ""
) -> Strings:
    rows: list[list[str]] = [[] for _ in range(count)]
    for item, segment in zip(text.items, segments.tolist()):
        rows[segment].append(item)
    return Strings([from_utf8(utf8(separator.join(row))) for row in rows])


def substring(
    text: Strings, start: Tensor | int, length: Tensor | int, of_bytes: bool = False
) -> Strings:
    """A negative start counts from the end, and a negative length takes the rest."""
    given = text.places(), torch.as_tensor(start), torch.as_tensor(length)
    operands = torch.broadcast_tensors(*given)  # type: ignore[no-untyped-call]
    pieces = []
    for place, first, count in zip(*(x.flatten().tolist() for x in operands)):
        whole = text.items[place]
        units = utf8(whole) if of_bytes else whole
        if abs(first) > len(units):
            raise ValueError(f"Position {first} lies outside {whole!r}.")
        piece = units[first:] if count < 0 else units[first:][:count]
        pieces.append(from_utf8(piece) if isinstance(piece, bytes) else piece)
    return Strings(pieces, operands[0].shape)


def replace_matches(
    text: Strings, pattern: str, replacement: str, count: int = 0
) -> Strings:
    substitute = re.compile(pattern, re.ASCII).sub
    return text.map(lambda item: substitute(replacement, item, count))


def replace_empty_matches(text: Strings, pattern: str, replacement: str) -> Strings:
    """Unlike `re.sub`, TensorFlow passes over an empty match where the last one ended."""
    search = re.compile(pattern, re.ASCII).search

    def replaced(item: str) -> str:
        pieces, done, last_end = [], 0, -1
        while done <= len(item) and (match := search(item, done)):
            if match.start() == match.end() == last_end:
                pieces.append(item[done : done + 1])
                done += 1
            else:
                pieces += [item[done : match.start()], match.expand(replacement)]
                done = last_end = match.end()
        return "".join(pieces) + item[done:]

    return text.map(replaced)


def matches_whole(text: Strings, pattern: str) -> Tensor:
    match = re.compile(pattern, re.ASCII).fullmatch
    return text.numbers(lambda item: match(item) is not None, torch.bool)


def parse_numbers(text: Strings, dtype: torch.dtype) -> Tensor:
    def parsed(item: str) -> float:
        if "_" in item:
            raise ValueError(f"{item!r} is no number.")
        if not dtype.is_floating_point:
            return int(utf8(item))
        is_hexadecimal = "x" in item.lower() and item.isascii()
        return float.fromhex(item) if is_hexadecimal else float(utf8(item))

    return text.numbers(parsed, dtype)


def format_numbers(numbers: Tensor, form: str = "%d") -> Strings:
    return Strings([form % x for x in numbers.flatten().tolist()], numbers.shape)
