"""Write a set of files wholly or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tf2torch.contracts.errors import Refusal


def check_targets(
    targets: Sequence[Path], sources: Sequence[Path], force: bool
) -> None:
    resolved = [os.path.realpath(target) for target in targets]
    protected = {os.path.realpath(source) for source in sources}
    for target, place in zip(targets, resolved):
        if resolved.count(place) > 1:
            raise Refusal(f"Two of the files to write are both {target}. Rename one.")
        if place in protected:
            raise Refusal(
                f"Writing {target} would overwrite the source. Choose another name."
            )
        if os.path.isdir(target):
            raise Refusal(
                f"{target} is a folder. Name a file, such as {target / 'net.py'}."
            )
        if os.path.lexists(target) and not force:
            raise Refusal(
                f"{target} exists. Replace it with --force, or choose another name."
            )


class Transaction:
    """Each file is made in a hidden folder beside it, where the one it replaces waits too."""

    def __init__(self) -> None:
        self.written: list[tuple[Path, Path]] = []
        self.new_folders: list[Path] = []

    def write(self, target: Path, save: Callable[[Path], object]) -> None:
        try:
            self.new_folders += [
                folder for folder in reversed(target.parents) if not folder.exists()
            ]
            target.parent.mkdir(parents=True, exist_ok=True)
            staging = Path(tempfile.mkdtemp(prefix=".tf2torch-", dir=target.parent))
            self.written.append((target, staging))
            save(staging / target.name)
            if os.path.lexists(target):
                target.rename(staging / "old")
            (staging / "placed").touch()
            (staging / target.name).rename(target)
        except (
            OSError,
            RuntimeError,
        ) as error:  # torch.save reports a full disk as the latter
            cause = getattr(error, "strerror", None) or error
            raise Refusal(
                f"Cannot write {target}: {cause}. Free some space, or choose another place."
            ) from None

    def write_text(self, target: Path, text: str) -> None:
        self.write(
            target, lambda path: path.write_text(text, encoding="utf-8", newline="\n")
        )

    def undo(self) -> None:
        for target, staging in self.written:
            if os.path.lexists(staging / "old"):
                (staging / "old").replace(target)
            elif (staging / "placed").exists():
                target.unlink(missing_ok=True)
        self.close()
        for folder in reversed(self.new_folders):
            with contextlib.suppress(OSError):
                folder.rmdir()

    def close(self) -> None:
        for _, staging in self.written:
            shutil.rmtree(staging, ignore_errors=True)


@contextlib.contextmanager
def transaction() -> Iterator[Transaction]:
    files = Transaction()
    try:
        yield files
    except BaseException:
        files.undo()
        raise
    files.close()
