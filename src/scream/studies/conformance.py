"""The checks that every learner and controller must pass, the user's own among them."""

import copy
import pickle
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from scream._checks import Array
from scream.control.controller import Controller
from scream.errors import collecting
from scream.files.checkpoints import load, save
from scream.learning.domains import CustomDomain
from scream.learning.learner import Learner, check_learner, queries
from scream.learning.losses import LinearLoss
from scream.learning.mirrors import CustomMirror
from scream.learning.play import play
from scream.models.costs import ConvexCost
from scream.models.nonlinear import reading
from scream.simulation.runs import simulate

ROUNDS = 120
HALF = 61  # odd and prime, so that a copy is taken inside an episode or a ring
SIZE = 0.1  # of the gradients and the disturbances
ROUND_OFF = 1e-9  # relative


def check(make: Callable[[], Learner | Controller]) -> dict[str, str]:
    """Tests the learner or controller that `make()` returns, which must be a new one at each call.

    It must be deterministic, leave its inputs and the global random generators alone, give valid results that are
    the caller's to keep, take any spelling of a vector, refuse bad input unchanged, carry on exactly in a copy,
    and do the same under `play` or `simulate` as by hand. A learner must not climb a constant gradient, and a
    controller must keep its actuator's limits and survive a lost sample.

    Returns "passed", or why it was skipped, for each check. Raises an AssertionError that lists each failure once.
    If it does not run, or is not deterministic, that alone is said.

    >>> from scream import AutoScream, Ball
    >>> set(check(lambda: AutoScream(Ball(2, 1.0))).values())
    {'passed'}
    """
    if not callable(make):
        raise TypeError(f"make must be a function that returns a new one, such as lambda: {type(make).__name__}(...)")
    with collecting():  # made-up inputs may break an algorithm's assumptions, which is no fault
        first = make()
        if not isinstance(first, Learner | Controller):
            raise TypeError(f"make must return a scream.Learner or a scream.Controller; got {type(first).__name__}")
        if make() is first:
            raise ValueError("make returns the same object each time; it must make a new one")
        subject = _LearnerSubject(make) if isinstance(first, Learner) else _ControllerSubject(make)
        outcomes, failures, cause = {}, dict[str, list[str]](), None
        for test in _CHECKS:
            name = test.__name__.strip("_").replace("_", " ")
            try:
                outcomes[name] = test(subject) or "passed"
            except Exception as error:
                raised = not isinstance(error, _Failure)
                said = f"{type(error).__name__}: " * raised + str(error)
                failures.setdefault(said, []).append("runs" if raised and test is _is_deterministic else name)
                cause = cause or error
                if test is _is_deterministic:  # the other checks compare runs
                    break
    if failures:
        lines = (f"- {', '.join(names)}: {said}" for said, names in failures.items())
        raise AssertionError("\n".join([f"{type(first).__name__} fails these checks:", *lines])) from cause
    return outcomes


class _Failure(Exception):
    pass


class _Unstorable(Exception):
    """A check is skipped, since the thing cannot be stored in this way."""


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise _Failure(otherwise)


