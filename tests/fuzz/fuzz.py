"""Convert damaged models, and report whatever ends in neither a module nor a refusal.

    python tests/fuzz/fuzz.py --seed 1 --seconds 600

A finding is an exception, a crash, a case that is slow or large, or a module that
differs from TensorFlow. The first model to show each is kept under build/fuzz/findings.
Linux only: cases run in a forked worker, so that the run outlives a crash.
"""

import argparse
import collections
import json
import multiprocessing
import resource
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path
from random import Random

import tf2torch
from tf2torch.contracts.errors import Refusal
from tf2torch.reporting.quiet import import_tensorflow_quietly
from tf2torch.verification.process import start_reference_process

CPU_SECONDS_PER_CASE = 20
MEMORY_BYTES = 4 << 30
# Keras files and SavedModels take far longer than graphs do.
SLOW_SEEDS = ("keras2", "keras3", "saved_model", "tfjs_layers")
FORK = multiprocessing.get_context("fork")


def outcome(source, output, stubs):
    """ "refused", a verification's status, or a finding's (place, message)."""
    try:
        verification = tf2torch.convert(
            source, output, force=True, allow_unsupported=stubs
        ).verification
    except Refusal:
        return "refused"
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if "/tf2torch/" in frame.filename][-1]
        place = f"{type(error).__name__} in {last.filename.rpartition('/tf2torch/')[2]}"
        return f"{place} {last.name}", "".join(traceback.format_exception(error)[-6:])
    if verification.status == "differs" or "itself failed" in verification.reason:
        words = [word for word in verification.reason.split() if word.isalpha()]
        return " ".join(words[:12]), verification.reason
    return verification.status


def record(options, number, result):
    entry = {"seed": options.seed, "case": number, "outcome": result}
    if not isinstance(result, str):
        entry |= {"outcome": "finding", "place": result[0], "message": result[1]}
        name = "".join(c if c.isalnum() else "_" for c in result[0])[:120]
        if not (kept := options.folder / "findings" / name).exists():
            shutil.copytree(options.folder / "case", kept)
    with open(options.folder / "log.jsonl", "a") as log:
        print(json.dumps(entry), file=log)


def work(options, counter, deadline):
    from mutations import main_file, mutate

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    start_reference_process()
    seeds = sorted((options.folder / "seeds").glob(options.only))
    shares = [1 if seed.name in SLOW_SEEDS else 20 for seed in seeds]
    case = options.folder / "case"
    while time.monotonic() < deadline:
        counter.value += 1
        random = Random(f"{options.seed}/{counter.value}")
        shutil.rmtree(case, ignore_errors=True)
        shutil.copytree(random.choices(seeds, shares)[0], case)
        mutate(case, random)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE)  # which kills
        result = outcome(
            main_file(case), options.folder / "net.py", random.random() < 0.3
        )
        record(options, counter.value, result)


def in_child(function, *arguments):
    child = FORK.Process(target=function, args=arguments)
    child.start()
    child.join()
    return child.exitcode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--only", default="*", help="a pattern for the seeds, as 'tf*'")
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "mobile"))  # which makes some seeds
    import_tensorflow_quietly()
    import torch  # noqa: F401  (once here, and not in every worker)
    from seeds import write_seeds

    if not (options.folder / "seeds").exists():
        in_child(write_seeds, options.folder / "seeds")
    (options.folder / "log.jsonl").write_text("")
    counter, start = FORK.Value("q", 0, lock=False), time.monotonic()
    while (code := in_child(work, options, counter, start + options.seconds)) < 0:
        cause = "too slow" if code == -signal.SIGPROF else signal.Signals(-code).name
        record(
            options, counter.value, (f"{cause} {options.seed} {counter.value}", cause)
        )
    entries = [
        json.loads(line)
        for line in (options.folder / "log.jsonl").read_text().splitlines()
    ]
    print(f"{len(entries)} cases in {time.monotonic() - start:.0f} s")
    counts = collections.Counter(
        entry.get("place", entry["outcome"]) for entry in entries
    )
    for name, count in counts.most_common():
        print(f"{count:6} {name}")
    return code or int(any("place" in entry for entry in entries))


if __name__ == "__main__":
    raise SystemExit(main())
