"""The command `scream identify`."""

import itertools
import math
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scream._printable import printable
from scream.cli.printing import Json, check_outputs, print_json, print_table, working
from scream.cli.reading import reads_tables

if TYPE_CHECKING:
    from scream._checks import Array
    from scream.files.reading import Reading
    from scream.files.tables import Table
    from scream.identification.fitting import Identification
    from scream.models.laws import PID

_GAINS = ("kp", "ki", "kd")


@reads_tables
def identify(
    log: Annotated[
        list[Path],
        typer.Argument(help="A table with one row a sample; or several, of separate tests.", show_default=False),
    ],
    inputs: Annotated[
        list[str],
        typer.Option(metavar="COLUMNS", help="The actuators' columns: comma-separated, or repeat the option."),
    ],
    outputs: Annotated[list[str], typer.Option(metavar="COLUMNS", help="The sensors' columns.")],
    pid: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GAINS",
            help="The PID that runs today, to judge against: KP,KI,KD, or by name, as kp=2,ti=60,td=5. "
            "A plant of negative gain needs a negative kp. Repeat it for each input, in the outputs' order.",
        ),
    ] = None,
    dt: Annotated[
        float | None, typer.Option(help="The sampling period. By default, from the time stamps, or 1.")
    ] = None,
    order: Annotated[int | None, typer.Option(help="The number of states. By default it is chosen.")] = None,
    full_state: Annotated[bool, typer.Option("--full-state", help="The outputs are the whole state.")] = False,
    inputs_before: Annotated[
        str | None,
        typer.Option(metavar="VALUES", help="If the log begins with the step: the inputs at rest before it."),
    ] = None,
    mode: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The loop's mode, such as auto or manual. The error in each is shown."),
    ] = None,
    use: Annotated[
        str | None,
        typer.Option(metavar="MODES", help="The modes whose rows are used, with commas between. By default, all."),
    ] = None,
    validate: Annotated[Path | None, typer.Option(metavar="LOG", help="Also report the fit on this other log.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The scenario to write. By default, LOG's name with .toml, here."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The figure of the fit. By default, a free name like the scenario's."),
    ] = None,
    as_json: Json = False,
    *,
    reading: "Reading",
) -> None:
    """Fit a model to logs, say how far to trust it, and write a scenario for it."""
    with working() as show:
        from scream.cli import modes
        from scream.errors import collecting
        from scream.files.identified import LogFlags, write_identified
        from scream.files.tables import Table
        from scream.identification import fitting
        from scream.identification.doubts import of_another_log, of_the_pid
        from scream.studies import figures, fit_figure

        def read(path: Path) -> Table:
            held, flags = [*inputs, *[mode or ""] * bool(mode)], LogFlags(**reading.model_dump(exclude_unset=True))
            return Table(path, [*outputs, *held], flags, held)

        def signals(table: Table) -> dict[str, Any]:
            u, y = table.numbers(inputs, gaps=True), table.numbers(outputs, gaps=True)
            if mode and use:
                y.loc[~modes.chosen(table.labels(mode, gaps=True), use)] = math.nan
            return {"inputs": u, "outputs": y, "time": table.times("s")}

        scenario = out or Path(f"{log[0].stem}.toml")
        if out is None and scenario.exists():
            raise FileExistsError(f"{scenario} exists, and may hold your edits; to replace it, pass --out {scenario}")
        check_outputs(scenario, plot=plot, reading=[*log, validate])
        residual = _free_name(scenario, "-residual", ".csv")
        figure = plot or _free_name(scenario, "", ".png")
        before = _numbers("--inputs-before", inputs_before) if inputs_before else None
        loops = [_gains(text) for text in pid or ()]
        if use and not mode:
            raise ValueError("--use picks among the modes, so name their column with --mode")
        fitting.check_sizes(logs=len(log), order=order)
        with collecting() as warnings:
            tables = [read(path) for path in log]
            other = signals(read(validate)) if validate else None
            if mode and use:
                modes.check(use, [table.labels(mode, gaps=True) for table in tables])
            first, logs = tables[0], [signals(table) for table in tables]
            base = _base(loops, *(logs[0][kind].shape[1] for kind in ("inputs", "outputs")))
            several = {key: [each[key] for each in logs] for key, value in logs[0].items() if value is not None}
            stated = first.period if dt is None and logs[0]["time"] is None else None  # by the file's format
            if dt is None and stated is None and logs[0]["time"] is None:
                _doubt_unnamed_times(first)
            model = fitting.identify(
                **(several if len(logs) > 1 else logs[0]),
                dt=stated or dt,
                order=order,
                full_state=full_state,
                inputs_before=before,
                progress=show,
            )
            warnings += of_the_pid(base, model.plant) if base else []
            by_mode = modes.fits(model, [table.labels(mode, gaps=True) for table in tables]) if mode else {}
            fits = {"training_fit": model.training_fit, "fit": model.fit}
            if validate and other:
                fits["validation_fit"] = model.validate(**other)[0]
                warnings += of_another_log(validate.name, model.plant.outputs, fits["validation_fit"])
        unit = "s" if first.time_has_unit or stated else None
        figures.save(fit_figure.draw(model, unit), figure)
        title = f"Fitted to {', '.join(path.name for path in log)}"
        write_identified(scenario, residual, model, title=title, time_unit=unit, warnings=warnings, base=base)
    written = {"scenario": str(scenario), "residual": str(residual), "figure": str(figure)}
    if as_json:
        print_json(_summary(model, fits) | {"modes": by_mode} | written | {"warnings": warnings})
        return
    _print_fit(model, fits, unit, validate)
    if by_mode:
        print()
        rows = ([name, f"{each['rows']:,}", *each["rms_error"].values()] for name, each in by_mode.items())
        print_table([["mode", "rows", *(f"RMS error of {name}" for name in model.plant.outputs)], *rows])
    for warning in warnings:
        print(f"\n{textwrap.fill(printable(f'Warning: {warning}.'), 100, break_on_hyphens=False)}")
    advice = "Settle the warnings before you rely on it" if warnings else "Set your costs in it"
    print(f"\nWrote {scenario}, {residual} and {figure}. {advice}, then: scream run {scenario}")


