"""Replay, against a plain loop and against the simulation that made the log."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from docs.log_worlds import COLUMNS, added_and_retired, clicks
from jaxbandit import delays, envs, policies

from .small import delayed, generated, prompt

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

QUIET = {"progress": False, "block_size": 8}


class Follower(jb.Policy):
    """Plays arm (rewards received + its own selections) mod 2, so any slip shows."""

    def init(self, key, spec):
        return jnp.zeros((), jnp.int32)

    def select(self, state, key, context, clock):
        return state + 1, jb.Choice(state % 2, 1.0)

    def observe(self, state, decision, reward, clock):
        return state + reward.astype(jnp.int32)


@pytest.mark.parametrize("backend", ["native", "jax"])
def test_it_keeps_the_rows_that_a_plain_loop_keeps(backend):
    rng, rows, window = np.random.default_rng(0), 400, 12
    item, wait = rng.integers(2, size=rows), rng.integers(0, 30, rows)
    shown = 3.0 * np.arange(rows)  # so a delay in rows is a third of that in time
    frame = pd.DataFrame({"item": item, "p": 0.5, "shown": shown, "bought": shown + wait})
    frame["bought"] = frame.bought.where(frame.bought <= shown[-1])
    log = delayed(frame.sample(frac=1, random_state=0), until=None, covariates=[])
    result = jb.replay(Follower(), log, 2, window, trace=True, backend=backend, **QUIET)

    state, kept, due = 0, [], np.zeros(rows, int)
    for row in range(rows):
        if item[row] == state % 2:
            due[len(kept) + min(wait[row], window) // 3] += wait[row] <= window
            state += 1 + due[len(kept)]
            kept.append(row)
    run = result.data.isel(seed=1).squeeze()
    kept = np.array(kept[: run.horizon.item()])
    assert f"{len(kept)} rows kept of 396" in repr(result)
    np.testing.assert_array_equal(run.rows_read, kept + 1)
    np.testing.assert_array_equal(run.action, item[kept])
    np.testing.assert_array_equal(run.reward, np.cumsum(wait[kept] <= window))


@pytest.mark.thorough
def test_it_agrees_with_simulate_under_short_and_long_delays():
    env = envs.GLM(dim=3, arms=3, link="logistic", theta=[3.0, 0.0, 0.0])
    logger = policies.EpsilonGreedy(epsilon=0.75)  # unequal propensities, which change
    learner, laws = policies.EpsilonGreedy(epsilon=0.2), [delays.Constant(d) for d in (0, 4000)]
    simulated = jb.simulate(learner, env, laws, horizon=8000, seeds=8, **QUIET)
    expected = simulated.summary("reward")["mean"] / 8000
    assert expected[0] - expected[1] > 0.09
    for law, mean in zip(laws, expected, strict=True):
        log = jb.Log.from_run(logger, env, law, horizon=40_000)
        replayed = jb.replay(learner, log, 8, window=4000, horizon=8000, **QUIET)
        assert replayed.summary("reward")["mean"].item() / 8000 == pytest.approx(mean, abs=0.015)


@pytest.mark.thorough
def test_rows_with_one_time_are_not_taken_in_the_tables_order():
    frame = generated(3000).assign(shown=lambda frame: frame.shown // 7)
    tables = frame, frame.sort_values(["converts", "item"])
    first, second = (
        jb.replay(policies.Uniform(), prompt(table, time="shown"), 8, horizon=500, **QUIET)
        for table in tables
    )
    np.testing.assert_array_equal(first.data.reward, second.data.reward)
    # The logging policy favours arm 0, and thinning must undo that.
    assert first.data.rows_read.isel(t=-1).mean() == pytest.approx(500 / 0.25, rel=0.05)
    with pytest.raises(ValueError, match="sorted by reward"):
        jb.replay(policies.Uniform(), prompt(tables[1]))


def test_it_says_when_the_log_is_too_small_or_lacks_an_arm():
    frame = generated(3000)
    with pytest.raises(ValueError, match=r"keeps about 3\.0 of these 3,000 rows"):
        jb.replay(policies.Uniform(), prompt(frame, propensity=0.001))
    with pytest.raises(ValueError, match="ran out of rows before round 500"):
        jb.replay(
            policies.Uniform(), prompt(frame, propensity=0.25)[:1000], 8, horizon=500, **QUIET
        )


@pytest.mark.thorough
def test_it_warns_if_most_rewards_would_never_be_heard_of():
    with pytest.warns(UserWarning, match="take more rows than that"):
        result = jb.replay(policies.Uniform(), delayed(generated(3000)), 8, window=7, **QUIET)
    assert "regret" not in result.data


def replays(policy, make_frame, logs, **columns):
    """Whether each log's interval holds the truth, 0.3 a round, and its half-width."""
    for seed in range(logs):
        log = jb.Log.from_frame(make_frame(np.random.default_rng(seed)), **COLUMNS, **columns)
        row = jb.replay(policy, log, 32, checkpoints=1, progress=False).summary("reward").iloc[0]
        yield (
            row.ci_low <= 0.3 * row.horizon <= row.ci_high,
            (row.ci_high - row["mean"]) / row.horizon,
        )


