"""Rewards and delays that change with the date."""

import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from docs.log_worlds import LATE, censored, changing_delays, clicks
from jaxbandit import delays

from .small import assert_covers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

EVEN = [0.5, 0.5]


def log_of(frame):
    return jb.Log.from_frame(frame, **LATE)


def fortnight(rows, rate, delay, seed=0):
    """`rate` and `delay`, the mean of an exponential law, are functions of the day."""
    rng = np.random.default_rng(seed)
    frame, shown = clicks(rng, (0, 0), rows).frame, rng.uniform(0, 14, rows)
    frame["reward"] = rng.uniform(size=rows) < rate(shown)
    return log_of(censored(frame, shown, rng.exponential(delay(shown), rows)))


@pytest.mark.parametrize(("factor", "word"), [(2, "longer"), (0.5, "shorter")])
def test_after_delays_have_changed_the_old_rows_judge(factor, word):
    world = changing_delays(np.random.default_rng(0), factor, rows=60_000)
    table = jb.evaluate(log_of(world.frame), world.targets, window=7, baseline=0)[4:]
    assert_covers(table, 0.15, within=0.013)
    assert ((table.difference_low < 0.05) & (table.difference_high > 0.05)).all()
    assert table.note.str.contains(f"younger than the window, whose delays are {word}").all()


@pytest.mark.thorough
def test_a_change_of_delays_too_faint_to_prove_is_allowed_for():
    covered = 0
    for seed in range(30):
        frame = changing_delays(np.random.default_rng(seed), 2, rows=3000).frame
        ips = jb.evaluate(log_of(frame), EVEN, [0.1, 0.15], window=7).iloc[0]
        covered += ips.ci_low <= 0.125 <= ips.ci_high
    assert covered >= 28


def test_a_law_of_delays_that_have_changed_is_that_of_the_old_rows():
    frame = changing_delays(np.random.default_rng(0), 2, rows=30_000).frame
    with pytest.warns(UserWarning, match="the law is that of the 14,9.. rows"):
        laws = [
            log_of(frame).delays(1, window=7),
            delays.Empirical.from_times(
                frame, "shown", "bought", until=14, window=7, time_per_round=1
            ),
        ]
    old = frame[frame.shown < 7]
    for law in laws:
        assert law.mean == pytest.approx((old.bought - old.shown).mean())
        assert law.weights.sum() == pytest.approx(old.reward.mean())


def test_a_surge_in_the_last_days_is_within_the_interval():
    log = fortnight(60_000, lambda day: np.where(day < 12, 0.1, 0.2), lambda day: 2)
    with pytest.warns(UserWarning, match="wider intervals, since the later rows earn more"):
        table = jb.evaluate(log, EVEN, window=7)
    assert_covers(table, 0.1 * 16 / 14 * stats.expon.cdf(7 / 2), within=0.025)


def test_a_change_of_delays_that_are_all_short_costs_nothing():
    log = fortnight(60_000, lambda day: 0.1, lambda day: np.where(day < 7, 0.001, 0.003))
    table = jb.evaluate(log, EVEN, window=7)
    assert_covers(table, 0.1, within=0.0053)
    assert "note" not in table


def test_a_faint_trend_is_not_taken_for_a_difference_from_the_logging_policy():
    log = fortnight(4000, lambda day: np.where(day < 7, 0.1, 0.13), lambda day: 0.01)
    table = jb.evaluate(log, {"logged": "logged", "same": EVEN}, window=7, baseline="logged")
    np.testing.assert_allclose(table.difference[4:6], 0, atol=1e-12)


def test_an_interval_that_is_wider_than_the_plain_one_has_a_note():
    noted = []
    for seed in range(12):
        ips = jb.evaluate(fortnight(4000, lambda _: 0.1, lambda _: 2, seed), EVEN, [0, 0], window=7)
        plain = 2 * 1.96 * np.sqrt(ips.value[0] / 4000)  # weights of 1/G about make up for 1 - p
        noted.append("note" in ips and "widened" in ips.note[0])
        assert noted[-1] or ips.ci_high[0] - ips.ci_low[0] < 1.25 * plain
    assert 0 < sum(noted) < len(noted)
