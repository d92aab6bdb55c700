"""The command `scream certify`."""

from typing import Annotated

import typer

from scream.cli.printing import (
    Json,
    ScenarioName,
    print_json,
    print_table,
    working,
)


def certify(
    scenario: ScenarioName,
    memory: Annotated[int | None, typer.Option(help="H. By default, what Theorem 4 asks for this horizon.")] = None,
    as_json: Json = False,
) -> None:
    """Check Theorem 4 on a scenario: its constants and bound, beside the measured regret."""
    with working() as show:
        from scream.analysis import certificate
        from scream.files.scenario import load_scenario

        loaded = load_scenario(scenario)
        found = certificate.certify(
            loaded.plant,
            loaded.cost,
            loaded.disturbance,
            memory=memory,
            K=loaded.options.get("K"),
            progress=lambda done: show("scream", done, len(loaded.disturbance)),
        )
    exact = loaded.true_plant is None and loaded.sensor_noise is None
    assumptions = found.assumptions | {
        "the model is the true plant, and the sensors have no noise": exact,
        "there are no actuator limits and no reference": not set(loaded.options) - {"K"} and loaded.reference is None,
    }
    labels = {
        "kappa": "kappa",
        "gamma": "gamma",
        "least_memory": "least memory for (40)",
        "memory": "memory H",
        "disturbance_bound": "disturbance bound W",
        "cost_gradient": "cost gradient G_c",
        "state_bound": "state bound D",
        "lipschitz": "Lipschitz constant L_f",
        "gradient_bound": "gradient bound G_f",
        "diameter": "diameter D_f",
        "switching_weight": "switching weight lambda",
    }
    results = {
        "bound": "bound of Theorem 4",
        "regret": "measured regret",
        "total_cost": "total cost",
        "lqr_cost": "LQR's total cost",
    }
    values = {key: getattr(found.constants, key) for key in labels} | {key: getattr(found, key) for key in results}
    if as_json:
        print_json(
            values
            | {"comparator_memory": found.comparator_memory, "vacuous": found.vacuous, "assumptions": assumptions}
        )
        return
    print(f"{loaded.title} ({len(loaded.disturbance):,} steps)\n")
    print_table([["quantity", "value"], *([(labels | results)[key], value] for key, value in values.items())])
    print(
        f"\nThe regret is against the best fixed policy of memory {found.comparator_memory}, within the policy set.\n"
    )
    print_table(
        [["holds", "assumption"], *(["yes" if holds else "NO", text] for text, holds in assumptions.items())],
        left=(0, 1),
    )
    if not all(assumptions.values()):
        print("\nThe theorem does not cover this scenario as it stands. The figures are for its ideal form.")
    verdict = "is vacuous: it allows" if found.vacuous else "says something: it allows only"
    print(f"\nThe bound {verdict} {found.bound / (found.lqr_cost or 1.0):.2g} times LQR's whole cost.")
