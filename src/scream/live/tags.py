"""A loop's tags: what each is for, and the conversion between its raw value and the plant's units."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scream.live.schema import MODBUS_TABLES, Tag, Tags

ADDRESS_KEYS = {"modbus": MODBUS_TABLES, "opcua": ("node",), "mqtt": ("topic",), "python": ("name",)}
_OWN_KEYS = {"modbus": ("word_order", "byte_order"), "opcua": ("max_age",), "mqtt": ("field", "max_age"), "python": ()}
READ = ("readings", "applied", "setpoints", "disturbances", "quality", "mode", "alive")
WRITTEN = ("actions", "heartbeat")  # in this order: a heartbeat vouches for the actions before it
_RANGES = {"bool": (0, 1)} | {
    kind: (int(np.iinfo(kind).min), int(np.iinfo(kind).max)) for kind in ("int16", "uint16", "int32", "uint32")
}


class Point(NamedTuple):
    """A tag, with its place in the file."""

    role: str
    key: str  # such as tags.readings.1
    tag: Tag

    @property
    def address(self) -> str:
        keys = (*MODBUS_TABLES, "node", "topic", "field", "name")
        return ", ".join(f"{key} {value}" for key in keys if (value := getattr(self.tag, key)) is not None)

    def __str__(self) -> str:
        return f"{self.key} ({self.address})"


def points(tags: Tags, roles: tuple[str, ...]) -> list[Point]:
    def each() -> Iterator[Point]:
        for role in roles:
            given = getattr(tags, role)
            if isinstance(given, list):
                yield from (Point(role, f"tags.{role}.{i}", tag) for i, tag in enumerate(given, 1))
            elif given is not None:
                yield Point(role, f"tags.{role}", given)

    return list(each())


def check_keys(point: Point, protocol: str) -> None:
    given, addresses = point.tag.model_fields_set, ADDRESS_KEYS[protocol]
    if foreign := given - {*addresses, *_OWN_KEYS[protocol], "type", "bit", "scale", "offset"}:
        raise ValueError(f"{point.key} has {min(foreign)}, which means nothing to [{protocol}]; remove it")
    if len(given & set(addresses)) != 1:
        raise ValueError(f"{point.key} needs exactly one address: {' or '.join(addresses)}")
    if point.tag.bit is not None and (point.role in WRITTEN or point.tag.type in ("float32", "float64")):
        raise ValueError(
            f"{point}: a bit can only be read, and from a whole number; give the tag an address of its own"
        )


def value_of(tag: Tag, raw: float) -> float:
    """NaN, for a missing value, if it is not a number that a sensor could give."""
    if not abs(raw) < 1e30:
        return math.nan
    return tag.offset + tag.scale * (raw if tag.bit is None else int(raw) >> tag.bit & 1)


def raw_of(tag: Tag, value: float, lowest: float, highest: float) -> float:
    """The nearest raw value that the tag's type has. Rounding never takes it past the limits."""
    raw = (min(max(value, lowest), highest) - tag.offset) / tag.scale
    whole = tag.type in _RANGES
    nearest = round(raw) if whole else float(np.float32(raw)) if tag.type == "float32" else raw
    # A bound that the type has, such as 100 at a scale of 0.1, must not be lost to the round-off of the scaling.
    slack = 1e-9 * abs(tag.scale) * whole
    if lowest - slack <= (got := tag.offset + tag.scale * nearest) <= highest + slack:
        return nearest
    inward = 1 if (got < lowest) == (tag.scale > 0) else -1
    if tag.type == "float32":
        return float(np.nextafter(np.float32(nearest), np.float32(inward * math.inf)))
    return nearest + inward if whole else math.nextafter(nearest, inward * math.inf)


def check_room(point: Point, lowest: float, highest: float) -> None:
    """Refuses an action's tag whose type cannot hold its range."""
    least, most = _RANGES.get(point.tag.type or "", (-math.inf, math.inf))
    for bound in (lowest, highest):
        raw = raw_of(point.tag, bound, lowest, highest)
        if not least <= raw <= most:
            raise ValueError(
                f"{point}: the limit {bound:g} is {raw:g} after scaling, and a {point.tag.type} holds {least} to "
                f"{most}; change its type or its scale"
            )
