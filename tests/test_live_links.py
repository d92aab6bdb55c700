"""Each protocol against a real server: the whole story, the tags' layouts, and what a wrong file is told."""

import contextlib
import math
import os
import select
import signal
import struct
import threading
import time
from pathlib import Path

import numpy as np
import plcs
import pytest
from plcs import ModbusPlc, MqttPlc, OpcUaPlc, Process, files, lock_step

import scream
from scream.live.links.base import Late
from scream.live.links.opening import Connections
from scream.live.loops import read_loops
from scream.live.tags import value_of

STEPS = 500


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@contextlib.contextmanager
def linked(text):
    files(text)
    with contextlib.closing(Connections()) as connections:
        yield connections.link(read_loops("loop.toml")[0], drive=True)


def refusals(cli, plc, cases):
    """Each edit of a sound file is refused with these words, and nothing is written."""
    for old, new, words in cases:
        assert old in plc.file
        files(plc.file.replace(old, new))
        status, out, errors = cli("live", "loop.toml", "--drive", "--steps", 30, "--no-page")
        assert status == 2, new
        assert all(word in errors.rpartition("Error: ")[2] for word in words), errors
        assert "hunter2" not in out + errors
    assert plc.process.written == []


@pytest.mark.parametrize("kind", [ModbusPlc, OpcUaPlc, MqttPlc])
def test_watch_then_drive_then_faults_then_sigterm(kind, cli, monkeypatch, caplog):
    process, said = Process(), []
    with kind(process) as plc:
        files(plc.file)

        def live(*options, each=lambda step: None):
            first, plc.idle = len(process.errors), True
            lock_step(monkeypatch, lambda loop: (plc.scan(loop), each(len(process.errors) - first)))
            status, *output = cli("live", "loop.toml", "--no-page", *options)
            said.extend(output)
            assert status == 0, output
            return first

        own = process.cost(live("--steps", STEPS) + 200)
        assert process.written == []
        assert scream.load("loop.npz").steps == STEPS

        first = live("--drive", "--steps", STEPS)
        assert scream.load("loop.npz").steps == 2 * STEPS
        assert abs(np.diff(process.applied[first - 1 :])).max() <= 10.001
        assert process.cost(first + 200) < 0.5 * own

        def faults(step):
            process.bad = step % 200 in (50, 51, 52)
            plc.interrupt(step % 200 == 150)
            if step == STEPS:
                os.kill(os.getpid(), signal.SIGTERM)

        first = live("--drive", each=faults)
        assert scream.load("loop.npz").steps >= 3 * STEPS
        assert process.cost(first) < 0.8 * own
        assert np.mean(process.remote[first:]) > 0.8
        assert all(0 <= value <= 100 for name, value in process.written if name == "command")
        assert {"link-lost", "value-missing", "recovered"} <= {event["code"] for event in plcs.events()}
        if kind is MqttPlc:
            plcs.until(lambda: plc.status[-2:] == ["online", "offline"])
    said += [*cli("report", "loop.toml", "--html", "report.html")[1:], caplog.text]
    said += [path.read_text("latin-1") for path in Path().glob("*") if path.name != "secret.txt"]
    assert not any(plcs.PASSWORD in text for text in said)


def test_modbus_names_what_is_wrong(cli):
    with ModbusPlc(Process()) as plc:
        port, reading = f"port = {plc.server_address[1]}", '{ input_register = 0, type = "float32" }'
        action, closed = '{ holding_register = 0, type = "float32" }', plcs.free_port()
        refusals(cli, plc, [
            (port, f"port = {closed}", [f"127.0.0.1:{closed}", "host and port"]),
            ("input_register = 2", "input_register = 30003", ["tags.applied.1", "30003", "illegal address"]),
            ("holding_register = 2", "holding_register = 40003", ["tags.heartbeat", "illegal address"]),
            (reading, '{ input_register = 0, type = "real" }', ["tags.readings.1.type", "float32"]),
            (reading, "{ input_register = 0 }", ["tags.readings.1", "needs a type"]),
            (reading, '{ node = "x" }', ["tags.readings.1", "node", "[modbus]"]),
            (reading, f"{reading}, {reading}", ["tags.readings has 2", "heat"]),
            ("timeout = 20", 'word_order = "little"', ["tags.readings.1", "word_order"]),
            (action, '{ input_register = 8, type = "float32" }', ["tags.actions.1", "cannot be written"]),
            (action, '{ holding_register = 1, type = "float32" }', ["tags.heartbeat", "overlaps tags.actions.1"]),
            (action, '{ holding_register = 0, type = "int16", scale = 0.001 }', ["tags.actions.1", "32767"]),
            ("heartbeat =", "# ", ["tags.heartbeat is missing"]),
            ("heartbeat =", "hartbeat =", ["did you mean heartbeat"]),
            ("plant.toml", "plan.toml", ["plan.toml"]),
        ])  # fmt: skip
        assert not any(function > 4 for function, *_ in plc.requests)


