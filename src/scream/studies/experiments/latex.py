"""An experiment's table, in LaTeX."""

import math
from collections.abc import Sequence

import numpy as np

from scream._printable import printable
from scream.studies.experiments.curves import Curve

_ESCAPES = str.maketrans(
    {each: "\\" + each for each in "&%$#_{}"}
    | {each: f"{{{each}}}" for each in "[*"}  # which would belong to the last row's \\
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def table(setting: str, measure: str, curves: Sequence[Curve]) -> str:
    x, fitted = curves[0].x, any(each.fit for each in curves)
    least = np.min([each.mean for each in curves if each.kind == "measured"], axis=0)
    header = [
        _text(measure),
        *(
            _text(each)
            if isinstance(each, str)
            else f"${each:g}$"
            if each < 1000 or each % 1
            else f"${_grouped(each, 0)}$"
            for each in x
        ),
    ]
    lines = [
        rf"\begin{{tabular}}{{l{'r' * len(x)}{'l' * fitted}}}",
        r"\toprule",
        rf"& \multicolumn{{{len(x)}}}{{c}}{{{_text(setting)}}} \\ \cmidrule(lr){{2-{len(x) + 1}}}",
        " & ".join(header + ["exponent"] * fitted) + r" \\",
    ]
    for before, curve in zip([None, *curves], curves, strict=False):
        measured = curve.kind == "measured"
        lines += [r"\midrule"] * (before is None or (before.kind == "measured" and not measured))
        cells = [
            _cell(*each)
            for each in zip(curve.mean, curve.deviation * measured, (curve.mean == least) & measured, strict=True)
        ]
        lines.append(" & ".join([_text(curve.label), *cells, *[_exponent(curve)] * fitted]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _text(text: str) -> str:
    return printable(text).translate(_ESCAPES)


def _cell(mean: float, deviation: float, bold: bool) -> str:
    """Three digits of the mean, and the deviation to the same place."""
    if not math.isfinite(mean):
        return "diverged"
    order = math.floor(math.log10(max(abs(mean), deviation) or 1.0))
    power = order if not -3 <= order <= 5 else 0
    first, second = (_grouped(each / 10.0**power, max(2 - order + power, 0)) for each in (mean, deviation))
    text = (rf"\mathbf{{{first}}}" if bold else first) + rf" \pm {second}" * bool(deviation)
    return rf"${f'({text})' if deviation else text} \cdot 10^{{{power}}}$" if power else f"${text}$"


def _grouped(value: float, places: int) -> str:
    return f"{value:,.{places}f}".replace(",", "{,}")


def _exponent(curve: Curve) -> str:
    if (fit := curve.fit) is None:
        return "--"
    known = curve.kind == "measured" and math.isfinite(fit.high)
    return f"${fit.exponent:.2f}" + rf" \pm {fit.high - fit.exponent:.2f}" * known + "$"
