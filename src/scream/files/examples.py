"""The scenarios that ship with the package."""

import filecmp
import tomllib
from pathlib import Path
from typing import Any

from scream.errors import warn
from scream.files.atomic import PathLike, replacing
from scream.files.sections import named_files

FOLDER = Path(__file__).parent.parent / "examples"
LOGS = {"step-test": "A made-up step test of a heat exchanger, for scream identify"}


def examples() -> dict[str, dict[str, Any]]:
    """Each example's name, and its scenario as written."""
    return {path.stem: tomllib.loads(path.read_text("utf-8")) for path in sorted(FOLDER.glob("*.toml"))}


def locate(scenario: PathLike) -> Path:
    """A scenario's file, from its path or from an example's name."""
    if Path(scenario).is_file():
        return Path(scenario)
    if str(scenario) in examples():
        if Path(f"{scenario}.toml").is_file():
            warn(f"{scenario} is the shipped example, not the {scenario}.toml here; to use that, name it in full")
        return FOLDER / f"{scenario}.toml"
    raise FileNotFoundError(
        f"there is no scenario file {scenario}; give a TOML file, or one of: {', '.join(examples())}"
    )


def check_not_a_recording(path: Path) -> None:
    """Refuses to overwrite a file that the scenario of the same name reads, as an example's copy does."""
    scenario = path.with_suffix(".toml")
    try:
        recordings = named_files(tomllib.loads(scenario.read_text("utf-8-sig"))) if path.is_file() else ()
    except (OSError, ValueError):
        return
    if path.name in recordings:
        raise FileExistsError(f"{path} is a recording that {scenario} reads; choose another name")


def copy_example(name: str, folder: PathLike) -> list[Path]:
    """Copies an example and its recordings into `folder`, overwriting nothing."""
    if name not in (known := [*examples(), *LOGS]):
        raise ValueError(f"there is no example {name!r}; choose one of: {', '.join(known)}")
    files = [f"{name}.csv"] if name in LOGS else [f"{name}.toml", *named_files(examples()[name])]
    first, *recordings = (Path(folder, file) for file in files)  # another example may have brought a recording
    targets = [first, *(each for each in recordings if not (each.is_file() and filecmp.cmp(each, FOLDER / each.name)))]
    for target in targets:
        if target.exists():
            raise FileExistsError(f"{target} exists already; move it, or choose another folder")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for target in targets:
        with replacing(target) as file:
            file.write((FOLDER / target.name).read_bytes())
    return targets
