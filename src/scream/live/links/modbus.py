"""Modbus TCP and RTU, through pymodbus."""

import contextlib
import math
import socket
import struct
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ModbusException

from scream.live.links.base import LONGEST_PAUSE, Connection, Late, Link, LinkError, parted
from scream.live.loops import LoopPlan
from scream.live.schema import MODBUS_TABLES, Modbus
from scream.live.tags import WRITTEN, Point

FORMATS = {"bool": "H", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "float32": "f", "float64": "d"}
BITS = ("coil", "discrete_input")
LONGEST_REQUEST = 120  # registers. A read may have 125, and a write 123
_EXCEPTIONS = {
    1: "illegal function",
    2: "illegal address",
    3: "illegal value",
    4: "device failure",
    6: "busy",
    10: "no path through the gateway",
    11: "the unit behind the gateway does not answer",
}


class Slot(NamedTuple):
    """Where a tag is, and how its bytes are laid out."""

    point: Point
    table: str
    start: int
    size: int  # in registers, or 1 for a bit
    format: str
    words: int  # -1 if the low word comes first
    bytes: str  # the order within a word, as `struct` spells it

    def decode(self, registers: Sequence[int]) -> float:
        data = struct.pack(f"{self.bytes}{self.size}H", *registers[:: self.words])
        return float(struct.unpack(self.format, data)[0])

    def encode(self, raw: float) -> list[int]:
        data = struct.pack(self.format, raw if self.format[1] in "fd" else int(raw))
        return list(struct.unpack(f"{self.bytes}{self.size}H", data))[:: self.words]


class Request(NamedTuple):
    table: str
    start: int
    size: int
    slots: list[tuple[int, Slot]]  # each with its place among the values


class Bus(Connection):
    """A TCP connection to one unit, or a serial line with all of its units."""

    def __init__(self, spec: Modbus, _: Path) -> None:
        if (spec.host is None) == (spec.serial is None):
            raise ValueError('[modbus] needs either host, or serial = "/dev/ttyUSB0" or the like')
        if spec.serial is not None and spec.unit == 0:
            raise ValueError("[modbus] unit = 0 would write to every device on the line; give the device's own")
        super().__init__(spec.serial or f"{spec.host}:{spec.port}")
        self._spec = spec
        # By default pymodbus sends a request again after a timeout, and a command would then be old.
        self.client: Any = (
            ModbusTcpClient(spec.host or "", port=spec.port, timeout=spec.timeout, retries=0)
            if spec.serial is None
            else ModbusSerialClient(
                spec.serial,
                baudrate=spec.baudrate,
                parity=spec.parity[0].upper(),
                stopbits=spec.stopbits,
                timeout=spec.timeout,
                retries=0,
            )
        )

    def _open(self) -> None:
        spec = self._spec
        if spec.serial is not None:
            if not self.client.connect():
                raise LinkError(f"cannot open {spec.serial}; check its name and parity, and that it is yours alone")
            return
        try:
            self.client.socket = opened = socket.create_connection((spec.host, spec.port), spec.timeout)
        except (OSError, ValueError) as error:
            raise LinkError(f"cannot connect to {self.endpoint} ({error}); check [modbus] host and port") from None
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def drop_unsent(self) -> None:
        """Makes closing discard what is unsent, which the system would deliver when the network comes back."""
        if isinstance(self.client.socket, socket.socket):
            linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
            self.client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    def _shut(self) -> None:
        with contextlib.suppress(OSError):
            self.client.close()


def shared_by(spec: Modbus) -> object:
    return spec.serial or (spec.host, spec.port, spec.unit)


