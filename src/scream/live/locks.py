"""Keeps two runners from one loop. The system frees a lock when its process ends, however that ends."""

import hashlib
import sys
from pathlib import Path
from typing import BinaryIO

NAME = ".scream-live.lock"


class Locks:
    """Each lock is one byte of a folder's lock file, which stays empty: it needs no room on a full disk."""

    def __init__(self) -> None:
        self._files: dict[Path, BinaryIO] = {}
        self._owners: dict[tuple[Path, str], str] = {}

    def take(self, folder: Path, key: str, owner: str, what: str) -> None:
        folder = folder.resolve()
        if (other := self._owners.setdefault((folder, key), owner)) != owner:
            raise ValueError(f"{other} and {owner} both use {what}; give each its own")
        if folder not in self._files:
            self._files[folder] = (folder / NAME).open("ab", buffering=0)
        file, byte = self._files[folder], int.from_bytes(hashlib.sha256(key.encode()).digest()[:4]) >> 1
        try:
            if sys.platform == "win32":
                import msvcrt

                file.seek(byte)
                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            raise ValueError(f"{owner}: another runner in {folder} uses {what}; stop that one first") from None

    def release(self) -> None:
        for file in self._files.values():
            file.close()
