"""Arms that are added, paused and retired."""

import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from docs.log_worlds import COLUMNS, added_and_retired, clicks, draw_arms
from jaxbandit import delays, envs, policies

from .small import assert_covers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WORLD = added_and_retired(np.random.default_rng(1), rows=40_000)
LOG = jb.Log.from_frame(WORLD.frame, **WORLD.columns)


def test_each_target_is_judged_where_its_arms_could_be_played():
    table = jb.evaluate(LOG, WORLD.targets, window=3, baseline=0)
    for name, truth in WORLD.truth.items():
        rows = table[table.target == name]
        assert_covers(rows, truth, within=0.05)
        gain = truth - WORLD.truth[0]
        assert ((rows.difference_low <= gain) & (gain <= rows.difference_high)).all()
    notes = table.groupby("target", sort=False).note.first()
    assert notes[0] == notes["newest"] == ""
    assert "of 40,000 rows, without those in which arm 2 could not be played" in notes[2]
    assert "not always available: 1, 2" in repr(LOG)


@pytest.mark.parametrize("name", [2, "newest"])
def test_an_arm_that_is_younger_than_the_window_gets_no_value(name):
    with pytest.warns(UserWarning, match=r"cannot support a window of 7: the oldest is 3\.99"):
        table = jb.evaluate(LOG, {"old": [1, 0, 0], "new": WORLD.targets[name]}, window=7)
    assert table.value.isna().tolist() == [False] * 4 + [True] * 4


def test_arms_that_were_never_on_offer_together_are_not_compared():
    with pytest.warns(UserWarning, match="no difference: on the 0 rows"):
        table = jb.evaluate(LOG, {"old": [0, 1, 0], "new": [0, 0, 1]}, window=3, baseline="old")
    assert table.value.notna().all()
    assert table.difference[4:].isna().all()


def seasonal(offered, rows=30_000):
    """Both arms earn 0.1 in the first half and 0.3 in the second."""
    rng = np.random.default_rng(0)
    shown = np.sort(rng.uniform(0, 14, rows))
    chance = 0.5 * offered(shown)
    frame = draw_arms(rng, np.column_stack([1 - chance, chance]))
    return frame.assign(shown=shown, reward=rng.uniform(size=rows) < np.where(shown < 7, 0.1, 0.3))


@pytest.mark.parametrize(
    ("offered", "unit", "truth"),
    [
        (lambda day: day > 9.5, 1e-6, 0.3),
        (lambda day: day > 9.5, 1, 0.3),
        (lambda day: day > 9.5, None, 0.3),
        (lambda day: (day < 2) | (day > 8), 1e-6, 0.25),
    ],
    ids=["added", "added at noon, with whole days", "added, with no times", "paused"],
)
def test_a_season_is_not_taken_for_a_better_arm(offered, unit, truth):
    frame = seasonal(offered)
    if unit:
        frame = frame.assign(shown=frame.shown // unit).sample(frac=1, random_state=0)
    log = jb.Log.from_frame(frame, **COLUMNS, time=unit and "shown")
    new = jb.evaluate(log, {"old": [1, 0], "new": [0, 1]}, baseline="old")[4:]
    assert_covers(new, truth, within=0.04)
    assert ((new.difference_low < 0) & (new.difference_high > 0)).all()


def test_an_arm_that_is_merely_rare_or_sorted_was_available():
    frames = [
        seasonal(lambda day: np.where(day < 7, 1, 0.002)),
        clicks(np.random.default_rng(0)).frame.sort_values("arm"),
        *(clicks(np.random.default_rng(seed), [0.1] * 40, 1000).frame for seed in range(10)),
    ]
    for frame in frames:
        assert "not always" not in repr(jb.Log.from_frame(frame, **COLUMNS))


@pytest.mark.thorough
def test_a_runs_own_masks_are_used():
    env = envs.Sleeping(envs.Bernoulli([0.2, 0.5, 0.8]), period=3)
    log = jb.Log.from_run(policies.Uniform(), env, delays.Constant(0), horizon=3000)
    awake = log.contexts.available[:, 2]
    table = jb.evaluate(log, [0, 0, 1], window=0)
    assert_covers(table, 0.8, within=0.2)
    by_hand = jb.evaluate(log[awake], [0, 0, 1], window=0)
    pd.testing.assert_frame_equal(table.iloc[:2, :-1], by_hand[:2])


def test_a_heavy_users_visit_is_no_absence_of_the_other_arm():
    rng = np.random.default_rng(0)
    visits = np.where(rng.random(3000) < 0.02, 100, 3)
    user = np.repeat(np.arange(3000), visits)
    arm = rng.integers(2, size=3000)[user]
    paid = rng.random(len(user)) < 0.2 + 0.2 * arm * (visits[user] == 100)
    frame = pd.DataFrame({"user": user, "arm": arm, "paid": paid})
    columns = {"action": "arm", "propensity": 0.5, "reward": "paid", "user": "user"}
    table = jb.evaluate(jb.Log.from_frame(frame, **columns), {"A": [1, 0], "B": [0, 1]})
    snips = table[table.estimator == "snips"].value
    np.testing.assert_allclose(snips, frame.groupby("arm").paid.mean())
    retired = frame.assign(arm=arm * (user < 2000), p=np.where(user < 2000, 0.5, 1))
    log = jb.Log.from_frame(retired, **columns | {"propensity": "p"})
    assert "not always available: 1" in repr(log)
