"""The child process in which TensorFlow runs, so that its aborts are not ours."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from tf2torch.contracts.verification import OutOfTime, Unverifiable
from tf2torch.reporting.quiet import import_tensorflow_quietly

TIME_LIMIT_SECONDS = 120  # for a whole verification
TRAINER_TIME_LIMIT_SECONDS = 300  # for one that also takes training steps on both sides
# With -m, the user's folder would come first on the path, and could shadow a library.
SPAWNED_MAIN = """\
import sys
sys.path[:] = sys.argv[1:]
from tf2torch.verification.process import serve
serve()
"""


class TensorFlowError(Exception):
    """TensorFlow declined one request, and can take another."""


class Killed(Unverifiable):
    """The child died with no word of why, as when another process kills it."""


class ReferenceProcess:
    """Calls functions, and the methods of a `Runner`, in another process."""

    def __init__(self, fork: bool) -> None:
        self.owner = os.getpid()
        self.allow(TIME_LIMIT_SECONDS)
        self.start(fork)
        atexit.register(self.stop)

    def allow(self, seconds: float) -> None:
        """Give all the requests that follow this long between them."""
        self.limit, self._deadline = seconds, time.monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def check_time(self) -> None:
        if self.seconds_left <= 0:
            raise OutOfTime(f"the time limit of {self.limit:g} seconds passed")

    def start(self, fork: bool) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        child_reads, we_write = os.pipe()
        we_read, child_writes = os.pipe()
        self._requests = os.fdopen(we_write, "wb")
        self._replies = os.fdopen(we_read, "rb")
        self._child: Any
        if fork:
            self._child = multiprocessing.get_context("fork").Process(
                target=self._serve_forked, args=(child_reads, child_writes), daemon=True
            )
            with warnings.catch_warnings():  # of threads, which `_can_fork` has weighed
                warnings.simplefilter("ignore", DeprecationWarning)
                self._child.start()
        else:
            self._child = subprocess.Popen(
                [sys.executable, "-c", SPAWNED_MAIN, *sys.path],
                stdin=child_reads,
                stdout=child_writes,
                stderr=self._log,
            )
        os.close(child_reads)
        os.close(child_writes)
        self.running = True

    def call(self, method: str | Callable[..., Any], *arguments: Any) -> Any:
        """`method` names one of `Runner`, or is a function that can be pickled."""
        self.check_time()
        if not self.running:
            raise Unverifiable("TensorFlow aborted")
        try:
            _send(self._requests, (max(self.seconds_left, 0.01), method, arguments))
            succeeded, result = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            cause = self._cause_of_death()
            self.stop()
            raise cause from None
        except BaseException:  # an interrupt leaves a reply in the pipe
            self.stop()
            raise
        if not succeeded:
            raise TensorFlowError(result)
        return result

    def stop(self) -> None:
        if not self.running or self.owner != os.getpid():
            return
        self.running = False
        self._child.kill()
        if isinstance(self._child, subprocess.Popen):
            self._child.wait()
        else:
            self._child.join()
        for file in (self._requests, self._replies, self._log):
            with contextlib.suppress(OSError):
                file.close()

    def _cause_of_death(self) -> Unverifiable:
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        if re.search(r"^Timeout \(", log, re.MULTILINE):
            return OutOfTime(
                f"TensorFlow was still running after {self.limit:g} seconds. If a loop does not end on made-up input, give real input with --data"
            )
        if fatal := re.findall(
            r"(?:^F\d{4} |: F )[^\]]*\] (.{1,300})", log, re.MULTILINE
        ):
            return Unverifiable(f"TensorFlow aborted ({fatal[-1]})")
        return Killed("TensorFlow aborted, or ran out of memory")

    def _serve_forked(self, requests: int, replies: int) -> None:
        self._requests.close()
        self._replies.close()
        for source, target in ((requests, 0), (replies, 1), (self._log.fileno(), 2)):
            os.dup2(source, target)
        serve()


_process: ReferenceProcess | None = None
_lock = threading.Lock()


def start_reference_process() -> None:
    """Import TensorFlow and start the child early, while it can still be a cheap fork.

    This is optional: verification starts a fresh interpreter where there is no child.
    """
    global _process
    import_tensorflow_quietly()
    if not _usable(_process):
        _process = ReferenceProcess(fork=_can_fork())


@contextlib.contextmanager
def reference_process(seconds: float | None = None) -> Iterator[ReferenceProcess]:
    """Borrow the child, which serves one verification after another."""
    global _process
    with _lock:
        _clear()  # which also finds out a child that died while it was idle
        if _process is None or not _usable(_process):
            _process = ReferenceProcess(fork=False)
        _process.allow(seconds or TIME_LIMIT_SECONDS)
        try:
            yield _process
        finally:
            _clear()


def _clear() -> None:
    if _process is not None and _usable(_process):
        _process.allow(TIME_LIMIT_SECONDS)
        with contextlib.suppress(Unverifiable):
            _process.call("close")


def serve() -> None:
    """The child's loop: requests come on descriptor 0, and replies go on 1."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever TensorFlow prints must not reach the replies
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # a GPU would multiply in TF32
    import_tensorflow_quietly()
    from tf2torch.verification.runner import Runner, error_message

    runner = Runner()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            seconds, method, arguments = pickle.load(requests)
            method = getattr(runner, method) if isinstance(method, str) else method
            # This watchdog needs no lock, so it ends a deadlock as well as a loop.
            faulthandler.dump_traceback_later(seconds, file=2, exit=True)
            try:
                reply = True, method(*arguments)
            except MemoryError:  # which leaves TensorFlow's locks held
                os._exit(1)
            except Exception as error:
                reply = False, error_message(error)
            faulthandler.cancel_dump_traceback_later()
            _send(replies, reply)
            del arguments, reply


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()


def _usable(process: ReferenceProcess | None) -> bool:
    return process is not None and process.running and process.owner == os.getpid()


def _can_fork() -> bool:
    """A fork would inherit TensorFlow's thread pools, but not their threads."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    if multiprocessing.current_process().daemon:
        return False
    try:
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    except OSError:
        return False
    return bool(names) and not any(name.startswith("tf_") for name in names)
