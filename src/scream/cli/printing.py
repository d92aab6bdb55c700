"""Results go to standard output; progress and complaints go to standard error."""

import contextlib
import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from scream._printable import printable

ScenarioName = Annotated[str, typer.Argument(help="A TOML file, or the name of an example.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw a figure, as .png, .svg or .pdf.")]

_QUIET_SECONDS = 10  # before the first line of progress, where there is no terminal to redraw. Later waits double


def complain(message: str) -> None:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr, flush=True)


def print_json(summary: dict[str, Any]) -> None:
    print(json.dumps(summary, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[object]], *, left: Sequence[int] = (0,), highlight: str = "") -> None:
    """The first row is the header. No cell is cut short, and none is read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for i, name in enumerate(rows[0]):
        table.add_column(Text(printable(str(name))), justify="left" if i in left else "right", no_wrap=True)
    for row in rows[1:]:
        cells = ("-" if cell != cell else f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in row)
        table.add_row(*map(Text, map(printable, cells)), style="bold" if row[0] == highlight else None)
    Console(width=1000).print(table)


def check_outputs(*paths: Path | None, plot: Path | None = None, reading: Sequence[Path | None] = ()) -> None:
    """Refuses, before the work starts, what could not be written or would overwrite an input."""
    from scream.files.atomic import check_target

    taken = {path.resolve() for path in reading if path}
    for path in filter(None, (*paths, plot)):
        if check_target(path).resolve() in taken:
            raise ValueError(f"{path} is already an input or an output of this command; choose another name")
        taken.add(path.resolve())
    if plot:
        from scream.studies.figures import check_format

        check_format(plot)


@contextlib.contextmanager
def working() -> Iterator[Callable[[str, int, int], None]]:
    """Yields `show(what, done, total)`. Says so if kernels are being compiled, and stops cleanly on Ctrl-C."""
    from rich.console import Console
    from rich.progress import Progress

    from scream._compile import on_compiling

    console, start, quiet_until = Console(stderr=True), time.monotonic(), float(_QUIET_SECONDS)
    bar = Progress(
        *Progress.get_default_columns()[:3], console=console, transient=True, disable=not console.is_terminal
    )
    task = bar.add_task("starting", total=None)

    def show(what: str, done: int, total: int) -> None:
        nonlocal quiet_until
        bar.update(task, description=what, completed=done, total=total)
        elapsed = time.monotonic() - start
        if not console.is_terminal and elapsed > quiet_until and done:
            quiet_until = 2 * elapsed + _QUIET_SECONDS
            complain(f"Still working after {elapsed:.0f} s: {what}, {done / total:.0%} done.")

    try:
        with (
            bar,
            warnings.catch_warnings(),
            on_compiling(lambda: complain("Compiling kernels for the first time. Later runs reuse them.")),
        ):
            warnings.showwarning = lambda message, *_: complain(f"Warning: {message}")
            yield show
    except KeyboardInterrupt:
        complain("Interrupted.")
        raise typer.Exit(130) from None
