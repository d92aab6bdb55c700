"""Logs as instruments and programs write them."""

import datetime
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import wavfile

import scream
from scream import ScreamWarning
from scream.cli.reading import FLAGS
from scream.files.reading import Reading
from scream.files.tables import Table

RAMP = [1.125, 1.375, 1.625, 1.875]


@pytest.fixture
def read(tmp_path):
    """The one-column disturbance of a scenario with these keys."""

    def read(content, keys="", name="log.csv", dt=1, unit="s"):
        if content is not None:
            (tmp_path / name).write_text(content, "utf-8")
        plant = f'[plant]\ntime = "discrete"\ndt = {dt}\nA = 0.5\nB = 1\n' + (f'time_unit = "{unit}"\n' if unit else "")
        signal = f'[cost]\nQ = 1\nR = 1\n[disturbance]\nfile = "{name}"\n' + keys.replace("; ", "\n")
        (tmp_path / "s.toml").write_text(plant + signal, "utf-8")
        return scream.load_scenario(tmp_path / "s.toml").disturbance[:, 0].tolist()

    return read


@pytest.fixture
def table(tmp_path):
    def table(content, *wanted, **keys):
        (tmp_path / "log.csv").write_text(content, "utf-8")
        return Table(tmp_path / "log.csv", wanted, Reading(**keys))

    return table


def rows(form, values=RAMP):
    return "".join(form.format(i=i, d=d) + "\n" for i, d in enumerate(values))


def stamped(stamps):
    return "t;d\n" + "".join(f"{stamp};{i}\n" for i, stamp in enumerate(stamps.split(" | ")))


D = 'columns = ["d"]'
LAYOUTS = {
    "oscilloscope": ("X,d,Start,Increment,\nSequence,Volt,-4e-3,2e-5\n" + rows("{i},{d:e},"), D),
    "data logger": ('"TOA5","Mast"\n"RECORD","d"\n"RN","m/s"\n"","Avg"\n' + rows("{i},{d}"), D),
    "comma in a name": ('"#","d, in V"\n' + rows("{i},{d}"), 'columns = ["d, in V"]'),
    "line break in a name": ('t,"d\n(V)"\n' + rows("{i},{d}"), 'columns = ["d (V)"]'),
    "a stray quotation mark": ('"Rig 7\nt,d\n' + rows("{i},{d}"), D),
    "no header, and trailing commas": (rows("{d},,"), ""),
    "no header": (rows("{i},{d}"), "columns = [2]"),
    "settings with another separator": ("Rate;1000\nt,d\n" + rows("{i},{d}"), "columns = [2]"),
    "spaces and decimal commas": (rows("{i}.0 {d}0").replace(".", ","), "columns = [2]"),
    "comments among the samples": ("# t d\n" + rows("{i} {d}\n# checked, and found good"), D),
    "Fortran's exponent": (rows("{d}D+00"), ""),
    "a name with a number for a mark": ("#t,d\n" + rows("{i},{d}"), D + '; time = "t"'),
    "titles past the search": ("title\n" * 300 + "t,d\n" + rows("{i},{d}"), D + "; skip_rows = 300"),
    "ranges under the header": ("t,d\n0,10\n" + rows("{i},{d}"), D + "; skip_rows = 2"),
    "a header of numbers": ("7,8\n" + rows("{i},{d}"), "columns = [2]; header_row = 1"),
    "both keys": ("7,8\n9,9\n" + rows("{i},{d}"), 'columns = ["8"]; header_row = 1; skip_rows = 2'),
    "no header, by a key": ("9,9\n" + rows("{i},{d}"), "columns = [2]; header_row = 0; skip_rows = 1"),
    "another separator": ("t:d\n" + rows("{i}:{d}"), D + '; separator = ":"'),
    "wrapped": ("Record 7\n1.125 1.375 1.625\n1.875\n", "wrapped = true"),
    "PEER": ("QUAKE, 1/2/2001\nNPTS=  4, DT= 1.000 SEC,\n .1125E+01 .1375E+01 .1625E+01\n .1875E+01 0.0\n", ""),
    "older PEER": ("QUAKE\n  4  1.0  NPTS, DT\n 1.125 1.375\n 1.625 1.875\n", "columns = [1]"),
    "a marker for missing": (rows("{d}", [1.125, -999, 1.625, 1.875]), "missing = [-999]; interpolate = true"),
}


