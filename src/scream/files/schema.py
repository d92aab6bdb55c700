"""What a scenario file may say. docs/formats.md describes each key."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from scream._checks import MAX_ROWS

VERSION = 1
Positive = Annotated[float, Field(gt=0)]
Step = Annotated[int, Field(ge=0)]


class Section(BaseModel):
    # Matrices are `Any` here: the constructors that take them check them, and know their shapes.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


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
    time_unit: Literal["us", "ms", "s", "min", "h", "d"] | None = None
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


class Generated(Section):
    kind: Literal["tone", "chirp", "steps", "noise"]
    channel: Annotated[int, Field(ge=1)] | None = None
    amplitude: float = 1.0
    frequency: Positive | None = None
    final_frequency: Positive | None = None
    phase: float = 0.0
    every: Annotated[int, Field(ge=1)] | None = None
    correlation: Annotated[float, Field(gt=-1, lt=1)] = 0.0
    start: Step = 0
    stop: Step | None = None


class SignalSection(Section):
    file: str | None = None
    columns: list[Any] | None = None
    time: Any = None
    scale: Any = 1.0
    offset: Any = 0.0
    interpolate: bool = False
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    generate: list[Generated] = []


class DisturbanceSection(SignalSection):
    steps: Annotated[int, Field(ge=1, le=MAX_ROWS)] | None = None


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


S = TypeVar("S", bound=Section)


def read_toml(path: Path, schema: type[S]) -> S:
    """The file, checked against `schema`."""
    try:
        written = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not valid TOML in UTF-8: {error}") from None
    if isinstance(written.get("version"), int) and written["version"] > VERSION:
        raise ValueError(f"{path} has format version {written['version']}, and this reads up to {VERSION}; upgrade")
    try:
        return schema.model_validate(written)
    except ValidationError as error:
        raise ValueError(f"{path}: " + "; ".join(_describe(each, schema) for each in error.errors()[:5])) from None


def _describe(error: Any, schema: type[Section]) -> str:
    key = ".".join(str(part + 1) if isinstance(part, int) else part for part in error["loc"])
    if error["type"] == "missing":
        return f"{key} is missing, so add it"
    if error["type"] != "extra_forbidden":
        return f"{key} = {error['input']!r:.60}: {error['msg'][0].lower()}{error['msg'][1:]}"
    layout = schema.model_json_schema()
    known = {name for section in (layout, *layout.get("$defs", {}).values()) for name in section["properties"]}
    close = difflib.get_close_matches(error["loc"][-1], known, 1)
    if close == [error["loc"][-1]]:
        return f"unknown key {key}: it belongs in another section"
    return f"unknown key {key}: " + (f"did you mean {close[0]}?" if close else "remove it")
