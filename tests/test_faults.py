"""Sensors and actuators that fail, models that are wrong, and what the controller says of them."""

import runpy
import warnings

import numpy as np
import pytest
from cases import COST, PLANT, ROOT, share_of_lqr, tones
from numpy.testing import assert_allclose
from scipy import linalg

import scream
from scream._stateful import state_of

GENERATED = runpy.run_path(str(ROOT / "benchmarks/generated.py"))
A, B = np.array([[0.9, 0.1], [0, 0.8]]), np.array([[0.0], [0.5]])
NAMES = {"states": ["room", "water"], "inputs": ["valve"]}
PLANTS = {
    "parity": scream.Plant(A, B, [1, 0], **NAMES),
    "matched": scream.Plant(A, B, B, **NAMES),
    "late": scream.Plant(A, B, B, delay=2, **NAMES),
    "sensed": scream.Plant(A, B, B, C=[1, 0], outputs=["room"], **NAMES),
}
CHEAP = scream.QuadraticCost(np.diag([1, 0]), 0.02)
LOAD = 1 + tones(4000, [0.02], noise=0.05)


def run(plant, controller, gain=lambda t: 1.0, sensor=lambda t, y: y):
    """Costs, health every 100 steps, and warnings."""
    x, queue, costs, reports = np.zeros(2), [np.zeros(1)] * plant.delay, [], []
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        for t, d in enumerate(LOAD):
            queue.append(controller.step(sensor(t, x.copy() if plant.C is None else plant.C @ x)))
            costs.append(x[0] ** 2 + 0.02 * queue[-1] @ queue[-1])
            x = A @ x + gain(t) * B @ queue.pop(0) + plant.E @ d
            if t % 100 == 0:
                reports.append(getattr(controller, "health", None))
    return np.array(costs), reports, [str(each.message) for each in raised]


@pytest.mark.parametrize("gain", [0.0, 0.15])
@pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)
def test_a_failed_actuator_is_named_once_winds_nothing_up_and_comes_back(plant, gain):
    def failing(t):
        return gain if 1000 <= t < 2500 else 1.0

    costs, reports, said = run(plant, scream.AutoScreamControl(plant, CHEAP), failing)
    plain, sound = (
        run(plant, scream.LQR(plant, CHEAP), failing)[0],
        run(plant, scream.AutoScreamControl(plant, CHEAP))[0],
    )
    assert sum("actuator" in each for each in said) == 1
    assert "the actuator valve seems dead or weak" in said[0]
    assert costs[1000:2500].sum() < 2 * plain[1000:2500].sum()
    during, after = reports[20], reports[-1]
    assert during.model_fits is False
    assert "valve" in during.suspected[0]
    assert during.authority == (gain > 0)  # a weak one is learnt, and used
    assert gain > 0 or during.saving <= 0
    assert after.authority == 1
    assert costs[3500:].sum() < 1.1 * sound[3500:].sum()


@pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)
def test_a_reversed_actuator_is_named(plant):
    said = run(plant, scream.AutoScreamControl(plant, CHEAP), lambda t: -0.5 if 1000 <= t < 1100 else 1.0)[2]
    assert ["the actuator valve seems reversed" in each for each in said] == [True]


@pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)
def test_half_the_gain_is_no_failure(plant):
    assert run(plant, scream.AutoScreamControl(plant, CHEAP), lambda t: 0.5 if t > 1000 else 1.0)[2] == []


def test_a_load_that_is_cancelled_is_not_taken_for_a_dead_actuator():
    plant, probing = PLANTS["matched"], []
    controller = scream.AutoScreamControl(plant, CHEAP)
    d = np.repeat([1.0, 5, 25], 1000) + 0.05 * np.random.default_rng(0).normal(size=3000)
    scream.simulate(plant, controller, d, recorder=lambda _: probing.append(controller.health.probing))
    assert 1 <= sum(probing[1000:]) <= 30  # it is tried, and soon cleared


