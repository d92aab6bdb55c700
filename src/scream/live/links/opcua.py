"""OPC UA, through asyncua."""

import asyncio
import concurrent.futures
import contextlib
import math
import threading
import time
from collections.abc import Coroutine, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from asyncua import ua
from asyncua.client.client import Client
from asyncua.crypto import security_policies, uacrypto
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.uaerrors import UaError
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from scream.live.links.base import Connection, Late, Link, LinkError, check_plain_is_meant, existing, parted, password
from scream.live.loops import LoopPlan
from scream.live.schema import OpcUa
from scream.live.tags import WRITTEN, Point

T = TypeVar("T")
TYPES = {
    "Boolean": "bool",
    "Int16": "int16",
    "UInt16": "uint16",
    "Int32": "int32",
    "UInt32": "uint32",
    "Float": "float32",
    "Double": "float64",
}
_FILES = ("certificate", "private_key", "server_certificate")
_WRITABLE = 2  # the bit of UserAccessLevel


class Session(Connection):
    """asyncua runs in a thread of its own. Its own reconnection stays off, since that would hold requests back."""

    def __init__(self, spec: OpcUa, folder: Path) -> None:
        url = urlsplit(spec.url)
        if "@" in spec.url:
            raise ValueError("[opcua] url must hold no name or password; use username, and password_env")
        if url.scheme != "opc.tcp" or not url.hostname or not url.port:
            raise ValueError(f'[opcua] url = "{spec.url}": expected the like of "opc.tcp://plc:4840"')
        super().__init__(spec.url)
        self._spec, self._password = spec, password(spec, folder)
        self._files = {key: existing(folder, key, name) for key in _FILES if (name := getattr(spec, key)) is not None}
        if not self._files:
            check_plain_is_meant(url.hostname, spec, f"give {', '.join(_FILES)}")
        elif absent := [key for key in _FILES if key not in self._files]:
            raise ValueError(f"[opcua] {absent[0]} is missing: an encrypted link needs {', '.join(_FILES)}")
        self._uri = asyncio.run(self._check_files())
        self._events = asyncio.new_event_loop()
        threading.Thread(target=self._events.run_forever, name=spec.url, daemon=True).start()
        self.client: Any = None

    async def _check_files(self) -> str | None:
        """Returns the application's name in our certificate, which servers hold against the one that we give."""
        loaded: dict[str, Any] = {}
        for key, path in self._files.items():
            load = uacrypto.load_private_key if key == "private_key" else uacrypto.load_certificate
            try:
                loaded[key] = await load(path)
            except (ValueError, TypeError):
                kind = "private key without a password" if key == "private_key" else "certificate"
                raise ValueError(f"[opcua] {key}: {path} is not a {kind}, as .pem or .der") from None
            if key != "private_key" and loaded[key].not_valid_after_utc < datetime.now(UTC):
                raise ValueError(f"[opcua] {key}: {path} expired on {loaded[key].not_valid_after_utc:%Y-%m-%d}")
        if not loaded:
            return None
        if loaded["certificate"].public_key() != loaded["private_key"].public_key():
            raise ValueError(f"[opcua] private_key: {self._files['private_key']} is not the certificate's key")
        with contextlib.suppress(x509.ExtensionNotFound, IndexError):
            names = loaded["certificate"].extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            return str(names.get_values_for_type(x509.UniformResourceIdentifier)[0])
        raise ValueError(f"[opcua] certificate: {self._files['certificate']} needs a URI as its subjectAltName")

    def call(self, work: Coroutine[Any, Any, T], patience: float = 1.0) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._events)
        try:
            return future.result(patience * self._spec.timeout)
        except LinkError:
            raise
        except (UaError, OSError, concurrent.futures.CancelledError) as error:
            future.cancel()
            raise LinkError(f"{self.endpoint}: {self._explained(error)}") from None

    def _explained(self, error: BaseException) -> str:
        name = type(error).__name__
        if "UserAccess" in name or "Identity" in name:
            return f"the server refuses the user ({name}); check username and the password"
        if "Certificate" in name or "Security" in name:
            return f"the server refuses the certificate {self._files.get('certificate', '')} ({name}); trust it there"
        return f"{str(error) or 'no answer'}; check [opcua] url"

    def _open(self) -> None:
        self.call(self._connect(), patience=5.0)

    async def _connect(self) -> None:
        spec = self._spec
        self.client = client = Client(spec.url, timeout=spec.timeout, watchdog_intervall=10.0)
        client.name = client.description = "scream live"
        client.session_timeout = 30_000  # a PLC has few sessions, and a killed runner's must not linger
        if spec.username is not None:
            client.set_user(spec.username)
        if self._password is not None:
            client.set_password(self._password)
        policy = getattr(security_policies, f"SecurityPolicy{spec.policy if self._files else 'None'}")
        offered = await client.connect_and_get_server_endpoints()
        mode = ua.MessageSecurityMode.SignAndEncrypt if self._files else ua.MessageSecurityMode.None_
        fitting = [each for each in offered if (each.SecurityPolicyUri, each.SecurityMode) == (policy.URI, mode)]
        if not fitting:
            policies = ", ".join(sorted({str(each.SecurityPolicyUri).rpartition("#")[2] for each in offered}))
            raise LinkError(f"{spec.url} offers only {policies}; set [opcua] policy, {', '.join(_FILES)} to suit")
        if self._files:
            ours, key, theirs = self._files.values()
            expected = (await uacrypto.load_certificate(theirs)).public_bytes(Encoding.DER)
            if not (fitting[0].ServerCertificate or b"").startswith(expected):
                raise LinkError(f"{spec.url} has another certificate than server_certificate, {theirs}")
            client.application_uri = str(self._uri)
            await client.set_security(policy, ours, key, server_certificate=str(theirs))
        await client.connect()

    def _shut(self) -> None:
        with contextlib.suppress(LinkError):
            self.call(self._disconnect())

    async def _disconnect(self) -> None:
        client = self.client
        try:
            await asyncio.wait_for(client.disconnect(), 0.2)
        finally:
            client.disconnect_socket()

    def close(self) -> None:
        super().close()
        self._events.call_soon_threadsafe(self._events.stop)


