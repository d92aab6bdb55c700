"""Reads a TOML file against a schema, and explains its faults in the file's own terms."""

import difflib
import re
import tomllib
import typing
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

Positive = Annotated[float, Field(gt=0)]
Step = Annotated[int, Field(ge=0)]

_EXPECTED = {  # in TOML's words, by pydantic's kind of error
    "bool_type": "true or false, without quotes",
    "dict_type": "a table of keys, as in { key = 1 }",
    "finite_number": "a finite number",
    "float_type": "a number, without quotes",
    "int_type": "a whole number, without quotes or a decimal point",
    "list_type": "a list in square brackets",
    "model_type": "a table of keys, as in [section] or { key = 1 }",
    "string_type": "text in quotes",
    "too_short": "a list with at least one entry",
}
_PLAIN = {
    r"has shape \(\)": "is one number",
    r"has shape \((\d+),\)": r"has \1 entries",
    r"shape \((\d+),\)": r"a list of \1",
    r"has shape \((\d+), (\d+)\)": r"is \1 by \2",
    r"of shape \((\d+), any\)": r"with \1 rows",
    r"of shape \(any, (\d+)\)": r"with \1 columns",
    r"of shape \((\d+), (\d+)\)": r"of \1 by \2",
    r"need \((\d+), (\d+)\) and \((\d+), (\d+)\)": r"need \1 by \2 and \3 by \4",
}

_KINDS = {"plant": "a scenario", "tags": "a loop file", "loops": "a loop file", "scenarios": "a sweep"}  # by a top key


class Section(BaseModel):
    # Matrices are `Any` here: the constructors that take them check them, and know their shapes.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        """A keyword, such as "continuous", may be written in any letter case."""
        if not isinstance(value, str) or info.field_name is None:
            return value
        words = _keywords(cls.model_fields[info.field_name].annotation)
        return next((word for word in words if word.casefold() == value.casefold()), value)


def _keywords(kind: Any) -> list[str]:
    parts = typing.get_args(kind)
    return list(parts) if typing.get_origin(kind) is Literal else [word for part in parts for word in _keywords(part)]


S = TypeVar("S", bound=Section)


def read_toml(path: Path, schema: type[S], version: int) -> S:
    """The file, checked against `schema`, which describes the formats up to `version`."""
    try:
        written = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        remedy = ". If it is a log, `scream identify` makes a scenario of it" * (path.suffix.lower() != ".toml")
        raise ValueError(f"{path} is not valid TOML in UTF-8: {error}{remedy}") from None
    _check_kind(path, written, schema)
    if isinstance(written.get("version"), int) and written["version"] > version:
        raise ValueError(f"{path} has format version {written['version']}, and this reads up to {version}; upgrade")
    try:
        return schema.model_validate(written)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")  # they explain the rest
        raise ValueError(f"{path}: " + "; ".join(_describe(fault, schema) for fault in faults[:5])) from None


def _check_kind(path: Path, written: dict[str, Any], schema: type[Section]) -> None:
    """Each kind of file counts its own versions, so this comes before they are compared."""
    found, needed = ([kind for key, kind in _KINDS.items() if key in keys] for keys in (written, schema.model_fields))
    if found and needed and needed[0] not in found:
        remedy = {
            ("a scenario", "a loop file"): f" that names it; `scream plc {path}` writes one to start from",
            ("a scenario", "a sweep"): " that names it",
            ("a loop file", "a scenario"): ", such as the one that it names",
        }.get((found[0], needed[0]), "")
        raise ValueError(f"{path} is {found[0]}, and this needs {needed[0]}{remedy}")


def named_files(written: Any) -> list[str]:
    """Every `file` in a document's tables, at any depth, once each."""
    if not isinstance(written, dict | list):
        return []
    own = [written["file"]] if isinstance(written, dict) and isinstance(written.get("file"), str) else []
    parts = written.values() if isinstance(written, dict) else written
    return list(dict.fromkeys([*own, *(name for part in parts for name in named_files(part))]))


def expectation(fault: Any) -> str:
    """What one of pydantic's errors asks for."""
    said = fault["msg"].removeprefix("Value error, ").replace("Input should be", "expected").replace("'", '"')
    return f"expected {_EXPECTED[fault['type']]}" if fault["type"] in _EXPECTED else said


def in_file_terms(message: str) -> str:
    """A constructor's message, without NumPy's shapes and indices from 0."""

    def entry(found: re.Match[str]) -> str:
        *row, last = (int(index) + 1 for index in found[2].split(", "))
        return f"{found[1]}, " + (f"row {row[0]}, column {last}," if row else f"entry {last},")

    message = re.sub(r"^(\w+)\[(\d+(?:, \d+)?)\](?= is )", entry, message)
    for numpy, plain in _PLAIN.items():
        message = re.sub(numpy, plain, message)
    return message


def _describe(fault: Any, schema: type[Section]) -> str:
    key = ".".join(str(part + 1) if isinstance(part, int) else part for part in fault["loc"])
    if fault["type"] == "missing":
        return f"{key} is missing, so add it"
    if fault["type"] != "extra_forbidden":
        value = fault["input"]
        spelt = str(value).lower() if isinstance(value, bool) else repr(value).replace("'", '"')
        return f"{key} = {spelt:.60}: {expectation(fault)}"
    *section, name = (part for part in fault["loc"] if isinstance(part, str))
    keys = _keys(schema)
    if ".".join(section) not in keys:  # a table of tables, such as [actuators.NAME]
        del section[1]
    own = {each.casefold(): each for each in keys[".".join(section)]}
    homes = [f"[{home}]" if home else "the top of the file" for home, names in keys.items() if name in names]
    if homes and name.casefold() not in own:
        return f"unknown key {key}: it belongs in {' or '.join(homes)}"
    close = difflib.get_close_matches(name.casefold(), own, 1)
    return f"unknown key {key}: " + (
        f"did you mean {own[close[0]]}?" if close else f"expected one of {', '.join(own.values())}"
    )


def _keys(kind: Any, path: str = "") -> dict[str, list[str]]:
    """The keys of every section within a type, by the section's dotted name."""
    if typing.get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section):
        found = {path: list(kind.model_fields)}
        for name, field in kind.model_fields.items():
            found |= _keys(field.annotation, f"{path}.{name}".lstrip("."))
        return found
    return {name: keys for part in typing.get_args(kind) for name, keys in _keys(part, path).items()}
