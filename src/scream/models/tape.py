"""A nonlinear model as a list of scalar operations: recorded from CasADi, and compiled as a kernel.

A tape is an array of numbers with rows (operation, a, b), where a and b are earlier rows. So a checkpoint can hold one,
and needs neither CasADi nor the user's code to be loaded.
"""

import collections
import functools
import hashlib
import linecache
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from scream._checks import Array
from scream._compile import bind, kernel

# What `model(part, point, out)` writes, at the point [x; u; d]. Slopes have a row for each entry that they are by.
STEP, SLOPES, DISTURBANCE_SLOPES, READING, READING_SLOPES = range(5)
MOST_OPERATIONS = 50_000
_NAMES = ("step", "slopes", "disturbance_slopes", "reading", "reading_slopes")
_DEEPEST = 6  # operations in one statement

# An operation's place here is its number in a tape, so new ones go last. The names are CasADi's.
_FORMS = {
    **dict.fromkeys(("INPUT", "CONST", "OUTPUT"), ""),  # (entry), (value) and (row, entry * len(_NAMES) + part)
    "ASSIGN": "{0}",
    "ADD": "({0} + {1})",
    "SUB": "({0} - {1})",
    "MUL": "({0} * {1})",
    "DIV": "({0} / {1})",
    "NEG": "(-{0})",
    "SQ": "({0} ** 2)",
    "TWICE": "(2.0 * {0})",
    "INV": "(1.0 / {0})",
    "FABS": "abs({0})",
    "LT": "float({0} < {1})",
    "LE": "float({0} <= {1})",
    "EQ": "float({0} == {1})",
    "NE": "float({0} != {1})",
    "NOT": "float({0} == 0.0)",
    "AND": "float({0} != 0.0 and {1} != 0.0)",
    "OR": "float({0} != 0.0 or {1} != 0.0)",
    "IF_ELSE_ZERO": "({1} if {0} != 0.0 else 0.0)",
    "FMIN": "min({0}, {1})",
    "FMAX": "max({0}, {1})",
    **{name.upper(): f"math.{name}({{0}})" for name in ("sqrt", "exp", "expm1", "log", "log1p", "erf")},
    **{name.upper(): f"math.{name}({{0}})" for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name.upper(): f"math.{name}({{0}})" for name in ("sinh", "cosh", "tanh")},
    **{name.upper(): f"math.{name}({{0}}, {{1}})" for name in ("pow", "hypot", "atan2", "copysign")},
    "CONSTPOW": "math.pow({0}, {1})",
    "SIGN": "sign({0})",
    "FLOOR": "down({0})",
    "CEIL": "(-down(-{0}))",
    "FMOD": "modulo({0}, {1})",
    "ASINH": "inverse_sinh({0})",
    "ATANH": "inverse_tanh({0})",
}
_OPERATIONS = tuple(_FORMS.values())
_INPUT, _CONST, _OUTPUT = range(3)


@kernel
def sign(a: float) -> float:
    return 1.0 if a > 0.0 else -1.0 if a < 0.0 else a


@kernel
def down(a: float) -> float:
    return float(math.floor(a)) if abs(a) < 1e15 else a


@kernel
def modulo(a: float, b: float) -> float:
    return a - b * math.copysign(down(abs(a / b)), a / b)


@kernel
def inverse_sinh(a: float) -> float:
    return math.copysign(math.log1p(abs(a) + a * a / (1.0 + math.hypot(1.0, a))), a)


@kernel
def inverse_tanh(a: float) -> float:
    return 0.5 * math.log1p(2.0 * a / (1.0 - a))


def record(casadi: Any, point: Any, parts: Sequence[Any]) -> Array:
    """The tape of CasADi's expressions `parts` in the symbols `point`."""
    function = casadi.Function("model", [point], [casadi.densify(each) for each in parts], {"cse": True})
    if (count := function.n_instructions()) > MOST_OPERATIONS:
        raise ValueError(
            f"the model and its derivatives take {count:,} operations, and the limit is {MOST_OPERATIONS:,}; use fewer "
            "states or substeps"
        )
    numbers = {getattr(casadi, f"OP_{name}"): i for i, name in enumerate(_FORMS)}
    tape, rows = np.zeros((count, 3)), dict[int, int]()  # CasADi uses each of its registers many times
    for row in range(count):
        code, given, made = (
            function.instruction_id(row),
            function.instruction_input(row),
            function.instruction_output(row),
        )
        if code not in numbers:
            name = next(each[3:].lower() for each in dir(casadi) if each[:3] == "OP_" and getattr(casadi, each) == code)
            raise ValueError(
                f"the model uses CasADi's operation {name!r}, which cannot be compiled. Write a table with "
                "casadi.pw_lin, and leave integration to NonlinearPlant.from_continuous"
            )
        if (operation := numbers[code]) == _OUTPUT:
            tape[row] = operation, rows[given[0]], made[1] * len(_NAMES) + made[0]
            continue
        if operation in (_INPUT, _CONST):
            tape[row, :2] = operation, given[1] if operation == _INPUT else function.instruction_constant(row)
        else:
            tape[row] = operation, rows[given[0]], rows[given[-1]]
        rows[made[0]] = row
    if np.isnan(tape).any():
        raise ValueError(
            "the model has a constant that is NaN; call CasADi's functions on its symbols, not those of math"
        )
    return tape


