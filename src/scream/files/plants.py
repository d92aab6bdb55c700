"""A scenario's plants: the model, and those that are stated by how they differ from it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from scream import _checks
from scream._checks import Array
from scream._stateful import replaced
from scream.files import arrays
from scream.files.functions import nonlinear_plant
from scream.files.schema import DynamicsSection, OtherPlantSection, PlantSection
from scream.files.signal_schema import Recording
from scream.files.signals import recorded
from scream.models.plant import Plant, sensors
from scream.simulation.closed_loop import check_match

MATRICES, TRANSFER, RESPONSE = "matrices", "a transfer function", "an impulse response"
UNKNOWN, FUNCTION = "unknown", "a function"
_FORMS = {
    MATRICES: ("file", *"ABECD"),
    TRANSFER: ("numerator", "denominator", "dead_time"),
    RESPONSE: ("impulse_response",),
    FUNCTION: ("function", "sensors", "parameters", "substeps"),
}
_OF_STATES = ("x_op", "states")
_OF_SIGNALS = ("u_op", "y_op", "sensor_covariance", "sensor_min", "sensor_max", "sensor_wrap", "inputs", "outputs")
_OF_DISTURBANCES = ("disturbance_covariance", "disturbances")


class Written(NamedTuple):
    """A plant, by how it differs from the model."""

    form: str
    own: dict[str, Any]
    delay: int
    gain: Array


def form(spec: DynamicsSection) -> str | None:
    found = [name for name, keys in _FORMS.items() if spec.model_fields_set & set(keys)]
    if FUNCTION in found and not spec.model_fields_set & set("ABED"):  # it shares file and C with matrices
        found = [name for name in found if name != MATRICES]
    if len(found) > 1:
        raise ValueError(f"it has the keys of {' and of '.join(found)}; keep one form")
    return found[0] if found else None


class Plants:
    """Makes the `model` of a [plant] section, and then others like it."""

    def __init__(self, spec: PlantSection, folder: Path) -> None:
        if spec.dt is None and spec.time == "continuous":
            raise ValueError("dt is missing; a continuous plant needs its sampling period")
        self._spec, self._folder, self.form = spec, folder, form(spec) or MATRICES
        if spec.unknown:
            if given := spec.model_fields_set & {*DynamicsSection.model_fields, *_OF_DISTURBANCES}:
                raise ValueError(f"an unknown plant has no {min(given)}; what is simulated goes in [true_plant]")
            self.form = UNKNOWN
        self.has_states = self.form in (MATRICES, FUNCTION)  # that are the user's own
        if not self.has_states and (given := spec.model_fields_set & set(_OF_STATES)):
            raise ValueError(f"{min(given)} is about states, and {self.form} has none of yours; use y_op and outputs")
        self._parts = self._read(spec)
        self.model = self._make(self.form, self._parts, spec.delay or 0, self._own(*_OF_STATES, *_OF_DISTURBANCES))
        # How many of its last states hold inputs, for a feedthrough.
        self.held = len(self.model.A) - len(_checks.square("A", self._parts["A"])) if self.form == MATRICES else 0

    def written(self, spec: OtherPlantSection, before: Written | None = None) -> Written:
        """It keeps each key of `before`, or of the model, that it does not give, unless it has another form."""
        before = before or Written(self.form, {}, self._spec.delay or 0, np.ones(len(self.model.u_op)))
        kind, given = form(spec) or before.form, "gain" in spec.model_fields_set
        return Written(
            kind,
            (before.own if kind == before.form else {}) | self._read(spec),
            before.delay if spec.delay is None else spec.delay,
            _checks.vector("gain", spec.gain, len(before.gain), fill=True) if given else before.gain,
        )

    def between(self, before: Written, after: Written, share: float) -> Written:
        """Each number that is written goes this share of the way. The delay goes by whole steps."""
        if before.form != after.form:
            raise ValueError(f"it cannot go by degrees from {before.form} to {after.form}; leave over out")
        unwritten = {"dead_time": 0.0, "E": np.eye(len(self.model.A) - self.held)}
        old = unwritten | (self._parts if before.form == self.form else {}) | before.own
        own = {name: _between(name, old.get(name, 0.0), value, share) for name, value in after.own.items()}
        delay = round(before.delay + share * (after.delay - before.delay))
        return Written(after.form, own, delay, before.gain + share * (after.gain - before.gain))

    def possible(self, spec: OtherPlantSection) -> Plant:
        """It has the model's inputs and readings, and any states. No disturbance acts on it."""
        if form(spec) == FUNCTION:
            raise ValueError("a possible plant must be linear")
        return self._other(self.written(spec), simulated=False)

    def simulated(self, spec: OtherPlantSection) -> Plant:
        """The true plant. A nonlinear one keeps each key, and each parameter, that it does not give."""
        if self.form != FUNCTION:
            return self.true(self.written(spec))
        if others := spec.model_fields_set - {"file", "C", *_FORMS[FUNCTION]}:
            raise ValueError(f"a nonlinear plant takes no {min(others)}; give other parameters, or another function")
        own = spec.model_dump(exclude_unset=True)
        parts = self._parts | own | {"parameters": self._parts.get("parameters", {}) | own.get("parameters", {})}
        true = self._make(FUNCTION, parts, 0, self._own(*_OF_STATES) | {"disturbances": self.model.disturbances})
        check_match(true, self.model)
        return true

    def true(self, spec: Written) -> Plant:
        """Its first states are the model's, since those are what a cost weighs."""
        true, model = self._other(spec, simulated=True), self.model
        if self.form != MATRICES and len(true.y_op) == len(model.y_op):
            true = with_readout(true, model)
        elif spec.form != self.form:
            raise ValueError(f"it is {spec.form}, but the cost may weigh the states of [plant]; give it as matrices")
        try:
            check_match(true, model)
        except ValueError:
            raise ValueError(
                f"it has {_sizes(true)}, but [plant] has {_sizes(model)}. The inputs and what is measured must agree, "
                "and further states come last"
            ) from None
        return _in_order(true, model) if self.form == MATRICES else true

    def _other(self, spec: Written, *, simulated: bool) -> Plant:
        kind, own, options = spec.form, spec.own, self._own()
        if kind == FUNCTION:
            raise ValueError("it is a function, which needs [plant] to be one too")
        if kind == UNKNOWN:
            raise ValueError("[plant] is unknown, so this needs matrices, a transfer function or an impulse response")
        parts = (self._parts if kind == self.form else {}) | own
        if kind == MATRICES != self.form and "C" not in parts and "A" in parts:
            parts["C"] = np.eye(len(_checks.square("A", parts["A"])))
        if kind == self.form == MATRICES:
            n, size = (len(_checks.square("A", each["A"])) for each in (self._parts, parts))
            if "E" not in parts or not (simulated or "E" in own):
                parts["E"] = np.eye(size, n)
            if size > n and "C" not in own and self.model.C is not None:
                parts["C"] = np.pad(self.model.C[:, :n], ((0, 0), (0, size - n)))
            names = [*self.model.states[:n], *(f"unmodelled{i + 1}" for i in range(size - n))]
            options |= {"x_op": np.pad(self.model.x_op[:n], (0, size))[:size], "states": names[:size]}
            if self.model.C is None:  # the sensors' ranges go with the states
                options = {
                    name: value for name, value in options.items() if not name.startswith(("sensor_m", "sensor_w"))
                }
        other = self._make(kind, parts, spec.delay, options)
        return replaced(other, B=other.B * _gain(spec.gain, other))

    def _own(self, *further: str) -> dict[str, Any]:
        given = {name: getattr(self._spec, name) for name in (*_OF_SIGNALS, *further)}
        return {name: value for name, value in given.items() if value is not None}

    def _read(self, spec: DynamicsSection) -> dict[str, Any]:
        if spec.impulse_response is not None:
            return {"taps": self._taps(spec.impulse_response)}
        if form(spec) == FUNCTION:
            return spec.model_dump(include={"file", "C", *_FORMS[FUNCTION]}, exclude_unset=True)
        if form(spec) == TRANSFER:
            return {name: getattr(spec, name) for name in _FORMS[TRANSFER] if name in spec.model_fields_set}
        return _matrices(spec, self._folder)

    def _taps(self, spec: Recording) -> Array:
        if self._spec.time != "discrete":
            raise ValueError('an impulse response is sampled already; set time = "discrete", and dt to its period')
        rows = recorded(spec, self._folder, self._spec.dt or 1.0, self._spec.time_unit)[0]
        inputs = len(self._spec.inputs or "u")
        if rows.shape[1] % inputs:
            raise ValueError(
                f"impulse_response has {rows.shape[1]} columns; expected one for each of the {inputs} inputs, for each "
                "output in turn"
            )
        return rows.reshape(len(rows), -1, inputs)

    def _make(self, kind: str, parts: dict[str, Any], delay: int, options: dict[str, Any]) -> Plant:
        continuous, options = self._spec.time == "continuous", options | {"dt": self._spec.dt or 1.0}
        if kind == UNKNOWN:
            return Plant.unknown(**options)
        if self._spec.time is None:
            raise ValueError('plant.time is missing, so add it: "discrete" or "continuous"')
        if kind == FUNCTION:
            if delay or "x_op" not in self._spec.model_fields_set or "y_op" in options:
                raise ValueError("a nonlinear plant needs x_op, with an entry for each state, and has no delay or y_op")
            return nonlinear_plant(parts, self._folder, continuous=continuous, **options)
        for name in {MATRICES: "AB", TRANSFER: ("numerator", "denominator")}.get(kind, ()):
            if name not in parts:
                stored = ", or give a .mat or .npz file that holds it" * (kind == MATRICES)
                raise ValueError(f"{name} is missing; write it out{stored}")
        if kind == MATRICES:
            return (Plant.from_continuous if continuous else Plant)(**parts, **options, delay=delay)
        if kind == RESPONSE:
            return Plant.from_impulse_response(**parts, **options, delay=delay)
        late = _checks.array("dead_time", parts.get("dead_time", 0.0))
        late = late + _checks.count("delay", delay, least=0) * options["dt"]
        return Plant.from_transfer_function(**parts | {"dead_time": late}, **options, discrete=not continuous)


