"""Runs contenders in alternation, and prints their medians and ratios."""

import contextlib
import os
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Command = Sequence[object]
SAMPLES_PER_ROUND = 3


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float  # the largest resident size of any one process


def run_once(command: Command) -> Cost | None:
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    return (
        None
        if status
        else Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)
    )


def compare_commands(
    title: str, commands: Mapping[str, Command], rounds: int
) -> dict[str, Cost]:
    """Ratios are of each command's time to the first's."""
    runs = [
        {name: run_once(command) for name, command in commands.items()}
        for _ in range(rounds)
    ]
    medians: dict[str, Cost] = {}
    print(f"\n{title}")
    for name in commands:
        costs = [cost for run in runs if (cost := run[name])]
        if len(costs) < rounds:
            print(f"  {name:36} failed")
            continue
        medians[name] = cost = Cost(
            *(statistics.median(vars(c)[key] for c in costs) for key in vars(costs[0]))
        )
        ratio = cost.seconds / next(iter(medians.values())).seconds
        print(
            f"  {name:36} {cost.seconds:7.2f} s {cost.gigabytes:6.2f} GB {ratio:6.2f} times the time",
            flush=True,
        )
    return medians


def _sample_speeds(commands: Mapping[str, Command]) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in commands}
    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    with contextlib.ExitStack() as stack:
        processes = {}
        for name, command in commands.items():
            process = stack.enter_context(
                subprocess.Popen(list(map(str, command)), text=True, bufsize=1, **pipes)
            )
            if _ask(process) is not None:  # which also waits until it is warm
                processes[name] = process
        for _ in range(SAMPLES_PER_ROUND):
            for name, process in processes.items():
                times[name] += filter(None, [_ask(process)])
    return times


def compare_speeds(title: str, commands: Mapping[str, Command], rounds: int) -> None:
    """Each command is a contender.py. Ratios are of each one's speed to the first's."""
    # Two processes of one module can differ by a tenth for life, so each round starts anew.
    runs = [_sample_speeds(commands) for _ in range(rounds)]
    times = {name: [t for run in runs for t in run[name]] for name in commands}
    print(f"\n{title}")
    medians = {
        name: statistics.median(seconds) for name, seconds in times.items() if seconds
    }
    for name in commands:
        if name not in medians:
            print(f"  {name:36} failed")
            continue
        ratio = next(iter(medians.values())) / medians[name]
        print(
            f"  {name:36} {medians[name] * 1000:8.1f} ms {ratio:6.2f} times the speed",
            flush=True,
        )


def _ask(process: subprocess.Popen[str]) -> float | None:
    assert process.stdin and process.stdout
    process.stdin.write("\n")
    answers = (
        line.split()[1] for line in process.stdout if line.startswith("seconds ")
    )
    return next(map(float, answers), None)
