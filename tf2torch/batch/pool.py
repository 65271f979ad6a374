"""Run jobs in parallel, each in a process of its own, under limits of time and memory.

One supervisor imports the libraries and forks for each job. It is a fresh interpreter,
since a fork of a caller that has already run TensorFlow would hang.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

from tf2torch.contracts.errors import Refusal

_POLL_SECONDS = 0.1
# With -m, the user's folder would come first on the path, and could shadow a library.
_SUPERVISOR = """\
import sys
sys.path[:] = sys.argv[1:]
from tf2torch.batch.pool import supervise
supervise()
"""


@dataclass(frozen=True)
class Limits:
    jobs: int
    seconds: float
    gigabytes: float  # resident in any one process


@dataclass(frozen=True)
class Lost:
    """What a job gives in place of its result, if it crashed or was stopped."""

    cause: str
    message: str


def run_jobs(
    prepare: Callable[[], None], jobs: Sequence[Callable[[], Any]], limits: Limits
) -> Generator[tuple[int, Any, float], None, None]:
    """Each job's position, result and seconds, as it ends. The callables must pickle."""
    command = [sys.executable, "-c", _SUPERVISOR, *sys.path]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as supervisor:
        assert supervisor.stdin and supervisor.stdout
        try:
            pickle.dump((prepare, jobs, limits), supervisor.stdin)
            supervisor.stdin.flush()
            for _ in jobs:
                yield pickle.load(supervisor.stdout)
        except (EOFError, BrokenPipeError):
            raise Refusal(
                "The process that runs the conversions ended early. Run the command again, "
                "with a smaller -j if memory is short: finished models are kept."
            ) from None
        finally:
            _kill(supervisor.pid)


def supervise() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller stops everything
    results = os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    caller = os.getppid()
    prepare, jobs, limits = pickle.load(sys.stdin.buffer)
    prepare()
    pending, running = list(enumerate(jobs))[::-1], list[_Running]()
    try:
        while (pending or running) and os.getppid() == caller:
            while pending and len(running) < limits.jobs:
                running.append(_Running(*pending.pop()))
            wait([each.reader for each in running], _POLL_SECONDS)
            for each in list(running):
                if (result := each.result(limits)) is not None:
                    running.remove(each)
                    each.stop()
                    pickle.dump((each.position, result, each.seconds), results)
                    results.flush()
    finally:
        for each in running:
            each.stop()


class _Running:
    def __init__(self, position: int, job: Callable[[], Any]) -> None:
        context: Any = multiprocessing.get_context(
            "fork" if sys.platform == "linux" else "spawn"
        )
        self.position, self._start = position, time.monotonic()
        self.reader, writer = context.Pipe(duplex=False)
        self._process: BaseProcess = context.Process(target=_work, args=(job, writer))
        self._process.start()
        writer.close()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def result(self, limits: Limits) -> Any:
        """None while it may go on."""
        exit_code = self._process.exitcode
        with contextlib.suppress(EOFError):
            if self.reader.poll():
                return self.reader.recv()
        if exit_code is not None:
            how = (
                signal.strsignal(-exit_code) if exit_code < 0 else f"status {exit_code}"
            )
            return Lost("a crash", f"The conversion crashed ({how}).")
        if self.seconds > limits.seconds:
            return Lost(
                "the time limit",
                f"It was stopped after {limits.seconds:g} seconds. Raise --time-limit.",
            )
        if (
            max(map(_resident, _family(self._process.pid)), default=0)
            > limits.gigabytes * 1e9
        ):
            return Lost(
                "the memory limit",
                f"It was stopped at {limits.gigabytes:.3g} GB. Raise --memory-limit, or lower -j.",
            )
        return None

    def stop(self) -> None:
        if self._process.exitcode is None:
            _kill(self._process.pid)
        self._process.join()
        self.reader.close()


def _work(job: Callable[[], Any], writer: Connection) -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    writer.send(job())


def _family(pid: int | None) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _resident(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.NoSuchProcess:
        return 0


def _kill(pid: int | None) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(pid).suspend()  # so that it starts no more children
    for process in reversed(_family(pid)):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