def _gain(gain: Array, plant: Plant) -> Any:
    """A plant with the wrong number of inputs is refused later, with a better message."""
    return gain if len(gain) == len(plant.u_op) else 1.0


def _between(name: str, old: Any, new: Any, share: float) -> Any:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):  # polynomials may be ragged
        return [_between(name, *pair, share) for pair in zip(old, new, strict=True)]
    a, b = _checks.array(name, old), _checks.array(name, new)
    if a.size != b.size and not (name in ("dead_time", "D") and a.size == 1):
        raise ValueError(f"{name} has {a.size} numbers before the change, and {b.size} after it; pad it with zeros")
    a = a.reshape(b.shape if a.size == b.size else ())
    return (a + share * (b - a)).tolist()


def _matrices(spec: DynamicsSection, folder: Path) -> dict[str, Any]:
    """Each matrix is inline, or the variable of `file` that it names, or else the variable of its own name."""
    stored = {} if spec.file is None else arrays.variables(folder / spec.file)
    found = {}
    for name in "ABECD":
        value = getattr(spec, name)
        if isinstance(value, str) and value not in stored:
            remedy = f"{spec.file} has: {', '.join(stored)}" if spec.file else "give file, or write the matrix out"
            raise ValueError(f"{name} names the variable {value!r}, which is not there; {remedy}")
        value = stored[value] if isinstance(value, str) else stored.get(name) if value is None else value
        if value is not None:
            found[name] = value
    if spec.D is None and not ("C" in found and np.any(found.get("D", 0))):  # a stored D that says nothing
        found.pop("D", None)
    return found


