"""Tell the nodes that differentiation made from those that the author wrote."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Protocol

from tf2torch.tfgraph.traits import is_backward, is_optimiser_step

_USUAL_SCOPE = re.compile(r"(?:^|/)(gradients(?:_\d+)?|gradient_tape)(?=/)")
_MIRROR = re.compile(r"_grad(?:_\d+)?/")
_SEED = re.compile(r"(.+/)(?:grad_ys_\d+|Fill)")


class _Node(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def op(self) -> str: ...


def gradient_nodes(nodes: Iterable[_Node]) -> dict[str, str]:
    """The backward pass' nodes, each with the scope of the call that made it.

    `tf.gradients` fills a scope with a seed and, for each node N that it passes, with
    nodes under "N_grad/". An author's own scope called "gradients" has neither.
    """
    ops = {node.name: node.op for node in nodes}
    seeded = {found[1] for name in ops if (found := _SEED.fullmatch(name))}
    trains = any(is_optimiser_step(op) or is_backward(op) for op in ops.values())
    scopes = {s for name in ops for s in _scopes_shown(name, ops, seeded, trains)}
    if not scopes:
        # A tape of TensorFlow 2.0 opens no scope.
        steps = any(map(is_optimiser_step, ops.values()))
        return {name: "" for name, op in ops.items() if steps and is_backward(op)}
    inside = ((n, next((s for s in _prefixes(n) if s in scopes), "")) for n in ops)
    return {name: scope for name, scope in inside if scope}


def _scopes_shown(
    name: str, names: Collection[str], seeded: Collection[str], trains: bool
) -> Iterator[str]:
    """The scopes that this name shows to hold gradients."""
    if found := list(_USUAL_SCOPE.finditer(name)):
        # An optimiser or an author may open a scope of that name around the real one.
        usual = next((m for m in found if name[: m.end() + 1] in seeded), found[0])
        rest = name[usual.end() :]
        is_tape = trains and usual[1] == "gradient_tape"
        if is_tape or _MIRROR.search(rest) or rest.startswith("/grad_ys_"):
            yield name[: usual.end() + 1]
    elif mirror := _MIRROR.search(name):
        for scope in _prefixes(name[: mirror.start()]):
            if scope in seeded and name[len(scope) : mirror.start()] in names:
                yield scope


def _prefixes(name: str) -> Iterator[str]:
    return (name[: slash.end()] for slash in re.finditer("/", name))


def differentiated(names: Collection[str], gradients: dict[str, str]) -> set[str]:
    """The nodes that `gradients` pass through, as far as their names tell."""
    found = set()
    for name, scope in gradients.items():
        if mirror := _MIRROR.search(name, len(scope)):
            own = name[len(scope) : mirror.start()]
            # A graph that was imported carries its prefix in front of both.
            found.update({own, *(outer + own for outer in _prefixes(scope))})
    return {name for name in found if name in names}
