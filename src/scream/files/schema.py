"""What a scenario file may say. docs/formats.md describes each key."""

from typing import Any, Literal

from scream.files.reading import TimeUnit
from scream.files.sections import Positive, Section, Step
from scream.files.signal_schema import DisturbanceSection, SignalSection

VERSION = 1


class TruePlantSection(Section):
    file: str | None = None
    A: Any = None
    B: Any = None
    E: Any = None
    C: Any = None
    delay: int | None = None


class PlantSection(TruePlantSection):
    time: Literal["discrete", "continuous"]
    dt: Positive | None = None
    time_unit: TimeUnit | None = None
    x_op: Any = 0.0
    u_op: Any = 0.0
    y_op: Any = None
    disturbance_covariance: Any = None
    sensor_covariance: Any = None
    states: list[str] | None = None
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    disturbances: list[str] | None = None


class WorldSection(TruePlantSection):
    gain: Any = 1.0


class CostSection(Section):
    Q: Any
    R: Any
    N: Any = None


class ControllerSection(Section):
    K: Any = None
    u_min: Any = None
    u_max: Any = None
    du_max: Any = None


class NoiseSection(Section):
    std: Any


class ScenarioFile(Section):
    version: int = VERSION
    title: str | None = None
    credit: str | None = None
    seed: Step = 0
    plant: PlantSection
    cost: CostSection
    disturbance: DisturbanceSection
    controller: ControllerSection = ControllerSection()
    true_plant: WorldSection | None = None
    sensor_noise: NoiseSection | None = None
    reference: SignalSection | None = None
    forecast: SignalSection | None = None