def with_readout(true: Plant, model: Plant) -> Plant:
    """The same system in states that the model's C reads rightly, so that a cost on outputs sees the true ones."""
    assert model.C is not None
    size = max(len(true.A), len(model.A))
    spare = size - len(true.A)
    own, wanted = (np.pad(C, ((0, 0), (0, size - C.shape[1]))) for C in (sensors(true), model.C))
    if min(np.linalg.matrix_rank(own), np.linalg.matrix_rank(wanted)) < len(own):
        raise ValueError("one output is a blend of the others, here or in [plant]; leave it out")
    A, (B, E) = np.pad(true.A, (0, spare)), (np.pad(each, ((0, spare), (0, 0))) for each in (true.B, true.E))
    if not np.array_equal(own, wanted):
        change = np.linalg.solve(*(np.vstack([C, np.linalg.norm(C, 2) * null_space(C).T]) for C in (wanted, own)))
        A, B, E = change @ A @ np.linalg.inv(change), change @ B, change @ E
    return replaced(
        true, A=A, B=B, E=E, C=wanted, y_op=true.y_op, x_op=np.pad(model.x_op, (0, size - len(model.A))), states=None
    )


def _in_order(true: Plant, model: Plant) -> Plant:
    """A feedthrough's held inputs are the last states of both; they move ahead of the unmodelled ones."""
    if true.C is None or true.states[: len(model.A)] == model.states:
        return true
    order = sorted(range(len(true.A)), key=lambda i: true.states[i] not in model.states)
    parts = {"A": true.A[np.ix_(order, order)], "B": true.B[order], "E": true.E[order], "C": true.C[:, order]}
    return replaced(true, **parts, x_op=true.x_op[order], states=[true.states[i] for i in order])


def _sizes(plant: Plant) -> str:
    return f"{len(plant.A)} states, {len(plant.u_op)} inputs and {'no' if plant.C is None else len(plant.C)} sensors"
