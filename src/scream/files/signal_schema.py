"""What a scenario may say of a signal."""

from typing import Annotated, Any, Literal

from pydantic import Field

from scream._checks import MAX_ROWS
from scream.files.reading import Columns, Reading
from scream.files.sections import Positive, Section, Step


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


class Recording(Reading):
    """Rows of numbers, from a file or written out."""

    file: str | None = None
    columns: Columns = None
    values: Any = None
    scale: Any = 1.0


class SignalSection(Recording):
    repeat: bool = False
    offset: Any = 0.0
    generate: list[Generated] = Field(default_factory=list)


class DisturbanceSection(SignalSection):
    steps: Annotated[int, Field(ge=1, le=MAX_ROWS)] | None = None


class ForecastOfDisturbance(SignalSection):
    truth: float = 0.0


class TargetSection(SignalSection):
    """A reference, a price or a limit, which may be given for some `entries` alone."""

    entries: Columns = None
