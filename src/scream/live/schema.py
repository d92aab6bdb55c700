"""What a loop file may say. docs/cli.md describes each key."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from scream.files.sections import Positive, Section

VERSION = 1
MOST_LOOPS = 500
MODBUS_TABLES = ("input_register", "holding_register", "coil", "discrete_input")
PROTOCOLS = ("modbus", "opcua", "mqtt", "python")

Address = Annotated[int, Field(ge=0, le=65535)]
Port = Annotated[int, Field(ge=1, le=65535)]
Order = Literal["big", "little"]
Mode = Literal["manual", "auto", "cascade"]


def _not_zero(value: float) -> float:
    if value == 0:
        raise ValueError("expected a number other than 0")
    return value


class Tag(Section):
    """One value in the PLC. It stands for `offset + scale * raw` in the plant's units."""

    input_register: Address | None = None
    holding_register: Address | None = None
    coil: Address | None = None
    discrete_input: Address | None = None
    node: str | None = None
    topic: str | None = None
    field: str | None = None
    name: str | None = None
    type: Literal["bool", "int16", "uint16", "int32", "uint32", "float32", "float64"] | None = None
    word_order: Order | None = None
    byte_order: Order | None = None
    bit: Annotated[int, Field(ge=0, le=31)] | None = None
    scale: Annotated[float, AfterValidator(_not_zero)] = 1.0
    offset: float = 0.0
    max_age: Positive | None = None


class Tags(Section):
    readings: list[Tag]
    applied: list[Tag]
    actions: list[Tag] = Field(default_factory=list)
    heartbeat: Tag | None = None
    setpoints: list[Tag] = Field(default_factory=list)
    disturbances: list[Tag] = Field(default_factory=list)
    quality: list[Tag] = Field(default_factory=list)
    mode: Tag | None = None
    alive: Tag | None = None


class Modes(Section):
    """The mode tag's values, and the modes in which the PLC takes the runner's action."""

    manual: int = 0
    auto: int = 1
    cascade: int = 2
    drive_in: list[Literal["auto", "cascade"]] = Field(default=["cascade"], min_length=1)


class Modbus(Section):
    host: str | None = None
    port: Port = 502
    serial: str | None = None
    baudrate: Annotated[int, Field(gt=0)] = 19200
    parity: Literal["none", "even", "odd"] = "even"
    stopbits: Literal[1, 2] = 1
    unit: Annotated[int, Field(ge=0, le=255)] = 1
    word_order: Order = "big"
    byte_order: Order = "big"
    timeout: Positive = 1.0


class Secured(Section):
    """A password is never in the file itself, which gets copied, shown and put under version control."""

    username: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    certificate: str | None = None
    private_key: str | None = None
    insecure: bool = False
    timeout: Positive = 2.0


class OpcUa(Secured):
    url: str
    server_certificate: str | None = None
    policy: Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"] = "Basic256Sha256"


class Mqtt(Secured):
    host: str
    port: Port | None = None
    tls: bool = False
    ca_certificate: str | None = None
    status_topic: str | None = None


class Python(Section):
    link: str
    options: dict[str, Any] = Field(default_factory=dict)


class LoopSection(Section):
    scenario: str | None = None
    checkpoint: str | None = None
    record: str | None = None
    period: Annotated[float, Field(ge=0.001)] | None = None
    block: Annotated[int, Field(ge=50)] = 400
    checkpoint_every: Positive = 300.0
    disk_limit: Annotated[float, Field(ge=0.01)] = 1000.0
    modbus: Modbus | None = None
    opcua: OpcUa | None = None
    mqtt: Mqtt | None = None
    python: Python | None = None
    modes: Modes = Modes()
    tags: Tags | None = None


class LoopFile(LoopSection):
    """With `loops`, the keys at the top are what each loop has unless it says otherwise."""

    version: int = VERSION
    loops: dict[str, LoopSection] = Field(default_factory=dict)
