"""The command `scream sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from scream.cli.printing import (
    complain,
    print_table,
    working,
)


def sweep(
    plan: Annotated[Path, typer.Argument(help="A TOML file of scenarios, controllers and seeds.", show_default=False)],
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where results go. By default, PLAN's name with -results.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Local processes. By default, one for each core.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")] = None,
    controller: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODULE:NAME", help="Run your own controller too, under the plan's options for it if any."
        ),
    ] = None,
) -> None:
    """Run a grid of scenarios, controllers, options and seeds. Run it again to resume."""
    folder = out or plan.with_name(f"{plan.stem}-results")
    with working() as show:
        from scream.studies import sweep as sweeping

        done = sweeping.sweep(
            plan,
            folder,
            workers=workers,
            scheduler=scheduler,
            yours=controller or (),
            progress=lambda done, total: show("cells", done, total),
        )
    print_table([list(done.summary.columns), *done.summary.to_numpy(object).tolist()], left=(0, 1, 2))
    failed = done.results[done.results["status"] != "ok"]
    changed = f" ({done.counts['changed']} because their inputs had changed)" * bool(done.counts["changed"])
    print(f"\nRan {done.counts['ran']} cells{changed} and kept {done.counts['kept']}. See {folder / 'results.csv'}.")
    if len(failed):
        complain(f"{len(failed)} cells failed. The first: {failed['notes'].iloc[0]}")
        raise typer.Exit(1)
