"""`scream.check` over every learner and controller, and over faulty ones that it must catch."""

import numpy as np
import pytest
from cases import COST, PLANT, drive, everything, tones
from learners import NEWER

import scream
from scream import Ensemble, check
from scream._compile import on_compiling

STABLE = scream.Plant([[0.9, 0.2], [0, 0.5]], [0, 1], C=[1, 0], delay=1)
PROBLEM, LIMITS = (STABLE, scream.QuadraticCost(np.eye(2), 1, moves=0.1)), {"u_min": -0.1, "du_max": 0.05}
RIVALS = {
    kind.__name__: lambda kind=kind, options=options: kind(*PROBLEM, **options, **LIMITS)
    for kind, options in {
        scream.Baseline: {"base": scream.PID(0.3, 0.05)},
        scream.CustomController: {},
        scream.OffsetFreeMPC: {"bandwidth": 0.2, "y_max": 0.3, "y_violation_cost": 5},
        scream.FilteredXLMS: {"rate": 0.1, "taps": 8},
        scream.DisturbanceResponseControl: {"memory": 3, "step_size": 0.01, "radii": 1},
        scream.BanditGPC: {"memory": 3, "step_size": 0.01, "exploration": 0.1, "radii": 1, "seed": 3},
        scream.HInfinity: {},
        scream.MARC: {"memory": 3, "step_size": 0.1, "meta_rate": 5, "horizon": 100, "radii": 1},
        scream.ProDR: {"memory": 2, "radius": 0.5, "delay": 3, "horizon": 100}
        | dict.fromkeys(("curvature", "ridge", "meta_rate", "penalty"), 0.1),
    }.items()
}
RIVALS |= {
    f"LearnerControl, {name}": lambda learner=learner: scream.LearnerControl(
        *PROBLEM, learner, memory=2, radii=1, **LIMITS
    )
    for name, learner in {
        "compiled": scream.AutoScream,
        "oracle": lambda domain: scream.Sword(domain, step_sizes=[0.1, 1], meta_rate=1),
        "values": lambda domain: scream.BanditDescent(domain, step_sizes=[0.1, 1], meta_rate=1, exploration=0.1),
    }.items()
}
RIVALS |= {
    f"ExploreThenCommit, {steps}": lambda steps=steps: scream.ExploreThenCommit.from_bounds(
        scream.Plant(0.2, 1), scream.QuadraticCost(1, 1), horizon=steps, disturbance_bound=1
    )
    for steps in (200, 700)  # it commits before the copies are taken, and after
}
RIVALS["ScreamControl, lazy"] = lambda: scream.ScreamControl.from_bounds(
    scream.Plant(0.2, 1), scream.QuadraticCost(1, 1), horizon=200, disturbance_bound=1, lazy=True
)
RIVALS |= {
    f"NonlinearScreamControl, {name}": lambda options=options: scream.NonlinearScreamControl(
        scream.NonlinearPlant(lambda x, u: [0.9 * np.tanh(x[0]) + x[1], u[0]], x_op=[0, 0], u_op=[0], **options),
        PROBLEM[1],
        order=8,
        **LIMITS,
    )
    for name, options in {"state": {}, "sensors": {"sensors": lambda x: x[0] + 0.1 * np.sin(x[0])}}.items()
}
ALL = everything() | NEWER | RIVALS
BALL = scream.Ball(2, 1)


def test_the_suite_covers_every_class():
    found = {getattr(scream, name) for name in scream.__all__}
    bases = (scream.Learner, scream.Controller)
    concrete = {kind for kind in found if isinstance(kind, type) and issubclass(kind, bases)} - set(bases)
    assert concrete <= {type(make()) for make in ALL.values()} | {Ensemble}


@pytest.mark.parametrize("make", ALL.values(), ids=ALL)
def test_every_built_in_algorithm_passes_every_check(make):
    assert set(check(make).values()) == {"passed"}


@pytest.mark.filterwarnings("ignore::scream.ScreamWarning")  # these states ignore the actions
@pytest.mark.parametrize("make", everything().values(), ids=everything())
def test_it_moves_names_what_it_refuses_and_compiles_nothing_in_a_step(make):
    thing, compiles = make(), []
    with on_compiling(lambda: compiles.append(1)):
        assert np.ptp(drive(thing, tones(30, (0.1, 0.2, 0.3))), axis=0).any()
    assert not compiles
    with pytest.raises(ValueError, match=r"^(x|gradient)\b"):
        drive(thing, [np.full(3, np.inf)])


class Sound(scream.Learner):
    def propose(self, gradient):
        return self.decision - 0.1 * gradient


class Unseeded(Sound):
    def propose(self, gradient):
        return super().propose(gradient) * np.random.default_rng().uniform(0.9, 1)


class SeedsEveryone(Sound):
    def propose(self, gradient):
        np.random.random()  # noqa: NPY002
        return super().propose(gradient)


class Climbs(Sound):
    def propose(self, gradient):
        return super().propose(-gradient)


