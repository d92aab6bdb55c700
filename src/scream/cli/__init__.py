"""The command line. Commands import what they need when they run, so that --help is quick."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

import scream
from scream.cli import certify, examples, export, identify, learning, live, run, sweep
from scream.cli.printing import complain
from scream.errors import DivergenceError

app = typer.Typer(
    help="Adaptive control and online learning, in a world that keeps changing. Start with: scream run building",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run.run,
    examples.examples,
    identify.identify,
    live.live,
    live.report,
    live.plc,
    certify.certify,
    export.export,
    sweep.sweep,
    learning.learn,
    learning.experiment,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"scream-control {scream.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Bad input exits with status 2 and a message. Ctrl-C exits with 130."""
    for stream in (sys.stdout, sys.stderr):  # a title may hold letters that the console's encoding lacks
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Importing makes many objects that last, and looking them over took a tenth of a run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (ValueError, OSError, ImportError, MemoryError, DivergenceError) as error:
        complain(f"Error: {error}")
        sys.exit(2)
