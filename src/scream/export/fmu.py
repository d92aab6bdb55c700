"""Packs the exported C as a Functional Mock-up Unit, for Simulink, Modelica tools and FMPy."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from scream.control.adaptive.health import FIGURES
from scream.control.controller import Controller, frame_of
from scream.errors import warn
from scream.export.c import Export
from scream.export.fitting import Fitted, fitted
from scream.export.sources import Sources, check_name
from scream.files.atomic import PathLike, check_target, replacing

_PLATFORMS = {"linux": ("linux", ".so"), "darwin": ("darwin", ".dylib"), "win32": ("win", ".dll")}


class _Variable(NamedTuple):
    name: str
    about: str
    type: str = "Real"
    start: float | None = None  # an output has none


def export_fmu(
    controller: Controller,
    path: PathLike,
    name: str = "ctl",
    precision: str = "double",
    memory: int | None = None,
    frozen: bool = False,
) -> Export:
    """Writes `controller`, with what it has learnt, as an FMI 2.0 co-simulation FMU. The arguments are `export_c`'s.

    The FMU has its sources, and a binary for this machine if it has a C compiler (`cc`, or the one that CC names).
    """
    check_name(name)
    check_path(Path(path))
    chosen = fitted(controller, name, precision, memory, frozen=frozen)
    return write_fmu(chosen, Path(path), name, single=precision == "single", frozen=frozen)


def check_path(path: Path) -> None:
    if check_target(path).suffix.lower() != ".fmu":
        raise ValueError(f"the name of an FMU ends in .fmu; got {path}")


def write_fmu(chosen: Fitted, path: Path, name: str, *, single: bool, frozen: bool, title: str = "") -> Export:
    sources = Sources(chosen, name, single=single, frozen=frozen, title=title)
    texts = sources.library()
    groups = _variables(chosen.controller, health="health" in sources.functions)
    variables = [variable for group in groups.values() for variable in group]
    details = {
        "variables": variables,
        "firsts": {label: variables.index(group[0]) for label, group in groups.items() if group},
        "guid": f"{{{uuid.uuid5(uuid.NAMESPACE_OID, ''.join(texts.values()))}}}",
    }
    texts[f"{name}_fmu.c"] = sources.render("fmu.c", **details)
    contents = {"modelDescription.xml": sources.render("modelDescription.xml", **details).encode()}
    contents |= {f"sources/{file}": text.encode() for file, text in texts.items()} | _binary(name, texts)
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in contents.items():
            archive.writestr(member, content)
    return Export((path,), sources.program.ram, sources.program.flash, chosen.controller)


def _variables(controller: Controller, *, health: bool) -> dict[str, list[_Variable]]:
    """In the order of their value references, with the inputs first. The user's names are only descriptions."""
    plant, forecast = controller.plant, frame_of(controller).forecast

    def vector(name: str, labels: Iterable[str], starts: Iterable[float | None]) -> list[_Variable]:
        pairs = enumerate(zip(labels, starts, strict=True), 1)
        return [_Variable(f"{name}[{i}]", label, start=start) for i, (label, start) in pairs]

    def switch(name: str, about: str) -> list[_Variable]:
        return [_Variable(name, about, "Boolean", 0.0)]

    return {
        "x": vector("x", plant.outputs, plant.y_op.tolist()),
        "lost": switch("lost", "this sample of x is missing"),
        "reference": vector("reference", plant.outputs, plant.y_op.tolist()),
        "use_reference": switch("use_reference", "reference is the set point; otherwise the last one holds"),
        "applied": vector("applied", plant.inputs, plant.u_op.tolist()),
        "use_applied": switch("use_applied", "applied is what the plant was really given since the last sample"),
        "resume": switch("resume", "the plant has moved on since the last sample, and the actuator is at applied"),
        "forecast": vector("forecast", ["a measured disturbance or a forecast"] * len(forecast), forecast.tolist()),
        "u": vector("u", plant.inputs, [None] * len(plant.inputs)),
        "status": [_Variable("status", "1 at a sample at which Python would have warned", "Integer")],
        "health": [_Variable(f"health.{figure}", meaning) for figure, meaning in FIGURES.items() if health],
    }


def _binary(name: str, texts: dict[str, str]) -> dict[str, bytes]:
    compiler = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix") or [shutil.which("cc") or "gcc"]
    if not shutil.which(compiler[0]) or sys.platform not in _PLATFORMS:
        warn(
            "no C compiler was found for this system, so the FMU has sources only. Set CC, or let the importer build it"
        )
        return {}
    system, suffix = _PLATFORMS[sys.platform]
    with tempfile.TemporaryDirectory() as scratch:
        for file, text in texts.items():
            Path(scratch, file).write_bytes(text.encode())
        files = [file for file in texts if file.endswith(".c")]
        command = [*compiler, "-std=c99", "-O2", "-shared", "-fPIC", *files, "-lm", "-o", name + suffix]
        # Without this, two FMUs of one name in one process could call each other's functions.
        command += ["-Wl,-Bsymbolic"] * (system == "linux")
        built = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace", check=False)
        if built.returncode:
            raise OSError(
                f"{compiler[0]} could not build the FMU's binary; set CC to GCC or Clang:\n{built.stderr[-2000:]}"
            )
        bits = 64 if sys.maxsize > 2**32 else 32
        return {f"binaries/{system}{bits}/{name}{suffix}": Path(scratch, name + suffix).read_bytes()}
