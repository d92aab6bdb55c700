"""Writes a controller as a folder of C."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from scream.control.controller import Controller
from scream.export.fitting import Fitted, fitted
from scream.export.sources import MARK, Sources, check_name
from scream.export.trial import trial
from scream.files.atomic import PathLike, check_target, replacing


@dataclass(frozen=True)
class Export:
    """What was written, and what it needs.

    Attributes:
        files: the paths.
        ram: bytes for each instance, without the stack.
        flash: bytes of constant data, without the code.
        controller: a Python twin of what was exported. Simulate it to see what `memory` or `frozen` has cost.
        instructions: the most that a step takes on a Cortex-M, if a budget was given for that.
        cost_ratio: its cost over the full controller's on a trial record, if it had to be cut down. The note names
            the record.
    """

    files: tuple[Path, ...]
    ram: int
    flash: int
    controller: Controller
    instructions: int | None = None
    cost_ratio: float | None = None


def export_c(
    controller: Controller,
    folder: PathLike,
    name: str = "ctl",
    precision: str = "double",
    memory: int | None = None,
    frozen: bool = False,
    instructions: int | None = None,
) -> Export:
    """Writes `controller`, with what it has learnt, as C99 that needs no heap: NAME.h, NAME.c, a note and examples.

    Args:
        name: of the files and the type, and the prefix of each function.
        precision: "double" or "single".
        memory: the bytes of RAM that an instance may take. An AutoScreamControl is cut down until it fits.
        instructions: likewise, those that the worst step may take on a Cortex-M with hardware for `precision`.
        frozen: keeps an AutoScreamControl's learnt filter as it is. Its limits and its budget still work.

    >>> import tempfile
    >>> from scream import LQR, Plant, QuadraticCost
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export = export_c(LQR(Plant(1, 1), QuadraticCost(1, 1)), folder, name="pump", precision="single")
    >>> print(*(path.name for path in export.files[:2]))
    pump.h pump.c
    """
    check_name(name)
    check_folder(Path(folder), name)
    chosen = fitted(controller, name, precision, memory, instructions, frozen=frozen)
    ratio, notes = trial(controller, chosen)
    done = write_c(chosen, Path(folder), name, single=precision == "single", frozen=frozen, notes=notes)
    return replace(done, cost_ratio=ratio)


def write_c(
    chosen: Fitted,
    folder: Path,
    name: str,
    *,
    single: bool,
    frozen: bool,
    title: str = "",
    seconds: float = 1.0,
    notes: Sequence[str] = (),
) -> Export:
    """Every file is complete on the disk before any takes its place."""
    sources = Sources(chosen, name, single=single, frozen=frozen, title=title, seconds=seconds)
    names = {name, *(path.stem for path in folder.glob("*.h") if _is_ours(path) and path.with_suffix(".c").exists())}
    # The folder may be the user's project, with a build of its own.
    manifests = {file: text for file, text in sources.manifests(names).items() if _may_replace(folder / file)}
    texts = {folder / path: text for path, text in (sources.library() | sources.companions(notes) | manifests).items()}
    missing = sorted({path.parent for path in texts if not path.parent.exists()})
    try:
        for each in missing:
            each.mkdir()
        with contextlib.ExitStack() as drafts:
            for path, text in texts.items():
                file = drafts.enter_context(replacing(path))
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
    except BaseException:
        for each in reversed(missing):
            with contextlib.suppress(OSError):
                each.rmdir()
        raise
    return Export(tuple(texts), sources.program.ram, sources.program.flash, chosen.controller, chosen.instructions)


def check_folder(folder: Path, name: str) -> None:
    """An earlier export may be replaced, but no file of the user's."""
    if not folder.exists():
        check_target(folder)
    sketch = folder / f"examples/{name}_sketch"
    for each in (folder, sketch.parent, sketch):
        if each.exists() and not each.is_dir():
            raise FileExistsError(f"cannot export to {folder}: {each} is a file. Choose another folder")
    examples = (f"examples/{name}_{kind}" for kind in ("example.c", "selftest.c", f"sketch/{name}_sketch.ino"))
    for path in (folder / each for each in (f"{name}.h", f"{name}.c", f"{name}.md", *examples)):
        if not _may_replace(path):
            raise FileExistsError(f"{path} was not written by an export, so it stays. Choose another folder or name")


def _is_ours(path: Path) -> bool:
    return path.is_file() and MARK.encode() in path.read_bytes()


def _may_replace(path: Path) -> bool:
    return not path.exists() or _is_ours(path)
