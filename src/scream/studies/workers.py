"""Runs tasks on local cores or on a Dask cluster, for sweeps and experiments alike."""

import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, ProcessPoolExecutor, wait
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any, Self, TypeVar

from scream import _checks
from scream.errors import import_extra

_TRIES = 3  # of a task whose worker dies

Task = Callable[[], Any]
Key = TypeVar("Key")


class LostError(RuntimeError):
    """Every worker that took the task died."""


class Workers:
    """Local processes, by default one for each core, or else the cluster at `scheduler`. Use it in a `with`."""

    def __init__(self, workers: int | None, scheduler: str | None) -> None:
        if workers is not None and scheduler is not None:
            raise ValueError("workers are local processes, so they do not go with a scheduler; give one or the other")
        self._runner = _Cluster(scheduler) if scheduler else _Processes(workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    def run(self, tasks: Iterator[tuple[Key, Task]], tick: Callable[[], None]) -> Iterator[tuple[Key, Any]]:
        """Each task's result, or the exception that it ended in, as they finish. `tick` is called every second."""
        runner, running = self._runner, dict[Future[Any], tuple[Key, Task, int]]()
        while True:
            # Few are under way at once, so memory does not grow with their number.
            for key, task in itertools.islice(tasks, max(runner.capacity() - len(running), 0)):
                running[runner.submit(task)] = key, task, 1
            tick()
            if not running:
                return
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                key, task, tries = running.pop(future)
                error = CancelledError() if future.cancelled() else future.exception()
                if not isinstance(error, runner.losses):
                    yield key, future.result() if error is None else error
                elif tries < _TRIES:
                    running[runner.submit(task)] = key, task, tries + 1
                else:
                    yield key, LostError(f"its worker was lost {_TRIES} times")


class _Spawner(SpawnContext):
    """Remembers the processes that it makes, since before Python 3.14 a pool has no way to stop its workers."""

    def __init__(self) -> None:
        self.made: list[SpawnProcess] = []

    def Process(self, *args: Any, **named: Any) -> SpawnProcess:  # type: ignore[override]
        self.made.append(SpawnProcess(*args, **named))
        return self.made[-1]


class _Processes:
    losses: tuple[type[BaseException], ...] = (BrokenExecutor, CancelledError)  # how a worker's death shows

    def __init__(self, workers: int | None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.workers = cores if workers is None else _checks.count("workers", workers, most=1024)
        self.spawner = _Spawner()
        self.pool = self._new_pool()

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(self.workers, self.spawner, _start_worker)

    def capacity(self) -> int:
        return self.workers

    def submit(self, task: Task) -> Future[Any]:
        try:
            return self.pool.submit(task)
        except BrokenExecutor:  # a worker died, and took the pool with it
            self.pool = self._new_pool()
            return self.submit(task)

    def close(self) -> None:
        for process in self.spawner.made:
            if process.is_alive():
                process.terminate()
        self.pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """Ctrl-C is for the parent to handle, and a worker ends with its parent however that ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


class _Cluster:
    def __init__(self, address: str) -> None:
        distributed = import_extra("distributed", "dask", "Running on a cluster")
        try:
            self.client = distributed.Client(address, timeout=10)
        except (OSError, ValueError) as error:
            raise ValueError(f"no Dask scheduler answers at {address} ({error}); check the address") from None
        self.losses = (distributed.KilledWorker, distributed.comm.CommClosedError, CancelledError)
        self.executor = self.client.get_executor(pure=False)

    def capacity(self) -> int:
        return 2 * max(1, int(sum(self.client.nthreads().values())))

    def submit(self, task: Task) -> Future[Any]:
        future: Future[Any] = self.executor.submit(task)
        return future

    def close(self) -> None:
        self.client.close()