class _Subject:
    """Feeds one row a round to the thing under test."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make

    @property
    def rows(self) -> Array:
        raise NotImplementedError

    def feed(self, thing: Any, row: Any) -> Array:
        raise NotImplementedError

    def in_one_call(self) -> tuple[Array, Array]:
        """The results of a whole run by the package, and what it should equal."""
        raise NotImplementedError

    def judge(self) -> None:
        """Requires of the results what only this kind can be asked."""

    def drive(self, thing: Any, rows: Any) -> Array:
        return np.array([np.array(self.feed(thing, row)) for row in rows])


def _tones(width: int) -> Array:
    waves = np.sin(np.outer(np.arange(ROUNDS), np.linspace(0.1, 0.3, width)))
    return np.asarray(SIZE * (waves + 0.2 * np.random.default_rng(0).normal(size=waves.shape)))


class _LearnerSubject(_Subject):
    """A row is the gradient of a linear loss."""

    def __init__(self, make: Callable[[], Any]) -> None:
        super().__init__(make)
        check_learner("the learner", sample := make())
        self.domain, self.feedback = sample.domain, sample.feedback

    @property
    def rows(self) -> Array:
        return _tones(self.domain.dim)

    def feed(self, thing: Any, row: Any) -> Array:
        if self.feedback == "values":
            flat = np.ravel(row)
            sound = flat.dtype.kind in "fi" and flat.size == self.domain.dim and np.isfinite(flat).all()
            thing.update(queries(thing) @ flat.astype(float) if sound else [np.nan] * len(queries(thing)))
        else:
            thing.update((lambda _: row) if self.feedback == "oracle" else row)
        return np.asarray(thing.decision)

    def in_one_call(self) -> tuple[Array, Array]:
        return play(self.make(), LinearLoss(self.rows)).decisions[1:], self.drive(self.make(), self.rows[:-1])

    def judge(self) -> None:
        learner, slack = self.make(), 1e-6 * self.domain.diameter
        for t, point in enumerate(self.drive(learner, self.rows), 1):
            _require(np.linalg.norm(self.domain.project(point) - point) <= slack, f"decision {t} is outside the domain")
        _require(learner.rounds == ROUNDS, f"rounds is {learner.rounds} after {ROUNDS} updates")
        if self.feedback != "values":  # whose steps are downhill only on average
            learner, slope = self.make(), self.rows[HALF]
            first = learner.decision
            rise = slope @ (self.drive(learner, [slope] * ROUNDS)[-1] - first)
            _require(rise <= slack * np.linalg.norm(slope), "it climbs a constant gradient; check the step's sign")


class _ControllerSubject(_Subject):
    """A row is a reading, as the controller's own plant gave it in closed loop."""

    def __init__(self, make: Callable[[], Any]) -> None:
        super().__init__(make)
        controller = make()
        plant = controller.plant
        self.run = simulate(plant, controller, _tones(plant.E.shape[1]))
        states = self.run.states
        self.readings = states if plant.C is None else np.array([reading(plant, x - plant.x_op) for x in states])

    @property
    def rows(self) -> Array:
        return np.array(self.readings)

    def feed(self, thing: Any, row: Any) -> Array:
        return np.asarray(thing.step(row))

    def in_one_call(self) -> tuple[Array, Array]:
        return self.run.actions, self.drive(self.make(), self.rows)

    def judge(self) -> None:
        controller = self.make()
        actions = self.drive(controller, self.rows)
        _require(controller.steps == ROUNDS, f"steps is {controller.steps} after {ROUNDS} steps")
        within = (controller.u_min <= actions) & (actions <= controller.u_max)
        _require(within.all(), "an action is outside u_min and u_max; return what the base class's step does")
        slack = ROUND_OFF * abs(actions).max()
        _require((abs(np.diff(actions, axis=0)) <= controller.du_max + slack).all(), "an action moves by over du_max")
        _require(np.isfinite(controller.step(None)).all(), "the action for a lost sample is not finite")


def _is_deterministic(subject: _Subject) -> None:
    first, second = subject.make(), subject.make()
    same = np.array_equal(subject.drive(first, subject.rows), subject.drive(second, subject.rows), equal_nan=True)
    remedy = "draw from your own numpy.random.default_rng(seed), and keep no state in the class"
    _require(same, f"two new ones differ on the same input; {remedy}")


def _leaves_global_randomness_alone(subject: _Subject) -> None:
    def states() -> bytes:
        return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002

    before = states()
    subject.drive(subject.make(), subject.rows)
    _require(states() == before, "it seeds or draws from a global generator; keep a numpy.random.default_rng(seed)")


def _gives_valid_results(subject: _Subject) -> None:
    _require(np.isfinite(subject.drive(subject.make(), subject.rows)).all(), "a result is not finite")
    subject.judge()


def _shares_no_array_with_the_caller(subject: _Subject) -> None:
    thing, buffer, results = subject.make(), np.empty(subject.rows.shape[1]), []
    for row in subject.rows:
        buffer[:] = row
        result = subject.feed(thing, buffer)
        _require(np.array_equal(buffer, row), "it changes the array that it is given; work on a copy")
        results.append(result.copy())
        buffer[:] = 77.0
        if result.flags.writeable:
            result[:] = 77.0
    same = np.array_equal(results, subject.drive(subject.make(), subject.rows))
    _require(same, "it keeps an array that it was given or has returned; copy it")


