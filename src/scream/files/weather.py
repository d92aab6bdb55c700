"""EnergyPlus weather files (.epw), whose columns have fixed meanings and no header."""

from pathlib import Path

from scream.files import cells, text
from scream.files.cells import Cells
from scream.files.layout import Layout
from scream.files.reading import Reading

# Each field's name, and the number that marks it as missing.
_FIELDS = {
    "year": None,
    "month": None,
    "day": None,
    "hour": None,
    "minute": None,
    "source flags": None,
    "dry bulb temperature": 99.9,
    "dew point temperature": 99.9,
    "relative humidity": 999,
    "atmospheric station pressure": 999_999,
    "extraterrestrial horizontal radiation": 9999,
    "extraterrestrial direct normal radiation": 9999,
    "horizontal infrared radiation intensity": 9999,
    "global horizontal radiation": 9999,
    "direct normal radiation": 9999,
    "diffuse horizontal radiation": 9999,
    "global horizontal illuminance": 999_999,
    "direct normal illuminance": 999_999,
    "diffuse horizontal illuminance": 999_999,
    "zenith luminance": 9999,
    "wind direction": 999,
    "wind speed": 999,
    "total sky cover": 99,
    "opaque sky cover": 99,
    "visibility": 9999,
    "ceiling height": 99_999,
    "present weather observation": None,
    "present weather codes": None,
    "precipitable water": 999,
    "aerosol optical depth": 0.999,
    "snow depth": 999,
    "days since last snowfall": 99,
    "albedo": 999,
    "liquid precipitation depth": 999,
    "liquid precipitation quantity": 99,
}


def weather_cells(path: Path, reading: Reading) -> Cells:
    top, lines = text.survey(path, reading)
    rows = text.split_lines(top, ",")
    last = next((i for i, row in enumerate(rows[:-1]) if len(row) > 2 and row[0].upper() == "DATA PERIODS"), None)
    if last is None or not rows[last][2].strip().isdecimal() or not int(rows[last][2]):
        raise ValueError(f"{path} cannot be read as EnergyPlus weather: expected a line DATA PERIODS, then the samples")
    cells.check_size(path, reading, lines - last - 1)
    width = max(map(len, rows[last + 1 :]))
    names = [*_FIELDS, *(str(i + 1) for i in range(len(_FIELDS), width))][:width]
    frame = text.parse(path, rows, Layout(None, last + 1), names, ",", reading)
    markers = {name: mark for name, mark in _FIELDS.items() if mark is not None}
    return Cells(frame, ",", period=3600 / int(rows[last][2]), markers=markers)