def shared_by(spec: OpcUa) -> object:
    return spec.model_dump_json()


class OpcUaLink(Link):
    def __init__(self, plan: LoopPlan, writes: Sequence[Point], session: Session) -> None:
        super().__init__(plan.reads, writes)
        self._session = self.station = session
        self.endpoint, self.types = session.endpoint, list[ua.VariantType]()
        self.nodes = [_node(point) for point in (*self.reads, *self.writes)]

    def check(self) -> list[float]:
        with self._session.turn():
            found = self._attributes(self.nodes, AttributeIds.Value)
            access = self._attributes(self.nodes, AttributeIds.UserAccessLevel)
            declared = self._attributes(self.nodes, AttributeIds.DataType)
        self.types = []
        for i, point in enumerate((*self.reads, *self.writes)):
            if not declared[i].StatusCode.is_good():
                raise ValueError(f"{point}: {self.endpoint} has no such variable ({declared[i].StatusCode.name})")
            kind = _type(found[i], declared[i].Value.Value)
            is_number = 1 <= kind.value <= ua.VariantType.Double.value and not isinstance(_content(found[i]), list)
            if not is_number or point.tag.type not in (None, TYPES.get(kind.name)):
                raise ValueError(f"{point} holds a {kind.name}; expected one {point.tag.type or 'number'}")
            if point.role in WRITTEN:
                if kind.name not in TYPES:
                    raise ValueError(f"{point} holds a {kind.name}; expected one of {', '.join(TYPES)}")
                if not access[i].Value.Value & _WRITABLE:
                    raise ValueError(f"{point} is read-only for this user; allow writing it on the server")
                self.types.append(kind)
                typed = point.tag.model_copy(update={"type": TYPES[kind.name]})
                self.writes[i - len(self.reads)] = point._replace(tag=typed)
        return [_value(point, each) for point, each in zip(self.reads, found, strict=False)]

    def read(self, links: Sequence[Self]) -> list[list[float]]:
        nodes = [node for link in links for node in link.nodes[: len(link.reads)]]
        with self._session.turn():
            found = self._attributes(nodes, AttributeIds.Value)
        return parted([*map(_value, (point for link in links for point in link.reads), found)], links)

    def write(self, commands: Mapping[Self, Sequence[float]], deadline: float) -> dict[Self, LinkError]:
        with self._session.turn(may_open=False):
            return self._session.call(self._write(commands, deadline))

    async def _write(self, commands: Mapping[Self, Sequence[float]], deadline: float) -> dict[Self, LinkError]:
        """A server may take a request's values in any order, and refuse some, so heartbeats have their own."""
        failures: dict[Self, LinkError] = {}
        for part in (slice(-1), slice(-1, None)):
            tags = [(link, i) for link in commands if link not in failures for i in range(len(link.writes))[part]]
            if not tags or time.monotonic() > deadline:
                return dict.fromkeys(commands, Late()) | failures
            nodes = [link.nodes[len(link.reads) + i] for link, i in tags]
            data = [_bare(commands[link][i], link.types[i]) for link, i in tags]
            statuses = await self._session.client.uaclient.write_attributes(nodes, data)
            for (link, i), status in zip(tags, statuses, strict=True):
                if not status.is_good():
                    failures[link] = LinkError(f"{link.writes[i]}: {self.endpoint} answers: {status.name}")
        return failures

    def _attributes(self, nodes: list[ua.NodeId], attribute: AttributeIds) -> list[Any]:
        """With their status codes, which `read_values` would drop."""
        return list(self._session.call(self._session.client.uaclient.read_attributes(nodes, attribute)))


def _node(point: Point) -> ua.NodeId:
    try:
        return ua.NodeId.from_string(str(point.tag.node))
    except UaError:
        raise ValueError(f'{point} is not a node\'s id; expected the like of "ns=2;s=Boiler.Temperature"') from None


def _bare(value: float, kind: ua.VariantType) -> ua.DataValue:
    """With no time stamp, which many servers refuse."""
    return ua.DataValue(ua.Variant({"Boolean": bool, "Float": float, "Double": float}.get(kind.name, int)(value), kind))


def _content(found: Any) -> Any:
    return None if found.Value is None else found.Value.Value


def _type(found: Any, declared: Any) -> ua.VariantType:
    """The value's own type, or the declared one while there is no value. An enumeration is an Int32."""
    if _content(found) is not None:
        return ua.VariantType(found.Value.VariantType.value)
    is_built_in = declared.NamespaceIndex == 0 and declared.Identifier in range(1, 23)
    return ua.VariantType(declared.Identifier) if is_built_in else ua.VariantType.Int32


def _value(point: Point, found: Any) -> float:
    if not found.StatusCode.is_good() or not isinstance(_content(found), int | float):
        return math.nan
    if point.tag.max_age is not None and found.SourceTimestamp is not None:
        age = (datetime.now(UTC) - found.SourceTimestamp).total_seconds()
        return math.nan if age > point.tag.max_age else float(_content(found))
    return float(_content(found))
