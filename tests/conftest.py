import os
import sys
from pathlib import Path

import pytest

from scream.cli import main

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_configure():
    """The matrices are small, and each worker has a core of its own."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs ../shared, whose data may not be redistributed")
    return SHARED


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command line in an empty folder, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["scream", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return (stopped.value.code, *capsys.readouterr())

    return run
