"""Anything else, through a class of the user's: `read()` gives values by name, and `write(values)` takes them."""

import importlib
import math
import runpy
import time
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from scream.live.links.base import Connection, Late, Link, LinkError, existing
from scream.live.loops import LoopPlan
from scream.live.schema import Python
from scream.live.tags import Point


class Device(Connection):
    """After any exception the object is closed, and a new one is made."""

    def __init__(self, spec: Python, folder: Path) -> None:
        super().__init__(spec.link)
        source, _, name = spec.link.rpartition(":")
        try:
            if source.endswith(".py"):
                names = runpy.run_path(str(existing(folder, "[python] link", source)))
            else:
                names = vars(importlib.import_module(source)) if source else {}
        except (ImportError, SyntaxError) as error:
            raise ValueError(f"[python] link: cannot load {source}: {error}") from None
        if not callable(names.get(name)):
            raise ValueError(f'[python] link = "{spec.link}" names no class; expected the like of "rig.py:Rig"')
        self._make, self._options = names[name], spec.options
        self.instance: Any = None

    def call(self, function: Any, /, *arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except Exception as error:
            raise LinkError(f"{self.endpoint} raised {type(error).__name__}: {error}") from None

    def _open(self) -> None:
        self.instance = self.call(self._make, **self._options)

    def _shut(self) -> None:
        try:
            self.call(getattr(self.instance, "close", int))
        except LinkError:
            return


def shared_by(spec: Python) -> object:
    return spec.model_dump_json()


class PythonLink(Link):
    def __init__(self, plan: LoopPlan, writes: Sequence[Point], device: Device) -> None:
        super().__init__(plan.reads, writes)
        self._device = self.station = device
        self.endpoint = f"{device.endpoint} {_mark(plan.connection)}".strip()

    def check(self) -> list[float]:
        with self._device.turn():
            for method in ("read", "write")[: 1 + bool(self.writes)]:
                if not callable(getattr(self._device.instance, method, None)):
                    raise ValueError(f"{self._device.endpoint} has no method {method}")
        found = self._read()
        for point in self.reads:
            if point.tag.name not in found:
                raise ValueError(f"{point} is not among what read() gives: {', '.join(map(str, found))}")
            if found[point.tag.name] is not None and not hasattr(found[point.tag.name], "__float__"):
                raise ValueError(f"{point} is a {type(found[point.tag.name]).__name__}; expected a number or None")
        return _values(self.reads, found)

    def read(self, links: Sequence[Self]) -> list[list[float]]:
        found = self._read()
        return [_values(link.reads, found) for link in links]

    def write(self, commands: Mapping[Self, Sequence[float]], deadline: float) -> dict[Self, LinkError]:
        with self._device.turn(may_open=False):
            if time.monotonic() > deadline:
                return dict.fromkeys(commands, Late())
            named = {point.tag.name: commands[link][i] for link in commands for i, point in enumerate(link.writes)}
            self._device.call(self._device.instance.write, named)
        return {}

    def _read(self) -> Mapping[Any, Any]:
        with self._device.turn():
            found = self._device.call(self._device.instance.read)
        if not isinstance(found, Mapping):
            raise LinkError(f"read() of {self._device.endpoint} gave a {type(found).__name__}; expected a dict")
        return found


def _values(points: Sequence[Point], found: Mapping[Any, Any]) -> list[float]:
    values = (found.get(point.tag.name) for point in points)
    return [float(each) if each is not None and hasattr(each, "__float__") else math.nan for each in values]


def _mark(spec: Python) -> str:
    """Tells apart two devices of one class, and shows none of their options, which may be secret."""
    return f"#{zlib.crc32(spec.model_dump_json().encode()) % 2**16:04x}" if spec.options else ""
