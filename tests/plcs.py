"""A PLC for the tests, which shares no code with the package, and real servers in front of it. All are on 127.0.0.1."""

import asyncio
import contextlib
import datetime
import ipaddress
import itertools
import json
import math
import os
import shutil
import socket
import socketserver
import struct
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from scream.live.crews import Crew

SCENARIO = """
[plant]
time = "discrete"
dt = 0.02
time_unit = "s"
numerator = [0.02]
denominator = [1, -0.95]
delay = 2
u_op = 40
y_op = 45
inputs = ["valve"]
outputs = ["heat"]
[cost]
Qy = 1
moves = 0.001
[controller]
u_min = 0
u_max = 100
du_max = 10
[base]
kp = 5
ki = 7.5
"""
MANUAL, AUTO, CASCADE = range(3)


class Process:
    """A heater under PI. The command replaces the PI's action in cascade, while the heartbeat changes."""

    def __init__(self, load=lambda t: 0.1 * math.sin(0.15 * t), stiction=0.0):
        self.load, self.stiction, self.mode, self.setpoint, self.bad = load, stiction, CASCADE, 45.0, False
        self.heat, self.pipe, self.integral, self.valve, self.stem = 45.0, [40.0] * 3, 40.0, 40.0, 40.0
        self.command, self.beat, self.seen, self.quiet = 0.0, 0, 0, 99
        self.errors, self.applied, self.stems, self.remote, self.written = [], [], [], [], []

    def write(self, name, value):
        setattr(self, name, value)
        self.written.append((name, value))

    def scan(self, _=None):
        self.quiet, self.seen = (self.quiet + 1) * (self.beat == self.seen), self.beat
        error, remote = self.setpoint - self.heat, self.mode == CASCADE and self.quiet < 3
        own = 5 * error + self.integral
        self.valve = self.command if remote else self.valve if self.mode == MANUAL else min(max(own, 0), 100)
        self.integral += 0.15 * error + self.valve - own
        self.stem = self.valve if abs(self.valve - self.stem) > self.stiction else self.stem
        self.pipe = [*self.pipe[1:], self.stem]
        self.heat = 45 + 0.95 * (self.heat - 45) + 0.02 * (self.pipe[0] - 40) + self.load(len(self.errors))
        self.errors.append(self.heat - self.setpoint)
        self.applied.append(self.valve), self.stems.append(self.stem), self.remote.append(remote)

    def cost(self, first, last=None):
        return np.mean(np.square(self.errors[first:last])) + 0.001 * np.mean(np.diff(self.applied[first:last]) ** 2)


class Direct:
    """The process behind the Python interface."""

    process = None
    FILE = """
scenario = "plant.toml"
[python]
link = "plcs:Direct"
[tags]
readings = [{ name = "heat" }]
applied = [{ name = "valve" }]
setpoints = [{ name = "setpoint" }]
mode = { name = "mode" }
actions = [{ name = "command" }]
heartbeat = { name = "beat" }
"""

    def read(self):
        return vars(self.process) | {"heat": None if self.process.bad else self.process.heat}

    def write(self, values):
        for name, value in values.items():
            self.process.write(name, value)


def lock_step(monkeypatch, scan):
    """Replaces the runner's clock by one that calls `scan(loop)` before each step, so that timing decides nothing."""
    ticks = itertools.count(90_000_000_000)

    def paced(self, stop):
        while not stop.is_set():
            scan(self.loops[0])
            yield 0, (tick := next(ticks)), tick * 0.02, math.inf

    monkeypatch.setattr("scream.live.resuming.REALTIME", False)
    monkeypatch.setattr(Crew, "ticks", paced)


def files(loop, scenario=SCENARIO):
    Path("plant.toml").write_text(scenario)
    Path("loop.toml").write_text(loop)


def events(name="loop"):
    return [json.loads(line) for line in Path(f"{name}-events.jsonl").read_text().splitlines()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.0005)


