"""Writing to a terminal: inert text, aligned tables and progress."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator, Sequence

ERASE_LINE = "\r\x1b[K"
_step: contextvars.ContextVar[str] = contextvars.ContextVar("step", default="")
_silenced: contextvars.ContextVar[bool] = contextvars.ContextVar("quiet", default=False)


def one_line(text: str) -> str:
    """Text from a model file, with newlines and control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable(text: str) -> str:
    """Text that keeps its lines, and can neither move the cursor nor restyle it."""
    return "\n".join(one_line(line) for line in text.split("\n"))


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """Rows as lines, in aligned columns."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    # One very long name would otherwise pad every row to its length.
    widths = [min(max(map(len, column)), 60) for column in zip(*cells)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


@contextlib.contextmanager
def silenced(quiet: bool = True) -> Iterator[None]:
    """Show no progress inside this block."""
    token = _silenced.set(quiet)
    try:
        yield
    finally:
        _silenced.reset(token)


@contextlib.contextmanager
def progress(label: str) -> Iterator[None]:
    """Name a long step on stderr while it runs, if that is a terminal."""
    token = _step.set(label)
    _show_step()
    try:
        yield
    finally:
        _step.reset(token)
        _show_step()


def _show_step() -> None:
    if sys.stderr.isatty() and not _silenced.get():
        label = _step.get()
        sys.stderr.write(ERASE_LINE + (f"{one_line(label)}..." if label else ""))
        sys.stderr.flush()
