"""Object code on the disk. An entry carries its checksum, so a damaged one is just compiled again."""

import contextlib
import hashlib
import os
import secrets
from pathlib import Path

_SEAL = hashlib.sha256().digest_size


def folders() -> list[Path]:
    """Where entries may lie. The first that can be written takes new ones."""
    if chosen := os.environ.get("SCREAM_CACHE_DIR"):
        return [Path(chosen) / "scream-kernels"]
    found = [Path(__file__).parent / "__pycache__" / "kernels"]
    with contextlib.suppress(RuntimeError):  # there is no home
        own = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
        found.append(Path(own) / "scream-kernels")
    return found


def read(key: str) -> bytes | None:
    for folder in folders():
        with contextlib.suppress(OSError):
            entry = (folder / key).read_bytes()
            if entry[:_SEAL] == _seal(key, entry[_SEAL:]):
                return entry[_SEAL:]
    return None


def write(key: str, code: bytes) -> None:
    """With nowhere to write, the next start compiles again."""
    for folder in folders():
        draft = folder / f"{key}.{secrets.token_hex(4)}.part"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_seal(key, code) + code)
            draft.replace(folder / key)
            return
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
