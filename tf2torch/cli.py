"""The command line: a thin layer over the public functions."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

import tf2torch
from tf2torch.api.output_files import InterruptedAfterWriting
from tf2torch.arguments import parser
from tf2torch.contracts.batch import ModelOutcome
from tf2torch.contracts.errors import Refusal
from tf2torch.reporting.terminal import printable, silenced

DIFFERS, REFUSED, INTERRUPTED = 1, 2, 130
_UNFORESEEN = (
    "tf2torch: stopped by an error that it did not foresee: {error}\n"
    "Nothing was written. `tf2torch inspect` may show what is odd about the file. "
    "Set TF2TORCH_TRACEBACK=1 to see where it happened."
)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(parser().parse_args(argv))
    command, quiet = _COMMANDS[arguments.pop("command")], arguments.pop("quiet", False)
    if command is _convert_all and not quiet:
        arguments["progress"] = _show_progress
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # A graph is many small objects that all stay alive, so frequent collection finds nothing.
    gc.set_threshold(200_000, 20, 100)
    try:
        with silenced(quiet), _signals_as_interrupts():
            text, differs = command(**arguments)
    except Refusal as refusal:
        _show(f"tf2torch: {refusal}", sys.stderr)
        return REFUSED
    except KeyboardInterrupt as interrupt:
        is_late = isinstance(interrupt, InterruptedAfterWriting)
        outcome = interrupt if is_late else "nothing was written"
        _show(f"tf2torch: interrupted; {outcome}.", sys.stderr)
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("TF2TORCH_TRACEBACK"):
            raise
        _show(_UNFORESEEN.format(error=repr(error)[:500]), sys.stderr)
        return REFUSED
    if differs or not quiet:
        _show(text, sys.stderr if quiet else sys.stdout)
    return DIFFERS if differs else 0


@contextlib.contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Being told to stop, or losing the terminal, unwinds like Ctrl-C and leaves no litter."""
    stops = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    fatal = [each for each in stops if signal.getsignal(each) == signal.SIG_DFL]
    for each in fatal:
        signal.signal(each, signal.default_int_handler)
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)


def _show(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        print(
            printable(text).encode(encoding, "backslashreplace").decode(encoding),
            file=stream,
            flush=True,
        )
    except OSError:  # a closed pipe or terminal; Python flushes again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _convert(set: list[tuple[str, str]], **arguments: Any) -> tuple[str, bool]:
    from tf2torch.reporting.summary import conversion_summary
    from tf2torch.verification.process import start_reference_process

    if arguments["verify"]:
        start_reference_process()
    conversion = tf2torch.convert(set=dict(set), **arguments)
    verification = conversion.verification
    differs = verification is not None and verification.status == "differs"
    try:
        return conversion_summary(conversion), differs
    except KeyboardInterrupt:
        raise InterruptedAfterWriting from None


def _inspect(json: bool, **arguments: Any) -> tuple[str, bool]:
    from tf2torch.reporting.inspection import inspection_json, inspection_summary

    inspection = tf2torch.inspect(**arguments)
    return (inspection_json if json else inspection_summary)(inspection), False


def _verify(**arguments: Any) -> tuple[str, bool]:
    from tf2torch.reporting.summary import verification_summary
    from tf2torch.verification.process import start_reference_process

    start_reference_process()
    verification = tf2torch.verify(**arguments)
    return verification_summary(verification), verification.status == "differs"


def _migrate(**arguments: Any) -> tuple[str, bool]:
    from tf2torch.reporting.migration import migration_summary
    from tf2torch.reporting.quiet import import_tensorflow_quietly

    import_tensorflow_quietly()
    return migration_summary(tf2torch.migrate(**arguments)), False


def _convert_all(**arguments: Any) -> tuple[str, bool]:
    from tf2torch.reporting.batch import folder_summary

    conversion = tf2torch.convert_all(**arguments)
    return folder_summary(conversion), not conversion.all_verified


def _show_progress(outcome: ModelOutcome, done: int, total: int) -> None:
    from tf2torch.reporting.batch import progress_line

    _show(progress_line(outcome, done, total), sys.stderr)


# Each gives the text to print, and whether that tells of a failure.
_COMMANDS: dict[str, Callable[..., tuple[str, bool]]] = {
    "convert": _convert,
    "convert-all": _convert_all,
    "inspect": _inspect,
    "verify": _verify,
    "migrate": _migrate,
}
