"""The command `scream run`."""

from pathlib import Path
from typing import Annotated

import typer

from scream.cli.printing import (
    Json,
    Plot,
    ScenarioName,
    check_outputs,
    print_json,
    print_table,
    working,
)


def run(
    scenario: ScenarioName,
    controller: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="auto, observer, mpc, fxlms, gpc, scream, lazy-scream, drc, bandit-gpc, hinf, marc, prodr, "
            "module:name for your own, or dac-LEARNER for any learner; repeat it for several. "
            "By default, all that suit the scenario. LQR and the scenario's base always run.",
        ),
    ] = None,
    as_json: Json = False,
    plot: Plot = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained HTML page.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the trajectories.")] = None,
    seed: Annotated[int | None, typer.Option(help="For generated signals, in place of the scenario's.")] = None,
) -> None:
    """Compare controllers on a scenario."""
    with working() as show:
        from scream.files.examples import check_not_a_recording
        from scream.files.export import write_csv
        from scream.files.scenario import load_scenario
        from scream.studies.comparison import compare
        from scream.studies.outcomes import headline
        from scream.studies.summaries import remarks, table_rows

        loaded = load_scenario(scenario, seed=seed)
        check_outputs(report, csv, plot=plot, reading=loaded.files)
        for output in filter(None, (report, csv)):
            check_not_a_recording(output)
        comparison = compare(
            loaded, controller or None, progress=lambda name, done: show(name, done, len(loaded.disturbance))
        )
        if plot:
            comparison.plot(plot)
        if report:
            comparison.report(report)
        if csv:
            write_csv(csv, comparison.trajectories())
    if as_json:
        print_json(comparison.to_dict())
    else:
        print(f"{loaded.title} ({len(loaded.disturbance):,} steps)\n")
        rows = table_rows(comparison)
        print_table(rows, left=(0, len(rows[0]) - 1), highlight=headline(comparison))
        print("", *remarks(comparison), comparison.verdict, sep="\n")