def test_opc_ua_names_what_is_wrong(cli, monkeypatch):
    monkeypatch.setenv("WRONG", "hunter2")
    with OpcUaPlc(Process()) as plc:
        plcs.certificate("other")
        closed, keys = plcs.free_port(), plc.file[plc.file.index("certificate") : plc.file.index("timeout")]
        refusals(cli, plc, [
            (str(plc.port), str(closed), [f"127.0.0.1:{closed}", "url"]),
            ("s=heat", "s=heta", ["tags.readings.1", "heta", "BadNodeIdUnknown"]),
            ("ns=2;s=heat", "heat", ["tags.readings.1", "not a node's id"]),
            ("s=heat", "s=label", ["tags.readings.1", "String"]),
            ('s=command"', 's=command", type = "int16"', ["tags.actions.1", "Float", "int16"]),
            ('s=valve" }]\nactions = [{ node = "ns=2;s=command', 's=command" }]\nactions = [{ node = "ns=2;s=valve',
             ["tags.actions.1", "read-only"]),
            ('"plc.pem"', '"other.pem"', ["another certificate", "other.pem"]),
            ('"runner.pem"', '"secret.txt"', ["certificate", "secret.txt"]),
            ("runner-key.pem", "other-key.pem", ["private_key", "other-key.pem"]),
            ('"runner.pem"', '"none.pem"', ["certificate", "none.pem"]),
            (keys, "", ["offers only Basic256Sha256"]),
            ('password_file = "secret.txt"', 'password_env = "WRONG"', ["refuses the user"]),
            ('password_file = "secret.txt"', 'password_env = "hunter2"', ["password_env"]),
            ('password_file = "secret.txt"', 'password = "hunter2"', ["did you mean password_"]),
            ("://", "://runner:hunter2@", ["url must hold no name or password"]),
        ])  # fmt: skip


def test_mqtt_names_what_is_wrong(cli, monkeypatch):
    monkeypatch.setenv("WRONG", "hunter2")
    with MqttPlc(Process()) as plc:
        plcs.certificate("other")
        closed, state = plcs.free_port(), '"heater/state", field = "valve", max_age = 30'
        plc.file = plc.file.replace("max_age = 30", "max_age = 0.5", 1)
        refusals(cli, plc, [
            (str(plc.port), str(closed), [f"127.0.0.1:{closed}", "port"]),
            (state, '"heater/stat"', ["tags.applied.1", "heater/stat", "nothing came"]),
            (state, '"heater/#"', ["tags.applied.1", "no + or #"]),
            ("heat.value", "heat.val", ["tags.readings.1", "heat.val", "expected a number"]),
            ('"plc.pem"', '"other.pem"', ["not trusted", "other.pem"]),
            ('"plc.pem"', '"secret.txt"', ["ca_certificate", "secret.txt"]),
            ("runner-key.pem", "other-key.pem", ["private_key"]),
            ('"runner.pem"\nprivate_key = "runner-', '"other.pem"\nprivate_key = "other-', ["certificate"]),
            ('password_file = "secret.txt"', 'password_env = "WRONG"', ["Not authorized", "password"]),
        ])  # fmt: skip


def test_a_plain_link_beyond_this_machine_must_be_asked_for(monkeypatch):
    monkeypatch.setattr("scream.live.links.base.is_local", lambda host: False)
    for kind, first, last in ((OpcUaPlc, "username", "timeout"), (MqttPlc, "ca_certificate", "status_topic")):
        text = kind.FILE % plcs.free_port()
        keys = text[text.index(first) : text.index(last)]
        with pytest.raises(ValueError, match="would not be encrypted"), linked(text.replace(keys, "")):
            pass
        with linked(text.replace(keys, "insecure = true\n")):  # which opens nothing yet
            pass


