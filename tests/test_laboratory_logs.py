"""Consoles, historians, R, MATLAB, and channels with times of their own."""

import struct
import tracemalloc
import warnings
import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import io, sparse

from scream import ScreamWarning
from scream.files import arrays
from scream.files.reading import Reading
from scream.files.tables import Table

T = np.arange(40)
U, Y = 10.0 * (T // 7 % 2), 20 + 0.25 * T
BOTH = np.c_[U, Y]


@pytest.fixture
def read(tmp_path):
    """The wanted columns, of which u is held, and the times."""

    def read(content, wanted=("u", "y"), name="log.csv", gaps=False, **keys):
        if content is not None:
            (tmp_path / name).write_text(content, "utf-8")
        table = Table(tmp_path / name, wanted, Reading(**keys), held=[each for each in wanted if each == "u"])
        return table.numbers(wanted, gaps=gaps).to_numpy(), table.times()

    return read


def lines(form, rows=T):
    return "".join(form.format(t=t, n=t + 1, u=U[t], y=Y[t]) + "\n" for t in rows)


def side_by_side(header, *channels):
    frame = pd.concat([pd.Series(each, dtype=object) for each in channels], axis=1)
    return header + "\n" + frame.to_csv(index=False, header=False)


QUIET = {
    "R": '"t" "u" "y"\n' + lines('"{n}" {t} {u} {y}'),
    "R, with commas": '"t","u","y"\n' + lines('"{n}",{t},{u},{y}'),
    "R, with trailing separators": '"t","u","y",\n' + lines('"{n}",{t},{u},{y},'),
    "R, with named rows": "t\tu\ty\n" + lines("run{n}\t{t}\t{u}\t{y}"),
    "R, some rows of a frame": '"t";"u";"y"\n' + lines('"{n}7";{t};{u};{y}'),
    "dashes": "t u y\n--- --- ---\n" + lines("{t} {u} {y}"),
    "one rule": "t;u;y\n==========\n" + lines("{t};{u};{y}"),
    "Markdown": "| t | u | y |\n|---|--:|:--|\n" + lines("| {t} | {u} | {y} |"),
    "a control character in a name": "t,u\x1b,\x7fy\n" + lines("{t},{u},{y}"),
    "a counter is no clock": "t,u,count,y\n" + lines("{t},{u},{n},{y}"),
    "a second stamp beside the first": "t,t_sample,u,y\n" + lines("{t},{n},{u},{y}"),
    "long form": "t,tag,value\n" + lines("{t},u,{u}\n{t},other,3\n{t},y,{y}"),
    "long form, stacked": "Tag;t;PV\n" + lines("U;{t};{u}") + lines("Y;{t};{y}"),
    "long form, newest first": "t,tag,value,quality\n" + lines("{t},y,{y},192\n{t},u,{u},192", T[::-1]),
    "long form, polled in turn": "t,tag,value\n" + lines("{t}.0,y,{y}\n{t}.1,u,{u}"),
}


@pytest.mark.parametrize("content", QUIET.values(), ids=QUIET)
def test_ordinary_layouts_give_the_clean_result_in_silence(read, content):
    values, times = read(content, time="t")
    assert_allclose(np.c_[times, values], np.c_[T, BOTH])


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize(
    "footer",
    [
        "stage two began at: 120.0",
        "Errors: 0, warnings: 2, notes: 3, all: 5",
        "\n(40 rows affected)",
        '*** "END',
        "a\n" * 90,
    ],
)
def test_words_after_the_last_row_are_left_out(read, separator, footer):
    with pytest.warns(ScreamWarning, match="row 4[12].* left out, as a footer"):
        assert_allclose(read(lines("{t},{u},{y}").replace(",", separator) + footer, [2, 3])[0], BOTH)


def test_an_unfinished_last_line_is_left_out(read):
    with pytest.warns(ScreamWarning, match="row 42 is left out"):
        assert_allclose(read("t,u,y\n" + lines("{t},{u},{y}") + "40,1")[0], BOTH)


def test_a_short_header_is_not_always_rs(read):
    with pytest.warns(ScreamWarning, match="R's row numbers"):
        assert_allclose(read("u\ty\n" + lines("{n}\t{u}\t{y}"))[0], BOTH)
    with pytest.raises(ValueError, match=r"more cells.*semicolons"):
        read("u,y\n" + lines("{n},{y}").replace(".", ","))
    with pytest.raises(ValueError, match=r"row 22: more cells than the header has\. If it is a remark"):
        read("u y\n" + lines("{u} {y}", T[:20]) + "the door was opened\n" + lines("{u} {y}"))


def test_a_console_is_read_by_a_pattern(read):
    console = "\x00\x00start\n" + lines("ok T:{y} /200.0 @:{u}\necho:busy")
    with pytest.warns(ScreamWarning, match="41 rows, from row 1 on, are left out"):
        assert_allclose(read(console, pattern=r"T:(?<y>\S+).*@:(?P<u>\S+)")[0], BOTH)
    for pattern, message in (("T:(.*)", "named group"), ("(?P<y", "regular expression"), ("(?P<y>Q)", "no line")):
        with pytest.raises(ValueError, match=message):
            read(console, pattern=pattern)
    with pytest.raises(ValueError, match="set pattern"):
        read(lines("ok T:{y} @:{u}"))


@pytest.mark.parametrize(
    ("header", "time"), [("t,u,t,y", 1), ("a,u,b,y", "a"), ("a,u,b,y", "a,b"), ("time_u,u,time_y,y", "time_y")]
)
@pytest.mark.parametrize("interpolate", [False, True])
def test_channels_are_joined_by_their_own_times(read, header, time, interpolate):
    content = side_by_side(header, T[::7], U[::7], T, Y)
    with pytest.warns(ScreamWarning, match="u and y were logged at other times"):
        values, times = read(content, time=time, interpolate=interpolate)
    assert_allclose(np.c_[times, values], np.c_[T, BOTH])
    with pytest.raises(ValueError, match="times of their own; set time"):
        read(content, interpolate=interpolate)


def test_a_scope_with_settings_under_each_name(read):
    header = "Name,u,Name,y,Name,z\nPeriod,1,Period,1,Period,0.5\nUnit,V,Unit,V,Unit,A"
    values, times = read(side_by_side(header, T, U, T, Y, np.arange(80) / 2, np.ones(80)), time="1")
    assert_allclose(np.c_[times, values], np.c_[T, BOTH])


def test_a_join_lasts_while_every_channel_does(read):
    """Both have 40 rows, so only the names show the second clock."""
    with pytest.warns(ScreamWarning, match="20 of the 40"):
        values, times = read(side_by_side("t1,y,t2,z", T, Y, 2 * T + 20, 2 * T + 20), ["y", "z"], time="t1")
    assert_allclose(np.c_[times, values], np.c_[T - 20, Y, T][20:])


def test_a_column_that_stops_early_is_never_padded_in_silence(read):
    with pytest.warns(ScreamWarning, match="'y': 20 rows, from row 22 on, are beyond"):
        read(side_by_side("t,u,y", T, U, Y[:20]), time="t", interpolate=True)


def test_a_historian_logs_on_change_and_marks_bad_readings(read):
    def stamped(form, rows):
        return "".join(f"01.02.2024 10:{t:02}:00;" + lines(form, [t]) for t in rows)

    content = "When;Tag;Value;Quality\n" + stamped("u;{u};Good", T[::7]) + stamped("y;{y};Good", T)
    content = content.replace("y;21.0;Good", "y;0;Bad") + stamped("mode;Auto;Good", [0])
    with pytest.warns(ScreamWarning, match="other times|row 12 is taken as missing"):
        values, times = read(content, gaps=True)
    assert_allclose(np.c_[times, values], np.c_[60 * T, U, np.where(T == 4, np.nan, Y)])


def test_a_tags_outage_is_a_gap_and_its_words_are_classes(read, tmp_path):
    content = "t,tag,value\n" + lines("{t},y,{y}") + lines("{t},z,{t}", [*T[:15], *T[25:]]) + "0,m,off\n9,m,on\n"
    with pytest.warns(ScreamWarning, match="other times"):
        assert np.isnan(read(content, ["y", "z"], gaps=True)[0][:, 1]).nonzero()[0].tolist() == [*range(15, 25)]
    with pytest.warns(ScreamWarning), pytest.raises(ValueError, match="row 17, column 'z': no reading"):
        read(content, ["y", "z"])
    with pytest.warns(ScreamWarning, match="other times"):
        assert Table(tmp_path / "log.csv", ["y", "m"], held=["m"]).labels("m").tolist() == ["off"] * 9 + ["on"] * 31


def test_pivot_settles_a_long_form(read):
    content = "t,id,raw,scaled\n" + lines("{t},101,1,{u}\n{t},102,2,{y}")
    assert_allclose(read(content, ["101", "102"], pivot="id,scaled")[0], BOTH)
    with pytest.raises(ValueError, match=r"long form.*set pivot"):
        read(content.replace("101", "u").replace("102", "y"))


@pytest.mark.parametrize("start", [2**63 - 1000, 2**64 - 10**6, 1_700_000_000_000_000_001])
@pytest.mark.parametrize("name", ["log.csv", "german.csv", "log.npz", "log.parquet", "log.mat"])
def test_nanoseconds_keep_their_digits(read, tmp_path, start, name):
    frame = pd.DataFrame({"t": np.uint64(start) + 101 * T.astype(np.uint64), "u": U, "y": Y})
    frame.to_csv(tmp_path / "log.csv")
    frame.to_csv(tmp_path / "german.csv", sep=";", decimal=",")
    frame.to_parquet(tmp_path / "log.parquet")
    np.savez(tmp_path / "log.npz", **frame)
    io.savemat(tmp_path / "log.mat", {key: frame[key].to_numpy() for key in frame})
    assert_allclose(read(None, name=name, time="t", time_unit="ns")[1], 101e-9 * T, rtol=1e-12)


def cell(*entries):
    found = np.empty((len(entries), 1), object)
    for i, entry in enumerate(entries):
        found[i, 0] = entry
    return found


def structs(**fields):
    return np.rec.fromarrays([cell(*each).T for each in fields.values()], names=list(fields)).view(np.ndarray)


WORKSPACES = {  # variables, and the names of t, u and y
    "a struct": ({"run": {"t": T, "u": U, "y": Y, "note": "x", "gain": 2}}, "run.t run.u run.y"),
    "a struct, by its fields": ({"run": {"t": T, "inner": {"u": U, "y": Y}}}, "t u y"),
    "1 by 1 by N": ({"t": T, "u": U[None, None], "y": Y[None, None]}, "t u y"),
    "2 by 1 by N": ({"t": T, "d": BOTH.T[:, None]}, "t d[1] d[2]"),
    "To File": ({"d": np.c_[T, BOTH].T}, "d[1] d[2] d[3]"),
    "with time": ({"s": {"time": T, "signals": structs(values=[U, Y])}}, "time signals[1].values signals[2].values"),
    "beside a huge sparse matrix": ({"t": T, "u": U, "y": Y, "S": sparse.eye(10**5)}, "t u y"),
}


@pytest.mark.parametrize(("stored", "names"), WORKSPACES.values(), ids=WORKSPACES)
def test_matlabs_layouts(read, tmp_path, stored, names):
    io.savemat(tmp_path / "x.mat", stored, do_compression=True)
    values, times = read(None, names.split()[1:], "x.mat", time=names.split()[0])
    assert_allclose(np.c_[times, values], np.c_[T, BOTH])


def test_structs_have_their_own_times_and_a_field_of_two_is_ambiguous(read, tmp_path):
    io.savemat(tmp_path / "x.mat", {"a": {"data": Y, "time": T}, "b": {"data": 3 * T[::3], "time": T[::3]}})
    with pytest.warns(ScreamWarning, match="other times"):
        assert_allclose(read(None, ["a.data", "b.data"], "x.mat", time="a.time")[0], np.c_[Y, 3 * T])
    with pytest.raises(ValueError, match=r"2 columns named 'data' \(a.data, b.data\)"):
        read(None, ["data"], "x.mat")


def test_iddata_has_named_channels_and_a_period(tmp_path):
    fields = {"InputData": cell(U[:, None]), "OutputData": cell(np.c_[Y, -Y]), "InputName": cell("valve")}
    fields |= {"OutputName": cell("y1", "y2"), "Ts": cell(0.5), "TimeUnit": "minutes"}
    fields["SamplingInstants"] = cell(np.zeros((40, 0)))
    data = io.matlab.MatlabObject(structs(**{key: [value] for key, value in fields.items()}), "iddata")
    io.savemat(tmp_path / "x.mat", {"z": data})
    table = Table(tmp_path / "x.mat", ["valve", "z.y1"])
    assert (table.period, table.names) == (30, ["z.valve", "z.y1", "z.y2"])
    assert_allclose(table.numbers(["valve", "z.y1"]), BOTH)


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_matlabs_objects(read, tmp_path, version):
    matio = pytest.importorskip("matio")
    timetable = pd.DataFrame({"a": U, "b": Y}, pd.to_timedelta(T, unit="s").rename("Time"))
    matio.save_to_mat(tmp_path / "x.mat", {"u": U, "y": Y, "log": timetable}, version=version)
    assert_allclose(read(None, name="x.mat")[0], BOTH)
    values, times = read(None, ["a", "log.b"], "x.mat", time="Time")
    assert_allclose(np.c_[times, values], np.c_[T, BOTH])


def test_what_is_past_a_limit_is_refused_in_little_memory(read, tmp_path):
    packed = zlib.compress(struct.pack("<II", 14, 2 * 10**9))
    (tmp_path / "big.mat").write_bytes(b"MATLAB".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(packed)) + packed)
    (tmp_path / "line.csv").write_text("1," * 20_000_000)
    (tmp_path / "wide.csv").write_text(("1," * 100_000 + "1\n") * 3)
    (tmp_path / "hollow.csv").write_text(",".join(f"c{i}" for i in range(4000)) + "\n" + "1,2\n" * 100_000)
    limits = {"big.mat": "200,000,000", "line.csv": "a line of over", "wide.csv": "5,000", "hollow.csv": "cells"}
    for name, message in limits.items():
        tracemalloc.start()
        try:
            with pytest.raises(ValueError, match=message):
                read(None, ["c1"], name)
            assert tracemalloc.get_traced_memory()[1] < 20e6, name
        finally:
            tracemalloc.stop()
    with pytest.raises(ValueError, match="limit"):
        arrays.variables(tmp_path / "big.mat")


