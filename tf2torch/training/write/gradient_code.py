"""Print the clipping and scaling of gradients."""

from __future__ import annotations

from tf2torch.contracts.errors import Refusal
from tf2torch.training.read.optimizers import Clip
from tf2torch.training.write.settings import Settings
from tf2torch.training.write.shared import Shared


def clipping_lines(clip: Clip, settings: Settings) -> list[str]:
    shared, lookups = settings.shared, settings.lookups
    name = "scale" if clip.kind in ("multiply", "divide") else "limit"
    *low, limit = (settings.text(bound, name) for bound in clip.bounds)
    if clip.kind == "norm":
        clipper = f"{lookups}.clip_norm" if lookups else "nn.utils.clip_grad_norm_"
        return [f"for p in {_by_variable(clip, shared)}:", f"    {clipper}(p, {limit})"]
    listed = shared.listed(clip.variables, "scaled" if name == "scale" else "clipped")
    if clip.kind == "global norm":
        clipper = f"{lookups}.clip_norm" if lookups else "nn.utils.clip_grad_norm_"
        return [f"{clipper}({listed}, {limit})"]
    changes = {"multiply": f"mul_({limit})", "divide": f"div_({limit})"}
    change = changes.get(clip.kind) or f"clamp_({low[0]}, {limit})"
    if lookups:
        return [f"{lookups}.change({listed}, lambda grad: grad.{change})"]
    if low and isinstance(top := clip.bounds[1], float) and clip.bounds[0] == -top:
        return [f"nn.utils.clip_grad_value_({listed}, {limit})"]
    return [
        f"for p in {listed}:",
        "    if p.grad is not None:",
        f"        p.grad.{change}",
    ]


def _by_variable(clip: Clip, shared: Shared) -> str:
    """A list with an item for each variable: its parameter, or a list of its parts."""
    parameters = shared.parameters
    held = [parameters.of_variable(key) for key in clip.variables]
    if joined := [e for own in held for e in own if len(e.weight.sources) > 1]:
        raise Refusal(
            f"Each variable's gradient is clipped by its own norm, and {joined[0].key} "
            "holds several variables. Convert without --training."
        )
    if all(len(own) < 2 for own in held):
        return shared.listed(clip.variables, "clipped")
    items = [
        parameters.listed([e.key for e in own], "parts") for own in held if own[1:]
    ]
    if whole := [own[0].key for own in held if len(own) == 1]:
        items.append(f"*{parameters.listed(whole, 'whole')}")
    return f"[{', '.join(items)}]"
