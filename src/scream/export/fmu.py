"""Packs the exported C as a Functional Mock-up Unit, for Simulink, Modelica tools and FMPy."""

import copy
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scream._stateful import replaced
from scream.control.adaptive.health import FIGURES
from scream.control.controller import Controller, frame_of
from scream.errors import ScreamWarning, warn
from scream.export.c import Export
from scream.export.fitting import Fitted, fitted
from scream.export.recording import plant_of
from scream.export.sources import Sources, check_name
from scream.files.atomic import PathLike, check_target, replacing
from scream.files.reading import SECONDS
from scream.models.plant import is_linear
from scream.models.preview import PARTS

_SYSTEMS = {
    "linux": ("linux", "linux", ".so"),
    "darwin": ("darwin", "darwin", ".dylib"),
    "win32": ("win", "windows", ".dll"),
}
_X86 = ("x86_64", "amd64", "x86", "i386", "i686")
_MOST_VARIABLES = 100_000


class _Variable(NamedTuple):
    name: str
    about: str
    type: str = "Real"
    start: float = 0.0
    causality: str = "input"


def export_fmu(
    controller: Controller,
    path: PathLike,
    name: str = "ctl",
    precision: str = "double",
    memory: int | None = None,
    frozen: bool = False,
    time_unit: str = "s",
) -> Export:
    """Writes `controller`, with what it has learnt, as an FMU of FMI 2.0, for model exchange and co-simulation.

    The FMU has its sources, and a binary for this machine if it has a C compiler (`cc`, or the one that CC names).
    Its clock counts seconds, so `time_unit` names the unit of the plant's dt. The other arguments are `export_c`'s.
    """
    seconds = seconds_in(time_unit)
    check_name(name)
    check_path(Path(path))
    chosen = fitted(controller, name, precision, memory, None, frozen=frozen)
    return write_fmu(chosen, Path(path), name, single=precision == "single", frozen=frozen, seconds=seconds)


def seconds_in(time_unit: str) -> float:
    if not (isinstance(time_unit, str) and time_unit in SECONDS):
        raise ValueError(f"time_unit must be one of {', '.join(SECONDS)}; got {time_unit!r}")
    return SECONDS[time_unit]


def check_path(path: Path) -> None:
    if check_target(path).suffix.lower() != ".fmu":
        raise ValueError(f"the name of an FMU ends in .fmu; got {path}")


def write_fmu(
    chosen: Fitted, path: Path, name: str, *, single: bool, frozen: bool, title: str = "", seconds: float = 1.0
) -> Export:
    sources = Sources(chosen, name, single=single, frozen=frozen, title=title)
    texts = sources.library()
    groups = _variables(chosen.controller, health="health" in sources.functions)
    variables = [variable for group in groups.values() for variable in group]
    controllers = {"prompt": name}
    if late := _delayed(chosen.controller, f"{name}_late", single=single):
        controllers["late"] = f"{name}_late"
        texts |= Sources(late, f"{name}_late", single=single, frozen=frozen, title=title).library()
    if len(variables) > _MOST_VARIABLES:
        raise ValueError(
            f"the FMU would have {len(variables):,} variables, and may have {_MOST_VARIABLES:,}; shorten lookahead"
        )
    period = chosen.controller.plant.dt * seconds
    details = {
        "period": period,
        "controllers": controllers,
        "resting": frame_of(chosen.controller).action.tolist(),
        "previews": {part: _group(part) for part in PARTS if _group(part) in groups},
        "variables": variables,
        "firsts": {label: variables.index(group[0]) for label, group in groups.items() if group},
        "guid": f"{{{uuid.uuid5(uuid.NAMESPACE_OID, repr((texts, period)))}}}",
    }
    texts[f"{name}_fmu.c"] = sources.render("fmu.c", **details)
    contents = {"modelDescription.xml": sources.render("modelDescription.xml", **details).encode()}
    contents |= {f"sources/{file}": text.encode() for file, text in texts.items()} | _binary(name, texts)
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in contents.items():
            archive.writestr(member, content)
    return Export((path,), sources.program.ram, sources.program.flash, chosen.controller)


def _delayed(controller: Controller, name: str, *, single: bool) -> Fitted | None:
    """The same controller, with what it has learnt, for a plant that acts a sample later."""
    twin, plant = copy.deepcopy(controller), plant_of(controller)
    try:
        if not is_linear(plant):
            raise ValueError("a nonlinear plant needs further states")
        with warnings.catch_warnings(action="ignore", category=ScreamWarning):
            twin.update(plant=replaced(plant, delay=plant.delay + 1))
        return fitted(twin, name, "single" if single else "double", None, None, frozen=False)
    except ValueError as error:
        warn(f"in co-simulation, use steps well below dt, or model exchange: with a sample more of delay, {error}")
        return None


