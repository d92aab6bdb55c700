"""Whether reading a log takes time and memory in proportion to its size."""

import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import show
from scipy import io

import scream
from scream.files.reading import Reading
from scream.files.tables import Table

ROWS, MOST_GROWTH = 50_000, 15  # of time or memory, at ten times the rows


def _dated(log):
    return log.assign(t=(pd.Timestamp("2024-01-01") + pd.to_timedelta(log.t, unit="s")))


KINDS = {  # how each is written, its ending, and its reading keys
    "plain": (lambda log, path: log.to_csv(path, index=False), "csv", {}),
    "decimal commas and dates": (
        lambda log, path: _dated(log).to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S"),
        "csv",
        {},
    ),
    "long form": (lambda log, path: _dated(log).melt("t").to_csv(path, index=False), "csv", {}),
    "two rates": (
        lambda log, path: pd.concat([log[["t", "u"]][::2].reset_index(drop=True), log[["t", "y"]]], axis=1).to_csv(
            path
        ),
        "csv",
        {"time": 2},
    ),
    "a console": (
        lambda log, path: np.savetxt(path, log, "ok t:%d @:%g T:%g\nbusy"),
        "txt",
        {"pattern": r"t:(?P<t>\S+) @:(?P<u>\S+) T:(?P<y>\S+)"},
    ),
    "a MATLAB struct": (lambda log, path: io.savemat(path, {"run": log.to_dict("list")}), "mat", {}),
}


def _costs(path, keys):
    def read():
        with warnings.catch_warnings(action="ignore", category=scream.ScreamWarning):
            return Table(path, ["y", "u"], Reading(**{"time": "t"} | keys), ["u"]).numbers(["y", "u"])

    start = time.process_time()
    read()
    seconds = time.process_time() - start
    tracemalloc.start()
    read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak / 1e6])


def main():
    rng, rows = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for kind, (write, ending, keys) in KINDS.items():
            path, costs = Path(folder, f"log.{ending}"), []
            for size in (ROWS, 10 * ROWS):
                write(
                    pd.DataFrame(
                        {"t": np.arange(size)} | dict(zip("uy", rng.normal(size=(2, size)).round(4), strict=True))
                    ),
                    path,
                )
                costs.append(_costs(path, keys))
            rows.append((kind, *costs[1], *(costs[1] / costs[0])))
    show([f"{10 * ROWS:,} rows", "seconds", "MB", "times the seconds of a tenth", "times its memory"], rows)
    if max(max(row[3:]) for row in rows) > MOST_GROWTH:
        sys.exit(f"Expected at most {MOST_GROWTH} times the time and the memory, at ten times the rows")
