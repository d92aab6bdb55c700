"""Where a table's header and first sample are. Rows are parted by " / ", and counted from 0."""

import pytest

from scream.files.layout import find_layout
from scream.files.names import parts
from scream.files.reading import Reading

BODY = "0,1.5,2.5 / 1,1.6,2.6 / 2,1.7,2.7"
CASES = {  # rows, the wanted columns, and (header, first sample)
    "plain": (f"t,u,y / {BODY}", ["u"], (0, 1)),
    "plain, by position": (f"t,u,y / {BODY}", [2], (0, 1)),
    "no header": (BODY, [2], (None, 0)),
    "no header, and digits for positions": ("1,2,3 / 2,3,4", ["2", "3"], (None, 0)),
    "a header, and digits for positions": (f"t,u,y / {BODY}", ["u", "3"], (0, 1)),
    "names and a position, above settings": ("Name,u,v / Rate,5,5 / Unit,V,V / 0,1,2", ["u", "3"], (0, 3)),
    "digits that a sample happens to have": ("t,u / 1500,2 / 1,2", ["1500"], (0, 1)),
    "titles": (f"Rig 7 / Made,2024-01-05 /  / t,u,y / {BODY}", [], (3, 4)),
    "a title that is a date": (f"2024-01-05,, / t,u,y / {BODY}", [], (1, 2)),
    "a title that is a count": (f"400 / {BODY}", [], (None, 1)),
    "a title with no header beneath": (f"Rig 7,, / {BODY}", [], (None, 1)),
    "a title that repeats the name": (f"Channel,u,y / Range,5,5 / t,u,y / {BODY}", ["u", "y"], (2, 3)),
    "settings above no header": ("Model,DS1 / Rate,1000 / 0,1.5 / 1,1.6", [2], (0, 2)),
    "settings beside the samples": ("Length,3,,0.1,5 / Source,CH1,,0.2,6 / ,,,0.3,7 / ,,,0.4,8", [5], (None, 0)),
    "units": (f"t,u,y / s,V,- / {BODY}", ["u"], (0, 2)),
    "units, by position": (f"t,u,y / s,V,- / {BODY}", [2], (0, 2)),
    "units and a row of processing": (f"t,u,y / TS,V,K / ,Avg,Smp / {BODY}", ["u"], (0, 3)),
    "units with settings beside them": (f"X,CH1,CH2,Start / Sequence,Volt,Volt,-4e-3 / {BODY}", ["CH1"], (0, 2)),
    "the unit of one column": ("wind / m/s / 1 / 2", ["wind"], (0, 2)),
    "a word in one column": ("wind / broken / 1 / 2", ["wind"], (0, 1)),
    "a first sample that failed": ("u,y / Bad,Bad / 1,2", ["u"], (0, 1)),
    "a first sample of dashes": ("t,y / 0,-- / 1,2", ["y"], (0, 1)),
    "a row of dashes": ("u,y / --,-- / 1,2", ["u"], (0, 2)),
    "a first sample that is spoilt": ("u / about 0.5 / 1", [], (0, 1)),
    "a first sample that is spoilt, and no header": ("about 0.5,3 / 1,2", [], (None, 0)),
    "names that sound like failures": ("error,overshoot / 1,2", [], (0, 1)),
    "a first sample with a word": (f"t,u,y / 0,Calibrating,Calibrating / {BODY}", [2], (0, 1)),
    "a first sample with a word where it is wanted": ("u,y / warm,3 / 1,2", [1, 2], (0, 1)),
    "a first sample with gaps": (f"t,u,y / 0,, / {BODY}", [], (0, 1)),
    "a first sample of NaN, and no header": ("nan,nan / 1,2", [], (None, 0)),
    "a comment for a header": (f"# Rig 7 / # t,u,y / {BODY}", ["t"], (1, 2)),
    "a comment with numbers": (f"t,u,y / # 1,2,3 / {BODY}", ["t"], (0, 2)),
    "names that are numbers": (f"t,101,102 / {BODY}", ["101"], (0, 1)),
    "names that are numbers, unasked": (f"t,101,102 / {BODY}", [], (0, 1)),
    "names that are all numbers": ("101,102 / 1.5,2.5", ["101"], (0, 1)),
    "names that count the columns": (f"0,1,2 / {BODY}", ["1", "2"], (0, 1)),
    "a name with a comma": ("n;Power, W;y / 0;1;2", ["Power, W,y"], (0, 1)),
    "a name that only samples have": ("t,tag,value / 0,u,1.5 / 0,y,2.5", ["u"], (0, 1)),
    "a header beneath a table of settings": ("1,2,3 / t,u,y / 0,1.5,2.5", ["u"], (1, 2)),
    "a footer": (f"t,u,y / {BODY} / Rows,3", [], (0, 1)),
    "nothing but words": ("a,b / c,d", [], None),
    "nothing but words, under a name": ("a,b / c,d", ["a"], (0, 1)),
}


@pytest.mark.parametrize(("text", "wanted", "expected"), CASES.values(), ids=CASES)
def test_the_header_and_the_first_sample(text, wanted, expected):
    found = find_layout([row.split(";" if ";" in text else ",") for row in text.split(" / ")], wanted, Reading())
    assert (found and found[:2]) == expected


def test_commas_part_names_unless_a_name_has_them():
    assert parts(["power, w,Temp, C, y"], ["Power, W", "Temp, C", "Temp", "y"]) == ["power, w", "Temp, C", "y"]
