"""The commands and their flags. Each flag is the keyword of the same name in Python."""

from __future__ import annotations

import argparse
from importlib.metadata import version
from typing import Any

import tf2torch


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(
            "write it as TENSOR=VALUE, such as keep_prob=0.5"
        )
    return name, value


def _switch(purpose: str) -> dict[str, Any]:
    return {"action": "store_true", "help": purpose}


def _value(metavar: str, purpose: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": purpose, **more}


def _values(metavar: str, purpose: str, **more: Any) -> dict[str, Any]:
    return _value(metavar, purpose, nargs="+", action="extend", default=[], **more)


def _choice(choices: list[str], purpose: str) -> dict[str, Any]:
    return {"choices": choices, "default": choices[0], "help": purpose}


# The flags that mean the same to every command that takes them.
_FLAGS = {
    "source": _value(
        "SOURCE",
        "a TensorFlow, Keras, TFLite or TensorFlow.js model, or FILE.py:FUNCTION",
    ),
    "--checkpoint": _value("PATH", "the weights, if they are not beside the graph"),
    "--inputs": _values("T", "tensors to take; 'name[?,224,224,3]' also gives a shape"),
    "--outputs": _values("T", "tensors to return, or a signature's output keys"),
    "--signature": _value(
        "KEY", "of a SavedModel or TFLite file, or a model of a .task bundle"
    ),
    "--tags": _value("T", "of a SavedModel's MetaGraph", nargs="*"),
    "--allow-code": _switch("load a Keras file that carries Python code"),
    "--code": _values("FILE", "run your own Python, for its layers, losses and ops"),
    "--ema": _switch("load the moving averages of the weights"),
    "--training-flag": _value("T", "the tensor that becomes self.training"),
    "--set": _values(
        "T=VALUE",
        "fix a placeholder, or give a dropout placeholder's value in training",
        type=_setting,
    ),
    "--io-layout": _choice(
        ["torch", "tf"], "channels first (default), or the graph's own shapes"
    ),
    "--style": _choice(
        ["compact", "authored"],
        "the shortest module (default), or the author's modules and names",
    ),
    "--training": _switch("also port the loss, the optimiser and its state"),
    "--loss": _value("T", "the loss, where the graph has several or no optimiser"),
    "--for-inference": _switch("give up trainability for speed"),
    "--flat": _switch("one layer per attribute, with no block classes"),
    "--allow-unsupported": _switch("leave a stub for each unsupported op"),
    "--class-name": _value("NAME", "default: the output's stem in CamelCase"),
    "--no-weights": _switch("the architecture alone"),
    "--report": _value("PATH", ".json for programs, .html for people"),
    "--no-verify": {
        "dest": "verify",
        "action": "store_false",
        "help": "skip the comparison with TensorFlow",
    },
    "--data": _value(
        "inputs.npz", "real inputs to compare on, in place of made-up ones"
    ),
    "--time-limit": _value(
        "SECONDS",
        "for the comparison (default: 120, or 300 with a Trainer)",
        type=float,
    ),
    "--force": _switch("replace existing files"),
    "--quiet": _switch("print errors only"),
}
_SELECTION = "--checkpoint --inputs --outputs --signature --tags --allow-code --code"
_FORM = (
    "--io-layout --style --flat --training --for-inference --allow-unsupported --ema"
)


def _add(group: Any, flags: str) -> None:
    for flag in flags.split():
        group.add_argument(flag, **_FLAGS[flag])


def _convert(command: argparse.ArgumentParser) -> None:
    _add(command, "source")
    output = _value("net.py", "the module to write", required=True)
    command.add_argument("-o", "--output", **output)
    _add(command.add_argument_group("what to convert"), _SELECTION)
    how = command.add_argument_group("how to convert it")
    _add(how, f"{_FORM} --loss --training-flag --set")
    files = command.add_argument_group("what to write")
    weights = _value("PATH", "a .pt or .safetensors file (default: net.pt)")
    files.add_argument("--weights", **weights)
    _add(
        files,
        "--class-name --no-weights --report --no-verify --data --time-limit --force --quiet",
    )


def _convert_all(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("folder", metavar="FOLDER")
    add(
        "-o", "--output", **_value("OUT", "gets a folder for each model", required=True)
    )
    add("-j", "--jobs", **_value("N", "models at once (default: one a core)", type=int))
    seconds = _value("SECONDS", "for each model (default: 600)", type=float)
    add("--time-limit", default=600, **seconds)
    memory = _value("GB", "for each model (default: its share)", type=float)
    add("--memory-limit", **memory)
    add("--force", **_switch("convert again what is done, and replace existing files"))
    _add(command, "--quiet")
    how = command.add_argument_group("how to convert each")
    _add(how, f"{_FORM} --signature --tags --class-name --allow-code --code")


def _inspect(command: argparse.ArgumentParser) -> None:
    _add(command, f"source {_SELECTION}")
    command.add_argument("--json", **_switch("print the same facts as JSON"))


def _verify(command: argparse.ArgumentParser) -> None:
    _add(command, "source")
    add = command.add_argument
    add("module", metavar="net.py")
    add("--weights", **_value("PATH", "a state_dict other than the converted one"))
    add("--train", **_switch("also compare gradients"))
    _add(command, "--checkpoint --data --time-limit --code --quiet")


def _migrate(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("old", **_value("OLD/net.py", "the module that the weights belong to"))
    add("new", **_value("NEW/net.py", "the module that is to take them"))
    add("state", **_value("tuned.pt", "a state_dict, or a Trainer's state"))
    add("-o", "--output", **_value("out.pt", "the file to write", required=True))
    _add(command, "--force --quiet")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="tf2torch", description=tf2torch.__doc__)
    top.add_argument("--version", action="version", version=version("tf2torch"))
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_flags, purpose in (
        ("convert", _convert, "write a module, its weight script and its weights"),
        ("convert-all", _convert_all, "convert every model under a folder"),
        ("inspect", _inspect, "show what a file holds, and how to convert it"),
        ("verify", _verify, "compare a generated or edited module with TensorFlow"),
        ("migrate", _migrate, "move weights between two conversions of one model"),
    ):
        sentence = f"{purpose[0].upper()}{purpose[1:]}."
        add_flags(commands.add_parser(name, help=purpose, description=sentence))
    return top
