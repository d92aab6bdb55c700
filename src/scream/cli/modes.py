"""A log's column of modes, such as auto and manual: which rows to use, and how the model does in each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from scream._labels import fold
from scream.errors import warn
from scream.identification.doubts import POOR_FIT
from scream.identification.fitting import Identification

_MOST_MODES = 30


def check(use: str, logs: Sequence["pd.Series[str]"]) -> None:
    present = sorted({mode for modes in logs for mode in modes.unique()})
    for mode in use.split(","):
        if fold(mode) not in map(fold, present):
            raise ValueError(
                f"--use {use}: no row has the mode {mode!r}; there are: {', '.join(present[:_MOST_MODES])}"
            )


def chosen(modes: "pd.Series[str]", use: str) -> NDArray[np.bool_]:
    return modes.isin([mode for mode in modes.unique() if fold(mode) in map(fold, use.split(","))]).to_numpy()


def fits(model: Identification, logs: Sequence["pd.Series[str]"]) -> dict[str, Any]:
    """The rows and the errors of the commonest modes. One that does not belong spoils the fit in all of them."""
    modes = np.concatenate([log.loc[model.rows[model.rows[:, 0] == i, 1]] for i, log in enumerate(logs)])
    squares = pd.DataFrame((model.outputs - model.predictions) ** 2, columns=list(model.plant.outputs)).groupby(modes)
    rows, errors = squares.size().nlargest(_MOST_MODES), squares.mean() ** 0.5
    if len(rows) > 1 and min(model.fit.min(), model.training_fit.min()) < POOR_FIT:
        warn(
            f"several modes: the poor fit may come from one of {', '.join(rows.index)}. If the logged inputs did not "
            "drive the plant in some, name the others with --use"
        )
    return {mode: {"rows": int(rows[mode]), "rms_error": errors.loc[mode].to_dict()} for mode in rows.index}
