"""The commands `scream live`, `scream report` and `scream plc`."""

import contextlib
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scream.cli.printing import Json, ScenarioName, check_outputs, print_json, print_table, working
from scream.cli.reading import reads_tables

if TYPE_CHECKING:
    from scream.files.reading import Reading

_MOST_LINES = 8  # of loops in the terminal's status
_STATUS_SECONDS = 600  # between status lines, where there is no terminal to redraw


def live(
    file: Annotated[Path, typer.Argument(help="The loop file, in TOML.", show_default=False)],
    drive: Annotated[
        bool, typer.Option("--drive", help="Write actions and a heartbeat. Without it, only watch.")
    ] = False,
    alternate: Annotated[
        bool, typer.Option("--alternate", help="Take turns with the PLC's controller in randomised blocks.")
    ] = False,
    steps: Annotated[int | None, typer.Option(min=1, help="Save and stop after this many steps.")] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="[ADDRESS:]PORT", help="Of the page and the metrics. By default, 127.0.0.1:8750."),
    ] = None,
    page: Annotated[bool, typer.Option(help="Serve the page and the metrics.")] = True,
) -> None:
    """Run beside a PLC: watch and learn, or drive."""
    if alternate and not drive:
        raise ValueError("--alternate takes turns at driving, so it needs --drive too")
    with _stopping() as stop, _logging(), contextlib.ExitStack() as stack:
        with working():
            from scream.live.loops import read_loops
            from scream.live.page import Page, summary
            from scream.live.runner import Runner

            runner = Runner(read_loops(file), drive=drive, alternate=alternate, stop=stop)
        stack.callback(runner.close)
        if page:
            print(f"The page is at {stack.enter_context(Page(runner.loops, listen)).url}", flush=True)
        show = stack.enter_context(_status(lambda: _status_lines([summary(loop) for loop in runner.loops])))
        runner.run(steps, show)


@contextlib.contextmanager
def _stopping() -> Iterator[threading.Event]:
    """An event that SIGTERM, Ctrl-C and a closed terminal set."""
    stop = threading.Event()
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP") if hasattr(signal, name)]
    before = {
        number: signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())  # `set` takes a lock
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from scream.live.events import stamp

        with contextlib.suppress(OSError):  # as when it goes to the disk that is full
            print(stamp(record.created), record.levelname, record.getMessage(), file=sys.stderr, flush=True)


@contextlib.contextmanager
def _logging() -> Iterator[None]:
    """Through a queue, since a terminal that is paused must not hold up a loop."""
    import queue
    from logging.handlers import QueueHandler, QueueListener

    logger, waiting = logging.getLogger("scream.live"), queue.SimpleQueue[Any]()
    handler, level = QueueHandler(waiting), logger.level
    handler.addFilter(lambda _: waiting.qsize() < 10_000)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    (listener := QueueListener(waiting, _ToStandardError())).start()
    try:
        yield
    finally:
        listener.stop()
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def _status(lines: Callable[[], str]) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console, due = Console(), time.monotonic() + 10

    def show() -> None:
        nonlocal due
        with contextlib.suppress(OSError):
            if console.is_terminal:
                display.update(Text(lines(), no_wrap=True, overflow="ellipsis"), refresh=True)
            elif time.monotonic() > due:
                due += _STATUS_SECONDS
                print(lines(), flush=True)

    with Live(console=console, auto_refresh=False, transient=True) as display:
        yield show
    with contextlib.suppress(OSError):
        print(lines())


def _status_lines(loops: Sequence[dict[str, Any]]) -> str:
    def line(loop: dict[str, Any]) -> str:
        values = (loop["readings"] | loop["actions"]).items()
        signals = [f"{name} {'missing' if value is None else f'{value:.5g}'}" for name, value in values][:4]
        counts = f"{loop['steps']:,} steps, {loop['late']:,} late"
        saving = f"saving {loop['saving']:.0%} on the model"
        return " | ".join([f"{loop['name']}: {loop['mode']}", *signals, saving, counts, *loop["troubles"][:1]])

    if len(loops) <= _MOST_LINES:
        return "\n".join(map(line, loops))
    troubled, driving = [loop for loop in loops if loop["troubles"]], sum(loop["mode"] == "drive" for loop in loops)
    steps, late = (sum(loop[key] for loop in loops) for key in ("steps", "late"))
    whole = f"{len(loops)} loops: {driving} driving, {len(troubled)} in trouble | {steps:,} steps, {late:,} late"
    return "\n".join([whole, *map(line, troubled[:_MOST_LINES])])


