"""Work that runs beside the loop."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def beside(job: Callable[[], T]) -> Future[T]:
    """Starts `job` in a thread of its own. A pool's threads would not survive a fork, and would hold up an exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="scream review", daemon=True).start()
    return outcome
