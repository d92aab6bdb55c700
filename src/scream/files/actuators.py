"""A scenario's [actuators.NAME] tables."""

from scream.files.sections import Section
from scream.files.signals import positions
from scream.models.actuators import Relay, Valve
from scream.models.plant import Plant

_OF_A_RELAY = {"min_on", "min_off", "switch_cost", "max_switches"}


class ActuatorSection(Section):
    """A valve's keys, or a relay's. The classes check their values."""

    dead_band: float | None = None
    stiction: float | None = None
    resolution: float | None = None
    travel_cost: float | None = None
    reversal_cost: float | None = None
    max_travel: float | None = None
    max_reversals: int | None = None
    min_on: float | None = None
    min_off: float | None = None
    switch_cost: float | None = None
    max_switches: int | None = None
    per: float | None = None


def declared(tables: dict[str, ActuatorSection], plant: Plant) -> tuple[Valve | Relay | None, ...] | None:
    """One for each input, from tables that are named after inputs."""
    if not tables:
        return None
    found: list[Valve | Relay | None] = [None] * len(plant.inputs)
    for at, (name, table) in zip(positions("actuators", list(tables), plant.inputs), tables.items(), strict=True):
        given = table.model_dump(exclude_none=True)
        if (own := given.keys() & _OF_A_RELAY) and (others := given.keys() - own - {"per"}):
            raise ValueError(f"{name} has a relay's {min(own)} and a valve's {min(others)}; keep to one kind")
        try:
            found[at] = (Relay if own else Valve)(**given)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return tuple(found)