def _variables(controller: Controller, *, health: bool) -> dict[str, list[_Variable]]:
    """In the order of their value references, with the outputs last. The user's names are only descriptions."""
    plant, loop = controller.plant, frame_of(controller)

    def vector(name: str, labels: Iterable[str], starts: Iterable[float], causality: str = "input") -> list[_Variable]:
        pairs = enumerate(zip(labels, starts, strict=True), 1)
        return [_Variable(f"{name}[{i}]", label, "Real", float(start), causality) for i, (label, start) in pairs]

    def switch(name: str, about: str) -> list[_Variable]:
        return [_Variable(name, about, "Boolean", False)]

    foresee = (
        "co-simulation: make up for the master's delay. Set it to false if the plant takes u for the step just made"
    )
    groups = {
        "X": vector("x", plant.outputs, plant.y_op),
        "Lost": switch("lost", "this sample of x is missing"),
        "Reference": vector("reference", plant.outputs, plant.y_op),
        "UseReference": switch("use_reference", "reference is the set point; otherwise the last one holds"),
        "Applied": vector("applied", plant.inputs, plant.u_op),
        "UseApplied": switch("use_applied", "applied is what the plant was really given since the last sample"),
        "Resume": switch("resume", "the plant has moved on since the last sample, and the actuator is at applied"),
        "Forecast": vector("forecast", ["a measured disturbance or a forecast"] * len(loop.forecast), loop.forecast),
    }
    for part, width in zip(PARTS, np.diff(loop.preview.firsts).tolist(), strict=True):
        if width and controller.lookahead:
            about = "how many rows of this preview are given; with 0, the last preview moves on"
            groups[f"{_group(part)}Rows"] = [_Variable(f"preview_rows.{part}", about, "Integer", 0)]
            groups[_group(part)] = [
                _Variable(f"preview.{part}[{row + 1},{i + 1}]", "row 1 is for this sample")
                for row, i in np.ndindex(controller.lookahead, width)
            ]
    return groups | {
        "Foresee": [_Variable("foresee", foresee, "Boolean", True, "parameter")],
        "U": vector("u", plant.inputs, plant.u_op, "output"),
        "Status": [_Variable("status", "1 at a sample at which Python would have warned", "Integer", 0, "output")],
        "Health": [_Variable(f"health.{name}", about, causality="output") for name, about in FIGURES.items() if health],
    }


def _group(part: str) -> str:
    return "Preview" + part.title().replace("_", "")


def _binary(name: str, texts: dict[str, str]) -> dict[str, bytes]:
    compiler = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix") or [shutil.which("cc") or "gcc"]
    if not shutil.which(compiler[0]) or sys.platform not in _SYSTEMS:
        warn(
            "no C compiler was found for this system, so the FMU has sources only. Set CC, or let the importer build it"
        )
        return {}
    system, _, suffix = _SYSTEMS[sys.platform]
    with tempfile.TemporaryDirectory() as scratch:
        for file, text in texts.items():
            Path(scratch, file).write_bytes(text.encode())
        files = [file for file in texts if file.endswith(".c")]
        command = [
            *compiler,
            "-std=c99",
            "-O2",
            "-DSCREAM_BUILDS_BINARY",
            "-shared",
            "-fPIC",
            *files,
            "-lm",
            "-o",
            name + suffix,
        ]
        # Without this, two FMUs of one name in one process could call each other's functions.
        command += ["-Wl,-Bsymbolic"] * (system == "linux")
        built = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace", check=False)
        if built.returncode:
            raise OSError(
                f"{compiler[0]} could not build the FMU's binary; set CC to GCC or Clang:\n{built.stderr[-2000:]}"
            )
        return {f"binaries/{_platform()}/{name}{suffix}": Path(scratch, name + suffix).read_bytes()}


def _platform() -> str:
    """The standard keeps names such as linux64 for x86, and takes those of other processors from FMI 3."""
    (short, long, _), machine = _SYSTEMS[sys.platform], platform.machine().lower()
    bits = 64 if sys.maxsize > 2**32 else 32
    if machine in _X86:
        return f"{short}{bits}"
    return f"{f'aarch{bits}' if machine.startswith(('arm', 'aarch')) else machine}-{long}"