def _takes_any_spelling_of_a_vector(subject: _Subject) -> None:
    whole = np.round(4 * subject.rows[:HALF] / (abs(subject.rows).max() or 1.0))
    locked = whole.copy()
    locked.flags.writeable = False
    forms = {
        "lists": whole.tolist(),
        "integers": whole.astype(int),
        "single precision": whole.astype("f4"),
        "the other byte order": whole.astype(whole.dtype.newbyteorder()),
        "strided rows": np.asfortranarray(whole),
        "read-only rows": locked,
        "columns": whole[:, :, None],
    }
    expected = subject.drive(subject.make(), whole)
    for name, form in forms.items():
        _require(np.array_equal(subject.drive(subject.make(), form), expected), f"{name} give another result")


def _refuses_bad_input_unchanged(subject: _Subject) -> None:
    thing, twin, width = subject.make(), subject.make(), subject.rows.shape[1]
    for each in (thing, twin):
        subject.drive(each, subject.rows[:HALF])
    wrong: list[list[Any]] = [[entry] * width for entry in (np.nan, np.inf, 1e200, "a", 1j)]
    for bad in (*wrong, [1.0] * (width + 1)):
        try:
            subject.feed(thing, np.array(bad))
        except (ValueError, TypeError):
            continue
        raise _Failure(f"it accepts {bad[:3]}, of length {len(bad)}; raise a ValueError")
    same = np.array_equal(subject.drive(thing, subject.rows[HALF:]), subject.drive(twin, subject.rows[HALF:]))
    _require(same, "a refused input changed it; check the input before anything else")


def _carries_on(subject: _Subject, duplicate: Callable[[Any], Any]) -> str | None:
    original = subject.make()
    subject.drive(original, subject.rows[:HALF])
    try:
        twin = duplicate(original)
    except _Unstorable as error:
        return f"skipped: {error}"
    same = np.array_equal(subject.drive(twin, subject.rows[HALF:]), subject.drive(original, subject.rows[HALF:]))
    _require(same, "the copy differs from the original; keep all the state in the object's own attributes")
    return None


def _carries_on_in_a_copy(subject: _Subject) -> None:
    _carries_on(subject, copy.deepcopy)


def _carries_on_from_a_pickle(subject: _Subject) -> str | None:
    """Python cannot pickle lambdas and local classes, which is no fault of the algorithm."""

    def duplicate(thing: Any) -> Any:
        try:
            stored = pickle.dumps(thing)
        except (pickle.PicklingError, AttributeError) as error:
            raise _Unstorable(error) from None
        return pickle.loads(stored)

    return _carries_on(subject, duplicate)


def _carries_on_from_a_checkpoint(subject: _Subject) -> str | None:
    def duplicate(thing: Any) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            try:
                save(thing, Path(folder, "state.npz"))
            except TypeError as error:
                raise _Unstorable(error) from None
            return load(Path(folder, "state.npz"), **_with_functions(thing))

    return _carries_on(subject, duplicate)


def _with_functions(thing: Any) -> dict[str, Any]:
    """The parts that a checkpoint leaves out, and `load` is given again."""
    parts = {name: getattr(thing, name, None) for name in ("cost", "domain", "mirror")}
    custom = {name: part for name, part in parts.items() if isinstance(part, ConvexCost | CustomDomain | CustomMirror)}
    return custom | {"forecaster": getattr(thing, "forecaster", None)}


def _runs_in_one_call_as_by_hand(subject: _Subject) -> None:
    found, expected = subject.in_one_call()
    same = np.allclose(found, expected, rtol=0, atol=ROUND_OFF * abs(expected).max())
    _require(same, "play or simulate gives other results than stepping by hand")


_CHECKS: tuple[Callable[[_Subject], str | None], ...] = (
    _is_deterministic,
    _leaves_global_randomness_alone,
    _gives_valid_results,
    _shares_no_array_with_the_caller,
    _takes_any_spelling_of_a_vector,
    _refuses_bad_input_unchanged,
    _carries_on_in_a_copy,
    _carries_on_from_a_pickle,
    _carries_on_from_a_checkpoint,
    _runs_in_one_call_as_by_hand,
)
