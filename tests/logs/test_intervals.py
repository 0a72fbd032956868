"""Intervals, against Clopper and Pearson's and in worlds whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandit as jb
from docs import log_findings
from docs.log_worlds import COLUMNS, WORLDS, clicks

from .small import assert_covers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(("successes", "rows"), [(500, 500), (3, 30), (0, 1000), (40, 100)])
def test_rates_get_clopper_and_pearsons_interval(successes, rows):
    frame = pd.DataFrame(
        {"arm": np.arange(rows) % 2, "p": 0.5, "reward": np.arange(rows) < successes}
    )
    targets = {"logged": "logged", "even": [0.5, 0.5]}
    table = jb.evaluate(jb.Log.from_frame(frame, **COLUMNS), targets)
    low, high = stats.binomtest(successes, rows).proportion_ci()
    np.testing.assert_allclose(table.ci_low[:6], low, atol=0.02 * (high - low))
    np.testing.assert_allclose(table.ci_high[:6], high, atol=0.02 * (high - low))
    assert_covers(table, successes / rows, within=1.2 * (high - low))
    assert table.value.between(table.ci_low, table.ci_high).all()
    assert table[["ci_low", "ci_high"]].stack().between(0, 1).all()


@pytest.mark.parametrize("reward", [0, 1, 7.5])
def test_rewards_that_never_vary_leave_room_for_others(reward):
    frame = pd.DataFrame({"arm": np.arange(1000) % 2, "p": 0.5, "reward": reward})
    table = jb.evaluate(
        jb.Log.from_frame(frame, **COLUMNS), {"a": [1, 0], "b": [0, 1]}, baseline="a"
    )
    assert_covers(table, reward * 0.996 or 0.004)
    assert (table.difference_low[4:] < -0.004).all()
    assert (table.difference_high[4:] > 0.004).all()
    assert (table.iloc[:4, -3:] == 0).all(axis=None)


@pytest.mark.thorough
def test_an_even_trial_of_many_arms_is_trusted():
    frame = clicks(np.random.default_rng(0), [0.1] * 150, 150_000).frame
    table = jb.evaluate(jb.Log.from_frame(frame, **COLUMNS), np.eye(150)[7])
    assert_covers(table, frame.reward[frame.arm == 7].mean(), within=0.045)


def test_a_wrong_reward_model_does_not_make_a_wrong_interval():
    world = clicks(np.random.default_rng(0))
    log = jb.Log.from_frame(world.frame, **COLUMNS)
    assert_covers(jb.evaluate(log, [1, 0, 0], reward_model=[0.3, 0.3, 0.3]), 0.1)


def test_an_easy_log_is_not_much_wider_than_a_t_interval():
    table = log_findings.evaluated(clicks(np.random.default_rng(0)))
    widths = (table.ci_high - table.ci_low) / table.groupby("target").t_width.transform("max")
    assert widths.between(0.85, 1.1).all()


@pytest.mark.thorough
@pytest.mark.parametrize("name", WORLDS)
def test_intervals_cover_the_truth(name):
    """With 70 logs, a share under 87% is three standard errors below 95%."""
    found = log_findings.coverage(WORLDS[name], 70)
    assert min(found["values"], found["differences"]) >= 0.87
    assert found["get one"] >= (0.7 if "0.0001" in name else 0.95)