def _doubt_unnamed_times(table: "Table") -> None:
    """Rows are taken as a unit of time apart. Warns if a column says otherwise."""
    from scream.files import sampling

    if (stamps := table.likely_times()) is not None:
        fault = sampling.first_fault(stamps, step := sampling.usual_step(stamps))
        if fault or abs(step - 1) > 0.01:
            uneven = f", and in row {table.rows[fault.row]} {fault.told}" if fault else ""
            table.source.warn(
                f"it seems to have a row every {step:.6g}{uneven}, but its times were not named. So dt is 1, and all "
                "times, a PID's too, count rows; `time`"
            )


def _free_name(scenario: Path, ending: str, suffix: str) -> Path:
    """Nobody named this file, so it replaces none."""
    numbers = itertools.chain([""], (f"-{i}" for i in itertools.count(2)))
    names = (scenario.with_name(f"{scenario.stem}{ending}{number}{suffix}") for number in numbers)
    return next(name for name in names if name != scenario and not name.exists() and not name.is_symlink())


def _numbers(flag: str, text: str) -> Any:
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{flag} {text}: expected numbers, with commas between and a point for decimals") from None
    return values[0] if len(values) == 1 else values


def _gains(text: str) -> dict[str, float]:
    """One loop's gains in the parallel form, from that or from the standard one, which has times."""
    parts = [part.lower().replace(" ", "").rpartition("=") for part in text.split(",")]
    names = [
        name or usual for (name, _, _), usual in zip(parts, itertools.chain(_GAINS, itertools.repeat("")), strict=False)
    ]
    try:
        given = dict(zip(names, (float(value) for _, _, value in parts), strict=True))
    except ValueError:
        given = {}
    ti, td = given.pop("ti", math.inf), given.pop("td", 0.0)
    gains = [{"ti": "ki", "td": "kd"}.get(name, name) for name in names]
    if (
        "kp" not in given
        or len(set(gains) & set(_GAINS)) < len(gains)
        or not all(map(math.isfinite, [*given.values(), td]))
    ):
        raise ValueError(
            f"--pid {text}: expected KP,KI,KD, such as 2,0.05,0; or kp with ki or ti, and kd or td, such as kp=2,ti=40"
        )
    if not (ti > 0 and td >= 0):
        raise ValueError(f"--pid {text}: ti and td are times, so they must be positive; leave out a term that is off")
    return {"ki": given["kp"] / ti, "kd": given["kp"] * td} | given