class ModbusLink(Link):
    def __init__(self, plan: LoopPlan, writes: Sequence[Point], bus: Bus) -> None:
        super().__init__(plan.reads, writes)
        self._bus, self._spec, self._quiet_until = bus, plan.connection, -math.inf
        self.station, self.endpoint = (bus, self._spec.unit), f"{bus.endpoint}, unit {self._spec.unit}"
        self.read_slots, self.write_slots = (
            [_slot(each, self._spec) for each in part] for part in (self.reads, writes)
        )
        self.refused = False  # whether the device refused the last write that it was part of
        self._planned: tuple[Sequence[Self], list[Request]] = [], []

    def places(self, point: Point) -> list[str]:
        slot = _slot(point, self._spec)
        return [f"{slot.table} {slot.start + i}" for i in range(slot.size)]

    def check(self) -> list[float]:
        for request in _requests(list(enumerate(self.write_slots)), exact=True):
            self._check(request)
        values = [math.nan] * len(self.reads)
        for request in _reading([self]):
            _unpack(request, self._check(request), values)
        return values

    def _check(self, request: Request) -> Any:
        with self._bus.turn():
            reply = self._ask(request)
            if not reply.isError():
                return reply
            if reply.exception_code > 3:
                raise LinkError(self._refusal(reply))
            alone = (slot for _, slot in request.slots if self._ask(Request(*slot[1:4], [])).isError())
            slot = next(alone, request.slots[0][1])
        raise ValueError(
            f"{slot.point}: {self._refusal(reply)}. Addresses count from 0, so 40001 is holding_register 0"
        )

    def read(self, links: Sequence[Self]) -> list[list[float]]:
        if time.monotonic() < self._quiet_until:
            raise LinkError(f"{self.endpoint} does not answer")
        if self._planned[0] != links:
            self._planned = list(links), _reading(links)
        requests, values = self._planned[1], [math.nan] * sum(len(link.reads) for link in links)
        try:
            with self._bus.turn():
                replies = [self._ask(request) for request in requests]
        except LinkError:
            if self._spec.serial is not None:  # each timeout holds up the line's other units
                self._quiet_until = time.monotonic() + min(10 * self._spec.timeout, LONGEST_PAUSE)
            raise
        if all(reply.isError() for reply in replies):
            raise LinkError(self._refusal(replies[0]))
        for request, reply in zip(requests, replies, strict=True):
            _unpack(request, reply, values)
        return parted(values, links)

    def write(self, commands: Mapping[Self, Sequence[float]], deadline: float) -> dict[Self, LinkError]:
        """A link that was refused goes by itself the next time, so that it cannot take its neighbours with it."""
        failures: dict[Self, LinkError] = {}
        with self._bus.turn(may_open=False):
            self._write({link: values for link, values in commands.items() if not link.refused}, deadline, failures)
            for link in [link for link in commands if link.refused]:
                self._write({link: commands[link]}, deadline, failures)
        for link in commands:
            link.refused = link in failures and not isinstance(failures[link], Late)
        return failures

    def _write(
        self, commands: Mapping[Self, Sequence[float]], deadline: float, failures: dict[Self, LinkError]
    ) -> None:
        entries = [(link, *each) for link in commands for each in zip(link.write_slots, commands[link], strict=True)]
        for request in _requests([(i, slot) for i, (_, slot, _) in enumerate(entries)], exact=True):
            links, failure = [entries[at][0] for at, _ in request.slots], None
            data = [word for at, slot in request.slots for word in slot.encode(entries[at][2])]
            if earlier := failures.keys() & links:  # it holds a heartbeat whose actions did not arrive
                failure = failures[earlier.pop()]
            elif time.monotonic() > deadline:
                failure = Late()
            else:
                client, bits = self._bus.client, request.table == "coil"
                send = client.write_coils if bits else client.write_registers
                if (reply := self._call(send, request.start, [*map(bool, data)] if bits else data)).isError():
                    failure = LinkError(f"{request.table} {request.start}: {self._refusal(reply)}")
            failures |= dict.fromkeys(links, failure) if failure else {}

    def _ask(self, request: Request) -> Any:
        reply = self._call(getattr(self._bus.client, f"read_{request.table}s"), request.start, count=request.size)
        if not reply.isError() and len(reply.bits if request.table in BITS else reply.registers) < request.size:
            raise LinkError(f"{self.endpoint} sent fewer values than it was asked for")
        return reply

    def _call(self, method: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, device_id=self._spec.unit, **options)
        except (ModbusException, OSError):
            self._bus.drop_unsent()
            raise LinkError(f"{self.endpoint} does not answer; check the cable, and [modbus] unit") from None

    def _refusal(self, reply: Any) -> str:
        return f"{self.endpoint} answers: {_EXCEPTIONS.get(reply.exception_code, f'exception {reply.exception_code}')}"


def _slot(point: Point, spec: Modbus) -> Slot:
    tag = point.tag
    table = next(each for each in MODBUS_TABLES if getattr(tag, each) is not None)
    if point.role in WRITTEN and table not in ("holding_register", "coil"):
        raise ValueError(f"{point} cannot be written; use a holding_register or a coil")
    if table in BITS:
        if tag.type != "bool":
            raise ValueError(f'{point} is one bit; give it type = "bool"')
        return Slot(point, table, getattr(tag, table), 1, ">H", 1, ">")
    if tag.type is None:
        raise ValueError(f"{point} needs a type, since Modbus has none: one of {', '.join(FORMATS)}")
    size = struct.calcsize(layout := f">{FORMATS[tag.type]}") // 2
    if getattr(tag, table) + size > 2**16:
        raise ValueError(f"{point}: a {tag.type} there would pass the last register")
    words = 1 if (tag.word_order or spec.word_order) == "big" else -1
    order = ">" if (tag.byte_order or spec.byte_order) == "big" else "<"
    return Slot(point, table, getattr(tag, table), size, layout, words, order)


def _reading(links: Sequence[ModbusLink]) -> list[Request]:
    slots = enumerate(slot for link in links for slot in link.read_slots)
    return _requests(sorted(slots, key=lambda each: (MODBUS_TABLES.index(each[1].table), each[1].start)))


def _requests(slots: Sequence[tuple[int, Slot]], *, exact: bool = False) -> list[Request]:
    """Joins tags that touch, or unless `exact` overlap. It bridges no gap, which the PLC may refuse."""
    requests: list[Request] = []
    for at, slot in slots:
        if requests and (last := requests[-1]).table == slot.table:
            end, size = last.start + last.size, max(last.size, slot.start + slot.size - last.start)
            if (slot.start == end or (slot.start < end and not exact)) and size <= LONGEST_REQUEST:
                requests[-1] = Request(last.table, last.start, size, [*last.slots, (at, slot)])
                continue
        requests.append(Request(slot.table, slot.start, slot.size, [(at, slot)]))
    return requests


def _unpack(request: Request, reply: Any, values: list[float]) -> None:
    if not reply.isError():
        data = reply.bits if request.table in BITS else reply.registers
        for at, slot in request.slots:
            values[at] = slot.decode(data[slot.start - request.start :][: slot.size])
