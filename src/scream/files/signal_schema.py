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


class SignalSection(Reading):
    file: str | None = None
    columns: Columns = None
    scale: Any = 1.0
    offset: Any = 0.0
    generate: list[Generated] = Field(default_factory=list)


class DisturbanceSection(SignalSection):
    steps: Annotated[int, Field(ge=1, le=MAX_ROWS)] | None = None