class ModbusPlc(socketserver.ThreadingTCPServer):
    """Speaks the protocol by hand. `tables` holds each table's bytes, by the function that reads it."""

    daemon_threads = allow_reuse_address = True
    FILE = """
scenario = "plant.toml"
[modbus]
host = "127.0.0.1"
port = %d
timeout = 20
[tags]
readings = [{ input_register = 0, type = "float32" }]
applied = [{ input_register = 2, type = "float32" }]
actions = [{ holding_register = 0, type = "float32" }]
heartbeat = { holding_register = 2, type = "uint16" }
"""

    def __init__(self, process):
        super().__init__(("127.0.0.1", 0), _ModbusHandler)
        self.process, self.trouble, self.requests = process, None, []
        self.tables = {1: bytearray(16), 2: bytearray(16), 3: bytearray(64), 4: bytearray(64)}
        self.file = self.FILE % self.server_address[1]
        self.show()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def show(self):
        process = self.process
        self.tables[4][:8] = struct.pack(">ff", math.nan if process.bad else process.heat, process.valve)

    def scan(self, _=None):
        self.process.scan()
        self.show()

    def interrupt(self, on):
        self.trouble = "hang up" if on else None

    def answer(self, request):
        function, address, count = struct.unpack(">BHH", request[:5])
        self.requests.append((function, address, count))
        if self.trouble:
            return bytes([function | 0x80, 6]) if self.trouble == "busy" else None
        table, width = self.tables[{15: 1, 16: 3}.get(function, function)], 1 if function in (1, 2, 15) else 2
        if width * (address + count) > len(table):
            return bytes([function | 0x80, 2])
        if function <= 4:
            data = table[width * address : width * (address + count)]
            data = np.packbits(data, bitorder="little").tobytes() if width == 1 else data
            return bytes([function, len(data)]) + data
        data = np.unpackbits(bytearray(request[6:]), bitorder="little")[:count].tobytes() if width == 1 else request[6:]
        table[width * address : width * (address + count)] = data
        for name, value in zip(("command", "beat"), struct.unpack(">fH", self.tables[3][:6]), strict=True):
            self.process.write(name, value)
        return request[:5]