@pytest.mark.parametrize(
    ("fault", "says"),
    [(lambda y, held: held, "is stuck"), (lambda y, held: -9999.0, "gave a wild reading")],
    ids=["stuck", "wild"],
)
@pytest.mark.parametrize("name", ["parity", "sensed"])
def test_a_failed_sensor_is_named_once_and_ignored_until_it_reads_well(name, fault, says):
    plant, held = PLANTS[name], [0.0]

    def sensor(t, y):
        y[0] = held[0] = fault(y[0], held[0]) if 1000 <= t < 2500 else y[0]
        return y

    costs, reports, said = run(plant, scream.AutoScreamControl(plant, CHEAP), sensor=sensor)
    assert len(said) == 1
    assert f"the sensor room {says}" in said[0]
    uncontrolled = run(plant, scream.LQR(plant, CHEAP), gain=lambda t: 0.0)[0]
    # The base acts on a wild reading until it proves to be one, as it would alone.
    first = 1000 if says == "is stuck" else 1200
    assert costs[first:2500].sum() < 1.1 * uncontrolled[first:2500].sum()
    assert reports[20].saving <= 0
    assert costs[3500:].sum() < 1.1 * run(plant, scream.AutoScreamControl(plant, CHEAP))[0][3500:].sum()


@pytest.mark.parametrize("kind", [scream.LQR, scream.AutoScreamControl])
def test_a_reading_outside_its_range_counts_as_missing(kind):
    plant = scream.Plant(A, B, sensor_min=[-50, -np.inf], **NAMES)
    told, guarded = kind(plant, CHEAP), kind(plant, CHEAP)
    for each in (told, guarded):
        each.step([1.0, 2.0])
    with pytest.warns(scream.ScreamWarning, match="room is outside its valid range"):
        guarded.step([-9999.0, 1.0])
    told.step([None, 1.0])
    assert_allclose(guarded.state, told.state)


def test_the_filter_uses_the_sensors_that_reported():
    C, noise = np.array([[1.0, 0], [1, 1]]), np.diag([0.1, 0.3])
    plant = scream.Plant(A, B, C=C, disturbance_covariance=1, sensor_covariance=noise)
    P = linalg.solve_discrete_are(A.T, C.T, np.eye(2), noise)
    K = scream.lqr(scream.Plant(A, B), CHEAP)[0]
    expected = -K @ (P @ C[1] * 2.0 / (C[1] @ P @ C[1] + 0.3))
    for reading in ([None, 2.0], np.ma.masked_array([7.0, 2.0], [True, False])):
        assert_allclose(scream.LQR(plant, CHEAP).step(reading), expected)
    with pytest.raises(ValueError, match="None"):
        scream.LQR(plant, CHEAP).step([np.nan, 2.0])


def test_one_wild_outlier_is_named_and_soon_forgotten():
    glitch = np.zeros((4000, 2))
    glitch[2000, 0] = 1e6
    clean = scream.simulate(PLANT, scream.AutoScreamControl(PLANT, COST), tones(4000))
    with pytest.warns(scream.ScreamWarning, match="x1 gave a wild reading"):
        hit = scream.simulate(PLANT, scream.AutoScreamControl(PLANT, COST), tones(4000), sensor_noise=glitch)
    plain = scream.simulate(PLANT, scream.LQR(PLANT, COST), tones(4000), sensor_noise=glitch)
    assert hit.costs[2000:2050].sum() < 1.01 * plain.costs[2000:2050].sum()
    assert hit.costs[2050:2400].sum() < 1.1 * clean.costs[2050:2400].sum()


@pytest.mark.filterwarnings("ignore:.*wild reading")
@pytest.mark.parametrize("at", [0, 1, 2, 3, 500])
def test_an_overflowed_reading_is_forgotten_even_at_the_start(at):
    plant, glitch = scream.Plant([[0.9, 0.1], [0, 0.8]], [0, 1]), np.zeros((3000, 2))
    glitch[at] = 9.9e37
    hit, clean = (
        scream.simulate(plant, scream.AutoScreamControl(plant, COST, -20, 20), tones(3000), sensor_noise=n)
        for n in (glitch, None)
    )
    assert hit.costs[1500:].sum() < 1.1 * clean.costs[1500:].sum()


def test_health_on_the_right_model_and_on_a_wrong_one():
    plant = PLANTS["parity"]
    (true,) = plant.variants(gain=2)
    for actual, fits in ((plant, True), (true, False)):
        controller = scream.AutoScreamControl(plant, CHEAP, learn_plant=False)
        paid, plain = (scream.simulate(actual, each, LOAD) for each in (controller, scream.LQR(plant, CHEAP)))
        report = controller.health
        assert report.model_fits is fits
        assert report.saving == pytest.approx(1 - paid.total_cost / plain.total_cost, abs=0.01)
        assert report.suspected == (() if fits else ("the plant is nearer to one that has about 2 times the gain",))


