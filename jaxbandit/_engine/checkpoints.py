"""The rounds at which a run is logged."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_HORIZON = 10**9
_LOG_POINTS = 200


def whole_number(name: str, value: Any, most: int) -> int:
    """Accepts 1e4 for 10_000, as study files and sweeps often give it."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not (1 <= value <= most and value == int(value)):
        raise ValueError(f"{name} must be a whole number from 1 to {most:,}, not {value:,}")
    return int(value)


def count_checkpoints(checkpoints: Any, horizons: Sequence[int], trace: bool) -> int:
    """Bound the number of checkpoints, so that too many are refused before they are listed."""
    if trace:
        return max(horizons)
    if isinstance(checkpoints, str):
        each = _LOG_POINTS
    elif np.ndim(checkpoints) == 0:
        each = whole_number("checkpoints", checkpoints, MAX_HORIZON)
    else:
        return len(checkpoints) + len(horizons)
    return min(max(horizons), sum(min(each, horizon) for horizon in horizons))


def checkpoint_rounds(checkpoints: Any, horizons: Sequence[int], trace: bool) -> NDArray[np.int64]:
    """Ascending, and including every horizon. A count or "log" applies to each horizon."""
    grids: list[Any]
    if trace:
        return np.arange(1, max(horizons) + 1)
    if isinstance(checkpoints, str):
        if checkpoints != "log":
            raise ValueError(f"checkpoints must be a count, 'log' or an array, not {checkpoints!r}")
        grids = [np.geomspace(1, horizon, _LOG_POINTS).round() for horizon in horizons]
    elif np.ndim(checkpoints) == 0:
        count = whole_number("checkpoints", checkpoints, MAX_HORIZON)
        sizes = [(min(count, horizon), horizon) for horizon in horizons]
        grids = [-(-np.arange(1, size + 1) * horizon // size) for size, horizon in sizes]
    else:
        grids = [
            np.array(
                [
                    whole_number("each checkpoint", t, max(horizons))
                    for t in np.asarray(checkpoints).tolist()
                ]
            )
        ]
    return np.unique(np.concatenate([*grids, horizons]).astype(np.int64))
