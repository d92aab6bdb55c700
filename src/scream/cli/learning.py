"""The commands about learning."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scream.cli.printing import Json, check_outputs, print_json, print_table, working
from scream.cli.reading import reads_tables
from scream.errors import collecting

if TYPE_CHECKING:
    from scream.files.reading import Reading

Methods = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Run only these: a built-in name, or module:name for your own. Repeat it."),
]


class TaskName(StrEnum):
    regression = "regression"
    classification = "classification"
    capacity = "capacity"
    portfolio = "portfolio"


@reads_tables
def learn(
    file: Annotated[Path, typer.Argument(help="A table with one row a round.", show_default=False)],
    task: Annotated[TaskName, typer.Option(help="What to decide.")] = TaskName.regression,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The outcome, the class or the demand.")] = None,
    features: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMNS", help="Features or price ratios, comma-separated. By default, every other numeric column."
        ),
    ] = None,
    switching_cost: Annotated[float, typer.Option(help="The price of moving the decision by 1.")] = 0.0,
    learner: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A built-in learner, or module:name for your own; repeat it for several. By default gd, ader, scream, "
            "lazy and auto.",
        ),
    ] = None,
    radius: Annotated[float, typer.Option(help="The bound on the coefficients of standardised features.")] = 5.0,
    shortage_cost: Annotated[
        float, typer.Option(help="For capacity: the price of a missing unit, where a spare one costs 1.")
    ] = 3.0,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the last learner's decisions.")] = None,
    as_json: Json = False,
    *,
    reading: "Reading",
) -> None:
    """Run learners over a table, with a switching cost, beside naive baselines."""
    if (target is None) != (task is TaskName.portfolio):
        raise ValueError(
            f"--task {task} needs --target COLUMN" if target is None else "a portfolio has no --target; leave it out"
        )
    with working(), collecting(silent=False) as notes:
        from scream.files.export import write_csv
        from scream.files.tables import Table
        from scream.studies import learners, streams

        check_outputs(csv, reading=[file])
        targets, named = [] if target is None else [target], features or []
        table = Table(file, [*targets, *named], reading)
        if targets and len(table.positions(targets)) != 1:
            raise ValueError(f"--target {target!r} stands for several columns; name one")
        columns: list[str | int] = [*named] or [each for each in table.others(targets) if table.is_numeric(each)]
        if task is TaskName.capacity:
            problem = streams.capacity(table.numbers(targets).to_numpy()[:, 0], shortage_cost)
        elif task is TaskName.portfolio:
            problem = streams.portfolio(table.numbers(columns))
        elif task is TaskName.regression:
            problem = streams.regression(table.numbers(columns), table.numbers(targets).to_numpy()[:, 0], radius)
        else:
            problem = streams.classification(table.numbers(columns), table.labels(targets[0]), radius)
        totals, decisions = streams.run_task(problem, learner or list(learners.USUAL), switching_cost)
        if csv:
            write_csv(csv, decisions)
    if as_json:
        print_json(
            {
                "rounds": len(decisions),
                "decision": problem.names,
                "methods": totals.set_index("method").to_dict("index"),
                "warnings": notes,
            }
        )
    else:
        print(f"{len(decisions):,} rounds. Loss: {problem.unit}.\nDeciding: {', '.join(problem.names)}\n")
        print_table([list(totals.columns), *totals.to_numpy(object).tolist()], highlight="auto")


def experiment(
    name: Annotated[
        str,
        typer.Argument(
            help="On learners: regression, regression-gradual, horizon, path-length or memory. On controllers: "
            "control, control-dynamics, pendulum, control-horizon, control-path-length or control-memory.",
            show_default=False,
        ),
    ],
    seeds: Annotated[int, typer.Option(help="How many seeds, from 0 on.")] = 5,
    quick: Annotated[bool, typer.Option("--quick", help="Make every run ten times shorter.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="The figure. By default, NAME.png.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every seed's results.")] = None,
    learner: Methods = None,
    controller: Methods = None,
    horizon: Annotated[
        list[int] | None, typer.Option(metavar="STEPS", help="In place of the experiment's own. Repeat it for a rate.")
    ] = None,
    latex: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the tables in LaTeX.")] = None,
    workers: Annotated[int | None, typer.Option(help="Run on this many local processes.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
) -> None:
    """Run one of the experiments on the paper's claims."""
    with working() as show:
        from scream.files.export import write_csv
        from scream.studies.experiments import running

        figure = plot or Path(f"{name}.png")
        check_outputs(csv, latex, plot=figure)
        result = running.experiment(
            name,
            seeds=seeds,
            horizons=[each // 10 if quick else each for each in horizon or running.built_in(name).horizons],
            learners=learner or (),
            controllers=controller or (),
            workers=workers,
            scheduler=scheduler,
            progress=lambda done, total: show("cells", done, total),
        )
        result.plot(figure)
        if csv:
            write_csv(csv, result.runs)
        if latex:
            result.to_latex(latex)
    setting, measures = result.setting, result.measures
    bounds = [each for each in result.runs.columns if each.endswith("bound")]
    print(f"{result.description}\nMean and standard deviation over {seeds} seeds.\n")
    rows = (
        [row[setting], row["method"], *(f"{row[each]:.4g} +- {row[f'{each} std']:.4g}" for each in measures)]
        + [row[each] for each in bounds]
        for row in result.summary().to_dict("records")
    )
    print_table([[setting, "method", *measures, *bounds], *rows], left=(0, 1))
    for measure in measures:
        if len(fits := result.exponents(measure)):
            print(f"\nFitted exponents of the {measure} in the {setting}, with 95% intervals over the seeds\n")
            lines = ([method, *(f"{each:.2f}" for each in fit[:3]), int(fit[3])] for method, *fit in fits.itertuples())
            print_table([["method", *fits.columns], *lines])
    print(f"\nWrote {', '.join(str(each) for each in (figure, csv, latex) if each)}.")