def lengths(tape: Array) -> list[int]:
    """How many numbers each part writes."""
    entries, parts = np.divmod(tape[tape[:, 0] == _OUTPUT, 2].astype(int), len(_NAMES))
    return [int(entries[parts == part].max(initial=-1)) + 1 for part in range(len(_NAMES))]


def check(tape: Array, inputs: int) -> None:
    """A kernel checks no index, so a stored tape must stay within its own rows and the point."""
    if tape.ndim == 2 and tape.shape[1] == 3 and len(tape) <= MOST_OPERATIONS and not np.isnan(tape).any():
        (operation, a, b), rows = tape.T, np.arange(len(tape))
        a = np.where(operation == _CONST, 0, a)
        ends = np.where(operation <= _CONST, inputs, rows), np.where(operation <= _OUTPUT, 8 * len(tape), rows)
        ranges = zip((operation, a, b), (len(_FORMS), *ends), strict=True)
        if all(((each >= 0) & (each < end) & (each == np.floor(each))).all() for each, end in ranges):
            return
    raise ValueError("step must be a function of (x, u, d); this array is not a recorded one")


def compiled(tape: Array) -> Callable[[int, Array, Array], None]:
    """`model(part, point, out)`. All models are of one kind, so the kernels that call one are compiled only once."""
    return _compiled(tape.tobytes())


@functools.lru_cache(maxsize=256)
def _compiled(content: bytes) -> Callable[[int, Array, Array], None]:
    tape, text = np.frombuffer(content).reshape(-1, 3).tolist(), []
    for part, name in enumerate(_NAMES):
        text += ["@kernel", f"def {name}(point, out):", "    pass", *(f"    {line}" for line in _lines(tape, part))]
    text += ["@kernel", "def evaluate(part: int, point, out):"]
    text += [f"    if part == {part}: {name}(point, out)" for part, name in enumerate(_NAMES)]
    path, lines = f"<model {hashlib.sha256(content).hexdigest()[:16]}>", [f"{line}\n" for line in text]
    linecache.cache[path] = (0, None, lines, path)
    helpers = (kernel, math, sign, down, modulo, inverse_sinh, inverse_tanh)
    scope: dict[str, Any] = {each.__name__: each for each in helpers} | {"__name__": "model", "inf": math.inf}
    exec(compile("".join(lines), path, "exec"), scope)  # the text is made of _FORMS and numbers alone
    return bind(scope["evaluate"], 0, np.zeros(0), np.zeros(0))


def _lines(tape: list[list[float]], part: int) -> Iterator[str]:
    """The statements that one part needs. A value that is used once is written where it is used."""
    outputs = {row for row, (operation, _, b) in enumerate(tape) if operation == _OUTPUT and b % len(_NAMES) == part}
    uses = collections.Counter(outputs)
    for row in range(len(tape) - 1, -1, -1):
        operation, a, b = tape[row]
        if uses[row] and operation >= _OUTPUT:
            uses.update([int(a), int(b)][: 1 + ("{1}" in _OPERATIONS[int(operation)])])
    texts, depths = dict[int, str](), collections.Counter[int]()
    for row, (operation, a, b) in enumerate(tape):
        if not uses[row]:
            continue
        if operation == _CONST:
            texts[row] = f"({a!r})"
        elif operation == _OUTPUT:
            yield f"out[{int(b) // len(_NAMES)}] = {texts[int(a)]}"
        elif operation == _INPUT:
            texts[row] = f"v{row}"
            yield f"v{row} = point[{int(a)}]"
        else:
            texts[row] = _OPERATIONS[int(operation)].format(texts[int(a)], texts.get(int(b)))
            depths[row] = 1 + max(depths[int(a)], depths[int(b)])
            if uses[row] > 1 or depths[row] >= _DEEPEST:
                yield f"v{row} = {texts[row]}"
                texts[row], depths[row] = f"v{row}", 0
