import numpy as np
import pandas as pd
import pytest
from cases import FIXTURES, GENERATED, SCENARIO
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io
from scipy.io import wavfile

import scream

VALUES = np.array([[0.5, -1.25], [0.25, 1500], [-0.75, 0.1]])
CLEAN = "wind,Température\n0.5,-1.25\n0.25,1500\n-0.75,0.1\n"
COLUMNS = 'columns = ["wind", "Température"]\n'


@pytest.fixture
def load(tmp_path):
    def load(content=None, keys=COLUMNS, name="data.csv", scenario=SCENARIO):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "s.toml").write_text(scenario + (f'file = "{name}"\n' if name else "") + keys, "utf-8")
        return scream.load_scenario(tmp_path / "s.toml")

    return load


@pytest.mark.parametrize("keys", [COLUMNS, ""], ids=["named", "unnamed"])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        "# " + CLEAN.replace(",", " "),
        CLEAN.replace(",", ";").replace(".", ","),
        'Logger 7, "north" mast\nExported 2026\n\n' + CLEAN,
        CLEAN.replace("\n", "\r\r\n"),
        ",\n\n" + CLEAN + "\n,\n",
        CLEAN.replace("wind,Température", " WIND , temperature"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\nm/s,°C\n", 1),
        CLEAN.replace("1500", '"1,500.0"'),
        CLEAN.replace("0.5", '"0.5"').replace("-1.25", "\u22121.25E0"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(load, content, keys):
    assert_array_equal(load(content, keys).disturbance, VALUES)


def test_columns_are_chosen_by_name_or_position(load):
    assert_array_equal(load("note,Température,wind\nok,-1.25,0.5\n,1500,0.25\n#N/A,0.1,-0.75").disturbance, VALUES)
    assert_array_equal(load(CLEAN.partition("\n")[2], "columns = [2, 1]").disturbance, VALUES[:, ::-1])
    dated = "Made;01.03.2024\n\nt;wind;heat\n0;0,5;-1,25\n1;0,25;1500\n2;-0,75;0,1\n"
    assert_array_equal(load(dated, "columns = [2, 3]").disturbance, VALUES)
    with pytest.raises(ValueError, match="no column '1500'"):
        load(CLEAN, 'columns = ["1500"]')
    one = SCENARIO.replace("B = [0, 1]", "B = [0, 1]\nE = [1, 0]")
    for keys in ("", 'columns = ["wind speed"]'):
        assert_array_equal(load("wind speed\n0,5\n-1,25\n", keys, scenario=one).disturbance.ravel(), [0.5, -1.25])


def test_binary_formats(load, tmp_path):
    frame = pd.DataFrame(VALUES, columns=["wind", "Température"])
    frame.to_excel(tmp_path / "d.xlsx", startrow=2, startcol=1, index=False)
    frame.to_parquet(tmp_path / "d.parquet")
    np.save(tmp_path / "d.npy", VALUES)
    io.savemat(tmp_path / "d.mat", {"d": VALUES, "wind": VALUES[:, 0], "A": np.eye(5)})
    wavfile.write(tmp_path / "d.wav", 1, (VALUES * 4).astype(np.int16))
    for name, keys in (
        ("d.xlsx", COLUMNS),
        ("d.xlsx", ""),
        ("d.parquet", COLUMNS),
        ("d.npy", ""),
        ("d.mat", 'columns = ["d"]'),
        ("d.mat", 'columns = ["wind", "d[2]"]'),
    ):
        assert_array_equal(load(None, keys, name).disturbance, VALUES)
    assert_array_equal(load(None, "scale = 8192", "d.wav").disturbance, np.trunc(VALUES * 4) / 4)
    wavfile.write(tmp_path / "d.wav", 8000, VALUES)
    with pytest.raises(ValueError, match="8000 Hz"):
        load(None, "", "d.wav")


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "npy", "npz", "mat", "wav"])
def test_a_damaged_file_is_named(load, suffix):
    with pytest.raises(ValueError, match=rf"d\.{suffix} cannot be read"):
        load(b"not what it claims to be" * 9, "", f"d.{suffix}")


