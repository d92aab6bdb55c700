"""Files are written whole or not at all."""

import contextlib
import itertools
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and its permissions, once it is complete and on the disk."""
    target = check_target(path).resolve()
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    draft, file = _new_draft(target, 0o666 if mode is None else mode)
    with file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if mode is not None:
                with contextlib.suppress(OSError):  # some file systems have no modes
                    draft.chmod(mode)
            _release(file)
            draft.replace(target)
        except BaseException:
            _release(file)
            draft.unlink(missing_ok=True)
            raise


def _new_draft(target: Path, mode: int) -> tuple[Path, BinaryIO]:
    """The first of the target's numbered drafts that no living process holds. Those of the dead are removed."""

    def numbered(number: int) -> Path:
        return target.with_name(f".{os.fsencode(target.name)[:200].decode(errors='ignore')}.{number}.part")

    for draft in itertools.takewhile(os.path.lexists, map(numbered, itertools.count())):
        _remove_if_abandoned(draft)
    for draft in map(numbered, itertools.count()):
        try:
            file = open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
        except FileExistsError:
            continue
        with contextlib.suppress(OSError):  # where there are no locks, nobody removes a draft either
            _lock(file, wait=True)
        if _is_still(file, draft):
            break
        file.close()  # another writer took it for abandoned before it was locked
    return draft, file


def _remove_if_abandoned(draft: Path) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            draft.unlink()  # which Windows refuses while a process has it open
        elif draft.is_file():
            with draft.open("rb") as file:
                _lock(file, wait=False)
                if _is_still(file, draft):
                    draft.unlink()


def _lock(file: BinaryIO, *, wait: bool) -> None:
    """The system releases the lock when its process ends, however that ends."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def _release(file: BinaryIO) -> None:
    """Windows moves no open file. Elsewhere it stays open, and so locked, until it has been moved."""
    if sys.platform == "win32":
        file.close()


def _is_still(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def check_target(path: PathLike) -> Path:
    """Refuses a path that cannot be written, so that a long job can fail before it starts."""
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: the folder {target.parent} does not exist. Create it first")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"cannot write {target}: it is not an ordinary file. Give a file name")
    return target
