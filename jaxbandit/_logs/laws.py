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
    """G is counted among each arm's own rows, which are young if it came into favour lately."""
    times.require_support(window, "the log's rows")
    rows, delays, _ = orders.within(window)
    weights, laws = weights_for_law(times, actions, rows, delays, window), []
    for number, arm in enumerate(arms):
        own, played = actions[rows] == number, np.flatnonzero(actions == number)
        of_arm, name = times.take(played), f"the rows of arm {arm!r}"
        if by_arm:
            laws.append(law_of(delays[own], weights[own] / len(played), name))
        if by_arm or (len(played) > _SMALL_ARM * len(actions) and _is_new(of_arm, times, window)):
            of_arm.require_support(window, name)
    laws = laws or [law_of(delays, weights / len(actions), "the log's rows")]
    fitted = [Empirical(values, weights=shares, time_per_round=unit) for values, shares in laws]
    return ByArm(fitted) if by_arm else fitted[0]


def require_support_of_arms(
    times: CensoredDelays, actions: np.ndarray, arms: list[Arm], window: float
) -> None:
    """Refuse an arm that was added too lately for any model of its reward within the window."""
    for number in np.unique(actions):
        of_arm = times.take(np.flatnonzero(actions == number))
        if _is_new(of_arm, times, window):
            of_arm.require_support(window, f"the rows of arm {arms[number]!r}")


def _is_new(of_arm: CensoredDelays, times: CensoredDelays, window: float) -> bool:
    """Whether an arm has fewer rows as old as the window than chance would give it."""
    from scipy import stats

    old = np.count_nonzero(of_arm.ages >= window)
    return stats.binom.cdf(old, len(of_arm.ages), times.share_as_old_as(window)) < _CHANCE
