"""What happens to a loop. Each event has a time and a stable code, and goes to `logging` and to the record."""

import collections
import functools
import json
import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

LOGGER = logging.getLogger("scream.live")
LEVELS = {
    "started": logging.INFO,
    "stopped": logging.INFO,
    "resumed": logging.INFO,
    "settings-changed": logging.INFO,
    "mode-changed": logging.INFO,
    "recovered": logging.INFO,
    "link-lost": logging.WARNING,
    "value-missing": logging.WARNING,
    "late": logging.WARNING,
    "write-failed": logging.WARNING,
    "not-followed": logging.WARNING,
    "outside-limits": logging.WARNING,
    "clock-changed": logging.WARNING,
    "controller": logging.WARNING,
    "disk-failed": logging.ERROR,
    "loop-failed": logging.ERROR,
}
QUIET_SECONDS = 10.0  # within which a trouble that keeps coming back is only counted


class Event(NamedTuple):
    time: str
    code: str
    message: str


@functools.lru_cache(maxsize=16)  # a crew's loops share their times
def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds + 5e-4, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Events:
    """One loop's. `keep` is given each as a line of JSON."""

    def __init__(self, loop: str, keep: Callable[[str], None]) -> None:
        self.loop, self._keep = loop, keep
        self.counts = dict.fromkeys(LEVELS, 0)
        self.recent: collections.deque[Event] = collections.deque(maxlen=30)
        self.troubles: dict[str, str] = {}  # those that last, by code
        self._told: dict[str, tuple[float, int]] = {}  # when each code was last told, and its count then
        self._announced: set[str] = set()

    def tell(self, code: str, message: str, *, always: bool = False) -> bool:
        """Returns whether it was told, and not only counted."""
        self.counts[code] += 1
        when, count = self._told.get(code, (-math.inf, 0))
        if LEVELS[code] > logging.INFO and not always and time.monotonic() - when < QUIET_SECONDS:
            return False
        if untold := self.counts[code] - count - 1:
            message += f" (and {untold:,} more since the last such line)"
        self._told[code] = time.monotonic(), self.counts[code]
        event = Event(stamp(time.time()), code, message)
        self.recent.append(event)
        self._keep(json.dumps(event._asdict()) + "\n")
        LOGGER.log(LEVELS[code], "%s [%s] %s", self.loop, code, message, extra={"loop": self.loop, "code": code})
        return True

    def state(self, code: str, trouble: str | None, *, key: str = "") -> None:
        """Tells when a trouble begins, and when it ends. `key` parts troubles of one code."""
        name = f"{code} {key}".strip()
        if trouble is None:
            if self.troubles.pop(name, None) is not None and name in self._announced:
                self._announced.remove(name)
                self.tell("recovered", f"{name} is over")
            return
        new, self.troubles[name] = name not in self.troubles, trouble
        overdue = name not in self._announced and time.monotonic() - self._told.get(code, (0, 0))[0] > QUIET_SECONDS
        if (new or overdue) and self.tell(code, trouble):
            self._announced.add(name)
