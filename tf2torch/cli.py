"""The command line: a thin layer over convert, inspect and verify."""

from __future__ import annotations

import argparse
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, TextIO

import tf2torch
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
    # Being told to stop unwinds like Ctrl-C, so that no partial set of files stays.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with silenced(quiet):
            text, differs = command(**arguments)
    except Refusal as refusal:
        print(printable(f"tf2torch: {refusal}"), file=sys.stderr)
        return REFUSED
    except KeyboardInterrupt:
        print("tf2torch: interrupted; nothing was written.", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("TF2TORCH_TRACEBACK"):
            raise
        print(printable(_UNFORESEEN.format(error=repr(error)[:500])), file=sys.stderr)
        return REFUSED
    finally:
        signal.signal(signal.SIGTERM, previous)
    if differs or not quiet:
        _show(printable(text), sys.stderr if quiet else sys.stdout)
    return DIFFERS if differs else 0


def _show(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        print(
            text.encode(encoding, "backslashreplace").decode(encoding),
            file=stream,
            flush=True,
        )
    except BrokenPipeError:  # as under `| head`; Python flushes again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _convert(set: list[tuple[str, str]], **arguments: Any) -> tuple[str, bool]:
    from tf2torch.reporting.summary import conversion_summary
    from tf2torch.verification.process import start_reference_process

    if arguments["verify"]:
        start_reference_process()
    conversion = tf2torch.convert(set=dict(set), **arguments)
    verification = conversion.verification
    return conversion_summary(conversion), bool(
        verification and verification.status == "differs"
    )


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

    convert = command(
        "convert", _convert, "write a module, its weight script and its weights"
    )
    convert.add_argument(
        "-o", "--output", required=True, metavar="net.py", help="the module to write"
    )
    _add_selection(convert)
    _add_conversion(convert)

    inspect = command(
        "inspect", _inspect, "show what a file holds, and how to convert it"
    )
    _add_selection(inspect)
    inspect.add_argument(
        "--json", action="store_true", help="print the same facts as JSON"
    )

    verify = command(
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
    return parser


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
    add("--force", action="store_true", help="replace existing files")
    add("--quiet", action="store_true", help="print errors only")
