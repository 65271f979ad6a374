"""An embedding's gradient is a row for each lookup, which Keras does not always sum first."""

from __future__ import annotations

from dataclasses import dataclass, field

from tf2torch.frontend.lifter import Subject
from tf2torch.sources.keras.compiled import unported
from tf2torch.tfgraph.traits import PASS_ON
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.keras_algorithms import Settings

_READS = ("ReadVariableOp",)
_GATHERS = ("Gather", "GatherV2", "ResourceGather")
# The slot in which an optimiser of Keras 3 keeps squares, and the setting that it decays by.
_SQUARES = {
    **dict.fromkeys(
        ("adam", "adamw", "nadam", "lamb", "muon", "schedulefreeadamw"),
        ("exp_avg_sq", "beta_2"),
    ),
    "rmsprop": ("mean_square", "rho"),
    "adagrad": ("sum", ""),
}
_REPEATS = (
    "Where a batch repeats a token, {} takes the sum of its gradients. Keras may take "
    "them one by one."
)


@dataclass(frozen=True)
class Sparse:
    tables: list[str] = field(
        default_factory=list
    )  # whose lookups the Trainer must note
    is_lazy: bool = False  # whether only the rows of each batch move
    statements: list[str] = field(default_factory=list)  # in place of the plain update
    differences: list[str] = field(default_factory=list)


def sparse_gradients(subject: Subject, settings: Settings, clips: bool) -> Sparse:
    source, name = settings.optimizer, settings.optimizer.spec.plain_name
    tables = _tables(subject)
    if not tables or settings.get("gradient_accumulation_steps"):
        return Sparse()
    if source.generation == "standalone":
        # Its arithmetic is dense, but TensorFlow 1.14 began to clip each lookup's values.
        doubts = [_REPEATS.format("`clipvalue`")] * bool(settings.get("clipvalue"))
        return Sparse(differences=doubts)
    if source.generation == "legacy" and settings.get("weight_decay"):
        raise unported(
            f"{source.spec.name} on an embedding, of which it decays only the used rows"
        )
    if source.generation == "legacy" and name == "nadam":
        return Sparse(
            tables, statements=["step_used_rows(self.lookups, self.optimizer)"]
        )
    is_lazy = source.generation == "legacy" and bool(
        name in ("adadelta", "adamax", "ftrl") or settings.get("momentum")
    )
    # Keras 3 sums the rows as it scales them to the global norm.
    is_keras3 = subject.model.keras_version >= (3,)
    squares = (
        is_keras3
        and name not in ("sgd", "lion")
        and not settings.get("global_clipnorm")
    )
    if (source.scaling or settings.get("loss_scale_factor")) and (clips or squares):
        return Sparse(tables * is_lazy, is_lazy, [], [_REPEATS.format("the update")])
    statements = _by_lookup(settings) if squares else []
    doubts = [_REPEATS.format(source.spec.name)] * (squares and not statements)
    return Sparse(
        tables * bool(clips or is_lazy or statements), is_lazy, statements, doubts
    )


def _tables(subject: Subject) -> list[str]:
    """The keys of the embeddings that nothing but lookups reads. Any other use is dense."""
    model, nodes = subject.model, subject.nodes
    tables = {
        name: variable.key
        for name, variable in model.variables.items()
        if variable.trainable and variable.label.endswith("/embeddings")
    }
    for node in nodes.values() if tables else ():
        if node.op not in (*PASS_ON, *_READS, *_GATHERS):
            for tensor in node.inputs:
                tables.pop(original(nodes, tensor, _READS).node, None)
    origins = model.keras_origins
    return [k for k in tables.values() if not (k in origins and origins[k].regularizer)]


def _by_lookup(settings: Settings) -> list[str]:
    """The update of Keras 3, where the Trainer has a way to repeat it."""
    name, step = settings.optimizer.spec.plain_name, "self.optimizer.step()"
    if name == "adadelta":
        return ["adadelta_by_lookup(self.lookups, self.optimizer)"]
    if name == "adamax":
        return ["measure_each_lookup(self.lookups, self.optimizer)", step]
    if name not in _SQUARES:
        return []
    slot, setting = _SQUARES[name]
    betas = settings.betas(prefix="adam_" * (name == "muon"))
    decay = {"beta_2": betas[1], "rho": settings.get("rho", 0.9)}.get(setting)
    share = f"(1 - {float(decay)!r}) / {float(decay)!r}" if decay else "1"
    return [
        f"square_each_lookup(self.lookups, self.optimizer, {slot!r}, {share})",
        step,
    ]
