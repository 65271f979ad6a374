"""Families of ops that a module of plain tensors cannot stand for."""

import re
from typing import NamedTuple

FIXED_SEED = (
    "PyTorch cannot repeat the numbers of its seed, "
    "unless the seed and the shape are both constant"
)


class OpGroup(NamedTuple):
    does: str
    names: str  # a regular expression for the whole name
    examples: str


FAMILIES = [
    OpGroup("calls Python", r"(Eager)?PyFunc(Stateless)?", "PyFunc EagerPyFunc"),
    OpGroup(
        "computes in 8 bits",
        r"Quantized.*|Quantize(V2|Down.*)|Requantiz.*|Uniform.*uantize.*",
        "QuantizedConv2D QuantizeV2 Requantize",
    ),
    OpGroup(
        "reads, writes or decodes files",
        r"(Decode|Encode|Parse).*|(Read|Write)File|MatchingFiles|.*Reader.*",
        "ReadFile DecodeJpeg DecodeWav DecodeCSV ParseSequenceExampleV2",
    ),
    OpGroup(
        "looks up a table",
        r".*(Hash|Lookup|Initialize)Table.*",
        "MutableDenseHashTableV2 LookupTableExportV2",
    ),
    OpGroup(
        "works on strings",
        r".*String.*|.*Regex.*|Unicode.*|Substr|ReduceJoin",
        "StringFormat UnicodeScript UnicodeTranscode",
    ),
    OpGroup(
        "works on ragged tensors", r"Ragged.*", "RaggedCross RaggedTensorToVariant"
    ),
    OpGroup(
        "works on sparse features",
        r"SparseCross.*|.*SetOperation|(Des|S)erialize.*Sparse",
        "SerializeSparse DenseToDenseSetOperation",
    ),
]


def why_unsupported(op: str) -> str:
    """Why an op that no function lifts cannot be converted."""
    if op in ("StatelessRandomGetKeyCounter", "RngReadAndSkip"):
        return FIXED_SEED
    for family in FAMILIES:
        if re.fullmatch(family.names, op):
            return f"it {family.does}, which is out of scope"
    return "the op is not supported"
