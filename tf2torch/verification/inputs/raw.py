"""Made-up raw features: from the vocabularies and the bins that the graph holds, and beside them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.sources.tables import Table
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, consumers, output_dtypes
from tf2torch.tfgraph.traits import MEASURES
from tf2torch.tfgraph.walks import original
from tf2torch.verification.inputs.drawn import Draw

Generator = np.random.Generator
# Case, punctuation, spaces that are not ASCII, and each length that a hash treats apart.
STRANGERS = [
    word.encode()
    for word in (
        *(
            "zzyzx",
            "Q",
            "it's",
            "ÉCOLE",
            "Straße",
            "İz",
            "naïve",
            "東京",
            "🙂",
            "42",
            "-7.5",
        ),
        *(" padded ", "a\u00a0b", "a\u3000b", "x_y-z", "<br />", "twelve bytes"),
        *("between seventeen and 32", "from thirty-three to sixty-four bytes, or so"),
        "a value that is longer than sixty-four bytes, as a free-text field can well be",
    )
]
GAPS = [b" "] * 6 + [b"  ", b"\t", b"\n", b", ", b"! ", b"\x0b", b"\x1f"]
LONGEST_TEXT = 48  # words
_ENDS = (
    "LookupTableFind",
    "StringToHash",
    "SparseCross",
    "Bucketize",
    "Where",
    "MatMul",
)
_SPLITS = ("StringSplit", "UnicodeDecode")


@dataclass
class Clues:
    """What a graph does with one raw feature."""

    keys: list[NDArray[Any]] = field(
        default_factory=list
    )  # that it looks up or tests for
    boundaries: list[float] = field(default_factory=list)
    separators: list[bytes] | None = None  # if it is split
    is_hashed: bool = False
    is_parsed: bool = False  # as a number


class ClueFinder:
    def __init__(self, nodes: Nodes, tables: Mapping[str, Table]) -> None:
        self._nodes, self._tables, self._users = nodes, tables, consumers(nodes)

    def of(self, start: Tensor) -> Clues:
        clues, pending, seen = Clues(), [start], {start}
        for tensor in pending:
            for user in self._users.get(tensor.node, ()):
                places = [i for i, each in enumerate(user.inputs) if each == tensor]
                if not places or user.op in MEASURES:
                    continue
                self._note(user, clues)
                count = len(output_dtypes(user) or ())
                ports = places if user.op == "IdentityN" else range(min(count, 4))
                is_embedding = "Gather" in user.op and places != [0]
                if not (user.op.startswith(_ENDS) or is_embedding):
                    fresh = [
                        t for p in ports if (t := Tensor(user.name, p)) not in seen
                    ]
                    pending += fresh
                    seen.update(fresh)
        return clues

    def _note(self, node: TfNode, clues: Clues) -> None:
        texts = [x for x in map(self._text, node.inputs) if x is not None]
        if node.op.startswith("LookupTableFind"):
            table = self._tables.get(original(self._nodes, node.inputs[0]).node)
            clues.keys += [table.read()[0]] if table else []
        elif node.op in ("Equal", "NotEqual"):
            clues.keys += [np.array([text], object) for text in texts if text]
        elif node.op == "Bucketize":
            clues.boundaries += node.attrs["boundaries"]
        elif node.op.startswith(_SPLITS):
            is_set = node.op == "StringSplit"
            own = [bytes([x]) for x in b"".join(texts)] if is_set else texts
            is_by_letter = node.op == "UnicodeDecode"
            clues.separators = [x for x in own if x] or [b"" if is_by_letter else b" "]
        clues.is_hashed |= node.op.startswith(("StringToHash", "SparseCross"))
        clues.is_parsed |= node.op == "StringToNumber"

    def _text(self, tensor: Tensor) -> bytes | None:
        node = self._nodes[original(self._nodes, tensor).node]
        held = node.attrs.get("value") if node.op == "Const" else None
        is_text = held is not None and len(held.string_val) == 1
        return bytes(held.string_val[0]) if held is not None and is_text else None


def drawer(clues: Clues, dtype: str, limit: int | None) -> Draw | None:
    """None for a number of which the graph tells nothing."""
    is_text = dtype == "string"
    known = [k for k in clues.keys if len(k) and (k.dtype == object) == is_text]
    if not (is_text or known or clues.boundaries or clues.is_hashed):
        return None

    def draw(shape: tuple[int, ...], is_bold: bool, rng: Generator) -> NDArray[Any]:
        maker, count = _Maker(clues, known, is_bold, rng), math.prod(shape)
        if is_text:
            return np.array([maker.text(i) for i in range(count)], object).reshape(
                shape
            )
        numbers = [maker.number(limit) for _ in range(count)]
        return np.array(numbers).astype(dtype).reshape(shape)

    return draw


@dataclass
class _Maker:
    """Without `is_bold` it keeps to what the model knows, as some models insist."""

    clues: Clues
    known: list[NDArray[Any]]
    is_bold: bool
    rng: Generator

    def _pick(self, choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def _dares(self, share: float) -> bool:
        return self.is_bold and self.rng.random() < share

    def text(self, position: int) -> bytes:
        if self.clues.separators is None:
            return (
                b"" if self._dares(0.1) and not self.clues.is_parsed else self._word()
            )
        count = int(self.rng.integers(1, 9))
        if self.is_bold and position in (1, 2):
            count = LONGEST_TEXT * (position - 1)
        gaps = [
            self._pick(GAPS if self._dares(0.3) else self.clues.separators)
            for _ in range(count)
        ]
        return b"".join(gap + self._word() for gap in [b"", *gaps][:count])

    def _word(self) -> bytes:
        if self.clues.is_parsed and not self.known:
            return b"%d" % self.rng.integers(-3 * self.is_bold, 10)
        if not self.known or self._dares(0.25):
            return bytes(self._pick(STRANGERS))
        word = bytes(self._pick(self._pick(self.known)))
        if self._dares(0.2):
            return bytes(
                self._pick([word.upper(), word.title(), word + b"!", b" " + word])
            )
        return word

    def number(self, limit: int | None) -> Any:
        clues, rng = self.clues, self.rng
        if clues.boundaries and not (self.known and rng.random() < 0.5):
            step = (max(clues.boundaries) - min(clues.boundaries)) / len(
                clues.boundaries
            )
            shift = self._pick([0, 1, 1]) * rng.uniform(-1, 1) * (step or 1)
            return self._pick(clues.boundaries) + shift
        if self.known and not self._dares(0.3):
            return self._pick(self._pick(self.known))
        if limit or not self.is_bold:
            return rng.integers(limit or 2)
        return self._pick(
            [-1, 0, *rng.integers(-50, 50, 3), *rng.integers(1 << 20, size=2)]
        )