@pytest.mark.parametrize("cell", ["", "NaN", "#DIV/0!"])
def test_a_missing_value_is_refused_or_interpolated(load, cell):
    content = "Title\n\n" + CLEAN.replace("1500", cell)
    with pytest.raises(ValueError, match=r"data\.csv, row 5, column 'Température'.*interpolate"):
        load(content)
    assert load(content, COLUMNS + "interpolate = true").disturbance[1, 1] == pytest.approx(-0.575)


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        ('wind,Température\n"1,234",5\n7,8\n', "row 2.*ambiguous.*decimal", 'decimal = "."'),
        ("wind;Température\n1.234;5\n7;8\n", "ambiguous.*decimal", 'decimal = ","'),
        ("wind,Température\n1234,5\n".encode("cp1252"), "encoding", 'encoding = "cp1252"'),
        ("wind,Température\n1234,5\n".encode("utf-16"), "encoding", 'encoding = "utf-16"'),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(load, content, message, remedy):
    with pytest.raises(ValueError, match=message):
        load(content)
    assert_array_equal(load(content, COLUMNS + remedy).disturbance[0], [1234, 5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(".", ","), "row 2: more cells"),
        (CLEAN.replace("wind", "gust"), "no column 'wind'.*gust"),
        (CLEAN.replace("1500", "inf"), "row 3.*'inf'"),
        (CLEAN.replace("0.5,-1.25", "Error,Error"), "row 2.*'Error'"),
        (CLEAN.replace(",1500", ""), "row 3.*empty"),
        (CLEAN.replace("1500", '"1500'), "quotation"),
        ("wind,wind,Température\n1,2,3", "2 columns named"),
        ("wind,Température\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_a_bad_table_is_explained(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        ("0 1.01 1.99 3", None),
        ("2026-01-30 2026-01-31 2026-02-01 2026-02-02", None),
        ("01/02/2026 02/02/2026 03/02/2026 04/02/2026", None),
        ("0 1 2 5", "row 5: time has a gap"),
        ("0 1 1 2", "row 4: time repeats"),
        ("0 2 4 6", "a row every 2"),
    ],
)
def test_time_is_checked_against_dt(load, stamps, message):
    content = "t,a,b\n" + "".join(f"{stamp},1,2\n" for stamp in stamps.split())
    daily = SCENARIO.replace("[cost]", 'time_unit = "d"\n[cost]')
    if message is None:
        assert load(content, 'time = "t"', scenario=daily).disturbance.shape == (4, 2)
    else:
        with pytest.raises(ValueError, match=message):
            load(content, 'time = "t"', scenario=daily)


def test_scale_offset_and_generated_parts(load):
    assert_allclose(load(CLEAN, "scale = [2, 1]\noffset = [0, 5]").disturbance, VALUES * [2, 1] + [0, 5])
    keys = """steps = 20000
    generate = [{kind = "chirp", channel = 1, frequency = 0.1, final_frequency = 0.2, stop = 100},
                {kind = "steps", channel = 1, every = 50, start = 100},
                {kind = "noise", channel = 2, correlation = 0.8, amplitude = 3}]"""
    d, t = load(None, keys, None).disturbance, np.arange(100)
    assert_allclose(d[:100, 0], np.sin(2 * np.pi * (0.1 * t + 0.0005 * t**2)), atol=1e-12)
    assert_array_equal(np.flatnonzero(np.diff(d[100:, 0])) % 50, 49)
    assert_allclose([d[:, 1].std() / 3, np.corrcoef(d[1:, 1], d[:-1, 1])[0, 1]], [1, 0.8], atol=0.03)
    assert_array_equal(load(None, keys, None).disturbance, d)


