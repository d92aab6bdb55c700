"""A simulated PLC on Modbus TCP: a scenario's true plant, its base, and the watchdog that the manual describes."""

import asyncio
import json
import logging
import math
import struct
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from scream._checks import Array
from scream.control.baselines.feedback import LQR, Baseline
from scream.files.atomic import write_text
from scream.files.problem import Scenario, account_of
from scream.models import limits
from scream.simulation.closed_loop import ClosedLoop, disturbance_rows

WATCHDOG = 3  # scans without a new heartbeat, after which the PLC's own controller drives
MANUAL, AUTO, CASCADE = range(3)
SCAN_PHASE = 0.8  # of a period. The runner steps at 0, and so has most of one to answer


class SimulatedPlc:
    """The scenario's signals repeat for ever. `shown` is what the runner reads, in the order of the registers."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, books = scenario, account_of(scenario)
        signals: dict[str, Any] = {"forecast": scenario.forecast, "sensor_noise": scenario.sensor_noise}
        self._loop = ClosedLoop(books, disturbance_rows(books.plant, scenario.disturbance), **signals)
        self._base = scenario.controller(LQR if scenario.base is None else Baseline)
        _, self._lowest, self._highest, _ = limits.actuator(scenario.plant, scenario.options)
        self._beat, self._quiet, self._own, self.scans = 0, WATCHDOG, True, 0
        self._show(books.first_action)

    def _show(self, applied: Array) -> None:
        t = self.scans % len(self.scenario.disturbance)
        told = self._loop.told(t)
        self.shown: dict[str, Array] = {
            "readings": self._loop.observe(t),
            "applied": applied,
            "setpoints": told.get("reference", self.scenario.plant.y_op),
            "disturbances": told.get("forecast", np.zeros(0)),
        }

    def scan(self, command: Sequence[float], heartbeat: int, mode: int) -> None:
        self._quiet, self._beat = 0 if heartbeat != self._beat else self._quiet + 1, heartbeat
        remote = mode == CASCADE and self._quiet < WATCHDOG and math.isfinite(sum(command))
        readings, applied, setpoints, _ = self.shown.values()
        if not self._own:
            self._base.take_over()
        own = self._base.step(readings, last_action=applied, reference=setpoints)
        self._own = not remote and mode != MANUAL
        applied = np.clip(command, self._lowest, self._highest) if remote else own if self._own else applied
        self._loop.apply(self.scans % len(self.scenario.disturbance), applied)
        self.scans += 1
        if self.scans % len(self.scenario.disturbance) == 0 and (late := len(self._loop.world.earlier)):
            self._loop.world.earlier[:] = self._loop.world.actions[-late:] - self._loop.world.u_op
        self._show(applied)


def serve(
    plc: SimulatedPlc, port: int, period: float, stop: threading.Event, steps: int | None, ready: Callable[[], None]
) -> None:
    """Holding registers: the mode, the heartbeat, and then the actions. Input registers: `plc.shown`."""
    inputs = len(plc.shown["applied"])
    holding = [CASCADE, 0, *[0] * (2 * inputs)]

    def measured() -> list[int]:
        return [int(word) for word in np.concatenate([*plc.shown.values()]).astype(">f4").view(">u2")]

    async def access(function: int, _: int, address: int, __: int, registers: list[int], written: object) -> None:
        if function == 4:
            words = measured()
            registers[: len(words)] = words
        elif isinstance(written, list) and function in (6, 16):
            holding[address : address + len(written)] = written

    async def main() -> None:
        bits = [SimData(0, values=False, datatype=DataType.BITS)]
        tables = [[SimData(0, values=each, datatype=DataType.REGISTERS)] for each in (holding.copy(), measured())]
        server: Any = ModbusTcpServer(
            SimDevice(0, (bits, bits, tables[0], tables[1]), action=access), address=("127.0.0.1", port)
        )
        try:
            await server.serve_forever(background=True)
        except RuntimeError:
            raise OSError(f"cannot listen at 127.0.0.1:{port}; stop what is there, or pass another --port") from None
        try:
            ready()
            while not stop.is_set() and plc.scans != steps:
                await asyncio.sleep((SCAN_PHASE * period - time.time()) % period)
                command = struct.unpack(f">{inputs}f", struct.pack(f">{2 * inputs}H", *holding[2:]))
                plc.scan(command, holding[1], holding[0])
        finally:
            await server.shutdown()

    logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
    asyncio.run(main())


def write_loop_file(path: Path, plc: SimulatedPlc, port: int, period: float) -> None:
    """Leaves alone a file that is there already, since it may hold the user's edits."""
    if path.exists():
        print(f"{path} exists, and is left as it is. It must name port {port} and period {period:g}.")
        return

    def floats(table: str, first: int, count: int) -> str:
        return "[" + ", ".join(f'{{ {table} = {first + 2 * i}, type = "float32" }}' for i in range(count)) + "]"

    source, folder = plc.scenario.files[0].resolve(), path.resolve().parent
    name = source.relative_to(folder) if source.is_relative_to(folder) else source
    lines = [
        f"scenario = {json.dumps(str(name), ensure_ascii=False)}",
        f"period = {period:g}  # seconds. The simulation is not in real time; leave this out for a real plant",
        "block = 200",
        f'\n[modbus]\nhost = "127.0.0.1"\nport = {port}\n\n[tags]',
    ]
    first = 0
    for role, values in plc.shown.items():
        lines += [f"{role} = {floats('input_register', first, len(values))}"] * bool(len(values))
        first += 2 * len(values)
    lines += [
        'mode = { holding_register = 0, type = "uint16" }  # 0 is manual, 1 auto and 2 cascade',
        'heartbeat = { holding_register = 1, type = "uint16" }',
        f"actions = {floats('holding_register', 2, len(plc.shown['applied']))}",
    ]
    write_text(path, "\n".join(lines) + "\n")
