"""The law of a log's delays."""

import numpy as np

from .._censoring.delays import CensoredDelays, law_of
from .._censoring.drift import weights_for_law
from ..delays import ByArm, Empirical
from .decisions import Orders
from .reading import Arm

_SMALL_ARM = 0.02  # an arm with a smaller share of the rows hardly moves their law
_CHANCE = 1e-3


def of_delays(
    times: CensoredDelays,
    orders: Orders,
    actions: np.ndarray,
    arms: list[Arm],
    window: float,
    unit: float,
    by_arm: bool,
) -> Empirical | ByArm:
    """Estimate the delays' law, with G counted among each arm's own rows, which may be young."""
    times.require_support(window, "the log's rows")
    rows, delays, _ = orders.within(window)
    weights = weights_for_law(times, actions, rows, delays, window)

    def law(chosen: np.ndarray, name: str) -> Empirical:
        own = chosen[rows]
        values, shares = law_of(delays[own], weights[own] / chosen.sum(), name)
        times.take(chosen).require_support(window, name)
        return Empirical(values, weights=shares, time_per_round=unit)

    if by_arm:
        return ByArm([law(actions == n, f"the rows of arm {arm!r}") for n, arm in enumerate(arms)])
    refuse_new_arms(times, actions, arms, window, _SMALL_ARM)
    return law(np.ones(len(actions), bool), "the log's rows")


def refuse_new_arms(
    times: CensoredDelays, actions: np.ndarray, arms: list[Arm], window: float, share: float = 0
) -> None:
    """Refuse an arm, with more than a `share` of the rows, that came too lately for the window."""
    from scipy import stats

    for number in np.flatnonzero(np.bincount(actions) > share * len(actions)):
        of_arm = times.take(actions == number)
        old = np.count_nonzero(of_arm.ages >= window)
        if stats.binom.cdf(old, len(of_arm.ages), times.share_as_old_as(window)) < _CHANCE:
            of_arm.require_support(window, f"the rows of arm {arms[number]!r}")