@pytest.mark.thorough
def test_intervals_include_the_logs_own_noise():
    covers, half = np.transpose(list(replays(policies.Uniform(), like_arms, 12)))
    assert covers.sum() >= 11
    assert 1 < half.mean() / (1.96 * np.sqrt(0.3 * 0.7 / 1000)) < 1.7


def like_arms(rng):
    return clicks(rng, (0.3, 0.3), rows=1000).frame


@pytest.mark.thorough
def test_intervals_allow_for_returning_users():
    def loyal(rng):
        user = np.arange(1000) % 50
        return like_arms(rng).assign(user=user, reward=(rng.uniform(size=50) < 0.3)[user])

    covers, half = np.transpose(list(replays(policies.Uniform(), loyal, 12, user="user")))
    assert covers.sum() >= 10
    assert 0.9 < half.mean() / (1.96 * np.sqrt(0.3 * 0.7 / 50)) < 1.4


@pytest.mark.thorough
def test_comparisons_plots_and_saved_results_keep_the_logs_noise(tmp_path):
    log = jb.Log.from_frame(like_arms(np.random.default_rng(0)), **COLUMNS)
    learners = {"first": Follower(), "even": policies.Uniform()}
    jb.replay(learners, log, 32, checkpoints=1, progress=False).save(tmp_path / "replay.nc")
    result = jb.load(tmp_path / "replay.nc")
    own = result.data.reward.sel(policy="first").values.ravel()
    first = result.summary("reward").iloc[0]
    assert np.ptp(own) == 0  # the policy is not random, and no row is thinned
    assert (first.seeds, first["mean"], first.q05) == (32, own[0], own[0])
    assert first.std_error == pytest.approx(np.sqrt(0.21 * first.horizon), rel=0.3)
    assert result.compare("first", "even", "reward").std_error.item() > 0.4 * first.std_error
    assert result.table("reward").iloc[0, 0].margin == pytest.approx(first.ci_high - own[0])
    result.plot("reward")
    jb.plots.distribution(result, "reward")
    result.to_csv(tmp_path / "replay.csv")
    assert len(pd.read_csv(tmp_path / "replay.csv")) == 64
    # A replay that was saved without its resamples has means, and no intervals.
    bare = jb.Result(result.data.drop_vars("reward_resampled")).summary("reward").iloc[0]
    assert bare["mean"] == own[0]
    assert np.isnan(bare.ci_low)


@pytest.mark.thorough
def test_a_policy_chooses_among_the_arms_that_existed():
    world = added_and_retired(np.random.default_rng(0), rows=8000)
    frame = world.frame.query("p < 1")
    log = jb.Log.from_frame(frame, **COLUMNS, time="shown")
    run = jb.replay(policies.Uniform(), log, 8, trace=True, **QUIET).data.squeeze()
    shown = np.sort(frame.shown)[run.rows_read.values.astype(int) - 1]
    assert np.mean(run.action.values[shown < 6] == 1) == pytest.approx(0.5, abs=0.03)
    assert np.mean(run.action.values[shown > 10] == 2) == pytest.approx(0.5, abs=0.03)


@pytest.mark.thorough
def test_a_short_horizon_does_not_hide_a_lack_of_overlap():
    log = prompt(generated(3000), propensity=0.9)
    with pytest.raises(ValueError, match="replay would be biased"):
        jb.replay(policies.Uniform(), log, 8, horizon=500, **QUIET)