class _ModbusHandler(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            while len(head := self.rfile.read(7)) == 7:
                if (reply := self.server.answer(self.rfile.read(struct.unpack(">H", head[4:6])[0] - 1))) is None:
                    return
                self.wfile.write(head[:4] + struct.pack(">H", len(reply) + 1) + head[6:] + reply)


def certificate(name):
    """Writes NAME.pem and NAME-key.pem. It signs itself, and is good for 127.0.0.1."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    names = [x509.UniformResourceIdentifier(f"urn:{name}"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    day = datetime.timedelta(1)
    made = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    made = made.add_extension(x509.SubjectAlternativeName(names), critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    Path(f"{name}.pem").write_bytes(made.public_bytes(pem))
    Path(f"{name}-key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


PASSWORD = "correct horse 7"


class OpcUaPlc:
    """asyncua's server, which asks for encryption and a password."""

    FILE = """
scenario = "plant.toml"
[opcua]
url = "opc.tcp://127.0.0.1:%d"
username = "runner"
password_file = "secret.txt"
certificate = "runner.pem"
private_key = "runner-key.pem"
server_certificate = "plc.pem"
timeout = 20
[tags]
readings = [{ node = "ns=2;s=heat" }]
applied = [{ node = "ns=2;s=valve" }]
actions = [{ node = "ns=2;s=command" }]
heartbeat = { node = "ns=2;s=beat" }
"""

    def __init__(self, process):
        self.process, self.port, self.loop = process, free_port(), asyncio.new_event_loop()
        self.file = self.FILE % self.port
        for name in ("plc", "runner"):
            certificate(name)
        Path("secret.txt").write_text(PASSWORD + "\n")
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.run(self._start())

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result(120)

    async def _start(self):
        from asyncua import Server, ua
        from asyncua.common.callback import CallbackType
        from asyncua.crypto.permission_rules import User, UserRole

        class Users:
            def get_user(self, iserver, username=None, password=None, certificate=None):
                return User(role=UserRole.User) if (username, password) == ("runner", PASSWORD) else None

        self.server = server = Server(user_manager=Users())
        await server.init()
        server.set_endpoint(f"opc.tcp://127.0.0.1:{self.port}")
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
        await server.load_certificate("plc.pem")
        await server.load_private_key("plc-key.pem")
        kinds = {"heat": "Double", "valve": "Double", "command": "Float", "beat": "UInt16", "label": "String"}
        self.nodes = {}
        for name, kind in kinds.items():
            start = ua.Variant({"UInt16": 0, "String": ""}.get(kind, 0.0), ua.VariantType[kind])
            self.nodes[name] = await server.nodes.objects.add_variable(ua.NodeId(name, 2), f"2:{name}", start)
            await self.nodes[name].set_writable(name in ("command", "beat"))

        def written(event, _):
            for each in event.request_params.NodesToWrite if event.is_external else ():
                assert each.Value.SourceTimestamp is None
                self.process.write(each.NodeId.Identifier, each.Value.Value.Value)

        server.subscribe_server_callback(CallbackType.PostWrite, written)
        await self._show()
        await server.start()

    async def _show(self):
        from asyncua import ua

        bad = self.process.bad  # with a number that would do harm, if it were believed
        status = ua.StatusCode(ua.StatusCodes.UncertainSensorNotAccurate if bad else ua.StatusCodes.Good)
        shown = {"heat": ua.DataValue(ua.Variant(0.0 if bad else self.process.heat), status)}
        shown["valve"] = ua.DataValue(ua.Variant(float(self.process.valve)))
        for name, value in shown.items():
            await self.server.write_attribute_value(self.nodes[name].nodeid, value)

    def scan(self, _=None):
        self.process.scan()
        self.run(self._show())

    def interrupt(self, on):
        async def hang_up():
            for transport in list(self.server.iserver.asyncio_transports):
                transport.close()

        if on:
            self.run(hang_up())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run(self.server.stop())
        self.loop.call_soon_threadsafe(self.loop.stop)


class MqttPlc:
    """A gateway on a Mosquitto broker, which asks for TLS, a client's certificate and a password."""

    FILE = """
scenario = "plant.toml"
[mqtt]
host = "127.0.0.1"
port = %d
ca_certificate = "plc.pem"
certificate = "runner.pem"
private_key = "runner-key.pem"
username = "runner"
password_file = "secret.txt"
status_topic = "heater/runner"
[tags]
readings = [{ topic = "heater/state", field = "heat.value", max_age = 30 }]
applied = [{ topic = "heater/state", field = "valve", max_age = 30 }]
actions = [{ topic = "heater/command", field = "command" }]
heartbeat = { topic = "heater/command", field = "beat" }
"""

    def __init__(self, process):
        from paho.mqtt.client import CallbackAPIVersion, Client

        self.program = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        if self.program is None:
            pytest.skip("needs Mosquitto")
        self.process, self.port, self.own_port, self.status = process, free_port(), free_port(), []
        self.file, self.idle = self.FILE % self.port, True
        for name in ("plc", "runner"):
            certificate(name)
        Path("secret.txt").write_text(PASSWORD)
        subprocess.run(["mosquitto_passwd", "-b", "-c", "users", "runner", PASSWORD], check=True, capture_output=True)
        Path("broker.conf").write_text(
            "user root\n" * (os.geteuid() == 0)
            + "per_listener_settings true\nset_tcp_nodelay true\n"
            + f"listener {self.own_port} 127.0.0.1\nallow_anonymous true\n"
            + f"listener {self.port} 127.0.0.1\npassword_file users\ncertfile plc.pem\nkeyfile plc-key.pem\n"
            + "cafile runner.pem\nrequire_certificate true\n"
        )
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_message = self._hear
        self._start()
        self.closed = threading.Event()
        threading.Thread(target=self._publish_while_idle, daemon=True).start()

    def _start(self):
        self.broker = subprocess.Popen([self.program, "-c", "broker.conf"], stderr=subprocess.DEVNULL)

        def connected():
            with contextlib.suppress(OSError):
                return not self.client.connect("127.0.0.1", self.own_port)

        until(connected)
        self.client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        subscribed = threading.Event()
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.subscribe([("heater/command", 2), ("heater/runner", 0)])
        self.client.loop_start()
        assert subscribed.wait(60)

    def _hear(self, _client, _data, message):
        if message.topic == "heater/runner":
            self.status.append(message.payload.decode())
            return
        assert message.qos == 0
        for name, value in json.loads(message.payload).items():
            self.process.write(name, value)

    def payload(self):
        process = self.process
        state = {"heat": {"value": None if process.bad else process.heat}, "valve": process.valve}
        return json.dumps(state | {"scan": len(process.errors)}).encode()

    def _publish_while_idle(self):
        while not self.closed.wait(0.05):
            if self.idle:
                self.client.publish("heater/state", self.payload())

    def scan(self, loop):
        """Waits until the runner's command has come, and then until the new state has reached the runner."""
        self.idle, link = False, vars(loop.pilot.link)["_broker"]
        if loop.pilot.row is not None and loop.pilot.row.mode == "drive":
            until(lambda: self.process.beat == loop.pilot.commands or not link.client.is_connected())
        self.process.scan()
        payload = self.payload()
        self.client.publish("heater/state", payload)

        def arrived():
            if not link.client.is_connected() or getattr(link.latest.get("heater/state"), "payload", 0) == payload:
                return True
            if not link.latest:  # it has only just subscribed
                self.client.publish("heater/state", payload)
            return False

        until(arrived)

    def interrupt(self, on):
        if on:
            self._stop()
            self._start()

    def _stop(self):
        self.client.disconnect()
        self.client.loop_stop()
        self.broker.terminate()
        self.broker.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._stop()
