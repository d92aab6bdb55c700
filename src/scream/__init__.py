"""Online learning with memory, and non-stochastic control.

Names load on first use, so that the command line starts without the compiler or SciPy.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "1.2.0"

_MODULES = {
    "errors": ("DivergenceError", "ScreamWarning"),
    "learning.auto": ("AutoScream",),
    "learning.descent": ("GradientDescent", "MirrorDescent"),
    "learning.domains": ("Ball", "Box", "CustomDomain", "Domain", "PolicySet", "Simplex"),
    "learning.learner": ("Learner",),
    "learning.losses": (
        "CustomLoss", "FilteredLoss", "HuberLoss", "LinearLoss", "LogisticLoss", "LogWealthLoss", "Loss",
        "PinballLoss", "SquaredLoss",
    ),
    "learning.ensemble": ("Ensemble",),
    "learning.mirrors": ("CustomMirror",),
    "learning.rivals.sword": ("Sword", "SwordPlusPlus"),
    "learning.rivals.covering": ("StronglyAdaptive",),
    "learning.rivals.newton": ("OnlineNewtonStep",),
    "learning.rivals.bandit": ("BanditDescent",),
    "learning.play": ("Run", "play"),
    "learning.scream": ("Ader", "Scream"),
    "control.adaptive.controller": ("AutoScreamControl",),
    "control.nonlinear.controller": ("NonlinearScreamControl",),
    "models.nonlinear": ("NonlinearPlant",),
    "control.baselines.feedback": ("LQR", "Baseline", "DisturbanceObserver"),
    "control.adaptive.review.learnt": ("Learnt",),
    "control.adaptive.health": ("Health",),
    "control.baselines.mpc": ("OffsetFreeMPC",),
    "control.baselines.fxlms": ("FilteredXLMS",),
    "control.baselines.response": ("DisturbanceResponseControl",),
    "control.baselines.bandit": ("BanditGPC",),
    "control.baselines.marc": ("MARC",),
    "control.baselines.prodr": ("ProDR",),
    "control.paper.any_learner": ("LearnerControl",),
    "control.paper.unknown": ("ExploreThenCommit",),
    "control.baselines.h_infinity": ("HInfinity",),
    "studies.conformance": ("check",),
    "control.custom": ("CustomController",),
    "models.actuators": ("Relay", "Valve"),
    "models.laws": ("PID", "LinearController"),
    "models.margins": ("Margins",),
    "models.preview": ("Preview",),
    "control.controller": ("Controller",),
    "models.costs": ("ConvexCost", "QuadraticCost"),
    "identification.fitting": ("Identification", "excite", "identify"),
    "models.plant": ("Plant",),
    "control.paper.policies": ("DisturbanceActionPolicy",),
    "models.riccati": ("lqr",),
    "control.paper.scream": ("GPC", "ScreamControl"),
    "simulation.runs": ("Simulation", "simulate"),
    "models.stability": ("strong_stability",),
    "analysis.regret": ("control_regret", "path_length", "policy_regret"),
    "analysis.certificate": ("certify",),
    "files.checkpoints": ("load", "save"),
    "files.scenario": ("Scenario", "load_scenario"),
    "studies.comparison": ("Comparison", "compare"),
    "studies.experiments.running": ("experiment",),
    "studies.experiments.results": ("Experiment",),
    "export.c": ("Export", "export_c"),
    "export.fmu": ("export_fmu",),
}  # fmt: skip
_SUBMODULES = {"bounds": "analysis.bounds", "hindsight": "analysis.hindsight", "interop": "interop"}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = sorted([*_HOMES, *_SUBMODULES])

if not TYPE_CHECKING:  # type checkers read __init__.pyi

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            found = importlib.import_module(f"scream.{_SUBMODULES[name]}")
        elif name in _HOMES:
            found = getattr(importlib.import_module(f"scream.{_HOMES[name]}"), name)
        else:
            raise AttributeError(f"module 'scream' has no attribute {name!r}")
        globals()[name] = found
        return found

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
