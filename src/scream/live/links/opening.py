"""Makes each loop's link. Loops that name the same server share a connection, since a PLC allows few."""

import logging

from scream.errors import import_extra
from scream.live.links.base import Connection, Link
from scream.live.loops import LoopPlan

_CLASSES = {
    "modbus": ("Bus", "ModbusLink"),
    "opcua": ("Session", "OpcUaLink"),
    "mqtt": ("Broker", "MqttLink"),
    "python": ("Device", "PythonLink"),
}


class Connections:
    def __init__(self) -> None:
        self._shared: dict[object, Connection] = {}
        for library in ("pymodbus", "asyncua"):  # they log every failure again, and whole requests with their secrets
            logging.getLogger(library).setLevel(logging.CRITICAL + 1)

    def link(self, plan: LoopPlan, *, drive: bool) -> Link:
        """Nothing is opened yet. Without `drive` the link has no tag to write."""
        module = import_extra(f"scream.live.links.{plan.protocol}", "live", f"[{plan.protocol}]")
        connection, link = (getattr(module, name) for name in _CLASSES[plan.protocol])
        key = plan.protocol, module.shared_by(plan.connection)
        try:
            if key not in self._shared:
                self._shared[key] = connection(plan.connection, plan.file.parent)
            made: Link = link(plan, plan.writes if drive else [], self._shared[key])
            _check_overlaps(made)
        except ValueError as error:
            raise ValueError(f"{plan.file}, loop {plan.name}: {error}") from None
        return made

    def close(self) -> None:
        for connection in self._shared.values():
            connection.close()


def _check_overlaps(link: Link) -> None:
    taken = {place: point for point in link.reads for place in link.places(point)}
    for point in link.writes:
        for place in link.places(point):
            if taken.setdefault(place, point) is not point:
                raise ValueError(f"{point} overlaps {taken[place]}; a tag that is written needs a place of its own")
