"""The flags that say how a table is read. They are the keys of a scenario's signals."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer


def _flag(name: str, kind: Any, text: str, metavar: str | None = None, default: Any = None) -> inspect.Parameter:
    spelt = ["--interpolate"] if name == "interpolate" else []  # with no --no-interpolate
    option = typer.Option(*spelt, help=text, metavar=metavar, show_default=False)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


FLAGS = (
    _flag("time", str | None, "The time stamps; or, with commas, a date and a time, or each channel's own.", "COLUMN"),
    _flag("time_unit", str | None, "Of time stamps that are numbers: ns, us, ms, s, min, h or d.", "UNIT"),
    _flag("time_format", str | None, "How time stamps are spelt, such as %Y%m%d%H%M.", "FORMAT"),
    _flag("timezone", str | None, "Of local time stamps, such as Europe/Berlin.", "ZONE"),
    _flag("interpolate", bool, "Fill missing readings linearly.", default=False),
    _flag("missing", list[float] | None, "A number that marks a missing reading; repeat it for several.", "NUMBER"),
    _flag("header_row", int | None, "The row that names the columns, from 1; or 0 if none does.", "ROW"),
    _flag("skip_rows", int | None, "How many rows at the top hold no samples.", "ROWS"),
    _flag("wrapped", bool | None, "Whether the file is one series, written several to a line."),
    _flag("pattern", str | None, "A regular expression to find in each line. Its named groups are columns.", "REGEX"),
    _flag("pivot", str | None, "Of a table in long form: the columns of tags and of readings.", "TAG,VALUE"),
    _flag("separator", str | None, "The character between cells.", "CHARACTER"),
    _flag("decimal", str | None, 'The decimal mark, "." or ",", if the file leaves it in doubt.', "MARK"),
    _flag("encoding", str | None, "The text file's encoding. By default, utf-8.", "NAME"),
    _flag("sheet", str | None, "The spreadsheet's sheet.", "NAME"),
)


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's keyword argument `reading` by the flags, and passes it the `Reading` that they make."""

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        from pydantic import ValidationError

        from scream.files.reading import Flags
        from scream.files.sections import expectation

        given = {flag.name: arguments.pop(flag.name) for flag in FLAGS}
        try:
            reading = Flags(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            flag = str(fault["loc"][0]).replace("_", "-")
            raise ValueError(f"--{flag} {fault['input']}: {expectation(fault)}") from None
        command(**arguments, reading=reading)

    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "reading"]
    vars(with_flags)["__signature__"] = inspect.Signature([*own, *FLAGS])
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *FLAGS)}
    return with_flags
