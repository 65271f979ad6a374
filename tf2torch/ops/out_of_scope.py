"""Families of ops that a module of plain tensors cannot stand for."""

import re

# For each family, what its ops are called. The first that matches the whole name counts.
FAMILIES = {
    "calls Python": r"(Eager)?PyFunc(Stateless)?",
    "computes in 8 bits": r"_?(Mkl)?Quantized.*|QuantizeV2|QuantizeDown.*|Requantiz.*|Uniform(Q|Deq|Req)uantize.*",
    "reads or decodes files": r"(Decode|Encode|Parse).*|(Read|Write)File|MatchingFiles|.*Reader.*",
    "looks up a table": r".*(Hash|Lookup|Initialize)Table.*",
    "works on strings": r".*String.*|.*Regex.*|Unicode.*|Substr|ReduceJoin",
    "works on ragged tensors": r"Ragged.*",
    "works on sparse features": r"Sparse(?!Apply).*|.*SetOperation|Deserialize.*Sparse",
}


def why_unsupported(op: str) -> str:
    """Why an op that is not registered cannot be converted."""
    for family, names in FAMILIES.items():
        if re.fullmatch(names, op):
            return f"it {family}, which is out of scope"
    return "the op is not supported"