class Scribbles(Sound):
    def update(self, gradient):
        super().update(gradient)
        if isinstance(gradient, np.ndarray) and gradient.flags.writeable:
            gradient *= 0


class KeepsTheBuffer(Sound):
    last = 0

    def update(self, gradient):
        super().update(np.ravel(gradient) + 0.1 * np.ravel(self.last))
        self.last = gradient


class CountsRefusals(Sound):
    calls = 0

    def update(self, gradient):
        self.calls += 1
        super().update(np.asarray(gradient) / self.calls)


class SwallowsNaN(Sound):
    def update(self, gradient):
        super().update(np.nan_to_num(gradient))


class ForgetsInACopy(Sound):
    def propose(self, gradient):
        self.total = getattr(self, "total", 0) + gradient
        return -0.01 * self.total

    def __getstate__(self):
        return super().__getstate__() | {"total": 0}


class Strays(Sound):
    @property
    def decision(self):
        return super().decision + 5


class MindsTheType(Sound):
    def update(self, gradient):
        super().update(np.asarray(gradient) * (2 if isinstance(gradient, list) else 1))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Unseeded, "is deterministic"),
        (SeedsEveryone, "global generator"),
        (Climbs, "climbs"),
        (Scribbles, "changes the array"),
        (KeepsTheBuffer, "keeps an array"),
        (CountsRefusals, "refused input changed"),
        (SwallowsNaN, r"accepts \[nan"),
        (ForgetsInACopy, "(?s)in a copy.*from a pickle"),
        (Strays, "outside the domain"),
        (MindsTheType, "lists give another"),
        (scream.Learner, "must define propose"),
    ],
)
def test_a_fault_is_caught_and_named(kind, message):
    with pytest.raises(AssertionError, match=message):
        check(lambda: kind(BALL))


class ReturnsNothing(Sound):
    def propose(self, gradient):
        super().propose(gradient)


class StepsInPlace(Sound):
    def propose(self, gradient):
        self.decision -= gradient
        return self.decision


class DrawsGlobally(Sound):
    def propose(self, gradient):
        return super().propose(gradient) + 1e-3 * np.random.randn(2)  # noqa: NPY002


class RefusesCopies(Sound):
    def __getstate__(self):
        raise RuntimeError("no copies")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (ReturnsNothing, "runs"),
        (StepsInPlace, "runs"),
        (DrawsGlobally, "is deterministic"),
        (RefusesCopies, "carries on in a copy, carries on from a pickle"),
    ],
)
def test_one_fault_is_told_once(kind, name):
    with pytest.raises(AssertionError) as caught:
        check(lambda: kind(BALL))
    assert [line.split(":")[0] for line in str(caught.value).splitlines()[1:]] == [f"- {name}"]


def test_a_users_learner_passes_alone_and_in_an_ensemble():
    for make in (lambda: Sound(BALL), lambda: Ensemble([Sound(BALL), scream.AutoScream(BALL)], switching_weight=1)):
        outcomes = check(make)
        assert "use pickle" in outcomes.pop("carries on from a checkpoint")
        assert set(outcomes.values()) == {"passed"}


class Integrates(scream.CustomController):
    total = 0.0

    def offset(self):
        self.total = self.total + self.disturbance
        return -0.1 * self.total


class SharesItsMemory(Integrates):
    seen = np.zeros(1)

    def offset(self):
        self.seen += self.disturbance
        return -0.1 * self.seen


class BreaksItsRange(Integrates):
    def step(self, x, **told):
        return super().step(x, **told) - 0.02


class BreaksItsRate(Integrates):
    def step(self, x, **told):
        return super().step(x, **told) + 0.06 * (self.steps % 2)


class NeedsEverySample(Integrates):
    def step(self, x, **told):
        return super().step(np.asarray(x) + 0, **told)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (SharesItsMemory, "no state in the class"),
        (BreaksItsRange, "outside u_min"),
        (BreaksItsRate, "du_max"),
        (NeedsEverySample, "gives valid results: TypeError"),
    ],
)
def test_a_controllers_fault_is_caught_and_named(kind, message):
    with pytest.raises(AssertionError, match=message):
        check(lambda: kind(*PROBLEM, **LIMITS))


def test_a_users_controller_passes():
    outcomes = check(lambda: Integrates(*PROBLEM, **LIMITS))
    assert "use pickle" in outcomes.pop("carries on from a checkpoint")
    assert set(outcomes.values()) == {"passed"}


def test_a_users_forecaster_passes():
    def make():
        return scream.AutoScreamControl(PLANT, COST, lookahead=2, forecaster=lambda d: [d, d / 2])

    outcomes = check(make)
    assert outcomes.pop("carries on from a pickle").startswith("skipped")
    assert set(outcomes.values()) == {"passed"}


def test_what_is_no_maker_is_refused():
    learner = Sound(BALL)
    for make, message in ((learner, "lambda: Sound"), (lambda: learner, "same object"), (dict, "got dict")):
        with pytest.raises((TypeError, ValueError), match=message):
            check(make)