def _base(loops: list[dict[str, float]], inputs: int, outputs: int) -> "PID | None":
    from scream.models.laws import PID

    if loops and not len(loops) == inputs <= outputs:
        raise ValueError(
            f"there are {len(loops)} --pid for {inputs} inputs and {outputs} outputs; expected one for each input, of "
            "which the first controls the first output, and so on"
        )
    return PID(*([loop[name] for loop in loops] for name in _GAINS)) if loops else None


def _summary(model: "Identification", fits: dict[str, "Array"]) -> dict[str, Any]:
    plant = model.plant
    return {
        "order": len(plant.A),
        "dt": plant.dt,
        "dead_times": {
            name: dict(zip(plant.inputs, row, strict=True))
            for name, row in zip(plant.outputs, model.dead_times.tolist(), strict=True)
        },
        "operating_point": dict(zip((*plant.inputs, *plant.outputs), [*plant.u_op, *plant.y_op], strict=True)),
        "simulated": model.simulated,
        "feedback": model.feedback,
        "dead_band": dict(zip(plant.inputs, model.dead_band.tolist(), strict=True)),
        "stiction": dict(zip(plant.inputs, model.stiction.tolist(), strict=True)),
        "possible_plants": len(model.possible_plants),
    } | {kind: dict(zip(plant.outputs, fit.tolist(), strict=True)) for kind, fit in fits.items()}


def _print_fit(model: "Identification", fits: dict[str, "Array"], unit: str | None, validate: Path | None) -> None:
    plant, fitted = model.plant, f"{model.split:,} rows (fitted)"
    closed = " The inputs answer the outputs, so the loop was closed." * model.feedback
    print(f"Order {len(plant.A)}, dt = {plant.dt:g}{f' {unit}' if unit else ''}.{closed}")
    point = zip((*plant.inputs, *plant.outputs), (*plant.u_op, *plant.y_op), strict=True)
    point_text = printable(", ".join(f"{name} = {value:.4g}" for name, value in point))
    print(f"Operating point, which a controller holds unless it is given a set point: {point_text}.\n")
    dead_time = f"dead time ({unit})" if unit else "dead time"
    print_table([["from", "to", dead_time, "steady gain", "possible gains"], *_paths(model)], left=(0, 1))
    print(f"\nFit of the {'simulation' if model.simulated else 'one-step prediction'}, in percent:\n")
    header = ["output", f"first {fitted}", f"last {len(model.outputs) - model.split:,} rows (not fitted)"]
    print_table(
        [
            [*header, *([validate.name] if validate else [])],
            *([name, *(f"{fit[i]:.1f}" for fit in fits.values())] for i, name in enumerate(plant.outputs)),
        ]
    )


def _paths(model: "Identification") -> Iterator[list[str]]:
    import numpy as np

    from scream.identification.plants import steady_gain

    plant = model.plant
    gains = np.array([steady_gain(each) for each in (plant, *model.possible_plants)])
    for (j, source), (i, target) in itertools.product(enumerate(plant.inputs), enumerate(plant.outputs)):
        gain, low, high = gains[0, i, j], gains[:, i, j].min(), gains[:, i, j].max()
        possible = "unbounded" if math.isnan(low) else f"{low:.3g} to {high:.3g}"
        yield [source, target, f"{model.dead_times[i, j]:g}", "none" if math.isnan(gain) else f"{gain:.3g}", possible]
