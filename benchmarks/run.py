"""Measure tf2torch beside TensorFlow and the peers. docs/benchmarks.md has the method."""

import argparse
import compileall
import json
import os
import subprocess
import sys
from pathlib import Path

from measure import Command, compare_commands, compare_speeds

HERE = Path(__file__).parent
IMPORTS = {
    "import tensorflow, torch": [sys.executable, "-c", "import tensorflow, torch"]
}

# TensorFlow leaves oneDNN off on some CPUs, and is slower there without it.
WITH_ONEDNN = ["env", "TF_ENABLE_ONEDNN_OPTS=1"]
FOLDER_SIZE = 100


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.work = options, options.work

    def model(self, name: str) -> Path:
        if name == "segmentation" and self.options.model:
            return Path(self.options.model)
        path = self.work / "models" / name
        if not path.exists():
            subprocess.run(
                [sys.executable, HERE / "models.py", name, path],
                check=True,
                capture_output=True,
            )
        return path

    def prepared(self, name: str) -> Path:
        folder, sizes = self.work / name, [
            str(self.options.batch),
            str(self.options.size),
        ]
        command = [
            sys.executable,
            HERE / "prepare.py",
            self.model(name),
            folder,
            *sizes,
        ]
        subprocess.run(command, check=True, capture_output=True)
        (folder / "model.onnx").unlink(missing_ok=True)
        return folder

    def convert(self, name: str, *flags: str) -> Command:
        output = ["-o", self.work / "converted" / "net.py", "--force"]
        return [
            sys.executable,
            "-m",
            "tf2torch",
            "convert",
            self.model(name),
            *output,
            *flags,
        ]

    def tf2onnx(self, *source: object) -> Command:
        return [
            self.options.peers,
            "-m",
            "tf2onnx.convert",
            *source,
            "--output",
            self.work / "model.onnx",
        ]

    def conversion(self) -> None:
        folder = self.prepared("segmentation")
        plan = json.loads((folder / "plan.json").read_text())
        ends = [
            "--inputs",
            ",".join(plan["inputs"]),
            "--outputs",
            ",".join(plan["outputs"]),
        ]
        commands = {
            **IMPORTS,
            "convert --no-verify": self.convert("segmentation", "--no-verify"),
            "convert": self.convert("segmentation"),
            "tf2onnx, already frozen": self.tf2onnx(
                "--graphdef", folder / "frozen.pb", *ends
            ),
        }
        compare_commands(
            f"Converting {self.model('segmentation').name}",
            commands,
            self.options.rounds,
        )

    def saved_model(self) -> None:
        commands = {
            "convert --no-verify": self.convert("resnet50", "--no-verify"),
            "tf2onnx": self.tf2onnx("--saved-model", self.model("resnet50")),
        }
        compare_commands(
            "Converting a ResNet-50 SavedModel", commands, self.options.rounds
        )

    def growth(self) -> None:
        names = [
            f"{shape}-{nodes}"
            for shape in ("chain", "blocks")
            for nodes in (10_000, 100_000)
        ]
        commands = {
            name: self.convert(name, "--no-verify")
            for name in ("chain-10", *names, "heavy")
        }
        costs = compare_commands("Growth", commands, self.options.rounds)
        imports = costs[
            "chain-10"
        ]  # the command imports faster than a bare Python does
        for small, large in (names[:2], names[2:]):
            ratio = (costs[large].seconds - imports.seconds) / (
                costs[small].seconds - imports.seconds
            )
            print(
                f"  {large} takes {ratio:.1f} times as long as {small}, after the imports"
            )
        ratio = (costs["heavy"].gigabytes - imports.gigabytes) / (2**31 / 1e9)
        print(
            f"  2 GiB of weights take {ratio:.2f} times their size, above the imports"
        )

    def _modules(self, folder: Path, *options: str) -> dict[str, Command]:
        modules = {
            "reference port": self.options.reference,
            "default": folder / "net.py",
        }
        start = [sys.executable, HERE / "contender.py", folder, "module"]
        return {
            name: [*start, path, *options] for name, path in modules.items() if path
        }

    def _fast_modules(self, folder: Path) -> dict[str, Command]:
        start = [sys.executable, HERE / "contender.py", folder, "module"]
        return {
            "default": [*start, folder / "net.py"],
            "--for-inference": [*start, folder / "fast.py"],
            "--for-inference, tuned": [*start, folder / "fast.py", "tuned"],
        }

    def inference(self, name: str = "segmentation") -> None:
        folder = self.prepared(name)
        contender = [HERE / "contender.py", folder]
        commands = {
            "TensorFlow": [*WITH_ONEDNN, sys.executable, *contender, "tensorflow"],
            **(self._modules(folder) if name == "segmentation" else {}),
            **self._fast_modules(folder),
            "ONNX Runtime": [self.options.peers, *contender, "onnxruntime"],
        }
        if name == "segmentation":
            commands["onnx2torch"] = [self.options.peers, *contender, "onnx2torch"]
        title = f"Inference of {self.model(name).name}, batch {self.options.batch}"
        compare_speeds(title, commands, self.options.rounds)

    def mobile(self) -> None:
        model, folder = self.options.tflite, self.work / "mobile"
        prepare = [sys.executable, HERE / "prepare.py", model, folder, "1", "0"]
        subprocess.run(prepare, check=True, capture_output=True)
        interpreter = [sys.executable, HERE / "contender.py", folder, "tflite", model]
        commands = {"TFLite interpreter": interpreter, **self._fast_modules(folder)}
        compare_speeds(f"Inference of {model.name}", commands, self.options.rounds)

    def folder(self) -> None:
        models, out = self.model(f"small-{FOLDER_SIZE}"), self.work / "folder"
        tf2torch, jobs = [sys.executable, "-m", "tf2torch"], str(os.cpu_count())
        chosen = sorted(path.name for path in models.iterdir())[: self.options.commands]
        (names := self.work / "names.txt").write_text("\n".join(chosen))
        one = [*tf2torch, "convert", models / "{}", "-o", out / "{}" / "net.py"]
        each = ["xargs", "-a", names, "-P", jobs, "-I", "{}", *one, "--force"]
        whole = [*tf2torch, "convert-all", models, "-o", out, "-j", jobs, "--force"]
        commands = {f"{len(chosen)} convert commands": each, "convert-all": whole}
        costs = compare_commands(f"Converting {FOLDER_SIZE} small models", commands, 1)
        apart, together = (cost.seconds for cost in costs.values())
        share = together / FOLDER_SIZE / (apart / len(chosen))
        print(f"  convert-all takes {share:.2f} of the time for each model")

    def training(self) -> None:
        folder = self.prepared("segmentation")
        for layout in ("contiguous", "channels-last"):
            commands = self._modules(folder, "train", layout)
            compare_speeds(f"Training step, {layout}", commands, self.options.rounds)

    def features(self) -> None:
        print("\nA text model with a large vocabulary", flush=True)
        subprocess.run([sys.executable, HERE / "features.py"], check=True)

    def other_models(self) -> None:
        for name in ("resnet50", "lstm", "transformer"):
            self.inference(name)


def main() -> None:
    parts = [
        "conversion",
        "saved_model",
        "growth",
        "inference",
        "training",
        "other_models",
        "mobile",
        "folder",
        "features",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", help="in place of the built-in segmentation network"
    )
    parser.add_argument(
        "--reference", help="a direct port of it, with a class Net, to compare with"
    )
    parser.add_argument(
        "--peers", required=True, help="a Python that has benchmarks/peers.txt"
    )
    parser.add_argument("--tflite", type=Path, help="a model for the mobile part")
    parser.add_argument(
        "--commands", type=int, default=FOLDER_SIZE, help="to time beside convert-all"
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument(
        "--size", type=int, default=192, help="of each free axis but the batch"
    )
    parser.add_argument("--work", type=Path, default=Path("build/bench"))
    options = parser.parse_args()
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # As pip does on installing. The libraries that it is timed beside are compiled too.
    for folder in ("tf2torch", "templates"):
        compileall.compile_dir(HERE.parent / folder, quiet=1)
    for part in options.only:
        getattr(Bench(options), part)()


if __name__ == "__main__":
    main()
