"""What `migrate` prints."""

from tf2torch.contracts.results import Migration
from tf2torch.reporting.terminal import table


def migration_summary(migration: Migration) -> str:
    lines = [f"Wrote {migration.output}: {len(migration.moved):,} keys were moved."]
    lists = {
        "Left out, since the new module has no counterpart": migration.dropped,
        "Kept as converted, since the old module has no counterpart": migration.not_tuned,
        "Missing, so load with strict=False": migration.missing,
    }
    for title, keys in lists.items():
        if keys:
            lines += [title, *table([[key] for key in keys])]
    return "\n".join(lines)
