"""The command `scream export`."""

import re
import zipfile
from pathlib import Path
from typing import Annotated, Any

import typer

from scream.cli.printing import Json, print_json, working

_UNITS = {"": 1, "b": 1, "k": 1024, "kb": 1024, "kib": 1024, "m": 1024**2, "mb": 1024**2, "mib": 1024**2}


def export(
    source: Annotated[
        str, typer.Argument(help="A scenario, the name of an example, or a checkpoint.", show_default=False)
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="PATH", help="A folder for C, or a file NAME.fmu. By default, the folder NAME."
        ),
    ] = None,
    name: Annotated[str, typer.Option(help="Of the files and the type, and the prefix of each function.")] = "ctl",
    precision: Annotated[str, typer.Option(help="double or single.")] = "double",
    memory: Annotated[
        str | None, typer.Option(metavar="BYTES", help="The RAM that an instance may take, such as 32768 or 32kB.")
    ] = None,
    instructions: Annotated[
        int | None, typer.Option(metavar="COUNT", help="The most that a step may take on a Cortex-M, such as 30000.")
    ] = None,
    frozen: Annotated[bool, typer.Option("--frozen", help="Keep the learnt filter, and learn no more.")] = False,
    controller: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For a scenario: auto (the default), or another of run's."),
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Export it as new, without learning from the scenario.")
    ] = False,
    time_unit: Annotated[
        str | None, typer.Option(metavar="UNIT", help="Of a checkpoint's dt, such as ms or h. By default, s.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a controller as C or as an FMU, with what it has learnt."""
    with working() as show:
        from scream.export import c, fmu
        from scream.export.fitting import fitted
        from scream.export.sources import cautions, check_name, cuts
        from scream.export.trial import trial
        from scream.files.checkpoints import load
        from scream.files.scenario import load_scenario
        from scream.studies.deployment import rehearse

        check_name(name)
        target, limit = out or Path(name), None if memory is None else _bytes(memory)
        as_fmu = target.suffix.lower() == ".fmu"
        fmu.check_path(target) if as_fmu else c.check_folder(target, name)
        seconds = fmu.seconds_in(time_unit or "s")
        if frozen and fresh:
            raise ValueError("with --fresh nothing has been learnt, so there is nothing for --frozen to keep; give one")
        if source.endswith(".npz") or zipfile.is_zipfile(source):
            if controller or fresh:
                raise ValueError("--controller and --fresh are for a scenario; a checkpoint is exported as it is")
            loaded, title, costs = load(source), "", dict[str, float]()
            chosen = fitted(loaded, name, precision, limit, instructions, frozen=frozen)
            ratio, notes = trial(loaded, chosen)
        else:
            scenario = load_scenario(source)
            if time_unit and scenario.time_unit not in (None, time_unit):
                raise ValueError(f"the scenario's time_unit is {scenario.time_unit!r}; leave out --time-unit")
            seconds = fmu.seconds_in(scenario.time_unit or time_unit or "s")
            chosen, costs = rehearse(
                scenario,
                controller or "auto",
                lambda made, freeze: fitted(made, name, precision, limit, instructions, frozen=freeze),
                frozen=frozen,
                fresh=fresh,
                progress=lambda what, done: show(what, done, len(scenario.disturbance)),
            )
            title, notes = scenario.title, _notes(costs)
            ratio = costs["exported"] / costs["full"] if costs.get("full", 0) > 0 else None
        options: dict[str, Any] = {
            "single": precision == "single",
            "frozen": frozen,
            "title": title,
            "seconds": seconds,
        }
        if as_fmu:
            done = fmu.write_fmu(chosen, target, name, **options)
        else:
            done = c.write_c(chosen, target, name, notes=notes, **options)
    order = getattr(done.controller, "order", None)
    if as_json:
        files = list(map(str, done.files))
        sizes = {"ram": done.ram, "flash": done.flash, "instructions": chosen.instructions, "order": order}
        print_json({"files": files, **sizes, "total_cost": costs, "cost_ratio": ratio})
    else:
        print(f"Wrote {', '.join(map(str, done.files))}.")
        print(f"An instance takes {done.ram:,} bytes of RAM, and the constants {done.flash:,} bytes of flash.")
        if chosen.instructions:
            print(f"A step takes at most {chosen.instructions:,} instructions on a Cortex-M.")
        print(*cuts(done.controller), *notes, *cautions(done.controller), sep="\n")


def _bytes(text: str) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) *([a-z]*)", text.strip().lower().replace("_", ""))
    if not found or found[2] not in _UNITS:
        raise ValueError(f"--memory must be a number of bytes, such as 32768 or 32kB (a kB is 1,024); got {text!r}")
    return int(float(found[1]) * _UNITS[found[2]])


def _notes(costs: dict[str, float]) -> list[str]:
    def share(part: str, whole: str) -> str:
        return f"{costs[part] / costs[whole]:.3f}" if costs.get(whole, 0) > 0 else "an undefined multiple"

    yardsticks = {"base": "your controller's", "lqr": "LQR's"}
    notes = [
        f"On the scenario it costs {share('exported', each)} of {whose} cost."
        for each, whose in yardsticks.items()
        if each in costs
    ]
    if "full" in costs:
        notes.append(f"Cut down to fit, that is {share('exported', 'full')} of the full controller's cost.")
    if "frozen" in costs:
        notes.append(f"Frozen, on the same record that it learnt from, it costs {share('frozen', 'lqr')} of LQR's.")
    return notes