def test_where_the_data_cannot_tell_the_range_of_the_saving_holds_the_truth():
    plant = PLANTS["matched"]
    controller, (true,) = scream.AutoScreamControl(plant, CHEAP), plant.variants(gain=2)
    scream.simulate(true, controller, LOAD)
    (least, most), truth = controller.health.saving_range, 1 - share_of_lqr(plant, CHEAP, LOAD, true)
    assert controller.health.model_fits is None
    assert least - 1e-3 <= truth <= most + 1e-3
    assert abs(controller.saving - truth) > 0.02


def test_a_plant_that_is_only_late_is_not_called_dead():
    plant = PLANTS["parity"]
    controller = scream.AutoScreamControl(plant, CHEAP)
    scream.simulate(plant.variants(delay=1)[0], controller, tones(3000, [2.0]))
    assert controller.health.suspected[0].endswith("acts 1 step later")


def test_on_a_wrong_model_it_still_saves_and_returns_to_the_right_one():
    plant, cost = scream.Plant(0.9, 1), scream.QuadraticCost(1, 1)
    late, d = scream.Plant(0.9, 1.4, delay=1), tones(8000, [0.05], noise=0.05)
    controller = scream.AutoScreamControl(plant, cost)
    result = scream.simulate(late, controller, d)
    assert result.total_cost < 0.5 * scream.simulate(late, scream.LQR(plant, cost), d).total_cost
    scream.simulate(plant, controller, np.tile(d, (4, 1)), initial_state=result.final_state)
    assert (controller.authority, controller.learnt.plant.delay) == (1, 0)
    assert_allclose(controller.learnt.plant.B, plant.B, rtol=0.15)


@pytest.mark.filterwarnings("ignore::scream.ScreamWarning")
def test_wrong_models_cost_little_more_than_lqr():
    shares = [
        share_of_lqr(model, cost, d[:2000], true) for _, model, true, cost, d in GENERATED["wrong_models"](40, 1000)
    ]
    assert np.median(shares) < 0.9
    assert max(shares) < 1.25


def test_an_exact_model_raises_no_alarm():
    for seed in range(2000, 2084, 4):
        _, plant, cost, d = GENERATED["scenario"](seed)
        controller = scream.AutoScreamControl(plant, cost)
        scream.simulate(plant, controller, d[:2000])
        assert controller.health.model_fits is not False
    rng = np.random.default_rng(0)
    switching = np.where(np.cumsum(rng.random(5000) < 0.02) % 2, 1.0, -1.0)
    assert share_of_lqr(scream.Plant(0.5, 1), scream.QuadraticCost(1, 0.1), switching) < 0.5


def test_a_dead_actuator_is_named_behind_limits_a_pid_and_a_noisy_sensor():
    plant = scream.Plant.from_transfer_function([2], [150, 35, 1], dt=1, dead_time=3)
    cost, dead = scream.QuadraticCost.on_outputs(plant, 1, 0, moves=0.1), plant.variants(gain=0)[0]
    controller = scream.AutoScreamControl(plant, cost, -30, 70, du_max=5, base=scream.PID(1, 0.03))
    d, noise = 2 * tones(1600, [0.05], 0), 0.02 * np.random.default_rng(0).normal(size=1600)
    with pytest.warns(scream.ScreamWarning, match="actuator u1 seems dead"):
        run = scream.simulate(lambda t: plant if t < 800 else dead, controller, d, sensor_noise=noise)
    assert controller.health.saving <= 0
    assert np.median(abs(run.actions[-200:])) < 15  # wound up, it swings between the limits


def test_a_stiff_loop_that_makes_up_for_a_withdrawn_offset_raises_no_alarm():
    assert share_of_lqr(PLANT, COST, tones(500, noise=0)) < 1


def test_growth_that_no_possible_plant_explains_sends_it_back_to_the_base():
    """The true plant has a zero at the tone's frequency, so the more the tone is cancelled, the larger it seems."""
    notched = scream.Plant([[0.5, -1.6, 1], [0, 0, 0], [0, 1, 0]], [1, 1, 0], [1, 0, 0])
    model, cost = scream.Plant(0.5, 1), scream.QuadraticCost(1, 0.01)
    controller = scream.AutoScreamControl(model, cost, K=0, possible_plants=[])
    run = scream.simulate(notched, controller, tones(3000, [0.6], noise=0.01))
    assert "made the disturbance grow" in controller.health.suspected[0]
    assert run.costs[-1000:].mean() < 10


