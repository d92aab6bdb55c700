"""The command `scream identify`."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from scream.cli.printing import (
    Decimal,
    Encoding,
    Json,
    Sheet,
    check_outputs,
    print_json,
    print_table,
    working,
)


def identify(
    log: Annotated[Path, typer.Argument(help="A table with one row a sample.", show_default=False)],
    inputs: Annotated[
        list[str],
        typer.Option(metavar="COLUMNS", help="The actuators' columns: comma-separated, or repeat the option."),
    ],
    outputs: Annotated[list[str], typer.Option(metavar="COLUMNS", help="The sensors' columns.")],
    time: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The time stamps. Dates are read in seconds.")
    ] = None,
    dt: Annotated[
        float | None, typer.Option(help="The sampling period. By default, from the time stamps, or 1.")
    ] = None,
    order: Annotated[int | None, typer.Option(help="The number of states. By default it is chosen.")] = None,
    full_state: Annotated[bool, typer.Option("--full-state", help="The outputs are the whole state.")] = False,
    validate: Annotated[Path | None, typer.Option(metavar="LOG", help="Also report the fit on this other log.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The scenario to write. By default, LOG's name with .toml, here."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The figure of the fit. By default, the scenario's name with .png."),
    ] = None,
    as_json: Json = False,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
) -> None:
    """Fit a model to a log, and write a scenario for it."""
    with working():
        from scream.files.identified import residual_path, write_identified
        from scream.files.tables import Table, split_names
        from scream.identification import fitting
        from scream.studies import figures

        names = {"inputs": split_names(inputs), "outputs": split_names(outputs)}
        wanted = [*names["inputs"], *names["outputs"], *filter(None, [time])]
        read = functools.partial(Table, wanted=wanted, decimal=decimal, encoding=encoding, sheet=sheet)

        def signals(table: Table) -> dict[str, Any]:
            return {kind: table.numbers(columns) for kind, columns in names.items()} | {
                "time": table.times(time, "s") if time else None
            }

        scenario = out or Path(f"{log.stem}.toml")
        if out is None and scenario.exists():
            raise FileExistsError(f"{scenario} exists, and may hold your edits; to replace it, pass --out {scenario}")
        figure = plot or scenario.with_suffix(".png")
        check_outputs(scenario, residual_path(scenario), plot=figure, reading=[log, validate])
        table = read(log)
        model = fitting.identify(**signals(table), dt=dt, order=order, full_state=full_state)
        fits = {"training_fit": model.training_fit, "fit": model.fit}
        if validate:
            fits["validation_fit"] = model.validate(**signals(read(validate)))[0]
        figures.save(figures.fit(model), figure)
        write_identified(scenario, model, f"Fitted to {log.name}", "s" if time and not table.is_numeric(time) else None)
    plant = model.plant
    if as_json:
        by_output = {kind: dict(zip(plant.outputs, fit.tolist(), strict=True)) for kind, fit in fits.items()}
        print_json(
            {"order": len(plant.A), "dt": plant.dt, "simulated": model.simulated, "scenario": str(scenario)} | by_output
        )
        return
    kind = "simulation" if model.simulated else "one-step prediction"
    print(f"Order {len(plant.A)}, dt = {plant.dt:g}. Fit of the {kind}, in percent:\n")
    header = [
        "output",
        f"first {model.split:,} rows (fitted)",
        f"last {len(model.outputs) - model.split:,} rows (not fitted)",
    ]
    print_table(
        [
            [*header, *([validate.name] if validate else [])],
            *([name, *(f"{fit[i]:.1f}" for fit in fits.values())] for i, name in enumerate(plant.outputs)),
        ]
    )
    print(
        f"\nWrote {scenario}, {residual_path(scenario)} and {figure}. Set your costs in it, then: scream run {scenario}"
    )
