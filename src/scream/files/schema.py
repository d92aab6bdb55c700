"""What a scenario file may say. docs/formats.md describes each key."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from scream._printable import printable
from scream.files.actuators import ActuatorSection
from scream.files.reading import Columns, TimeUnit
from scream.files.sections import Positive, Section, Step
from scream.files.signal_schema import (
    DisturbanceSection,
    ForecastOfDisturbance,
    Recording,
    SignalSection,
    TargetSection,
)

VERSION = 3

Text = Annotated[str, AfterValidator(printable)]


def _budget(value: Any) -> Any:
    if value is not False and not (type(value) in (int, float) and 0 < value <= 1e6):
        raise ValueError("expected a share above 0, such as 0.25, or false for no budget")
    return value


def _written_out(value: Any) -> Any:
    return {"values": value} if isinstance(value, list) else value


class DynamicsSection(Section):
    """One of four forms: matrices, a transfer function, an impulse response, or a Python function."""

    file: str | None = None
    A: Any = None
    B: Any = None
    E: Any = None
    C: Any = None
    D: Any = None
    numerator: Any = None
    denominator: Any = None
    dead_time: Any = None
    impulse_response: Annotated[Recording | None, BeforeValidator(_written_out)] = None
    delay: int | None = None
    function: str | None = None
    sensors: str | None = None
    parameters: dict[str, Any] | None = None
    substeps: int | None = None


class PlantSection(DynamicsSection):
    unknown: bool = False
    time: Literal["discrete", "continuous"] | None = None
    dt: Positive | None = None
    time_unit: TimeUnit | None = None
    x_op: Any = 0.0
    u_op: Any = 0.0
    y_op: Any = None
    disturbance_covariance: Any = None
    sensor_covariance: Any = None
    sensor_min: Any = None
    sensor_max: Any = None
    sensor_wrap: Any = None
    states: list[Text] | None = None
    inputs: list[Text] | None = None
    outputs: list[Text] | None = None
    disturbances: list[Text] | None = None


class OtherPlantSection(DynamicsSection):
    """Where a plant differs from the model."""

    gain: Any = 1.0


class DoubtSection(Section):
    gain: Any = 1.0
    delay: Any = 0
    resonance: Any = 1.0


class WeightsSection(Section):
    Q: Any = None
    Qy: Any = None
    R: Any = None
    N: Any = None


class CostSection(WeightsSection):
    moves: Any = None


class ChangeSection(Section):
    """The keys of the true plant and of the cost that take new values."""

    at: Step
    over: Annotated[int, Field(ge=1)] = 1
    plant: OtherPlantSection | None = None
    cost: WeightsSection | None = None


class ControllerSection(Section):
    K: Any = None
    u_min: Any = None
    u_max: Any = None
    du_max: Any = None
    x_min: Any = None
    x_max: Any = None
    violation_cost: Any = None
    y_min: Any = None
    y_max: Any = None
    y_violation_cost: Any = None
    lookahead: Step = 0
    horizon: Annotated[int, Field(ge=1)] | None = None
    iterations: Annotated[int, Field(ge=1)] | None = None
    learn_plant: bool | None = None
    probing: Annotated[float, Field(ge=0, le=1)] | None = None
    phase_margin: Annotated[float, Field(gt=0, le=180)] | None = None
    peak_sensitivity: Annotated[float, Field(ge=1, allow_inf_nan=False)] | None = None
    budget: Annotated[Any, AfterValidator(_budget)] = None


class BaseSection(Section):
    """A PID's keys, or a linear controller's."""

    kp: Any = None
    ki: Any = None
    kd: Any = None
    filter: Any = None
    outputs: Columns = None
    A: Any = None
    B: Any = None
    C: Any = None
    D: Any = None


class PreviewSection(Section):
    disturbance: ForecastOfDisturbance | None = None
    reference: TargetSection | None = None
    price: TargetSection | None = None
    x_min: TargetSection | None = None
    y_min: TargetSection | None = None
    x_max: TargetSection | None = None
    y_max: TargetSection | None = None


class NoiseSection(Section):
    std: Any


class ScenarioFile(Section):
    version: int = VERSION
    title: Text | None = None
    credit: Text | None = None
    seed: Step = 0
    plant: PlantSection
    cost: CostSection
    disturbance: DisturbanceSection | None = None
    controller: ControllerSection = ControllerSection()
    actuators: dict[str, ActuatorSection] = Field(default_factory=dict)
    true_actuators: dict[str, ActuatorSection] = Field(default_factory=dict)
    base: BaseSection | None = None
    doubt: DoubtSection | None = None
    possible_plants: list[OtherPlantSection] = Field(default_factory=list)
    true_plant: OtherPlantSection | None = None
    change: Annotated[list[ChangeSection], Field(max_length=1000)] = Field(default_factory=list)
    sensor_noise: NoiseSection | None = None
    reference: TargetSection | None = None
    forecast: SignalSection | None = None
    preview: PreviewSection = PreviewSection()
