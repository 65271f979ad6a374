"""Write a set of files wholly or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tf2torch.contracts.errors import Refusal

_HIDDEN = ".tf2torch-"


class InterruptedAfterWriting(KeyboardInterrupt):
    """An interrupt that came when files were already in their place. It says which."""

    def __init__(self, outcome: str = "the files were written") -> None:
        super().__init__(outcome)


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
            raise _exists(target)


def _exists(target: Path) -> Refusal:
    return Refusal(f"{target} exists. Replace it with --force, or choose another name.")


class Transaction:
    """Files are made in a hidden folder beside their place, and move there at the end.

    The user's files are untouched until then, so even a killed process loses none.
    """

    def __init__(self, force: bool) -> None:
        self._force = force
        self._targets: list[Path] = []
        self._placed: list[Path] = []
        self._hidden: dict[Path, Path] = {}  # by the folder that it is in
        self._new_folders: list[Path] = []

    def staged(self, target: Path) -> Path:
        """Where a file that was written is until the end."""
        return self._hidden[target.parent] / "new" / target.name

    def write(self, target: Path, save: Callable[[Path], object]) -> None:
        with writing(target):
            if target.parent not in self._hidden:
                self._make_hidden_folder(target.parent)
            save(self.staged(target))
        self._targets.append(target)

    def write_text(self, target: Path, text: str) -> None:
        self.write(
            target, lambda path: path.write_text(text, encoding="utf-8", newline="\n")
        )

    def commit(self) -> None:
        for target in self._targets:
            with writing(target):
                if os.path.lexists(target) and (target.is_dir() or not self._force):
                    raise _exists(target)  # it appeared meanwhile
                self._placed.append(target)
                if os.path.lexists(target):
                    target.rename(self._replaced(target))
                self.staged(target).rename(target)

    def undo(self) -> None:
        while self._placed:
            target = self._placed[-1]
            if target.exists() and not self.staged(target).exists():
                target.rename(self.staged(target))
            if os.path.lexists(self._replaced(target)):
                self._replaced(target).rename(target)
            self._placed.pop()
        self.close()
        for folder in reversed(self._new_folders):
            with contextlib.suppress(OSError):
                folder.rmdir()

    def close(self) -> None:
        for hidden in self._hidden.values():
            shutil.rmtree(hidden, ignore_errors=True)

    def _replaced(self, target: Path) -> Path:
        return self._hidden[target.parent] / "old" / target.name

    def _make_hidden_folder(self, parent: Path) -> None:
        folders = (*reversed(parent.parents), parent)
        self._new_folders += [folder for folder in folders if not folder.exists()]
        parent.mkdir(parents=True, exist_ok=True)
        self._hidden[parent] = Path(tempfile.mkdtemp(prefix=_HIDDEN, dir=parent))
        for part in ("new", "old"):
            (self._hidden[parent] / part).mkdir()


@contextlib.contextmanager
def writing(target: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        # torch.save raises an error of its own while it handles the system's.
        cause = error.__context__ if isinstance(error, RuntimeError) else error
        if not isinstance(cause, OSError):
            raise
        is_full = cause.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "The disk is full: free some space, or choose" if is_full else "Choose"
        raise Refusal(
            f"Cannot write {target}: {cause.strerror or cause}. {advice} another place."
        ) from None


def remove_leftovers(folder: Path) -> None:
    """Clear up after a process that was killed before it placed its files."""
    for hidden in folder.glob(f"{_HIDDEN}*"):
        if not any(hidden.glob("old/*")):
            shutil.rmtree(hidden, ignore_errors=True)


def _finish(step: Callable[[], None]) -> bool:
    """Run a step to its end, again if it is interrupted, and say whether it was."""
    interrupted = False
    while True:
        try:
            step()
            return interrupted
        except KeyboardInterrupt:
            interrupted = True


@contextlib.contextmanager
def transaction(force: bool) -> Iterator[Transaction]:
    files = Transaction(force)
    try:
        yield files
        files.commit()
    except BaseException:
        _finish(files.undo)
        raise
    if _finish(files.close):
        raise InterruptedAfterWriting
