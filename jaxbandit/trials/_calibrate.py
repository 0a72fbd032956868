"""Finding the threshold at which a design has a wanted type-I error."""

import dataclasses
import math
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from .._core.protocols import Delay, Environment, Policy
from .._results.proportions import clopper_pearson
from .._study.grid import seed_range
from .._study.simulate import simulate
from ..policies import Naive, Windowed
from ._design import Design

_FEWEST_ERRORS = 25  # among the seeds; the rate then has a standard error of a fifth of itself
_LEAST_TAIL = 1e-5  # of 1 - superiority, near the accuracy of the probabilities
_MOST_STEPS = 20

Calibrated = TypeVar("Calibrated", bound=Policy)


def calibrate(
    design: Calibrated,
    null: Environment,
    delay: Delay,
    *,
    horizon: int,
    seeds: int | range = 10_000,
    target: float = 0.05,
    progress: bool = True,
    **options: Any,
) -> Calibrated:
    """The design with the `superiority` at which `target` of its trials wrongly find a winner.

    With a control, such a trial has `replaced` it. Without one, it ends in superiority.

    Thresholds that differ by look keep their shape: 1 - superiority is scaled alike at each. If
    `inferiority` was 1 - superiority it stays so, and any other is kept. The search runs on one set
    of seeds, and the threshold is then confirmed on as many that follow them.

    Args:
        design: where the search starts: a `Design`, which may be wrapped in `policies.Windowed`.
        null: an environment whose arms have equal means.
        delay: the law of the outcomes' delays.
        horizon: the most patients in a trial.
        seeds: the trials that each threshold is tried on.
        target: the type-I error.
        progress: print each threshold that is tried, and the error on the other seeds.
        options: `backend`, `block_size` or `executor`, as in `simulate`.

    Returns:
        `design` with the new thresholds.

    Raises:
        ValueError: if the seeds are too few, or no threshold gives the target.
    """
    rules = _unwrapped(design)
    if not 0 < target < 1:
        raise ValueError(f"target must lie between 0 and 1, such as 0.05, not {target}")
    searched = seed_range(seeds)
    count, needed = len(searched), math.ceil(_FEWEST_ERRORS / min(target, 1 - target))
    if count < needed:
        raise ValueError(
            f"{count:,} seeds are too few to measure a type-I error of {target:g}; give at least "
            f"{needed:,}, and {20 * needed:,} to know it to a tenth"
        )
    tails = 1 - np.asarray(rules.superiority)
    mirrored = np.allclose(rules._inferiority, tails, atol=1e-7)
    tails = tails if tails.any() else tails + 0.01

    def with_tail(log_tail: float) -> Calibrated:
        scaled = tails * math.exp(log_tail) / tails.max()
        inferiority = scaled if mirrored else rules.inferiority
        return _replaced(design, superiority=1 - scaled, inferiority=inferiority)

    def type_one_error(log_tail: float, seeds: range, note: str = "") -> tuple[float, int]:
        """Simulate the null, and return the type-I error and the number of arms."""
        sizes: Any = {"horizon": horizon, "seeds": seeds, "checkpoints": 1, "progress": False}
        data = simulate(with_tail(log_tail), null, delay, **sizes | options).data
        if data["settings"].size != 1:
            raise ValueError("calibrate takes one null, one delay law and one horizon")
        if "regret" in data and (data["regret"] > 0).any():
            raise ValueError("calibrate needs a null whose arms have equal means")
        errors = int(data["superiority" if rules.control is None else "replaced"].sum())
        if progress:
            low, high = np.ravel(clopper_pearson(np.array([errors]), np.array([count]), 0.95))
            tqdm.write(
                f"superiority {1 - math.exp(log_tail):.5f}: type-I error {errors / count:.4f} "
                f"[{low:.4f}, {high:.4f}]{note}"
            )
        return errors / count, data.sizes["patients_index"]

    standard_error = math.sqrt(target * (1 - target) / count)
    tried: dict[float, float] = {}
    at = math.log(min(tails.max(), 0.05))
    for _ in range(_MOST_STEPS):
        tried[at], arms = type_one_error(at, searched)
        highest = 0.999 / (arms if mirrored and rules.control is None else 2)
        at = _next_guess(tried, target, math.log(_LEAST_TAIL), math.log(highest))
        nearest = min(tried, key=lambda one: abs(tried[one] - target))
        miss = abs(tried[nearest] - target)
        if miss <= standard_error / 4 or min(abs(at - one) for one in tried) < 1e-3:
            break
    if miss > standard_error:
        raise ValueError(
            f"no threshold gives a type-I error of {target:g}: the nearest is "
            f"{tried[nearest]:.4g}, at superiority {1 - math.exp(nearest):.6g}; change the looks, "
            "inferiority or the target"
        )
    following = range(searched[-1] + 1, searched[-1] + 1 + count)
    confirmed, _ = type_one_error(nearest, following, " on other seeds")
    if abs(confirmed - target) > 5 * standard_error:
        raise ValueError(
            f"the threshold gave a type-I error of {confirmed:.4g} on other seeds; give more seeds"
        )
    return with_tail(nearest)


def _unwrapped(design: Policy) -> Design:
    if isinstance(design, Windowed | Naive):
        return _unwrapped(design.base)
    if not isinstance(design, Design):
        raise TypeError(f"design must be one trials.Design, not {design!r}")
    return design


def _replaced(design: Any, **thresholds: Any) -> Any:
    if isinstance(design, Design):
        return dataclasses.replace(design, **thresholds)
    return dataclasses.replace(design, base=_replaced(design.base, **thresholds))


def _next_guess(tried: dict[float, float], target: float, lowest: float, highest: float) -> float:
    """Interpolate the log of the tail, in which the log of the error is nearly linear."""
    gaps = {at: math.log(max(error, target / 100) / target) for at, error in tried.items()}
    below = max((at for at, gap in gaps.items() if gap < 0), default=None)
    above = min((at for at, gap in gaps.items() if gap >= 0), default=None)
    if below is not None and above is not None:
        share = gaps[below] / (gaps[below] - gaps[above])
        return below + min(max(share, 0.1), 0.9) * (above - below)
    at = list(tried)[-1]
    return min(max(at - 1.2 * 2 ** (len(tried) - 1) * gaps[at], lowest), highest)
