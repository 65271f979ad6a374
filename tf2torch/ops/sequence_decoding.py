"""Connectionist temporal classification, and the ops that end a search for a sequence."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim, maximum, unknown
from tf2torch.ops.calls import calling
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.gathering import GatherAt
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank, with_shape
from tf2torch.ops.searching import NonZero


@dataclass(frozen=True)
class CtcLoss(Op):
    """Takes logits [T, N, C], the labels' sparse indices and values, and N lengths."""

    collapses: bool  # whether a label that repeats counts once
    skips_long: bool  # whether more labels than steps give a loss of 0

    data_dependent = True
    input_names = ("logits", "indices", "labels", "lengths")

    def infer(self, node: Node) -> Type:
        logits, indices, labels, lengths = node.inputs
        node.require(indices.dims[0], labels.dims[0])
        return Type(logits.dtype, (node.require(logits.dims[1], lengths.dims[0]),))

    def index_limit(self, node: Node, position: int) -> Dim | None:
        steps, batch, classes = node.inputs[0].dims
        return (None, batch, classes - 1, steps + 1)[position]

    def code(self, node: Node, p: Printer) -> str:
        flags = ["collapse=True"] * self.collapses + [
            "skip_long=True"
        ] * self.skips_long
        return f"ctc_loss({', '.join([*map(p, node.inputs), *flags])})"


@lifts(
    "CTCLoss",
    attrs="preprocess_collapse_repeated ignore_longer_outputs_than_inputs",
    limits="It merges repeats. Its second output, the gradient, is not available. More "
    "labels than steps give an infinite loss, where TensorFlow raises.",
)
def lift_ctc_loss(tf: TfOp) -> Value:
    logits, indices, labels, lengths = tf.inputs
    op = CtcLoss(
        tf.attrs["preprocess_collapse_repeated"],
        tf.attrs["ignore_longer_outputs_than_inputs"],
    )
    sparse = with_shape(indices, [None, 2]), with_rank(labels, 1)
    return tf.add(op, with_rank(logits, 3), *sparse, with_rank(lengths, 1))


def _decode(tf: TfOp, function: str, paths: int, /, **options: Any) -> list[Value]:
    """The helpers pad each path with -1, and TensorFlow gives it as a sparse tensor."""
    logits, lengths = with_rank(tf.inputs[0], 3), with_rank(tf.inputs[1], 1)
    steps, batch, _ = logits.dims
    batch = logits.node.require(batch, lengths.dims[0])
    *padded, scores = calling(
        function,
        [logits, lengths],
        *(Type("int64", (batch, unknown())) for _ in range(paths)),
        Type(logits.dtype, (batch, paths)),
        limits={1: steps + 1},
        reads_data=True,
        merge_repeated=tf.attrs["merge_repeated"],
        **options,
    )
    for path in padded:
        path.hint = "labels"
    indices = [tf.add(NonZero(), pointwise("greater_equal", y, 0)) for y in padded]
    values = [tf.add(GatherAt(), *pair) for pair in zip(padded, indices)]
    return [*indices, *values, *(tf.vector(y.dims, "int64") for y in padded), scores]


@lifts("CTCGreedyDecoder", attrs="merge_repeated blank_index")
def lift_greedy_decoder(tf: TfOp) -> list[Value]:
    blank = tf.attrs["blank_index"]
    return _decode(tf, "ctc_greedy_decode", 1, blank=None if blank == -1 else blank)


@lifts(
    "CTCBeamSearchDecoder",
    attrs="beam_width top_paths merge_repeated",
    limits="It runs in Python. Paths of equal score may come in another order.",
)
def lift_beam_decoder(tf: TfOp) -> list[Value]:
    width, paths = tf.attrs["beam_width"], tf.attrs["top_paths"]
    if not 0 < paths <= width:
        raise Unsupported(f"it asks for {paths} paths from a beam of {width}")
    return _decode(tf, "ctc_beam_search", paths, width=width, paths=paths)


@lifts("GatherTree", "Addons>GatherTree", attrs="T", limits="From TensorFlow 1.5 on.")
def lift_gather_tree(tf: TfOp) -> list[Value]:
    if len(tf.inputs) != 4:
        raise Unsupported("it has no end token, as before TensorFlow 1.5")
    tokens, parents, lengths, end = map(with_rank, tf.inputs, (3, 3, 1, 0))
    limits = {1: tokens.dims[2], 2: tokens.dims[0] + 1}
    inputs = [tokens, parents, lengths, end]
    return calling("trace_beams", inputs, tokens.type, limits=limits)


@lifts(
    "EditDistance",
    attrs="normalize",
    limits="Of a batch of sequences. It runs in Python.",
)
def lift_edit_distance(tf: TfOp) -> list[Value]:
    guesses, truths = (with_shape(tf.inputs[n], [None, 2]) for n in (0, 3))
    count = maximum(tf.sizes(2, 2)[0], tf.sizes(5, 2)[0])
    return calling(
        "edit_distance",
        [guesses, tf.inputs[1], truths, tf.inputs[4]],
        Type("float32", (count,)),
        reads_data=True,
        count=count,
        normalize=tf.attrs["normalize"],
    )
