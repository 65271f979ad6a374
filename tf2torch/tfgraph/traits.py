"""What kind of thing each TensorFlow op does. Every stage asks here."""

from __future__ import annotations


def _with_refs(op: str) -> frozenset[str]:
    return frozenset({op, f"Ref{op}"})


def _with_resources(*ops: str) -> frozenset[str]:
    return frozenset({*ops, *(f"Resource{op}" for op in ops)})


PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
FEEDABLE = PLACEHOLDERS | {"PlaceholderWithDefault"}
# Ops whose outputs become inputs. What feeds them is never converted.
FEEDERS = PLACEHOLDERS | {
    *("IteratorGetNext", "IteratorGetNextSync", "Unstage", "InfeedDequeueTuple"),
    *(f"QueueDequeue{size}{v}" for size in ("", "Many", "UpTo") for v in ("", "V2")),
}
# Ops that turn the bytes of a file into numbers.
DECODERS = frozenset(
    {
        *(f"Decode{kind}" for kind in ("Jpeg", "Png", "Gif", "Bmp", "Image", "Wav")),
        *("DecodeAndCropJpeg", "DecodeRaw", "DecodePaddedRaw", "DecodeAudio"),
        *("DecodeAudioV2", "ParseTensor"),
    }
)

SWITCHES, MERGES = _with_refs("Switch"), _with_refs("Merge")
SELECTS = frozenset({"Select", "SelectV2"})
ENTERS, EXITS = _with_refs("Enter"), _with_refs("Exit")
BACK_EDGES = _with_refs("NextIteration")
# Ops that give their first operand unchanged, be it a tensor or a variable.
PASS_ON = SWITCHES | ENTERS | _with_refs("Identity") | {"Snapshot"}
# Ops that read a tensor's shape, and none of its values.
MEASURES = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})

VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})
# Writes of a whole variable, each with how it joins the old value to the new.
ASSIGNMENTS = {
    **dict.fromkeys(("Assign", "AssignVariableOp"), None),
    **dict.fromkeys(("AssignAdd", "AssignAddVariableOp"), "add"),
    **dict.fromkeys(("AssignSub", "AssignSubVariableOp"), "sub"),
}
SCATTERS = _with_resources(
    *(
        f"Scatter{nd}{how}"
        for nd in ("", "Nd")
        for how in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")
    )
)
_OTHER_WRITES = _with_resources("StridedSliceAssign", "CountUpTo")

UNIFORM_DRAWS = frozenset(
    {"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"}
)
_DRAWS = ("Random", "TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial")
_NO_DRAWS = ("RandomShuffleQueue", "RandomDataset", "RandomGet", "RandomIndexShuffle")


def is_optimiser_step(op: str) -> bool:
    """ApplyAdam, ResourceSparseApplyFtrl and their kin."""
    return op.removeprefix("Resource").removeprefix("Sparse").startswith("Apply")


def writes_variable(op: str) -> bool:
    """Whether it changes the variable that is its first operand."""
    is_listed = op in ASSIGNMENTS or op in SCATTERS or op in _OTHER_WRITES
    return is_listed or is_optimiser_step(op)


def is_random(op: str) -> bool:
    """Whether it draws numbers, from a seed of its own or from an operand."""
    name = op.removeprefix("Stateless")
    draws = name.startswith(_DRAWS) or name.endswith("CandidateSampler")
    return draws and not name.startswith(_NO_DRAWS)


def is_backward(op: str) -> bool:
    """Whether it exists to compute a gradient. `gradients.py` says which nodes do."""
    return op.removesuffix("V2").removesuffix("V3").endswith(("Grad", "BackpropFilter"))
