"""The command line: a thin layer over the public functions."""

from __future__ import annotations

import argparse
import contextlib
import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any, TextIO

import tf2torch
from tf2torch.api.output_files import InterruptedAfterWriting
from tf2torch.contracts.errors import Refusal
from tf2torch.reporting.terminal import printable, silenced

DIFFERS, REFUSED, INTERRUPTED = 1, 2, 130
_UNFORESEEN = (
    "tf2torch: stopped by an error that it did not foresee: {error}\n"
    "Nothing was written. `tf2torch inspect` may show what is odd about the file. "
    "Set TF2TORCH_TRACEBACK=1 to see where it happened."
)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    command, quiet = arguments.pop("command"), arguments.pop("quiet", False)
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
        outcome = "the files were written" if is_late else "nothing was written"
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


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(
            "write it as TENSOR=VALUE, such as keep_prob=0.5"
        )
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tf2torch", description=tf2torch.__doc__)
    parser.add_argument("--version", action="version", version=version("tf2torch"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: object, purpose: str) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}."
        )
        added.set_defaults(command=run)
        return added

    def model_command(name: str, run: object, purpose: str) -> argparse.ArgumentParser:
        added = command(name, run, purpose)
        added.add_argument(
            "source",
            metavar="SOURCE",
            help="a graph, checkpoint, SavedModel or Keras file",
        )
        added.add_argument(
            "--checkpoint",
            metavar="PATH",
            help="the weights, if they are not beside the graph",
        )
        return added

    convert = model_command(
        "convert", _convert, "write a module, its weight script and its weights"
    )
    convert.add_argument(
        "-o", "--output", required=True, metavar="net.py", help="the module to write"
    )
    _add_selection(convert)
    _add_conversion(convert)

    inspect = model_command(
        "inspect", _inspect, "show what a file holds, and how to convert it"
    )
    _add_selection(inspect)
    inspect.add_argument(
        "--json", action="store_true", help="print the same facts as JSON"
    )

    verify = model_command(
        "verify",
        _verify,
        "compare a generated, or since edited, module with TensorFlow",
    )
    verify.add_argument("module", metavar="net.py")
    verify.add_argument(
        "--weights", metavar="PATH", help="a state_dict other than the converted one"
    )
    verify.add_argument(
        "--data", metavar="inputs.npz", help="real inputs, in place of made-up ones"
    )
    verify.add_argument(
        "--train",
        action="store_true",
        help="also train mode, moving statistics and gradients",
    )
    verify.add_argument("--quiet", action="store_true", help="print errors only")

    _add_migration(
        command("migrate", _migrate, "move weights between two conversions of a model")
    )
    return parser


def _add_migration(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD/net.py", help="the module that the weights belong to")
    add("new", metavar="NEW/net.py", help="the module that is to take them")
    add("state", metavar="tuned.pt", help="a state_dict, or a Trainer's state")
    add("-o", "--output", required=True, metavar="out.pt", help="the file to write")
    add("--force", action="store_true", help="replace an existing file")
    add("--quiet", action="store_true", help="print errors only")


def _add_selection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to convert").add_argument
    tensors: dict[str, Any] = {
        "nargs": "+",
        "action": "extend",
        "default": [],
        "metavar": "T",
    }
    add(
        "--inputs",
        **tensors,
        help="tensors to take; 'name[?,224,224,3]' also gives a shape",
    )
    add("--outputs", **tensors, help="tensors to return, or a signature's output keys")
    add("--signature", metavar="KEY", help="of a SavedModel (default: serving_default)")
    add("--tags", nargs="*", metavar="T", help="of a SavedModel's MetaGraph")
    add(
        "--allow-code",
        action="store_true",
        help="load a Keras file that carries Python code",
    )


def _add_conversion(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how to convert it").add_argument
    add("--ema", action="store_true", help="load the moving averages of the weights")
    add("--training-flag", metavar="T", help="the tensor that becomes self.training")
    add(
        "--set",
        type=_setting,
        nargs="+",
        action="extend",
        default=[],
        metavar="T=VALUE",
        help="fix a placeholder, or give a dropout placeholder's value in training",
    )
    add(
        "--io-layout",
        choices=["torch", "tf"],
        default="torch",
        help="channels first (default), or the graph's own shapes",
    )
    add(
        "--training",
        action="store_true",
        help="also port the loss, the optimiser and its state",
    )
    add(
        "--loss",
        metavar="T",
        help="the loss, where the graph has several or no optimiser",
    )
    add("--for-inference", action="store_true", help="give up trainability for speed")
    add(
        "--flat",
        action="store_true",
        help="one layer per attribute, with no block classes",
    )
    add(
        "--allow-unsupported",
        action="store_true",
        help="leave a stub for each unsupported op",
    )
    add = parser.add_argument_group("what to write").add_argument
    add("--class-name", metavar="NAME", help="default: the output's stem in CamelCase")
    add(
        "--weights", metavar="PATH", help="a .pt or .safetensors file (default: net.pt)"
    )
    add("--no-weights", action="store_true", help="the architecture alone")
    add("--report", metavar="PATH", help=".json for programs, .html for people")
    add(
        "--no-verify",
        dest="verify",
        action="store_false",
        help="skip the comparison with TensorFlow",
    )
    add("--data", metavar="inputs.npz", help="real inputs for that comparison")
    add("--force", action="store_true", help="replace existing files")
    add("--quiet", action="store_true", help="print errors only")
