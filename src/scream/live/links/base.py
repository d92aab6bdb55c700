"""What a protocol must do, and what the protocols share."""

import contextlib
import ipaddress
import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from scream.live.schema import Secured
from scream.live.tags import Point

LONGEST_PAUSE = 5.0  # seconds between attempts to connect


class LinkError(OSError):
    """The other side cannot be reached, or did not answer. It may come back."""


class Late(LinkError):
    """A command's period has ended."""


class Link(ABC):
    """One loop's tags. Values are raw, in the order of `reads` and `writes`.

    Links with the same `station` are read and written together, in as few requests as the protocol allows.
    """

    endpoint: str  # names the other side, in messages and in locks. It holds no secret
    station: object

    def __init__(self, reads: Sequence[Point], writes: Sequence[Point]) -> None:
        self.reads, self.writes = list(reads), list(writes)

    @abstractmethod
    def check(self) -> list[float]:
        """Connects and reads, and writes nothing. A ValueError names a tag that the other side refuses."""

    @abstractmethod
    def read(self, links: Sequence[Self]) -> list[list[float]]:
        """Each link's values, with NaN for what is stale or of bad quality. Raises LinkError if nothing came."""

    @abstractmethod
    def write(self, commands: Mapping[Self, Sequence[float]], deadline: float) -> dict[Self, LinkError]:
        """Tries once, and not after `deadline` on `time.monotonic`. Returns why a link's heartbeat did not arrive.

        Raises LinkError if the connection fails. A heartbeat is never sent before its actions, or without them.
        """

    def places(self, point: Point) -> list[str]:
        """What a tag occupies. Two tags that share an entry overlap."""
        return [point.address]


class Connection(ABC):
    """To one server, for all the loops that name it. After a failure it opens again when it is next needed."""

    def __init__(self, endpoint: str) -> None:
        self.endpoint, self._lock = endpoint, threading.Lock()
        self._is_open, self._pause, self._retry_at, self._failure = False, 0.0, -math.inf, ""

    @abstractmethod
    def _open(self) -> None:
        """Raises LinkError, with the cause and the remedy."""

    @abstractmethod
    def _shut(self) -> None: ...

    @contextlib.contextmanager
    def turn(self, *, may_open: bool = True) -> Iterator[None]:
        """The open connection, for one thread. A LinkError within closes it."""
        with self._lock:
            if not self._is_open:
                if not may_open or time.monotonic() < self._retry_at:
                    raise LinkError(self._failure)
                try:
                    self._open()
                except LinkError as error:
                    self._pause = min(2 * self._pause + 0.05, LONGEST_PAUSE)
                    self._retry_at, self._failure = time.monotonic() + self._pause, str(error)
                    raise
                self._is_open, self._pause = True, 0.0
            try:
                yield
            except LinkError as error:
                self._is_open, self._failure = False, str(error)
                self._shut()
                raise

    def close(self) -> None:
        if self._lock.acquire(timeout=1.0):
            try:
                if self._is_open:
                    self._shut()
                self._is_open, self._retry_at, self._failure = False, math.inf, "the runner has stopped"
            finally:
                self._lock.release()


def parted(values: Sequence[float], links: Sequence[Link]) -> list[list[float]]:
    """The values of all the links' tags, as a list for each link."""
    rest = iter(values)
    return [[next(rest) for _ in link.reads] for link in links]


def password(spec: Secured, folder: Path) -> str | None:
    if spec.password_env is None and spec.password_file is None:
        return None
    if spec.username is None or (spec.password_env is not None and spec.password_file is not None):
        raise ValueError("a password needs username, and one of password_env and password_file")
    # Neither key's value is shown: a user may have put the password itself there.
    if spec.password_env is not None:
        if spec.password_env not in os.environ:
            raise ValueError("password_env must name an environment variable that holds the password; it is not set")
        return os.environ[spec.password_env]
    try:
        return (folder / str(spec.password_file)).read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError):
        raise ValueError("password_file must name a text file that holds the password; it cannot be read") from None


def existing(folder: Path, key: str, name: str) -> Path:
    if not (path := folder / name).is_file():
        raise ValueError(f"{key}: there is no file {path}")
    return path


def check_plain_is_meant(host: str, spec: Secured, remedy: str) -> None:
    """Refuses to send commands and passwords over a network unencrypted, unless the file asks for that."""
    if not spec.insecure and not is_local(host):
        raise ValueError(f"the link to {host} would not be encrypted; {remedy}, or say insecure = true")


def is_local(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
