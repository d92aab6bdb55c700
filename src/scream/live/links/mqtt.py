"""MQTT, through paho-mqtt. Commands go at QoS 0 and are never retained, so none is queued or replayed."""

import json
import math
import ssl
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from scream.live.links.base import Connection, Late, Link, LinkError, check_plain_is_meant, existing, password
from scream.live.loops import LoopPlan
from scream.live.schema import Mqtt
from scream.live.tags import Point

SETTINGS = ("setpoints", "mode", "quality")  # published when they change, so the last one holds
FRESH_PERIODS = 2.0
KEEP_ALIVE = 5  # seconds


class Message(NamedTuple):
    payload: bytes
    arrived: float  # -inf if it was retained, since its age is then unknown


class Broker(Connection):
    def __init__(self, spec: Mqtt, folder: Path) -> None:
        encrypted = spec.tls or spec.ca_certificate is not None or spec.certificate is not None
        self._spec, self._port = spec, spec.port or (8883 if encrypted else 1883)
        if "@" in spec.host:
            raise ValueError("[mqtt] host must hold no name or password; use username, and password_env")
        super().__init__(f"{spec.host}:{self._port}")
        if not encrypted:
            check_plain_is_meant(spec.host, spec, "set tls = true")
        self._password, self._context = password(spec, folder), _context(spec, folder) if encrypted else None
        self.topics: set[str] = set()
        self.drives = False
        self.latest: dict[str, Message] = {}
        self.client: Any = None

    def _open(self) -> None:
        """Each connection has a new client, and so nothing left over to send."""
        spec, answered, verdicts = self._spec, threading.Event(), list[Any]()
        self.latest = latest = {}
        self.client = client = paho.Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)

        def on_answer(_client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
            verdicts.append(reason)
            answered.set()

        def on_message(_client: Any, _data: Any, message: paho.MQTTMessage) -> None:
            latest[message.topic] = Message(bytes(message.payload), -math.inf if message.retain else time.monotonic())

        client.on_connect = client.on_disconnect = on_answer
        client.on_message, client.connect_timeout = on_message, spec.timeout
        if spec.username is not None:
            client.username_pw_set(spec.username, self._password)
        if self._context is not None:
            client.tls_set_context(self._context)
        if status := self.drives and spec.status_topic:
            client.will_set(status, "offline", retain=True)
        try:
            client.connect(spec.host, self._port, KEEP_ALIVE)
        except ssl.SSLCertVerificationError as error:
            trusted = spec.ca_certificate or "not given"
            raise LinkError(
                f"the certificate of {self.endpoint} is not trusted ({error.verify_message}); check [mqtt] host, and "
                f"ca_certificate, which is {trusted}"
            ) from None
        except (OSError, ValueError) as error:
            raise LinkError(f"cannot connect to {self.endpoint} ({error}); check [mqtt] host, port and tls") from None
        client.loop_start()
        if not answered.wait(spec.timeout) or verdicts[0].is_failure:
            self._shut()
            raise LinkError(
                f"{self.endpoint} refuses the connection ({verdicts[0] if verdicts else 'no answer'}); check [mqtt] "
                "username, the password, tls and certificate"
            )
        client.subscribe([(topic, 0) for topic in sorted(self.topics)])
        if status:
            client.publish(status, "online", retain=True)

    def _shut(self) -> None:
        if self.drives and self._spec.status_topic:
            self.client.publish(self._spec.status_topic, "offline", retain=True)
        self.client.disconnect()
        self.client.loop_stop()


def _context(spec: Mqtt, folder: Path) -> ssl.SSLContext:
    key = "ca_certificate"
    try:
        trusted = None if spec.ca_certificate is None else existing(folder, key, spec.ca_certificate)
        context, key = ssl.create_default_context(cafile=trusted), "certificate"
        if spec.certificate is not None:
            secret = existing(folder, "private_key", spec.private_key or spec.certificate)
            context.load_cert_chain(existing(folder, key, spec.certificate), secret, password="")
    except ssl.SSLError:
        mate = ", or private_key is not its key, without a password" * (key == "certificate")
        raise ValueError(f"[mqtt] {key}: {getattr(spec, key)} is not a certificate in PEM{mate}") from None
    return context


def shared_by(spec: Mqtt) -> object:
    return spec.model_dump_json()


class MqttLink(Link):
    def __init__(self, plan: LoopPlan, writes: Sequence[Point], broker: Broker) -> None:
        super().__init__(plan.reads, writes)
        self._broker, self.station, self.endpoint = broker, broker, broker.endpoint
        for point in (*self.reads, *self.writes):
            if not point.tag.topic or {"+", "#"} & set(point.tag.topic):
                raise ValueError(f"{point}: expected one topic, with no + or #")
            if point in self.writes and point.tag.topic in {each.tag.topic for each in self.reads}:
                raise ValueError(f"{point}: the loop also reads that topic; give commands a topic of their own")
            if point.tag.field is None and [each.tag.topic for each in self.writes].count(point.tag.topic) > 1:
                raise ValueError(f"{point} shares its topic with another tag; give each a field")
        fresh = FRESH_PERIODS * plan.period
        self.ages = [point.tag.max_age or (math.inf if point.role in SETTINGS else fresh) for point in self.reads]
        self._patience = plan.connection.timeout + max(age for age in self.ages if age < math.inf)
        broker.topics |= {str(point.tag.topic) for point in self.reads}
        broker.drives |= bool(writes)

    def check(self) -> list[float]:
        self.read([])
        until = time.monotonic() + self._patience
        for point in self.reads:
            while (message := self._broker.latest.get(str(point.tag.topic))) is None:
                if time.monotonic() > until:
                    raise ValueError(
                        f"{point}: nothing came from {self.endpoint} in {self._patience:.3g} s; check the topic, and "
                        "that this user may read it"
                    )
                time.sleep(0.01)
            try:
                _number(point, message.payload)
            except ValueError:
                raise ValueError(
                    f"{point}: the message is {message.payload.decode(errors='replace')[:80]!r}; expected a number, or "
                    "JSON with one under field"
                ) from None
        return self.read([self])[0]

    def read(self, links: Sequence[Self]) -> list[list[float]]:
        with self._broker.turn():
            if not self._broker.client.is_connected():
                raise LinkError(f"the connection to {self.endpoint} was lost")
            latest, now = self._broker.latest.copy(), time.monotonic()
        return [
            [_fresh(point, latest, now - age) for point, age in zip(link.reads, link.ages, strict=True)]
            for link in links
        ]

    def write(self, commands: Mapping[Self, Sequence[float]], deadline: float) -> dict[Self, LinkError]:
        failures: dict[Self, LinkError] = {}
        with self._broker.turn(may_open=False):
            for link, values in commands.items():
                for topic, content in _messages(link.writes, values).items():
                    if time.monotonic() > deadline:
                        failures[link] = Late()
                    elif self._broker.client.publish(topic, json.dumps(content)).rc:
                        raise LinkError(f"the connection to {self.endpoint} was lost")
        return failures


def _messages(points: Sequence[Point], values: Sequence[float]) -> dict[str, Any]:
    """By topic, with the heartbeat's last."""
    messages: dict[str, Any] = {}
    for point, value in zip(points, values, strict=True):
        *path, last = [str(point.tag.topic), *_keys(point)]
        within = messages
        for key in path:
            within = within.setdefault(key, {})
        within[last] = bool(value) if point.tag.type == "bool" else value
    beat = str(points[-1].tag.topic)
    messages[beat] = messages.pop(beat)
    return messages


def _fresh(point: Point, latest: Mapping[str, Message], oldest: float) -> float:
    message = latest.get(str(point.tag.topic))
    try:
        return _number(point, message.payload) if message is not None and message.arrived >= oldest else math.nan
    except ValueError:
        return math.nan


def _keys(point: Point) -> list[str]:
    return point.tag.field.split(".") if point.tag.field else []


def _number(point: Point, payload: bytes) -> float:
    """JSON's null is a missing value."""
    try:
        content = json.loads(payload)
        for key in _keys(point):
            content = content[int(key) if isinstance(content, list) else key]
        return math.nan if content is None else float(content)
    except (LookupError, TypeError, OverflowError, RecursionError):
        raise ValueError from None
