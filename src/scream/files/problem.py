"""A control problem: the plant, the cost, the limits, the signals, and how reality differs."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._stateful import replaced, same
from scream.control.adaptive.controller import AutoScreamControl
from scream.control.baselines.mpc import OffsetFreeMPC
from scream.control.controller import Controller
from scream.control.nonlinear.controller import HeldEstimateMPC, NonlinearScreamControl
from scream.files.plants import with_readout
from scream.files.signals import Noise, Signal
from scream.models import limits
from scream.models.actuators import Actuators
from scream.models.costs import Cost, QuadraticCost, nominal_cost
from scream.models.laws import Base
from scream.models.nonlinear import stand_in
from scream.models.plant import Plant, is_linear
from scream.models.preview import BOUNDS, Preview
from scream.simulation.account import Account, account
from scream.simulation.closed_loop import check_match
from scream.simulation.runs import Simulation, simulate
from scream.simulation.varying import each_changed, in_time, stages

_DEFAULTS = inspect.signature(AutoScreamControl).parameters
_NONLINEAR: dict[Any, Any] = {AutoScreamControl: NonlinearScreamControl, OffsetFreeMPC: HeldEstimateMPC}
_LINEAR_ONLY = ("K", "learn_plant", "probing", "phase_margin", "peak_sensitivity", "possible_plants", "actuators")
PLANNING = ("horizon", "iterations")
DEFAULT_BUDGET: float = _DEFAULTS["budget"].default


class Options(TypedDict, total=False):
    """The keywords that every controller takes."""

    K: ArrayLike
    u_min: ArrayLike
    u_max: ArrayLike
    du_max: ArrayLike


class SoftLimits(TypedDict, total=False):
    x_min: ArrayLike
    x_max: ArrayLike
    violation_cost: ArrayLike
    y_min: ArrayLike
    y_max: ArrayLike
    y_violation_cost: ArrayLike


class Draw(NamedTuple):
    """A signal that depends on the seed, and the values that it last gave."""

    name: str  # of the scenario's field, or "preview." and that of the preview's
    signal: Signal | Noise
    stream: int  # keeps it independent of the other signals
    values: Array
    truth: float = 0.0  # the share of the disturbance that it holds

    def anew(self, seed: int, disturbance: Array) -> "Draw":
        values = self.signal.draw([seed, self.stream])
        return self._replace(values=values + self.truth * disturbance if self.truth else values)


@dataclass(frozen=True, repr=False)
class Scenario:
    """What `compare` runs. Its fields are the arguments of `simulate` and of `AutoScreamControl`.

    Args:
        options: K, u_min, u_max and du_max, which every controller is given.
        true_plant: what is simulated, if not the model. A function of t, or one plant for each step, changes
            unannounced.
        costs: one for each step, each revealed after its action. Controllers are still designed for `cost`.
        actuators: which every controller drives, and those that take them are told of. `true_actuators` are
            simulated in their place.
        soft_limits: x_min, x_max, violation_cost and their y_ forms. Every controller is charged for them.
        preview: signals for the whole run, of which controllers that can use them see `lookahead` rows.
        planning: the horizon and the iterations, for a nonlinear plant.

    >>> scenario = Scenario(Plant(0.9, 1), QuadraticCost(1, 1), np.ones(9), options={"u_max": 2}, budget=0.1)
    >>> scenario.controller().budget
    0.1
    """

    plant: Plant
    cost: QuadraticCost
    disturbance: Array
    title: str = "Scenario"
    options: Options = field(default_factory=Options)
    true_plant: Plant | None = None
    reference: Array | None = None
    forecast: Array | None = None
    sensor_noise: Array | None = None
    time_unit: str | None = None
    source: str = ""  # the file's text and its seed, for repeating the run
    files: tuple[Path, ...] = ()  # that it was read from
    _: KW_ONLY
    soft_limits: SoftLimits = field(default_factory=SoftLimits)
    preview: Preview | None = None
    lookahead: int = 0
    budget: float | None = DEFAULT_BUDGET
    possible_plants: tuple[Plant, ...] | None = None
    base: Base | None = None
    costs: Sequence[Cost] | None = None
    learn_plant: bool = _DEFAULTS["learn_plant"].default
    probing: float = _DEFAULTS["probing"].default
    phase_margin: float | None = None
    peak_sensitivity: float | None = None
    actuators: Actuators = None
    true_actuators: Actuators = None
    planning: Mapping[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # about the files
    _draws: tuple[Draw, ...] = ()

    def __post_init__(self) -> None:
        for name, known in (("options", Options.__annotations__), ("soft_limits", SoftLimits.__annotations__)):
            if unknown := getattr(self, name).keys() - known.keys():
                raise ValueError(f"{name} has no entry {min(unknown)!r}; choose from: {', '.join(known)}")
        asked = {name for name in _LINEAR_ONLY[1:] if not same(getattr(self, name), _DEFAULTS[name].default)}
        check_settings(self.plant, {*asked, *self.options, *self.planning})
        if not isinstance(self.true_plant, Plant | None):  # it is asked once, so that all meet the same plants
            steps = _checks.rows("disturbance", self.disturbance)
            object.__setattr__(self, "true_plant", in_time("true_plant", self.true_plant, steps))
        if self.true_plant is not None and not self.plant.known:  # the cost, on the stand-in's states, must see it
            check_match(self.true_plant, self.plant)
            object.__setattr__(
                self, "true_plant", each_changed(self.true_plant, partial(with_readout, model=self.plant))
            )
        if self.preview is not None and not self.lookahead:
            raise ValueError("a preview needs lookahead, the number of steps that controllers see of it")

    @property
    def limited(self) -> bool:
        """Whether the actuator, a state or an output has a limit."""
        hard = limits.actuator(self.plant, self.options)[1:]
        soft = [band[:2] for band in limits.bands(self.plant, self.soft_limits)]
        ahead = any(getattr(self.preview, name, None) is not None for name in BOUNDS)
        return ahead or any(np.isfinite(bounds).any() for bounds in (hard, *soft))

    def controller(self, kind: Callable[..., Any] = AutoScreamControl, /, **changes: Any) -> Any:
        """`kind(plant, cost, ...)`, with each of this scenario's settings that it names, and with `changes`.

        A function with `**keywords` is given `options` too. If the plant is nonlinear, NonlinearScreamControl takes
        the default's place, and a linear controller is made for the plant at its operating point.
        """
        plant = self.plant
        if not is_linear(plant) and isinstance(kind, type) and issubclass(kind, Controller):
            kind = _NONLINEAR.get(kind, kind)
            if issubclass(kind, NonlinearScreamControl):
                return kind(
                    plant, self.cost, **keywords_for(NonlinearScreamControl, self, {**self.planning, **changes})
                )
            plant = stand_in(plant, self.cost, limits.watched(plant, limits.bands(plant, self.soft_limits)))
        return kind(plant, self.cost, **keywords_for(kind, self, changes))

    def simulate(
        self,
        controller: Any,
        *,
        progress: Callable[[int], None] | None = None,
        recorder: Callable[[int], None] | None = None,
        every: int = 1,
    ) -> Simulation:
        """Runs `controller` on the true plant. It gets the forecast if it was made with `forecasts`."""
        return simulate(
            self.true_plant or self.plant,
            controller,
            self.disturbance,
            cost=self.costs or self.cost,
            reference=self.reference,
            forecast=self.forecast if getattr(controller, "forecasts", 0) else None,
            sensor_noise=self.sensor_noise,
            preview=self.preview,
            limits=_limits(self),
            progress=progress,
            recorder=recorder,
            every=every,
            actuators=self.true_actuators or self.actuators,
        )

    def with_seed(self, seed: int) -> "Scenario":
        """The scenario with its random signals drawn as `load_scenario(path, seed=seed)` draws them."""
        seed = _checks.count("seed", seed, least=0)
        fields: dict[str, Any] = vars(self) | {f"preview.{name}": rows for name, rows in _parts(self.preview).items()}
        draws = []
        for draw in self._draws:
            if fields.get(draw.name) is draw.values:  # it has not been replaced since
                draws.append(draw.anew(seed, fields["disturbance"]))
                fields[draw.name] = draws[-1].values
        source = re.sub(r"(?<=, run with seed )\d+", str(seed), self.source, count=1)
        fields.update(source=source, _draws=tuple(draws))
        return Scenario(**with_preview(fields))

    def __repr__(self) -> str:
        return f"Scenario({self.title!r}, {self.plant!r}, {len(self.disturbance):,} steps)"


def check_settings(plant: Plant, names: Iterable[str]) -> None:
    """Refuses those that this kind of plant would leave unused."""
    unused, kind = (PLANNING, "nonlinear") if is_linear(plant) else (_LINEAR_ONLY, "linear")
    if found := set(names).intersection(unused):
        raise ValueError(f"{min(found)} is for a {kind} plant; leave it out")


def keywords_for(kind: Callable[..., Any], scenario: Scenario, changes: dict[str, Any]) -> dict[str, Any]:
    known: dict[str, Any] = {
        **scenario.options,
        **scenario.soft_limits,
        "lookahead": scenario.lookahead,
        "forecasts": 0 if scenario.forecast is None else _checks.series("forecast", scenario.forecast).shape[1],
        "budget": scenario.budget,
        "possible_plants": scenario.possible_plants,
        "base": scenario.base,
        "learn_plant": scenario.learn_plant,
        "probing": scenario.probing,
        "phase_margin": scenario.phase_margin,
        "peak_sensitivity": scenario.peak_sensitivity,
        "actuators": scenario.actuators,
    }
    parameters = inspect.signature(kind).parameters
    open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    given = {name: known[name] for name in known if name in parameters or (open_ended and name in scenario.options)}
    given |= getattr(kind, "keywords", {})  # what a `partial` has set stays set
    if (given | changes).get("base") is not None:
        given.pop("K", None)  # whose place it takes
    return given | changes


def with_preview(fields: dict[str, Any]) -> dict[str, Any]:
    """Gathers the entries such as "preview.price" into one."""
    parts = {name.partition(".")[2]: rows for name, rows in fields.items() if "." in name}
    return {name: rows for name, rows in fields.items() if "." not in name} | (
        {"preview": Preview(**parts)} if parts else {}
    )


def state_weights(scenario: Scenario) -> Array:
    """Q, or for a convex cost that of the quadratic that stands in for it."""
    return nominal_cost(scenario.cost, *scenario.plant.B.shape).Q


def told_the_plant(scenario: Scenario) -> Scenario:
    """For a controller that needs a model: if the plant is unknown, it is given the true one of step 0."""
    if scenario.plant.known or scenario.true_plant is None:
        return scenario
    true = stages(scenario.true_plant, 0)[0][0]
    cost, *each = widened([scenario.cost, *(scenario.costs or ())], len(true.A))
    return replace(scenario, plant=true, cost=cost, costs=each or None)


def widened(costs: Sequence[Any], states: int) -> list[Any]:
    """Quadratic costs, in which further states cost nothing."""

    def pad(cost: Any) -> Any:
        extra = states - len(cost.Q)
        return replaced(cost, Q=np.pad(cost.Q, (0, extra)), N=np.pad(cost.N, ((0, extra), (0, 0))))

    distinct = {key: pad(cost) for key, cost in {id(each): each for each in costs}.items()}
    return [distinct[id(each)] for each in costs]


def account_of(scenario: Scenario) -> Account:
    """What any run of the scenario is charged by."""
    return account(
        scenario.true_plant or scenario.plant,
        scenario.plant,
        len(scenario.disturbance),
        scenario.costs or scenario.cost,
        reference=scenario.reference,
        preview=scenario.preview,
        limits=_limits(scenario) | {"actuators": scenario.true_actuators or scenario.actuators},
    )


def _limits(scenario: Scenario) -> dict[str, Any]:
    return {name: value for name, value in {**scenario.options, **scenario.soft_limits}.items() if name != "K"}


def _parts(preview: Preview | None) -> dict[str, Any]:
    return {} if preview is None else vars(preview)
