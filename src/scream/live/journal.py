"""A file that is only appended to, within a limit on its size. Adding a line never waits for the disk."""

import collections
import mmap
import os
import re
from pathlib import Path

PARTS = 10  # into which the limit is divided: the oldest goes when the rest would not fit
MOST_WAITING = 20_000  # lines held in memory while the disk takes none; beyond that the oldest are lost


def parts_of(path: Path) -> list[Path]:
    """NAME.1.csv, NAME.2.csv and so on, oldest first, and then NAME.csv itself: those that exist."""
    return [*_numbered(path).values(), *[path] * path.is_file()]


def _numbered(path: Path) -> dict[int, Path]:
    pattern = re.compile(rf"{re.escape(path.stem)}\.(\d+){re.escape(path.suffix)}")
    found = {int(match[1]): each for each in path.parent.iterdir() if (match := pattern.fullmatch(each.name))}
    return dict(sorted(found.items()))


class Journal:
    """Any thread may `add`, and one at a time may `flush`."""

    def __init__(self, path: Path, header: str, limit: int) -> None:
        self.path, self._header, self._limit = path, header.encode(), limit
        self._waiting: collections.deque[str] = collections.deque(maxlen=MOST_WAITING)
        self._unwritten: list[bytes] = []
        self._mended = self._unsynced = False

    def add(self, line: str) -> None:
        self._waiting.append(line)

    def flush(self, *, sync: bool = False) -> None:
        """Raises OSError if the disk refuses, and tries the same lines again at the next call."""
        while self._unwritten or self._waiting:
            if not self._unwritten:
                self._unwritten = [self._waiting.popleft().encode() for _ in range(min(len(self._waiting), 100))]
            self._append(b"".join(self._unwritten))
            self._unwritten, self._unsynced = [], True
        if sync and self._unsynced:
            with self.path.open("ab") as file:
                os.fsync(file.fileno())
            self._unsynced = False

    def _append(self, lines: bytes) -> None:
        if not self._mended:
            self._mend()
        with self.path.open("ab", buffering=0) as file:
            size = file.tell()
            if size <= len(self._header) or size + len(lines) <= self._limit // PARTS:
                data = memoryview(lines if size else self._header + lines)
                try:
                    while data:
                        data = data[file.write(data) :]
                except OSError:
                    self._mended = False
                    file.truncate(size)
                    raise
                return
            os.fsync(file.fileno())
        self._close_part(len(lines))
        self._append(lines)

    def _mend(self) -> None:
        """Drops the half line that a power cut may leave, and starts a new part if the columns have changed."""
        if self.path.is_file() and self.path.stat().st_size:
            with self.path.open("r+b") as file:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    header, end = content[: len(self._header)], content.rfind(b"\n") + 1
                file.truncate(end)
            if end and header != self._header:
                self._close_part(0)
        self._mended = True

    def _close_part(self, coming: int) -> None:
        number = max(_numbered(self.path), default=0) + 1
        self.path.rename(self.path.with_name(f"{self.path.stem}.{number}{self.path.suffix}"))
        sizes = {part: part.stat().st_size for part in _numbered(self.path).values()}
        while sizes and sum(sizes.values()) + max(self._limit // PARTS, len(self._header) + coming) > self._limit:
            del sizes[oldest := next(iter(sizes))]
            oldest.unlink()
