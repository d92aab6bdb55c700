"""The command `scream certify`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from scream.cli.printing import Json, ScenarioName, print_json, print_table, working

if TYPE_CHECKING:
    from scream.analysis.certificate import Certificate
    from scream.analysis.certified_run import CertifiedRun

_CONSTANTS = {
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
_RESULTS = {
    "bound": "bound of Theorem 4",
    "regret": "measured regret",
    "total_cost": "total cost",
    "lqr_cost": "LQR's total cost",
}
_CERTIFIED = {
    "regret": "measured regret",
    "lqr_regret": "LQR's regret",
    "total_cost": "total cost",
    "default_cost": "total cost with the mode off, and the budget on",
    "default_bound": "bound with the mode off, and the budget on",
}


def certify(
    scenario: ScenarioName,
    memory: Annotated[
        int | None, typer.Option(help="H of Theorem 4. By default, what it asks for this horizon.")
    ] = None,
    as_json: Json = False,
    certified_memory: Annotated[int | None, typer.Option(help="H of the certified mode. By default up to 32.")] = None,
) -> None:
    """Bound the regret on a scenario: of the default controller's certified mode, and by the paper's Theorem 4."""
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
            progress=lambda done: show("certify", done, len(loaded.disturbance)),
            certified_memory=certified_memory,
            true_plant=loaded.true_plant,
            sensor_noise=loaded.sensor_noise,
            limits={name: value for name, value in loaded.options.items() if name != "K"} | {**loaded.soft_limits},
            reference=loaded.reference,
            preview=loaded.preview,
        )
    if as_json:
        print_json(_summary(found))
        return
    print(f"{loaded.title} ({len(loaded.disturbance):,} steps)\n")
    rows = (
        ["yes" if holds else "NO", "both" if text in certificate.SETTING else "Theorem 4", text]
        for text, holds in found.assumptions.items()
    )
    print_table([["holds", "needed by", "assumption"], *rows], left=(0, 1, 2))
    if not all(found.assumptions.values()):
        print(
            "\nA theorem that lacks one does not cover this scenario as it stands. The figures are for its ideal form."
        )
    _print_paper(found)
    _print_certified(found.certified)


def _values(source: object, labels: dict[str, str]) -> dict[str, Any]:
    return {key: getattr(source, key) for key in labels}


def _rows(source: object, labels: dict[str, str]) -> list[list[object]]:
    return [[label, getattr(source, key)] for key, label in labels.items()]


def _summary(found: "Certificate") -> dict[str, Any]:
    mode = found.certified
    certified = {"memory": mode.memory, "bound": mode.bound, "terms": mode.terms._asdict(), "vacuous": mode.vacuous}
    return (
        _values(found.constants, _CONSTANTS)
        | _values(found, _RESULTS)
        | {"comparator_memory": found.comparator_memory, "vacuous": found.vacuous, "assumptions": found.assumptions}
        | {"certified": certified | _values(mode, _CERTIFIED)}
    )


def _print_paper(found: "Certificate") -> None:
    print(f"\nThe paper's controller, against the best fixed policy of memory {found.comparator_memory} in its set\n")
    print_table([["quantity", "value"], *_rows(found.constants, _CONSTANTS), *_rows(found, _RESULTS)])
    verdict = "is vacuous: it allows" if found.vacuous else "says something: it allows only"
    print(f"\nThe bound {verdict} {found.bound / (found.lqr_cost or 1.0):.2g} times LQR's whole cost.")


def _print_certified(mode: "CertifiedRun") -> None:
    print(f"\nAutoScreamControl(certified_memory={mode.memory}, budget=None), against the best fixed policy\n")
    terms = ([f"- of which {name}", value] for name, value in mode.terms._asdict().items())
    print_table([["quantity", "value"], ["proved bound", mode.bound], *terms, *_rows(mode, _CERTIFIED)])
    if mode.lqr_regret <= 0:
        print("\nThe bound is vacuous: no fixed policy beats LQR on this record.")
        return
    verdict = "is vacuous: it allows" if mode.vacuous else "says something: it allows only"
    print(f"\nThe bound {verdict} {mode.bound / mode.lqr_regret:.2g} times LQR's regret.")
