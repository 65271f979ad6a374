"""The ops behind `nce_loss` and `sampled_softmax_loss`."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import unknown
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank


@dataclass(frozen=True)
class Candidates(Op):
    """Takes the true classes, with a row for each sample."""

    is_uniform: bool
    classes: int
    count: int
    unique: bool
    random = True

    def infer(self, node: Node) -> list[Type]:
        drawn, true = (self.count,), node.inputs[0].shape
        return [Type("int64", drawn), Type("float32", true), Type("float32", drawn)]

    def code(self, node: Node, p: Printer) -> str:
        chances = "torch.ones" if self.is_uniform else "log_uniform_chances"
        return f"sample_candidates({p(node.inputs[0])}, {chances}({self.classes}), {self.count}, unique={self.unique})"


@lifts(
    *("LogUniformCandidateSampler", "UniformCandidateSampler"),
    attrs="num_true num_sampled unique range_max seed seed2",
    limits="Draws from PyTorch's generator; the seeds are ignored.",
)
def lift_sampler(tf: TfOp) -> list[Value]:
    classes, count, unique = (
        tf.attrs[name] for name in ("range_max", "num_sampled", "unique")
    )
    if unique and count > classes:
        raise Unsupported(f"it draws {count} different classes out of {classes}")
    op = Candidates(tf.op.startswith("Uniform"), classes, count, unique)
    return tf.add_many(op, with_rank(tf.inputs[0], 2))


@dataclass(frozen=True)
class AccidentalHits(Op):
    data_dependent = True

    def infer(self, node: Node) -> list[Type]:
        shape = (unknown(),)
        return [Type(dtype, shape) for dtype in ("int32", "int64", "float32")]

    def code(self, node: Node, p: Printer) -> str:
        return f"accidental_hits({', '.join(map(p, node.inputs))})"


@lifts("ComputeAccidentalHits", attrs="num_true seed seed2")
def lift_accidental_hits(tf: TfOp) -> list[Value]:
    return tf.add_many(AccidentalHits(), *map(with_rank, tf.inputs, (2, 1)))
