"""What all figures share. They use no pyplot, and so leave a user's own plots alone."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scream._checks import Array
from scream._printable import printable
from scream.files.atomic import PathLike, check_target, replacing

FORMATS = ("png", "svg", "pdf", "jpg")
COLOURS = {"lqr": "#8c8c8c", "base": "#7b3294", "auto": "#0072b2"}  # by role
MOST_PANELS = 4
_BINS = 1000


def check_format(path: PathLike) -> str:
    kind = check_target(path).suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise ValueError(f"cannot tell the picture's format from {Path(path).name}; end it in .{', .'.join(FORMATS)}")
    return kind


def render(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks is no error
        figure.savefig(buffer, format=kind, dpi=110)
    return buffer.getvalue()


def save(figure: Figure, path: PathLike) -> None:
    picture = render(figure, check_format(path))
    with replacing(path) as file:
        file.write(picture)


def plain(text: str) -> str:
    """Users' text, which Matplotlib must not read as mathematics, nor copy into an SVG if XML forbids it."""
    return "\n".join(map(printable, text.split("\n"))).replace("$", r"\$")


def panels(count: int, *, across: bool = False, height: float = 2.1, shared: bool = True) -> tuple[Figure, list[Axes]]:
    figure = Figure(
        figsize=(max(9.5, 3.7 * count), 3.8) if across else (9.5, 0.7 + height * count), layout="constrained"
    )
    axes = list(
        figure.subplots(*((1, count) if across else (count, 1)), sharex=shared and not across, squeeze=False).ravel()
    )
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def extremes(values: Array) -> Any:
    """Few enough steps to draw, among them the lowest and the highest of every stretch."""
    if len(values) <= 2 * _BINS:
        return np.arange(len(values))
    size = -(-len(values) // _BINS)
    bins = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    found = size * np.arange(len(bins)) + [bins.argmin(axis=1), bins.argmax(axis=1)]
    return np.unique([0, *found.ravel(), len(values) - 1])


def trace(panel: Axes, dt: float, values: Array, linewidth: float = 0.8, **style: Any) -> None:
    steps = extremes(values)
    panel.plot(dt * steps, values[steps], linewidth=linewidth, **style)


def legend(panel: Axes) -> None:
    """Beside the panel, with each label once."""
    entries = dict(zip(*reversed(panel.get_legend_handles_labels()), strict=True))
    if entries:
        panel.legend(
            entries.values(), entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
        )


def narrowed(figure: Figure) -> Figure:
    """Lays `figure` out again for a phone, with its legends above the panels."""
    figure.set_size_inches(4.4, 1.1 * figure.get_figheight())
    for panel in figure.axes:
        if (old := panel.get_legend()) is not None:
            entries = [each for each in old.legend_handles if each], [text.get_text() for text in old.get_texts()]
            panel.legend(*entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize="small")
    return figure