@pytest.mark.parametrize(
    ("layout", "stored", "value"),
    [
        ('type = "float32"', "41 48 01 02", 12.500246),
        ('type = "float32", word_order = "little"', "01 02 41 48", 12.500246),
        ('type = "float32", byte_order = "little"', "48 41 02 01", 12.500246),
        ('type = "float32", word_order = "little", byte_order = "little"', "02 01 48 41", 12.500246),
        ('type = "float64", word_order = "little"', "00 00 00 00 00 00 40 29", 12.5),
        ('type = "int16", scale = 0.1, offset = 50', "ff 38", 30),
        ('type = "uint16", scale = 0.001', "ff 38", 65.336),
        ('type = "int32", word_order = "little", scale = -1e-4', "79 60 ff fe", 10),
    ],
)
def test_modbus_layouts_both_ways(layout, stored, value):
    with ModbusPlc(Process()) as plc:
        data = bytes.fromhex(stored)
        plc.tables[4][20 : 20 + len(data)] = data
        text = plc.file.replace('input_register = 0, type = "float32"', f"input_register = 10, {layout}")
        with linked(text.replace('holding_register = 0, type = "float32"', f"holding_register = 10, {layout}")) as link:
            raw = link.check()[0]
            assert value_of(link.reads[0].tag, raw) == pytest.approx(value)
            assert link.write({link: [raw, 7]}, math.inf) == {}
        assert plc.tables[3][20 : 20 + len(data)] == data
        assert plc.requests[-2:] == [(16, 10, len(data) // 2), (16, 2, 1)]  # the heartbeat is last


def test_modbus_bits_and_one_request_for_neighbours():
    with ModbusPlc(Process()) as plc:
        plc.tables[2][9], plc.tables[4][9] = 1, 0b100
        more = 'heartbeat = { coil = 3, type = "bool" }\nquality = [{ discrete_input = 9, type = "bool" }]\n'
        more += 'mode = { input_register = 4, type = "uint16", bit = 2 }\n#'
        with linked(plc.file.replace("heartbeat =", more)) as link:
            assert [*map(value_of, (each.tag for each in link.reads), link.read([link])[0])] == [45, 40, 1, 1]
            assert plc.requests == [(4, 0, 5), (2, 9, 1)]
            assert isinstance(link.write({link: [50.0, 1]}, time.monotonic() - 1e-3)[link], Late)
            assert len(plc.requests) == 2
            assert link.write({link: [50.0, 1]}, math.inf) == {}
        assert list(plc.tables[1][:5]) == [0, 0, 0, 1, 0]


def test_loops_on_one_plc_share_requests_and_a_refused_one_is_set_apart(cli, monkeypatch):
    with ModbusPlc(Process()) as plc:
        text, answer = plc.file[: plc.file.index("[tags]")], plc.answer
        for name, at in (("sound", 0), ("locked", 3), ("absent", 900)):
            tags = plc.file[plc.file.index("[tags]") :].replace("[tags]", f"[loops.{name}.tags]")
            text += tags.replace("g_register = 2", f"g_register = {at + 2}").replace(
                "g_register = 0", f"g_register = {at}"
            )
        files(text)

        def with_a_lock(request):
            function, address, count = struct.unpack(">BHH", request[:5])
            locked = function == 16 and len(plc.process.errors) > 30 and address + count > 3
            return b"\x90\x02" if locked else answer(request)

        plc.answer = with_a_lock
        lock_step(monkeypatch, plc.scan)
        status, _, errors = cli("live", "loop.toml", "--drive", "--steps", 60, "--no-page")
    assert status == 2
    assert "loop absent: tags.actions.1 (holding_register 900)" in errors
    assert plc.requests.count((16, 0, 6)) == 11
    assert plc.requests.count((16, 0, 3)) == 29
    assert all(plc.process.remote[20:])
    assert "write-failed" in [event["code"] for event in plcs.events("locked")]


def test_a_modbus_write_with_no_answer_is_not_sent_again():
    with ModbusPlc(Process()) as plc, linked(plc.file.replace("timeout = 20", "timeout = 0.3")) as link:
        link.check()
        answer, release = plc.answer, threading.Event()
        plc.answer = lambda request: (answer(request), release.wait(60))[0]
        with pytest.raises(OSError, match="does not answer"):
            link.write({link: [50.0, 1]}, math.inf)
        release.set()
        link.read([link])[0]
        assert [request for request in plc.requests if request[0] == 16] == [(16, 0, 3)]


def test_modbus_on_a_serial_line(cli, monkeypatch):
    def checksum(data):
        crc = 0xFFFF
        for byte in data:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0xA001 * (crc & 1)
        return struct.pack("<H", crc)

    def device():
        while not done.is_set():
            if select.select([ours], [], [], 0.05)[0]:
                frame = os.read(ours, 256)
                if frame[0] == 7 and checksum(frame[:-2]) == frame[-2:]:
                    reply = frame[:1] + plc.answer(frame[1:-2])
                    os.write(ours, reply + checksum(reply))

    (ours, theirs), done = os.openpty(), threading.Event()
    with ModbusPlc(Process()) as plc:
        (thread := threading.Thread(target=device)).start()
        network = plc.file[plc.file.index("host") : plc.file.index("timeout")]
        files(plc.file.replace(network, f'serial = "{os.ttyname(theirs)}"\nunit = 7\nparity = "none"\n'))
        lock_step(monkeypatch, plc.scan)
        status, _, errors = cli("live", "loop.toml", "--drive", "--steps", 40, "--no-page")
        done.set(), thread.join(), os.close(ours), os.close(theirs)
    assert status == 0, errors
    assert sum(plc.process.remote) == 20


def test_an_mqtt_reading_that_is_retained_or_old_is_missing_but_a_set_point_holds():
    with MqttPlc(Process()) as plc:
        plc.idle = False
        for topic, payload in (("heater/state", plc.payload()), ("heater/target", b"47.5")):
            plc.client.publish(topic, payload, qos=1, retain=True).wait_for_publish(60)
        with linked(
            plc.file.replace("max_age = 30", "max_age = 1") + 'setpoints = [{ topic = "heater/target" }]'
        ) as link:
            np.testing.assert_equal(link.check(), [math.nan, math.nan, 47.5])
            plc.idle = True
            plcs.until(lambda: link.read([link])[0] == [45, 40, 47.5])
            plc.idle = False
            plcs.until(lambda: time.sleep(0.05) or math.isnan(link.read([link])[0][0]))
            assert link.read([link])[0][2] == 47.5
            vars(link)["_broker"].client.socket().shutdown(2)  # as if the runner had died
            plcs.until(lambda: plc.status == ["online", "offline"])
