"""Checking the `[rows, arms]` tables that users give: probabilities and predictions."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .reading import Arm, arm_numbers

_TOLERANCE = 1e-3  # probabilities may have been rounded for a file


class Layout(NamedTuple):
    """The rows and columns that a table of probabilities or predictions must have."""

    arms: list[Arm]
    labels: pd.Index  # the frame's index, at each decision's first row
    joined: pd.Series | None  # each row of the frame's decision, if some have several rows


def per_row_and_arm(
    layout: Layout, values: ArrayLike, name: str, partial: bool = False
) -> np.ndarray:
    """Check a user's table, and return it as `[rows, arms]`, or `[1, arms]` if it is one row.

    Where pandas has labels, they are used. If `partial`, an arm that they leave out gets 0.
    """
    arms, labels, joined = layout
    if joined is not None and np.shape(values)[:-1] == joined.shape:
        by_order = per_row_and_arm(Layout(arms, joined.index, None), values, name, partial)
        array = by_order[~joined.duplicated().to_numpy()]
        differs = ~np.isclose(array[joined.to_numpy()], by_order).all(axis=1)
        _refuse(differs, f"{name} differs between the rows of one decision,")
        return array
    if isinstance(values, pd.DataFrame):
        _check_index(labels, values.index, name)
        values = _in_order_of_arms(arms, values, name, partial)
    elif isinstance(values, pd.Series):
        values = _in_order_of_arms(arms, values.to_frame().T, name, partial)[0]
    shape = len(labels), len(arms)
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.shape not in (shape, shape[1:]):
        found = list(array.shape) if array.dtype.kind in "biuf" else type(values).__name__
        raise ValueError(
            f"{name} must be numbers of shape [rows={shape[0]}, arms={shape[1]}] or "
            f"[arms={shape[1]}], in the order of log.arms, not {found}"
        )
    array = np.atleast_2d(array.astype(float, copy=False))
    _refuse(~np.isfinite(array).all(axis=1), f"{name} is not finite")
    return array


def _check_index(labels: pd.Index, index: pd.Index, name: str) -> None:
    """Require the log's own index, or 0, 1, 2... if the log lacks those in another order."""
    positions = pd.RangeIndex(len(labels))
    shuffled = labels.dtype.kind in "iu" and np.array_equal(np.sort(labels), positions)
    if not (index.equals(labels) or (index.equals(positions) and not shuffled)):
        raise ValueError(
            f"{name} and the log have different indexes; give it the index of the log's frame, or "
            "pass an array in the order of the log's rows"
        )


def _in_order_of_arms(
    names: list[Arm], frame: pd.DataFrame, name: str, partial: bool
) -> np.ndarray:
    numbers, arms = arm_numbers(names, frame.columns), len(names)
    unlabelled = isinstance(frame.columns, pd.RangeIndex) and frame.columns.start == 0
    if unlabelled and -1 in numbers:
        numbers = list(frame.columns)
    whole = len(numbers) == arms or (partial and not unlabelled)
    if -1 in numbers or len(set(numbers)) < len(numbers) or not whole:
        raise ValueError(
            f"{name} must be labelled with the log's arms, {names[:8]}, not "
            f"{list(frame.columns[:8])}; rename them, or give an array in the order of log.arms"
        )
    if not all(map(pd.api.types.is_numeric_dtype, frame.dtypes)):
        raise ValueError(f"{name} must hold only numbers")
    array = np.zeros((len(frame), arms))
    array[:, numbers] = frame.to_numpy(float, na_value=np.nan)
    return array


def _refuse(bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise ValueError(f"{problem} in data row {bad.argmax() + 1}")


def probabilities(layout: Layout, target: ArrayLike, name: str) -> np.ndarray:
    array = per_row_and_arm(layout, target, name, partial=True)
    totals = array.sum(axis=1)
    _refuse(array.min(axis=1) < 0, f"{name} has a negative probability")
    off = np.abs(totals - 1) > _TOLERANCE
    _refuse(off, f"{name} has probabilities that sum to {totals[off.argmax()]:.6g}, and not 1,")
    return array
