"""The commands about control."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from scream.cli.printing import (
    Decimal,
    Encoding,
    Json,
    Plot,
    Sheet,
    check_outputs,
    complain,
    print_json,
    print_table,
    working,
)

ScenarioName = Annotated[str, typer.Argument(help="A TOML file, or the name of an example.", show_default=False)]


def run(
    scenario: ScenarioName,
    controller: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="lqr, observer, gpc, scream or auto; repeat it for several. By default, all. LQR always runs.",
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
        from scream.files.export import write_csv
        from scream.files.scenario import load_scenario
        from scream.studies.comparison import compare, remarks, table_rows
        from scream.studies.contenders import NAMES

        loaded = load_scenario(scenario, seed=seed)
        check_outputs(report, csv, plot=plot, reading=loaded.files)
        comparison = compare(
            loaded, controller or NAMES, progress=lambda name, done: show(name, done, len(loaded.disturbance))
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
        print_table(table_rows(comparison), left=(0, 6), highlight="auto")
        print("", *remarks(comparison), comparison.verdict, sep="\n")


def examples(
    name: Annotated[str | None, typer.Argument(help="An example to copy out and edit.", show_default=False)] = None,
    folder: Annotated[Path, typer.Argument(help="Where to copy it.")] = Path(),
) -> None:
    """List the shipped scenarios, or copy one out."""
    from scream.files import examples as shipped

    if name is not None:
        scenario, recording = shipped.copy_example(name, folder)
        print(f"Wrote {scenario} and {recording}. Edit them, then: scream run {scenario}")
        return
    for each, spec in shipped.examples().items():
        print(f"{each}\n  {spec['title']}\n  {spec['credit']}")
    print("\nRun one with 'scream run NAME', or copy it out with 'scream examples NAME'.")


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
        from scream.control import identification
        from scream.files.identified import residual_path, write_identified
        from scream.files.tables import Table, split_names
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
        model = identification.identify(**signals(table), dt=dt, order=order, full_state=full_state)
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


def certify(
    scenario: ScenarioName,
    memory: Annotated[int | None, typer.Option(help="H. By default, what Theorem 4 asks for this horizon.")] = None,
    as_json: Json = False,
) -> None:
    """Check Theorem 4 on a scenario: its constants and bound, beside the measured regret."""
    with working() as show:
        from scream.analysis import certificate
        from scream.files.scenario import load_scenario

        loaded = load_scenario(scenario)
        found = certificate.certify(
            loaded.plant,
            loaded.cost,
            loaded.disturbance,
            memory=memory,
            K=loaded.options.get("K"),
            progress=lambda done: show("scream", done, len(loaded.disturbance)),
        )
    exact = loaded.true_plant is None and loaded.sensor_noise is None
    assumptions = found.assumptions | {
        "the model is the true plant, and the sensors have no noise": exact,
        "there are no actuator limits and no reference": not set(loaded.options) - {"K"} and loaded.reference is None,
    }
    labels = {
        "kappa": "kappa",
        "gamma": "gamma",
        "least_memory": "least memory for (40)",
        "memory": "memory H",
        "disturbance_bound": "disturbance bound W",
        "cost_gradient": "cost gradient G_c",
        "state_bound": "state bound D",
        "lipschitz": "Lipschitz constant L_f",
        "gradient_bound": "gradient bound G_f",
        "diameter": "diameter D_f",
        "switching_weight": "switching weight lambda",
    }
    results = {
        "bound": "bound of Theorem 4",
        "regret": "measured regret",
        "total_cost": "total cost",
        "lqr_cost": "LQR's total cost",
    }
    values = {key: getattr(found.constants, key) for key in labels} | {key: getattr(found, key) for key in results}
    if as_json:
        print_json(
            values
            | {"comparator_memory": found.comparator_memory, "vacuous": found.vacuous, "assumptions": assumptions}
        )
        return
    print(f"{loaded.title} ({len(loaded.disturbance):,} steps)\n")
    print_table([["quantity", "value"], *([(labels | results)[key], value] for key, value in values.items())])
    print(
        f"\nThe regret is against the best fixed policy of memory {found.comparator_memory}, within the policy set.\n"
    )
    print_table(
        [["holds", "assumption"], *(["yes" if holds else "NO", text] for text, holds in assumptions.items())],
        left=(0, 1),
    )
    if not all(assumptions.values()):
        print("\nThe theorem does not cover this scenario as it stands. The figures are for its ideal form.")
    verdict = "is vacuous: it allows" if found.vacuous else "says something: it allows only"
    print(f"\nThe bound {verdict} {found.bound / (found.lqr_cost or 1.0):.2g} times LQR's whole cost.")


def sweep(
    plan: Annotated[Path, typer.Argument(help="A TOML file of scenarios, controllers and seeds.", show_default=False)],
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where results go. By default, PLAN's name with -results.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Local processes. By default, one for each core.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")] = None,
) -> None:
    """Run a grid of scenarios, controllers, options and seeds. Run it again to resume."""
    folder = out or plan.with_name(f"{plan.stem}-results")
    with working() as show:
        from scream.studies import sweep as sweeping

        done = sweeping.sweep(
            plan, folder, workers=workers, scheduler=scheduler, progress=lambda done, total: show("cells", done, total)
        )
    print_table([list(done.summary.columns), *done.summary.to_numpy(object).tolist()], left=(0, 1, 2))
    failed = done.results[done.results["status"] != "ok"]
    changed = f" ({done.counts['changed']} because their inputs had changed)" * bool(done.counts["changed"])
    print(f"\nRan {done.counts['ran']} cells{changed} and kept {done.counts['kept']}. See {folder / 'results.csv'}.")
    if len(failed):
        complain(f"{len(failed)} cells failed. The first: {failed['notes'].iloc[0]}")
        raise typer.Exit(1)
