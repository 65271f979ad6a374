"""Run the corpus checker, with TensorFlow and torch imported once and not twice for each case.

    python .ci/corpus.py [the arguments of ../shared/corpus/check.py]

Imports are half of the checker's time, and with them the corpus does not fit into a CI run. Its
checks are untouched. Each case, and each `tf2torch` command in it, still has a process of its own.
"""

import contextlib
import importlib
import io
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

LIBRARIES = ["tensorflow", "tf_keras", "keras", "torch._dynamo", "black"]

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "shared" / "corpus"))
check = importlib.import_module("check")
run_command = check.run


def apart(start_method, function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as process:
        return process.submit(function, *arguments).result()


def command_line(arguments, folder):
    from tf2torch.cli import main

    os.chdir(folder)
    said = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
        return main(arguments), said.getvalue()


def run(command, folder):
    if Path(command[0]).name != "tf2torch":
        return run_command(command, folder)
    status, said = apart("fork", command_line, list(map(str, command[1:])), folder)
    return check.require(status == 0, f"tf2torch exited {status}: {said[-600:]}")


def examine(folder, out, options):
    check.run = run
    return check.examine(folder, out, options)


def examine_apart(folder, keep, options):
    out = keep / folder.parent.name / folder.name
    out.mkdir(parents=True)
    try:
        return True, apart("forkserver", examine, folder, out, options)
    except Exception as problem:
        return False, " ".join(f"{type(problem).__name__}: {problem}".split())


if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(LIBRARIES)
    check.examine_apart = examine_apart
    sys.exit(check.main())