def test_matrices_come_from_files(load, tmp_path):
    io.savemat(tmp_path / "m.mat", {"A": [[1, 1], [0, 1]], "Bd": [[0], [2]]})
    np.savez(tmp_path / "m.npz", A=[[1, 1], [0, 1]], Bd=[0, 2])
    for name in ("m.mat", "m.npz"):
        scenario = SCENARIO.replace("A = [[1, 1], [0, 1]]\nB = [0, 1]", f'file = "{name}"\nB = "Bd"')
        assert_array_equal(load(CLEAN, scenario=scenario).plant.B, [[0], [2]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("[cost]", "dlay = 1\n[cost]"), "unknown key plant.dlay: did you mean delay"),
        (("A =", "a ="), "unknown key plant.a: did you mean A"),
        (("R = 1", "r = 1"), "unknown key cost.r: did you mean R"),
        (("R = 1", "R = 1\nu_max = 1"), r"cost.u_max: it belongs in \[controller\]"),
        (("R = 1", "R = 1\nzzz = 1"), "cost.zzz: expected one of Q, Qy, R, N"),
        (("frequency", "frequncy"), "generate.1.frequncy: did you mean frequency"),
        (("steps = 600", 'steps = "600"'), 'steps = "600": expected a whole number'),
        (('"discrete"', "true"), 'time = true: expected "discrete" or "continuous"'),
        (("[[1, 1], [0, 1]]", "[[1, 1], [nan, 1]]"), "A, row 2, column 1, is nan"),
        (("B = [0, 1]", "B = [0, 1, 2]"), "B has 3 entries; expected a non-empty matrix with 2 rows"),
        (("Q = [[1, 0], [0, 1]]", "Q = [[1, 1], [0, 1]]"), "Q is not symmetric; each entry"),
        (("Q = [[1, 0], [0, 1]]", "Q = [1, 1, 1]"), "Q of 3 by 3"),
        (("[cost]", "[true_plant]\nA = 1\nB = 1\n[cost]"), r"has 1 states.*\[plant\] has 2 states"),
        (("[cost]", "[sensor_noise]\nstd = [1, -1]\n[cost]"), "std.*at least 0"),
        (("R = 1", ""), "cost.R is missing"),
        (("R = 1", "R = -1"), r"\[cost\]: R must be"),
        (("B = [0, 1]", "B = [1, 0]"), r"\[plant\].*cannot be stabilised"),
        (('"discrete"', '"continuous"'), "dt is missing"),
        (("steps = 600", "steps = 1000000000000"), "disturbance.steps"),
        (("frequency = 0.02", "frequency = 2"), "half the sampling rate"),
        (("frequency = 0.02", "every = 2"), "takes frequency"),
        (("[plant]", "version = 99\n[plant]"), "upgrade"),
        (("[plant]", "[plant"), "not valid TOML"),
    ],
)
def test_a_bad_scenario_is_explained(load, change, message):
    with pytest.raises(ValueError, match=rf"s\.toml.*{message}"):
        load(None, "", None, GENERATED.replace(*change))


def test_the_version_1_scenario_means_what_it_did():
    scenario = scream.load_scenario(FIXTURES / "version-1/scenario.toml")
    assert scenario.true_plant.B.shape == (3, 1)
    lqr = scenario.simulate(scream.LQR(scenario.plant, scenario.cost, **scenario.options))
    assert lqr.total_cost == pytest.approx(float((FIXTURES / "version-1/scenario-lqr-cost.txt").read_text()), rel=1e-9)
    assert all(outcome.simulation for outcome in scream.compare(scenario).hindsight.values())


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("a,b\n1,1\nNaN,#DIV/0!\n4,4\n", "", "row 3"),
        ("a,b\n1,1\nbroken,off\n4,4\n", "", "row 3"),
        ("nan,nan\n4,4\n", "", "row 1"),
        ("a b c\n1 2 3\n4   6\n", 'columns = ["a", "b"]', "row 3"),
        ("0,1\n0.5,2\n", "", "header or data"),
        ("a,b\n1,2\npaused, checked, resumed\n3,4\n", "columns = [1, 2]", "row 3"),
    ],
)
def test_no_row_is_lost_or_invented(load, content, keys, message):
    with pytest.raises(ValueError, match=message):
        load(content, keys)


def test_named_channels_are_never_swapped(load):
    with pytest.raises(ValueError, match="another order"):
        load("Sun,Temp\n1,2\n", "", scenario=SCENARIO.replace("[cost]", 'disturbances = ["temp", "sun"]\n[cost]'))
