"""A loop's controller: new, or from its checkpoint with whatever the scenario has changed since."""

from scream._stateful import options_of, same
from scream.control.controller import frame_of
from scream.control.loop import AFTER_A_PAUSE
from scream.control.nonlinear.controller import SelfTuning
from scream.errors import collecting
from scream.files.atomic import check_target
from scream.files.checkpoints import load
from scream.live.events import Events
from scream.live.loops import LoopPlan
from scream.models.actuators import Valve
from scream.models.plant import is_linear

REALTIME = True  # no step waits for a refit of the plant


def controller_for(plan: LoopPlan, events: Events) -> SelfTuning:
    with collecting() as warnings:
        # A real actuator wears, whether or not the file says so.
        real = {"realtime": REALTIME, "actuators": plan.scenario.actuators or Valve()}
        controller: SelfTuning = plan.scenario.controller(
            forecasts=plan.count("disturbances"), **real if is_linear(plan.scenario.plant) else {}
        )
        if check_target(plan.checkpoint).is_file():
            controller = _resumed(plan, controller, events)
    if plan.scenario.preview is not None or plan.scenario.reference is not None:
        warnings.append("the scenario's [reference] and [preview] are for simulation, and are not used here")
    for warning in warnings:
        events.tell("controller", warning, always=True)
    return controller


def _resumed(plan: LoopPlan, fresh: SelfTuning, events: Events) -> SelfTuning:
    remedy = "To learn anew, move the checkpoint away"
    try:
        controller = load(plan.checkpoint)
    except ValueError as error:
        raise ValueError(f"{error}. {remedy}") from None
    if not isinstance(controller, kind := type(fresh)):
        wanted = "an AutoScreamControl" if is_linear(fresh.plant) else f"a {kind.__name__}"
        raise ValueError(f"{plan.checkpoint} holds a {type(controller).__name__}, not {wanted}. {remedy}")
    events.tell("resumed", f"from {plan.checkpoint.name}, after {controller.steps:,} steps")
    stored = options_of(controller)
    if changes := {name: value for name, value in options_of(fresh).items() if not same(value, stored[name])}:
        try:
            controller.update(**changes)
        except ValueError as error:
            raise ValueError(f"{plan.checkpoint} does not fit the scenario: {error}. {remedy}") from None
        events.tell("settings-changed", f"the scenario has a new {', '.join(changes)}; what was learnt is kept")
    frame_of(controller).now["resumed"] = AFTER_A_PAUSE  # however little the first sample differs
    return controller
