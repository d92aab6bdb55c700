"""The command `scream examples`."""

from pathlib import Path
from typing import Annotated

import typer


def examples(
    name: Annotated[str | None, typer.Argument(help="An example to copy out and edit.", show_default=False)] = None,
    folder: Annotated[Path, typer.Argument(help="Where to copy it.")] = Path(),
) -> None:
    """List the shipped scenarios, or copy one out."""
    from scream.files import examples as shipped

    if name is not None:
        written = shipped.copy_example(name, folder)
        then = f"Make your edits, then: scream run {written[0]}"
        if name in shipped.LOGS:
            columns = "--inputs valve --outputs temperature --time time --time-unit s"
            then = f"Next: scream identify {written[0]} {columns} --pid kp=2.5,ti=60"
        print(f"Wrote {' and '.join(map(str, written))}. {then}")
        return
    for each, spec in shipped.examples().items():
        print(f"{each}\n  {spec['title']}\n  {spec['credit']}")
    for each, title in shipped.LOGS.items():
        print(f"{each}\n  {title}")
    print("\nRun a scenario with 'scream run NAME', or copy an example out with 'scream examples NAME'.")