def _columns(text: str, metavar: str = "COLUMNS") -> Any:
    return typer.Option(metavar=metavar, help=f"For an export: {text}", show_default=False)


@reads_tables
def report(
    source: Annotated[
        Path, typer.Argument(help="A loop file, its record, or a historian's export.", show_default=False)
    ],
    loop: Annotated[str | None, typer.Option(metavar="NAME", help="Which loop of a file that has several.")] = None,
    last: Annotated[float | None, typer.Option(metavar="HOURS", min=0, help="Only the end of the record.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained page.")] = None,
    scenario: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Whose cost to use, without a loop file.")
    ] = None,
    outputs: Annotated[list[str] | None, _columns("the readings.")] = None,
    setpoints: Annotated[list[str] | None, _columns("their set points, as columns or as numbers.")] = None,
    inputs: Annotated[list[str] | None, _columns("the actions.")] = None,
    mode: Annotated[str | None, _columns("what says who drove.", "COLUMN")] = None,
    ours: Annotated[str | None, _columns("the modes in which the new controller drove.", "VALUES")] = None,
    base: Annotated[str | None, _columns("those in which the old one did. By default, all others.", "VALUES")] = None,
    as_json: Json = False,
    *,
    reading: "Reading",
) -> None:
    """Measure what a loop saved, with a confidence interval."""
    with working():
        from scream.files.checkpoints import load
        from scream.files.scenario import load_for_running
        from scream.live import histories
        from scream.live.loops import plan_of
        from scream.live.report import Report

        named = {"outputs": outputs, "setpoints": setpoints, "inputs": inputs, "mode": mode, "ours": ours}
        if any(named.values()) and (absent := [flag for flag, value in named.items() if not value]):
            raise ValueError(f"an export needs {', '.join(f'--{flag}' for flag in absent)} too")
        plan = None if mode else plan_of(source, loop)
        path = source if plan is None else plan.record
        check_outputs(html, reading=[source, path, scenario, plan.checkpoint if plan else None])
        if outputs and setpoints and inputs and mode and ours:
            layout = histories.Layout(
                outputs, setpoints, inputs, mode, ours.split(","), base.split(",") if base else ()
            )
            history = histories.read_export(path, layout, reading)
        else:
            history = histories.read_record(path)
        found = Report(
            path.name if plan is None else plan.name,
            history if last is None else histories.latest(history, 3600 * last),
            load_for_running(scenario) if scenario else None if plan is None else plan.scenario,
            load(plan.checkpoint) if plan is not None and plan.checkpoint.is_file() else None,
            histories.read_events(path),
        )
        if html:
            found.write_page(html)
    if as_json:
        print_json(found.to_dict())
        return
    for title, rows in found.tables().items():
        print(f"{title}\n")
        print_table(rows, left=(0,) if title in ("Measured", "Time in each mode") else range(4))
        print()
    print(found.verdict)


def plc(
    scenario: ScenarioName,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The loop file to write for it.")] = Path("loop.toml"),
    port: Annotated[int, typer.Option(min=1, max=65535, help="Its Modbus TCP port, on 127.0.0.1.")] = 5020,
    period: Annotated[float, typer.Option(min=0.002, help="Seconds of real time for each step of the plant.")] = 0.02,
    steps: Annotated[int | None, typer.Option(min=1, help="Stop after this many steps.")] = None,
) -> None:
    """Simulate a PLC that runs a scenario's plant, to try `scream live` on."""
    with _stopping() as stop:
        with working():
            from scream.errors import import_extra
            from scream.files.scenario import load_scenario

            simulator = import_extra("scream.live.simulator", "live", "A simulated PLC")
            simulated = simulator.SimulatedPlc(load_scenario(scenario))

        def ready() -> None:
            simulator.write_loop_file(out, simulated, port, period)
            print(
                f"A simulated PLC runs {scenario} at 127.0.0.1:{port}, a step every {period:g} s. Now run:\n"
                f"  scream live {out}                       watch, until Ctrl-C\n"
                f"  scream live {out} --drive --alternate   take turns with the PLC's controller\n"
                f"  scream report {out}                     what was saved",
                flush=True,
            )

        simulator.serve(simulated, port, period, stop, steps, ready)