def test_a_load_that_swells_and_fades_is_not_taken_for_our_own_doing():
    plant, doubts = PLANTS["sensed"], set()
    controller, swell = scream.AutoScreamControl(plant, CHEAP), 1 + np.sin(0.02 * np.arange(2000))
    scream.simulate(plant, controller, swell, recorder=lambda _: doubts.update(controller.health.suspected))
    assert not doubts


def test_a_plant_between_the_default_doubts_that_the_base_barely_holds_is_not_rung_up():
    """With 1.4 times the gain it would be unstable, and with the model's gain it hardly rings."""
    _, model, true, cost, d = next(GENERATED["wrong_models"](1, 21798))
    assert share_of_lqr(model, cost, d, true) < 1.75


@pytest.mark.parametrize("seed", [1316, 27417, 27477])
def test_a_fit_that_stands_in_for_a_missing_mode_does_not_replace_the_model(seed):
    """These plants have an inverse response, and the best fit of the model's order has a tenth of its gain."""
    _, model, true, cost, d = next(GENERATED["wrong_models"](1, seed))
    with warnings.catch_warnings(action="ignore"):
        ours = scream.simulate(true, scream.AutoScreamControl(model, cost), d[:4000])
    assert ours.costs.sum() < 1.25 * scream.simulate(true, scream.LQR(model, cost), d[:4000]).costs.sum()


@pytest.mark.parametrize("seed", [22207, 25277, 61447, 62857])
def test_a_runaway_from_a_missing_mode_is_stopped_within_the_budget(seed):
    """Unseen, the first costs a thousandfold."""
    _, model, true, cost, d = next(GENERATED["wrong_models"](1, seed))
    assert share_of_lqr(model, cost, d, true) < 1.25


@pytest.mark.parametrize("shape", [lambda t: t, lambda t: np.sin(12 * t)], ids=["a ramp", "a slow wave"])
def test_a_load_that_rises_from_rest_is_met_without_a_pause(shape):
    controller, doubts = scream.AutoScreamControl(PLANTS["matched"], CHEAP), set()
    load = shape(np.linspace(0, 1, 4000))
    scream.simulate(PLANTS["matched"], controller, load, recorder=lambda _: doubts.update(controller.health.suspected))
    assert not doubts


def test_a_vibration_that_runs_up_is_soon_found_to_be_real():
    controller, paused = scream.AutoScreamControl(PLANTS["matched"], CHEAP), []
    load = np.linspace(0, 1, 4000) * np.sin(0.3 * np.arange(4000))
    scream.simulate(PLANTS["matched"], controller, load, recorder=lambda _: paused.append(controller.health.suspected))
    assert 0 < sum(map(bool, paused)) < 100


def test_a_tone_at_a_mode_that_the_model_lacks_starts_no_runaway():
    """Without the watch on growth, each of these diverges."""
    cases = GENERATED["missing_modes"]([108, 142, 280])
    shares = [share_of_lqr(model, cost, d, true) for _, model, true, cost, d in cases]
    assert len(shares) == 3
    assert max(shares) < 2


def test_a_fallback_leaves_the_base_and_not_the_models_lqr():
    """The input works in reverse. The base does nothing, so it holds the plant; the model's LQR does not."""
    model, cost, K = scream.Plant(0.9, 1), scream.QuadraticCost(1, 0.01), np.zeros((1, 1))
    controller = scream.AutoScreamControl(model, cost, K=K, budget=None, possible_plants=[], probing=0)
    growth = state_of(controller).policy.fallback.runaway.now
    growth["stopped"], growth["harm"] = 1000, 1e9
    run = scream.simulate(scream.Plant(0.9, -1), controller, tones(200, [0.1]))
    assert not run.actions.any()
    assert controller.authority == 0


def test_a_warm_spell_in_a_year_of_weather_is_not_taken_for_a_runaway():
    building = scream.load_scenario("building")
    late = np.pad(building.disturbance, ((2, 0), (0, 0)))  # this moves the windows
    on_time, shifted = (share_of_lqr(building.plant, building.cost, d) for d in (building.disturbance, late))
    assert shifted < 1.01 * on_time
