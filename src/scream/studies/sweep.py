"""Runs a sweep's cells on local cores or on a Dask cluster. Only this process reads or writes files."""

import contextlib
import itertools
import json
import multiprocessing
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from scream import _checks
from scream.errors import import_extra
from scream.files.scenario import Scenario, load_scenario
from scream.models.limits import HARD, SOFT
from scream.studies.contenders import RECIPES, recipe, yardsticks
from scream.studies.outcomes import share
from scream.studies.running import run_contender
from scream.studies.sweep_plan import Cell, Store, fingerprint, read_cells, scenario_path, with_algorithm

_TRIES = 3  # of a cell whose worker dies


@dataclass(frozen=True)
class Sweep:
    results: pd.DataFrame
    summary: pd.DataFrame
    counts: Counter[str]  # of cells that "ran", were "kept" from before, or ran again since inputs "changed"


@dataclass
class _Job:
    cell: Cell
    scenario: Scenario
    inputs: str
    tries: int = 0


def sweep(
    path: Path,
    folder: Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    yours: Sequence[str] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Sweep:
    """Runs the cells that `folder` does not hold yet for these very inputs. `yours` are `module:name`s."""
    cells, counts = read_cells(path, yours), Counter[str]()
    if workers is not None and scheduler is not None:
        raise ValueError("workers are local processes, so they do not go with a scheduler; give one or the other")
    runner = _Cluster(scheduler) if scheduler else _Processes(workers)
    running: dict[Future[dict[str, Any]], _Job] = {}
    with contextlib.closing(runner):
        store = Store(folder)
        jobs = _jobs(cells, path.parent, store, counts)
        while True:
            # Few cells are under way at once, so memory does not grow with the sweep.
            for job in itertools.islice(jobs, max(runner.capacity() - len(running), 0)):
                running[runner.submit(job)] = job
            progress(counts["kept"] + counts["ran"], len(cells))
            if not running:
                return Sweep(*store.tabulate(cells), counts)
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                job.tries += 1
                error = CancelledError() if future.cancelled() else future.exception()
                if error is None:
                    store.write(job.cell, job.inputs, future.result())
                elif isinstance(error, runner.losses) and job.tries < _TRIES:
                    running[runner.submit(job)] = job
                    continue
                else:  # with no fingerprint, the next sweep tries it again
                    lost = isinstance(error, runner.losses)
                    fault = f"was lost {_TRIES} times" if lost else f"could not run it: {type(error).__name__}: {error}"
                    store.write(job.cell, "", _failure(RuntimeError(f"its worker {fault}")))
                counts["ran"] += 1


def run_cell(scenario: Scenario, controller: str, options: str) -> dict[str, Any]:
    try:
        given = json.loads(options)
        given |= {"budget": None} if given.get("budget") is False else {}  # TOML has no None
        scenario = _under(scenario, given)
        outcome = run_contender(recipe(controller), scenario, given)
        shares = {
            f"share_of_{name}": share(outcome, run_contender(RECIPES[name], scenario, {}))
            for name in yardsticks(scenario)
        }
    except Exception as error:  # whatever one cell does, the others go on
        return _failure(error)
    return {
        "status": "ok" if outcome.simulation else "diverged",
        **shares,
        "settings": json.dumps(outcome.settings),
        "notes": " ".join([*(f"{doubt}." for doubt in scenario.warnings), *outcome.notes]),
    } | outcome.figures()


def _under(scenario: Scenario, options: dict[str, Any]) -> Scenario:
    """Limits among a cell's options are the scenario's, so that all runs keep them and are charged for them."""
    hard, soft = ({name: options[name] for name in names if name in options} for names in (HARD, SOFT))
    changes: dict[str, Any] = {"options": {**scenario.options, **hard}, "soft_limits": {**scenario.soft_limits, **soft}}
    return replace(scenario, **changes)


def _failure(error: Exception) -> dict[str, Any]:
    return {"status": "failed", "notes": str(error) or type(error).__name__}


def _jobs(cells: list[Cell], folder: Path, store: Store, counts: Counter[str]) -> Iterator[_Job]:
    for (name, seed), group in itertools.groupby(cells, lambda cell: (cell.scenario, cell.seed)):
        try:
            scenario = load_scenario(scenario_path(name, folder), seed=seed)
        except (ValueError, OSError, ImportError) as error:
            for cell in group:
                store.write(cell, "", _failure(error))
                counts["ran"] += 1
            continue
        data = fingerprint(scenario)
        for cell in group:
            inputs = with_algorithm(data, cell.controller)
            before = (store.read(cell) or {}).get("inputs")
            if before == inputs:
                counts["kept"] += 1
            else:
                counts["changed"] += bool(before)
                yield _Job(cell, scenario, inputs)


class _Processes:
    losses: tuple[type[BaseException], ...] = (BrokenExecutor, CancelledError)  # how a worker's death shows

    def __init__(self, workers: int | None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.workers = cores if workers is None else _checks.count("workers", workers, most=1024)
        self.pool = self._new_pool()

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(self.workers, multiprocessing.get_context("spawn"), _start_worker)

    def capacity(self) -> int:
        return self.workers

    def submit(self, job: _Job) -> Future[dict[str, Any]]:
        try:
            return self.pool.submit(run_cell, job.scenario, job.cell.controller, job.cell.options)
        except BrokenExecutor:  # a worker died, and took the pool with it
            self.pool = self._new_pool()
            return self.submit(job)

    def close(self) -> None:
        # Python 3.11 has no public way to stop them.
        for process in (self.pool._processes or {}).values():  # noqa: SLF001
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
        distributed = import_extra("distributed", "dask", "A sweep on a cluster")
        try:
            self.client = distributed.Client(address, timeout=10)
        except (OSError, ValueError) as error:
            raise ValueError(f"no Dask scheduler answers at {address} ({error}); check the address") from None
        self.losses = (distributed.KilledWorker, distributed.comm.CommClosedError, CancelledError)
        self.executor = self.client.get_executor(pure=False)

    def capacity(self) -> int:
        return 2 * max(1, int(sum(self.client.nthreads().values())))

    def submit(self, job: _Job) -> Future[dict[str, Any]]:
        future: Future[dict[str, Any]] = self.executor.submit(
            run_cell, job.scenario, job.cell.controller, job.cell.options
        )
        return future

    def close(self) -> None:
        self.client.close()
