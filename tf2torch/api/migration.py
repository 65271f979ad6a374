"""`tf2torch.migrate`: move stored weights from one conversion of a model to another."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tf2torch.api.output_files import check_targets, transaction
from tf2torch.api.targets import PathLike, check_weights_format
from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.results import Migration
from tf2torch.migration.checkpoints import Checkpoint
from tf2torch.migration.moving import Mover
from tf2torch.migration.tables import Table
from tf2torch.templates.weights.transfer import load_state, save_state


def migrate(
    old: PathLike,
    new: PathLike,
    state: PathLike,
    output: PathLike,
    *,
    force: bool = False,
) -> Migration:
    """Write to `output` what `state` holds for the module `old`, as the module `new` takes it.

    `state` is a state_dict, a Trainer's state, or a dict that holds some. Both modules'
    weight scripts are run. Raises Refusal, having written nothing, where a tensor that
    the new module needs cannot be recovered.
    """
    modules, stored, target = [Path(old), Path(new)], Path(state), Path(output)
    scripts = [path.with_name(f"{path.stem}_weights.py") for path in modules]
    check_targets([target], [*modules, *scripts, stored], force)
    check_weights_format(target)
    mover, saved = Mover(*map(Table, modules)), _read(stored)
    try:
        checkpoint = Checkpoint(saved, mover)
    except Refusal as refusal:
        raise Refusal(f"Cannot migrate {stored}. {refusal}") from None
    is_flat = checkpoint.moved.keys() <= mover.new.rows.keys()
    if target.suffix == ".safetensors" and not is_flat:
        raise Refusal(f"{target} can hold only a state_dict. Name a .pt file.")
    with transaction(force) as files:
        files.write(target, partial(save_state, checkpoint.moved))
    used = {key for keys in mover.origins.values() for key in keys}
    return Migration(
        output=target,
        moved=mover.origins,
        dropped=[key for key in checkpoint.read if key not in used]
        + checkpoint.foreign,
        not_tuned=list(mover.not_tuned),
        missing=list(checkpoint.missing),
    )


def _read(path: Path) -> Mapping[Any, Any]:
    try:
        return load_state(path)
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception:
        raise Refusal(
            f"{path} is no state_dict, or is damaged. Save one with "
            "torch.save(model.state_dict(), path)."
        ) from None
