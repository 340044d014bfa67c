"""Many solves at once, on any executor: by default, processes on this machine."""

import gc
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from multiprocessing.connection import Connection, Pipe
from numbers import Integral
from typing import Any

import loky

from parabolax.core.cache import replace_torn_entries
from parabolax.core.errors import InputError
from parabolax.core.forks import refuse_fork

_IN_FLIGHT = 1024
_ATTEMPTS = 3  # for a task whose worker dies
_THREAD_LIMITS = "PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"


class Lost(Exception):
    """A task gave no result, for a reason that is no fault of its input."""


class Processes(ThreadPoolExecutor):
    """Workers that share the cores between them. Each has a pool of its own, so that its death harms no other."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers, "parabolax-worker")
        self._environment: dict[str, str] = dict.fromkeys(_THREAD_LIMITS, "1")
        # The libraries' threads change the order of sums, and so the result. Ours do not.
        self._environment["PARABOLAX_THREADS"] = str(max(loky.cpu_count() // workers, 1))
        self._environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1.5e9"  # it takes compiled code for a leak, and restarts
        self._environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or the first takes three quarters of a GPU
        self._lifeline = Pipe(duplex=False)  # only this process has the end that writes
        self._pools: dict[int, Any] = {}
        self._lock, self._killed = threading.Lock(), False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        return super().submit(self._run, _ATTEMPTS, fn, *args, **kwargs)

    def kill(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._killed = True
            for pool in self._pools.values():
                pool.shutdown(kill_workers=True)

    def _run(self, attempts: int, *task: Any, **options: Any) -> Any:
        try:
            with self._lock:
                if self._killed:
                    raise CancelledError
                if (thread := threading.get_ident()) not in self._pools:
                    self._pools[thread] = loky.ProcessPoolExecutor(
                        1, initializer=_serve, initargs=self._lifeline[:1], env=self._environment
                    )
                future = self._pools[thread].submit(*task, **options)
            return future.result()
        except BrokenExecutor:
            with self._lock:
                del self._pools[threading.get_ident()]
            if attempts == 1:
                raise
            return self._run(attempts - 1, *task, **options)


def _serve(lifeline: Connection) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replace_torn_entries()
    gc.set_threshold(50_000)  # as in the command line

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()  # nothing comes, but the system closes the pipe when the parent ends
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


Workers = Executor | int | None  # an executor, or how many local processes: by default one for each core


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    """The workers of a Dask scheduler."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask; install parabolax[cluster]") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


def run_tasks(
    function: Callable[..., Any], tasks: Sequence[tuple], workers: Workers
) -> Generator[tuple[int, Any], None, None]:
    """Each task's number with its result, or with `Lost`, as it finishes."""
    if not (workers is None or isinstance(workers, Executor) or (isinstance(workers, Integral) and workers > 0)):
        raise InputError(f"workers must be an executor, or a whole number above zero; got {workers!r:.40}")
    refuse_fork()
    waiting, running = enumerate(tasks), {}
    with ExitStack() as stack:
        if not isinstance(workers, Executor):
            workers = Processes(min(workers or loky.cpu_count(), len(tasks) or 1))
            stack.callback(workers.kill)
        stack.callback(lambda: [future.cancel() for future in running])
        while True:
            for k, task in islice(waiting, _IN_FLIGHT - len(running)):
                running[workers.submit(_call_unless_forked, function, *task)] = k
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), _outcome(future)


def _call_unless_forked(function: Callable[..., Any], *task: Any) -> Any:
    """Only a worker can tell how an executor of any kind started it."""
    refuse_fork()
    return function(*task)


def _outcome(future: Future) -> Any:
    try:
        return future.result()
    except InputError:
        raise
    except Exception as error:  # whatever befalls one task, the others go on
        return Lost(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