@pytest.mark.parametrize(("content", "keys"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(read, content, keys):
    assert read(content, keys) == RAMP


def test_numbers_are_read_to_the_last_bit(read):
    values = (np.random.default_rng(0).normal(size=300) * 10.0 ** np.arange(-60, 90, 0.5)).tolist()
    assert read(rows("{d!r}", values)) == read("t;d\n" + rows("{i};{d!r}", values), D) == values


DOUBTS = {  # what is read, but with a warning
    "a row of NaNs": ("t,d\n0,1\n,\n2,3\n", D, [1, 3], "row 3 is empty.*interpolate = true"),
    "blank lines": ("t,d\n0,1\n\n\n2,3\n3,4\n", D + "; interpolate = true", [1, 3, 4], "2 rows, from row 3 on.*NaN"),
    "a blank line in one column": ("d\n1\n\n3\n", "", [1, 3], "row 3 is empty.*interpolate"),
    "status words": ("d\n1\nI/O Timeout\n---\n4\n", "interpolate = true", [1, 2, 3, 4], "'I/O Timeout', '---'"),
    "a total": ("t,d\n0,1\n1,2\n2,3\nTotal,6\n", D, [1, 2, 3], "row 5 is left out.*'Total,6'"),
    "a second header": ("t,d\n0,1\nt,d\n1,2\n2,3\n", D + "; interpolate = true", [1, 2, 3], "row 3 is left out"),
    "a setting under the header": ("t,d\nScale,5\n0,1\n1,2\n", D, [1, 2], "row 2 could be a sample"),
    "a row of NaNs, filled": ("t,d\n0,1\n,\n2,3\n,\n", D + "; interpolate = true", [1, 2, 3], "row 3.*filled"),
    "a first row of NaNs": ("t,d\n,\n0,1\n1,2\n", D, [1, 2], "row 2 is empty.*skip_rows = 2"),
    "a fence": ("t,d\n0,1\n1,2\n```\n", D + "; interpolate = true", [1, 2], "row 4 is left out"),
    "pandas' header": ("0,1\n0.5,2\n", "columns = [2]", [1, 2], "header or data"),
    "long form": ("t,tag,d\n0,a,1\n0,b,2\n1,a,3\n1,b,4\n", D, [1, 2, 3, 4], "long form.*'tag'"),
    "date serials": ("t,d\n45000.5,1\n45001.5,2\n", D + '; time = "t"', [1, 2], "spreadsheet's dates"),
    "another speed": ("NPTS= 2, DT= .5 SEC\n1 2\n", "", [1, 2], "2 Hz"),
}


@pytest.mark.parametrize(("content", "keys", "expected", "message"), DOUBTS.values(), ids=DOUBTS)
def test_doubts_are_voiced(read, content, keys, expected, message):
    with pytest.warns(ScreamWarning, match=message):
        assert read(content, keys) == expected


@pytest.mark.parametrize("content", ["d\n1\n\n3\n", 'd\n1\n""\n3\n', "t,d\n0,1\n1,\n2,3\n,\n"])
def test_an_empty_row_is_filled_on_request(read, content):
    assert read(content, D + "; interpolate = true") == [1, 2, 3]


T = D + '; time = "t"'
REFUSALS = {
    "a status word": ("d\n1\nBad\n3\n", "", "row 3.*'Bad'.*interpolate = true"),
    "a word for a first sample": ("d\nVolt\n1\n", D, "row 2.*skip_rows = 2"),
    "a spoilt number": ("d\n1\n2x\n3\n", "interpolate = true", "row 3.*'2x'"),
    "an accountant's number": ("d\n1\n(2)\n3\n", "interpolate = true", "row 3"),
    "a number with a word": ("d\n1\nabout 2.5\n3\n", "interpolate = true", "row 3"),
    "a NUL far down": ("d\n" + "1\n" * 300 + "1\x002\n", "", "NUL"),
    "infinity": ("d\n1\nInf\n3\nBad\n", "interpolate = true", "row 3.*'Inf'"),
    "no reading at all": ("t,d\n0,Bad\n1,Bad\n", D + "; interpolate = true", "row 2.*'Bad'. Correct it,"),
    "a marker": ("d\n1\n-999\n", "missing = [-999]", "row 3.*a reading.*-999"),
    "an empty cell in one column": ('d\n1\n""\n3\n', "", "row 3.*empty"),
    "a row after a line break in quotes": ('d,note\n1,"a\nb"\n\n2,c\nx,d\n3,e\n', T.replace('"t"', "1"), "row 6"),
    "a long row far down": ("t,d\n" + "0,1\n" * 300 + "\n0,1,2,3\n", D, "row 303: more cells"),
    "a name where there is no header": (rows("{i},{d}"), D, "no header.*positions"),
    "a position past the last": (rows("{i},{d}"), "columns = [3]", "columns 1 to 2"),
    "a short last line": ("1 2 3\n4 5 6\n7\n", "columns = [1]", "row 3.*wrapped = true"),
    "a cut record": ("NPTS= 4, DT= 1.0 SEC\n1 2 3\n", "", "3 numbers.*promises 4"),
    "long form, interleaved": ("t,id,d\n0,7,1\n0,8,2\n1,7,3\n1,8,4\n", T, "long form.*'id'"),
    "long form, stacked": ("t,tag,d\n0,a,1\n1,a,2\n2,a,2\n0,b,3\n1,b,4\n2,b,4\n", T, "long form.*'tag'"),
    "an event with no time": ("d,note\n1,\n,Logged\n2,\n", D + "; interpolate = true", "row 3.*event.*set time"),
    "a gap behind an empty row": ("t,d\n0,1\n1,1\n,\n3,3\n4,4\n", T + "; interpolate = true", "row 5: time has a gap"),
    "a lone repeat": (stamped("0 | 1 | 1 | 2"), T, "row 4: time repeats.*interpolate"),
    "a variable step": (stamped("0 | 1 | 1.5 | 1.5 | 2.5 | 3 | 4 | 5"), T, "row 4"),
    "time backwards": (stamped("0 | 1 | 2 | 1 | 2"), T, "row 5: time goes backwards"),
    "an unreadable time": (stamped("10:00:00 | soon | 10:00:02"), T, "row 3.*a time.*'soon'"),
    "an impossible time": (stamped("10:00:59 | 10:00:99"), T, "row 3.*a time"),
    "a zone that is none": (stamped("0 | 1"), T + '; timezone = "Mars"', "timezone.*Europe/Berlin"),
    "two places": (stamped("2024-01-01 10:00 EST | 2024-01-01 09:00 CST"), T, "CST, EST.*offset"),
    "the sixtieth minute": (stamped("10:59:00 | 10:60:00"), T, "row 3.*a time"),
    "the second after a leap second": (stamped("10:00:60 | 10:00:61"), T, "row 3.*a time"),
    "two summers": (stamped("2024-07-01 10:00 EDT | 2024-07-01 09:00 CDT"), T, "CDT, EDT.*offset"),
    "a gap in numbers": (stamped("0 | 1 | 2 | 5"), T, "row 5: time has a gap.*in order$"),
    "an hour's gap in numbers": (stamped("0 | 1 | 2 | 3603"), T + '; time_unit = "s"', "in order$"),
    "a repeat of the clock": (stamped("10:00:00 | 10:00:01 | 10:00:01 | 10:00:02"), T, "repeats.*in order$"),
    "a repeat with its remedies": (stamped("0 | 1 | 1 | 2"), T, "in order; or, if this is a simulator's"),
    "labels that take turns": ("t,tag,d\n0,a,1\n1,b,1\n2,a,1\n3,b,1\n4,a,1\n6,b,1\n", T, "time has a gap"),
    "an unknown encoding": ("d\n1\n", 'encoding = "klingon"', "klingon.*cp1252"),
}


@pytest.mark.parametrize(("content", "keys", "message"), REFUSALS.values(), ids=REFUSALS)
def test_refusals_name_the_cause(read, content, keys, message):
    with pytest.raises(ValueError, match=message):
        read(content, keys)


def test_a_wrapped_series_is_told_from_columns(read):
    lines = np.sin(0.1 * np.arange(200)).reshape(-1, 5)
    content = "".join(" ".join(map(str, line)) + "\n" for line in lines)
    with pytest.warns(ScreamWarning, match="wrapped = true"):
        read(content, "columns = [1]")
    assert read(content, "wrapped = true") == lines.ravel().tolist()
    assert read(content, "columns = [1]; wrapped = false") == lines[:, 0].tolist()
    neighbours = "".join(f"{d} {d + 0.01} {d + 0.02}\n" for d in lines[:, 0])
    assert read(neighbours, "columns = [1]") == lines[:, 0].tolist()
    assert read("-.1E+01-.2E-01\n", "wrapped = true") == [-1, -0.02]


def test_energyplus_weather(read):
    top = "LOCATION,Nowhere,1,2\nGROUND TEMPERATURES" + ",1.5" * 50 + "\nDATA PERIODS,1,4,Data,Monday, 1/ 1, 1/ 1\n"
    content = top + rows("2001,1,1,1,{i},?9?9,{d},0,50", [1.125, 99.9, 1.625, 1.875])
    for column in ("7", '"Dry Bulb Temperature"'):
        assert read(content, f"columns = [{column}]; interpolate = true", "w.epw", 15, "min") == RAMP
    with pytest.raises(ValueError, match=r"row 5.*marked as missing"):
        read(content, "columns = [7]", "w.epw", unit=None)
    for broken in ("1,2\n", "DATA PERIODS,1\n1,2\n", "DATA PERIODS,1,0\n1,2\n", "DATA PERIODS,1,x\n1,2\n"):
        with pytest.raises(ValueError, match="DATA PERIODS"):
            read(broken, "", "w.epw")


def test_one_row_of_weather_has_its_period(tmp_path):
    (tmp_path / "w.epw").write_text("DATA PERIODS,1,4\n2001,1,1,1,15,?9,8.5\n")
    weather = Table(tmp_path / "w.epw", [7])
    assert (weather.period, weather.numbers([7]).to_numpy().tolist()) == (900, [[8.5]])


def test_a_gap_is_measured_in_units_of_time(read):
    with pytest.raises(ValueError, match="moving by 6 where a step is 2"):
        read(stamped("0 | 2 | 4 | 10"), T, dt=2)


def test_a_gap_of_an_hour_is_no_clock_change_where_the_zone_is_known(read):
    content = stamped(" | ".join(f"2024-01-01 {hour:02}:00+01:00" for hour in (1, 2, 3, 5, 6, 7)))
    with pytest.raises(ValueError, match=r"has a gap.*in order$"):
        read(content, T, unit="h")


def test_of_two_rows_without_readings_the_nearer_to_the_step_is_the_sample(table):
    log = table("t,d\n0,1\n0.8,\n1.1,\n2,3\n3,4\n4,5\n5,6\n", "d", time="t", interpolate=True)
    assert log.times().tolist() == [0, 1.1, 2, 3, 4, 5]


def test_a_time_format_reads_typed_numbers_and_whole_fractions(table, tmp_path):
    pd.DataFrame({"t": [20240131.0, 20240201.0], "d": [1, 2]}).to_parquet(tmp_path / "x.parquet")
    assert Table(tmp_path / "x.parquet", ["d"], Reading(time="t", time_format="%Y%m%d")).times("d").tolist() == [0, 1]
    assert table(stamped("00:01.0 | 00:01.5"), "d", time="t", time_format="%M:%S.%f").times().tolist() == [0, 0.5]


def test_digits_are_a_position_where_there_is_no_header(table):
    assert table(rows("{d},7"), "1").numbers(["1"]).iloc[:, 0].tolist() == RAMP


def test_a_word_beneath_a_wanted_name_is_never_taken_for_a_unit(read):
    with pytest.raises(ValueError, match=r"row 2.*'Volt'"):
        read("d,e\nVolt,5\n1,6\n2,7\n", D)


def test_only_a_column_of_times_makes_labels_a_long_form(read):
    assert read("tag,count,d\na,0,1\nb,0,2\na,1,3\nb,1,4\n", D) == [1, 2, 3, 4]


def test_a_sheets_positions_and_rows_count_from_its_corner(read, tmp_path):
    pd.DataFrame({"d": RAMP, "e": [1, 2, "x2", 4]}).to_excel(tmp_path / "x.xlsx", index=False, startrow=2, startcol=2)
    assert read(None, "columns = [3]", "x.xlsx") == RAMP
    with pytest.raises(ValueError, match="row 6, column 'e'"):
        read(None, "columns = [4]", "x.xlsx")


def test_an_archive_gives_its_records_fields_and_only_its_numbers(read, tmp_path):
    np.save(tmp_path / "x.npy", np.rec.fromarrays([np.arange(4), RAMP], names="t,d"))
    assert read(None, T, "x.npy") == RAMP
    np.savez(tmp_path / "x.npz", d=RAMP, notes=list("abcdef"), cube=np.ones((9, 2, 2)), gain=2.0)
    assert read(None, "", "x.npz") == RAMP


def test_parquets_names_are_kept_and_their_levels_joined(read, tmp_path):
    for columns, name in ((["wind"], "wind"), (pd.MultiIndex.from_tuples([("wind", "mean")]), "wind mean")):
        pd.DataFrame(RAMP, columns=columns).to_parquet(tmp_path / "x.parquet")
        assert Table(tmp_path / "x.parquet").names == [name]


@pytest.mark.parametrize("time", ["", '; time = "when"'])
def test_a_loggers_events_are_no_samples_but_its_missing_samples_are(read, time):
    lines = [
        "59:58,,On",
        "00:00,1,",
        "00:02,,Logged",
        "05:00,2,",
        "09:00,,Door",
        "10:01,,Fault",
        "15:00,4,",
        "20:00,5,",
    ]
    lines += ["25:00,,", "29:30,,End"]
    content = "when,d,note\n" + "".join(f"05/01/23 {10 + bool(i)}:{line}\n" for i, line in enumerate(lines))
    assert read(content, D + "; interpolate = true" + time, dt=5, unit="min") == [1, 2, 3, 4, 5, 5]


def test_a_loggers_events_need_no_interpolation(read):
    assert read("t,d\n0,1\n0.4,\n1,2\n1,\n2,3\n", T) == [1, 2, 3]


@pytest.mark.parametrize(
    ("stamps", "keys", "kept"),
    [
        ("0 | 1 | 1.37 | 1.37 | 2 | 3", "", [0, 1, 4, 5]),
        ("0 | 1 | 1 | 1.0000000001 | 2 | 2", "", [0, 3, 5]),
        ("0 | 0.995 | 0.995 | 1 | 2 | 3 | 3.5 | 3.5", "", [0, 3, 4, 5]),
        ("0 | 1 | 1 | 2", "; interpolate = true", [0, 2, 3]),
    ],
)
def test_a_simulators_events_are_left_out(read, stamps, keys, kept):
    with pytest.warns(ScreamWarning, match="simulator's events"):
        assert read(stamped(stamps), T + keys) == kept


BERLIN = {"timezone": "Europe/Berlin"}
WITH_OFFSET = BERLIN | {"time_format": "%d.%m.%Y %H:%M %z"}
TIMES = [  # stamps, the step in seconds, and keys
    ("7000000 | 7010000 | 7020000", 0.01, {"time_unit": "us"}),
    ("1700000000000000001 | 1700000000000000101 | 1700000000000000201", 1e-7, {"time_unit": "ns"}),
    ("45000,25 | 45000,5 | 45000,75", 21600, {"time_unit": "d"}),
    ("0 days 23:00:00 | 1 days 00:00:00 | 1 days 01:00:00", 3600, {}),
    ("23:00:00 | 1.00:00:00 | 1.01:00:00", 3600, {}),
    ("23:00:00 | 1 day, 0:00:00 | 1 day, 1:00:00", 3600, {}),
    ("PT0S | PT30S | PT1M", 30, {}),
    ("0 sec | 0.5 sec | 1 sec", 0.5, {}),
    ("23:00:00 | 24:00:00 | 25:00:00", 3600, {}),
    ("-00:00:01 | 00:00:00 | 00:00:01", 1, {}),
    ("23:59:59,5 | 00:00:00,0 | 00:00:00,5", 0.5, {}),
    ("10:00:00:990 | 10:00:01:000 | 10:00:01:010", 0.01, {}),
    ("11:30 PM | 12:00 AM | 12:30 AM", 1800, {}),
    ("11:30 a.m. | 12:00 p.m. | 12:30 p.m.", 1800, {}),
    ("59:59.5 | 00:00.0 | 00:00.5", 0.5, {}),
    ("59:58 | 59:59 | 00:00", 1, {"time_format": "%M:%S"}),
    ("23.59 | 00.00 | 00.01", 60, {"time_format": "%H.%M"}),
    ("202312312300 | 202401010000 | 202401010100", 3600, {"time_format": "%Y%m%d%H%M"}),
    ("02/28  23:00:00 | 02/28  24:00:00 | 03/01  01:00:00", 3600, {}),
    ("02/28  24:00:00 | 02/29  24:00:00 | 03/01  24:00:00", 86400, {}),
    ("01.02.2024 23:00 | 02.02.2024 00:00 | 02.02.2024 01:00", 3600, {}),
    ("02/01/24 11:00:00 PM | 02/02/24 12:00:00 AM | 02/02/24 01:00:00 AM", 3600, {}),
    ("24/01/31 23:00 | 24/02/01 00:00 | 24/02/01 01:00", 3600, {}),
    ("31-OCT-2023 23:00:00 | 01-NOV-2023 00:00:00 | 01-NOV-2023 01:00:00", 3600, {}),
    ("Jan 31, 2024 | Feb 1, 2024 | Feb 2, 2024", 86400, {}),
    ("2023-10-29 01:00 CEST | 2023-10-29 02:00 CEST | 2023-10-29 02:00 CET", 3600, {}),
    ("Sun Mar 12 01:00:00 PST 2023 | Sun Mar 12 03:00:00 PDT 2023 | Sun Mar 12 04:00:00 PDT 2023", 3600, BERLIN),
    ("29.10.2023 02:00 +02:00 | 29.10.2023 02:00 GMT+1 | 28.10.2023 22:30 -0330", 3600, {}),
    ("01.02.2024 05:30 +05:30 | 01.02.2024 01:00 +00:00 | 01.02.2024 07:45 +05:45", 3600, {}),
    ("29.10.2023 02:00 +0200 | 29.10.2023 02:00 +0100 | 29.10.2023 03:00 +0100", 3600, WITH_OFFSET),
    ("26.03.2023 01:00 +0000 | 26.03.2023 02:00 +0000 | 26.03.2023 03:00 +0000", 3600, WITH_OFFSET),
    ("2023-10-29T02:00+02:00 | 2023-10-29T02:00+01:00 | 2023-10-29T02:00Z", 3600, BERLIN),
    ("2023-10-29 02:00 | 2023-10-29 02:00 | 2023-10-29 03:00", 3600, BERLIN),
    ("29.10.2023 02:30 | 29.10.2023 02:00 | 29.10.2023 02:30", 1800, BERLIN),
    ("2023-03-26 01:00 | 2023-03-26 03:00 | 2023-03-26 04:00", 3600, BERLIN),
]


@pytest.mark.parametrize(("stamps", "step", "keys"), TIMES, ids=[case[0] for case in TIMES])
def test_times_as_programs_spell_them(table, stamps, step, keys):
    assert_allclose(table(stamped(stamps), "d", time="t", **keys).times("ms"), 1000 * step * np.arange(3), rtol=1e-9)


def test_the_date_and_the_time_may_have_a_column_each(table):
    log = table("day,clock,d\n31.01.2024,23:30,1\n01.02.2024,00:00,2\n", time="day,clock")
    assert (log.times("min").tolist(), log.others([])) == ([0, 30], [3])


@pytest.mark.parametrize("start", ["2023-03-26", "2023-10-29"])
def test_a_clock_change_asks_for_the_zone(read, start):
    local = pd.date_range(start, periods=24, freq="15min", tz="Europe/Berlin").tz_localize(None)
    content = stamped(" | ".join(map(str, local)))
    with pytest.raises(ValueError, match="clocks were changed, set timezone"):
        read(content, T, dt=15, unit="min")
    assert read(content, T + '; timezone = "Europe/Berlin"', dt=15, unit="min") == list(range(24))
    with pytest.raises(ValueError, match=r"plant\.time_unit"):
        read(content, T, unit=None)


def test_a_time_that_the_zone_skips_is_refused(table):
    with pytest.raises(ValueError, match="skip 2023-03-26 02:00"):
        table(stamped("2023-03-26 01:00 | 2023-03-26 02:00"), time="t", **BERLIN)


def test_a_spreadsheets_types_are_kept(read, tmp_path):
    hours = [datetime.timedelta(hours=23 + i) for i in range(4)]
    frame = pd.DataFrame({101: RAMP, "on": [True, False, "TRUE", 1], "d": [1.125, "1,375", 1.625, 1.875]})
    frame.assign(t=pd.Timestamp("2024-01-01") + pd.to_timedelta(hours)).to_excel(tmp_path / "x.xlsx", index=False)
    assert read(None, 'columns = ["101"]; decimal = ","; time = "t"', "x.xlsx", unit="h") == RAMP
    assert read(None, 'columns = ["d"]; decimal = ","', "x.xlsx") == RAMP
    assert read(None, 'columns = ["on"]', "x.xlsx") == [1, 0, 1, 1]


def test_a_spreadsheets_row_of_errors_never_just_vanishes(read, tmp_path):
    pd.DataFrame({"d": [1, "#DIV/0!", 3], "e": [1, "#N/A", 3]}).to_excel(tmp_path / "x.xlsx", index=False)
    with pytest.warns(ScreamWarning, match="row 3 is empty, or all errors, and filled"):
        assert read(None, D + "; interpolate = true", "x.xlsx") == [1, 2, 3]
    with pytest.warns(ScreamWarning, match="row 3 is empty, or all errors"):
        read(None, D, "x.xlsx")


def test_the_sheet_is_the_one_with_the_columns(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "x.xlsx") as book:
        for title, column in (("one", "d"), ("two", "e"), ("three", "e")):
            pd.DataFrame({column: [len(title)]}).to_excel(book, sheet_name=title, index=False)
    assert read(None, D, "x.xlsx") == [3]
    assert read(None, 'sheet = "three"', "x.xlsx") == [5]
    for keys, message in (('columns = ["e"]', r"\(two, three\); set sheet"), ('sheet = "x"', "it has: one, two")):
        with pytest.raises(ValueError, match=message):
            read(None, keys, "x.xlsx")


def test_classes_keep_their_names(table, tmp_path):
    assert table("y\n1234567\n1234568.0\n0.12345678\n").labels("y").tolist() == ["1234567", "1234568", "0.12345678"]
    assert table("y\n9007199254740993\n").labels("y").tolist() == ["9007199254740993"]
    pd.DataFrame({"y": ["up", None]}).to_parquet(tmp_path / "x.parquet")
    with pytest.raises(ValueError, match=r"row 2.*a class"):
        Table(tmp_path / "x.parquet").labels("y")


def test_parquet_indexes(read, tmp_path):
    when = pd.date_range("2024-03-31", periods=4, freq="h", tz="Europe/Berlin")
    for index, time in (
        (pd.MultiIndex.from_product([["rig"], when], names=["site", "t"]), "t"),
        (when.rename("t"), "t"),
        (when, "index"),
        (when - when[0], "index"),
    ):
        pd.DataFrame({"d": RAMP}, index).to_parquet(tmp_path / "x.parquet")
        assert read(None, f'time = "{time}"', "x.parquet", unit="h") == RAMP
    tagged = pd.MultiIndex.from_product([when[:2], ["a", "b"]], names=["t", "tag"])
    pd.DataFrame({"d": RAMP}, tagged).to_parquet(tmp_path / "x.parquet")
    with pytest.raises(ValueError, match="long form"):
        read(None, 'time = "t"', "x.parquet", unit="h")


@pytest.mark.parametrize(
    "samples",
    [
        np.uint8([0, 64, 128, 192]),
        np.int16([-32768, -16384, 0, 16384]),
        np.int32([-(2**31), -(2**30), 0, 2**30]),
        np.float32([-1, -0.5, 0, 0.5]),
    ],
    ids=lambda samples: samples.dtype.name,
)
def test_a_wav_file_has_silence_at_0_and_full_scale_at_1(read, tmp_path, samples):
    wavfile.write(tmp_path / "x.wav", 500, samples)
    assert read(None, "", "x.wav", dt=2, unit="ms") == [-1, -0.5, 0, 0.5]
    (tmp_path / "x.wav").write_bytes((tmp_path / "x.wav").read_bytes()[: -samples.itemsize])
    with pytest.raises(ValueError, match="cannot be read"):
        read(None, "", "x.wav", dt=2, unit="ms")


@pytest.mark.parametrize("name", ["x.wav", "x.npy", "x.parquet"])
def test_a_binary_files_rows_and_columns_are_counted_from_1(read, tmp_path, name):
    samples = np.float32([[0.5, 0.25], [0.125, np.nan]])
    wavfile.write(tmp_path / "x.wav", 1, samples)
    np.save(tmp_path / "x.npy", samples)
    pd.DataFrame(samples, columns=["a", "b"]).to_parquet(tmp_path / "x.parquet")
    second = {"x.wav": "2", "x.npy": "x[2]", "x.parquet": "b"}[name]
    assert read(None, "columns = [1]", name) == [0.5, 0.125]
    with pytest.raises(ValueError, match=re.escape(f"{name}, row 2, column '{second}'")):
        read(None, f'columns = ["{second}"]', name)


def test_no_flipped_bit_in_an_archives_header_changes_its_numbers(read, tmp_path):
    values = np.arange(2000.0)
    np.savez(tmp_path / "x.npz", d=values)
    whole = (tmp_path / "x.npz").read_bytes()
    for bit in range(8):
        spoilt = bytearray(whole)
        spoilt[whole.index(b"\x93NUMPY") + 8] ^= 1 << bit
        (tmp_path / "x.npz").write_bytes(spoilt)
        with pytest.raises(ValueError, match="checksum"):
            read(None, "", "x.npz")
    np.save(tmp_path / "x.npy", values.astype(">f8"))
    assert_array_equal(read(None, "", "x.npy"), values)


def test_one_row_too_many_is_refused_before_the_file_is_parsed(read, tmp_path, monkeypatch):
    monkeypatch.setattr(Reading, "MOST_ROWS", 300)
    assert len(read("Title\nd\n" + "1\n" * 300)) == 300
    with pytest.raises(ValueError, match="301 rows"):
        read("Title\nd\n" + "1\n" * 300 + "1")
    monkeypatch.undo()
    (tmp_path / "log.csv").write_bytes(b"d\n" + b"1.5\n" * 20_000_001)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="20,000,001 rows"):
            read(None)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_every_key_has_a_flag():
    assert [flag.name for flag in FLAGS] == list(Reading.model_fields)