SEEDS = [(content, {"time": "t"}) for content in QUIET.values()] + [
    (side_by_side("t,u,t,y", T[::7], U[::7], T, Y), {"time": 1}),
    ("t;u;y\n" + lines("29.10.2023 02:{t:02} CET;{u};{y}"), {"time": "t"}),
    ("t;u;y\n" + lines("2023-10-29T02:{t:02};{u};{y}"), {"time": "t", "timezone": "Europe/Berlin"}),
    ("t;u;y\n" + lines("1 days 10:{t:02}:00;{u};{y}"), {"time": "t"}),
    ("d,t,u,y\n" + lines("1/2/24,1:{t:02} PM,{u},{y}"), {"time": "d,t"}),
    (lines("T:{y} @:{u}"), {"pattern": r"T:(?P<y>\S*) @:(?P<u>\S*)?"}),
    ("NPTS= 80, DT= .5\n" + lines("{u} {y}"), {}),
    ("DATA PERIODS,1,1\n" + lines("{t},{u},{y}"), {"name": "log.epw"}),
]
SPLINTERS = [
    *"\n\n,,;\t \"'#%-.:e09u\r\ufeff\x1b²٣",
    "",
    "nan",
    "inf",
    "1e999",
    "9" * 30,
    "Bad",
    "t,u,y\n",
    "# ",
    "TRUE",
]


