"""The read-only page and the metrics. They show what the loops' threads have left for them, and call no controller."""

import json
import math
import socket
import socketserver
import threading
from collections.abc import Iterator, Sequence
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs, urlsplit

import jinja2

from scream.errors import import_extra
from scream.live.crews import RunningLoop
from scream.live.links.base import is_local
from scream.live.record import DRIVE

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("scream.live"), autoescape=True)
USUAL_PORT = 8750
_POLICY = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"


def summary(loop: RunningLoop) -> dict[str, Any]:
    pilot, health, plant = loop.pilot, loop.health, loop.plan.scenario.plant
    row = pilot.trend[-1] if pilot.trend else None
    late = ["steps are late"] * (pilot.steps - pilot.last_late < 20)
    signals = {
        "readings": (plant.outputs, row.readings if row else ()),
        "setpoints": (plant.outputs, row.setpoints if row else ()),
        "actions": (plant.inputs, pilot.applied or ()),
    }
    return {
        "name": loop.plan.name,
        "mode": "failed" if "loop-failed" in loop.events.troubles else "starting" if row is None else row.mode,
        "steps": pilot.steps,
        "late": pilot.late,
        "missing": pilot.missing,
        "saving": health.saving,
        "authority": health.authority,
        "troubles": [*loop.events.troubles.copy().values(), *late, *health.suspected],
    } | {kind: dict(zip(names, _numbers(values), strict=False)) for kind, (names, values) in signals.items()}


def _detail(loop: RunningLoop) -> dict[str, Any]:
    rows, plant = loop.pilot.trend.copy(), loop.plan.scenario.plant

    def chart(name: str, i: int, **kinds: str) -> dict[str, Any]:
        return {
            "name": name,
            "lines": {label: _numbers([getattr(row, kind)[i] for row in rows]) for kind, label in kinds.items()},
        }

    return {
        "name": loop.plan.name,
        "times": [row.time for row in rows],
        "driving": [row.mode == DRIVE for row in rows],
        "charts": [
            *(chart(name, i, readings="reading", setpoints="set point") for i, name in enumerate(plant.outputs[:8])),
            *(chart(name, i, actions="applied", proposed="proposed") for i, name in enumerate(plant.inputs[:8])),
        ],
        "events": list(reversed(loop.events.recent.copy())),
    }


def _numbers(values: Sequence[float]) -> list[float | None]:
    return [each if math.isfinite(each) else None for each in values]


class _Metrics:
    def __init__(self, loops: Sequence[RunningLoop]) -> None:
        self._loops, self._client = loops, import_extra("prometheus_client", "live", "The page")

    def text(self) -> bytes:
        return bytes(self._client.generate_latest(self))

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        families: dict[str, Any] = {}

        def add(kind: Any, name: str, meaning: str, value: float | None, **labels: str) -> None:
            if name not in families:
                families[name] = kind(f"scream_{name}", meaning, labels=list(labels))
            families[name].add_metric(list(labels.values()), math.nan if value is None else value)

        counter, gauge = CounterMetricFamily, GaugeMetricFamily
        for each in self._loops:
            now, loop = summary(each), each.plan.name
            add(counter, "steps", "Steps taken.", now["steps"], loop=loop)
            add(counter, "late_steps", "Steps that were missed, or whose command was dropped.", now["late"], loop=loop)
            add(counter, "missing_samples", "Steps with a missing value.", now["missing"], loop=loop)
            add(gauge, "driving", "1 while the runner drives.", now["mode"] == DRIVE, loop=loop)
            add(gauge, "troubles", "How many troubles last now.", len(now["troubles"]), loop=loop)
            add(gauge, "saving_ratio", "The share of the base's cost saved, on the model.", now["saving"], loop=loop)
            add(gauge, "authority_ratio", "The share of the learnt offset applied.", now["authority"], loop=loop)
            for kind in ("reading", "setpoint", "action"):
                for signal, value in now[f"{kind}s"].items():
                    add(gauge, kind, f"The last {kind}, in the plant's units.", value, loop=loop, signal=signal)
            for code, count in each.events.counts.items():
                add(counter, "events", "Events, by code.", count, loop=loop, code=code)
        yield from families.values()


class Page(socketserver.ThreadingTCPServer):
    """Serves from a thread of its own. With no `listen` it is on localhost, at the usual port or else a free one."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, loops: Sequence[RunningLoop], listen: str | None = None) -> None:
        self.loops, self.metrics = {loop.plan.name: loop for loop in loops}, _Metrics(loops)
        host, _, port = (listen or str(USUAL_PORT)).rpartition(":")
        if not (port.isdecimal() and int(port) < 2**16):
            raise ValueError(
                f"--listen {listen}: expected a port, or an address and a port, as in 127.0.0.1:{USUAL_PORT}"
            )
        self.host = host.strip("[]") or "127.0.0.1"
        self.address_family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            super().__init__((self.host, int(port)), _Handler)
        except OSError as error:
            if listen is not None:
                raise OSError(f"--listen {listen}: {error.strerror}; choose another") from None
            super().__init__((self.host, 0), _Handler)
        self.url = f"http://{host or self.host}:{self.server_address[1]}/"
        threading.Thread(target=self.serve_forever, args=[0.2], name="page", daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: Any) -> None:
        """A browser that hangs up is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: Page
    timeout = 10

    def do_GET(self) -> None:
        page, url = self.server, urlsplit(self.path)
        # Another site could point its own name at this machine, and so read the page through a visitor's browser.
        if is_local(page.host) and not is_local(urlsplit(f"//{self.headers['Host']}").hostname or ""):
            self.send_error(403, "This page answers only to localhost")
        elif url.path == "/":
            self._send("text/html", TEMPLATES.get_template("page.html").render().encode())
        elif url.path == "/page.js":
            self._send("text/javascript", TEMPLATES.get_template("page.js").render().encode())
        elif url.path == "/metrics":
            self._send("text/plain; version=0.0.4", page.metrics.text())
        elif url.path == "/status.json":
            chosen = page.loops.get(parse_qs(url.query).get("loop", [""])[0]) or next(iter(page.loops.values()))
            status = {"loops": [summary(loop) for loop in page.loops.values()], "chosen": _detail(chosen)}
            self._send("application/json", json.dumps(status).encode())
        else:
            self.send_error(404)

    def _send(self, kind: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Requests are not logged."""