def fuzzed(read, seed):
    rng = np.random.default_rng(seed)
    content, keys = SEEDS[seed % len(SEEDS)]
    content = content[: rng.choice([30, 90, 300, 3000])]
    for at in rng.integers(len(content), size=rng.integers(1, 6)):
        content = content[:at] + SPLINTERS[rng.integers(len(SPLINTERS))] + content[at + rng.choice([0, 1, 1, 9]) :]
    options = {"interpolate": True, "header_row": int(rng.integers(4)), "skip_rows": int(rng.integers(50))}
    options |= {"wrapped": True, "decimal": ",", "time_unit": "ms", "pivot": [2, 3], "time": None, "gaps": True}
    keys = keys | {key: value for key, value in options.items() if rng.random() < 0.12}
    try:
        with warnings.catch_warnings(action="ignore", category=ScreamWarning):
            values, _ = read(content, [("u", "y"), ("u", "y"), (1,), (2, 3)][rng.integers(4)], **keys)
    except ValueError as error:
        return "log." in str(error)  # only our own messages name the file
    return len(values) and (np.isfinite(values) | np.isnan(values) * keys.get("gaps", False)).all()


def test_a_damaged_log_gives_numbers_or_a_message_that_names_it(read):
    assert [seed for seed in range(600) if not fuzzed(read, seed)] == []
