"""From a log to a study, and from a run to a log."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit import delays, envs, policies

from ..small import DELAY, ENV, study
from .small import by_hand, chances, delayed, generated, read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MEANS = np.array([1.0, 2.0, 4.0])
FRAME = generated(120_000, mean_delays=MEANS)
LOG = delayed(FRAME)


def test_a_law_matches_numbers_by_hand():
    # Hats have ages 10, 4 and 1, and delays 5 and 3; bags 8, 6 and 2, and delays 7 and 1.
    log = read(by_hand())
    bags, hats = (law.mean for law in log.delays("12h", window="7D", by_arm=True).laws)
    assert (bags, hats) == pytest.approx([2 * (7 * 3 + 1) / 4, 2 * (5 * 3 + 3 * 1.5) / 4.5])
    assert log.delays("1D", window="7D").mean == pytest.approx((22 + 19.5) / 8.5)
    assert log.delays(window="7D").mean == pytest.approx((22 + 19.5) / 8.5 / (9 / 5))


def test_laws_recover_the_true_delays_where_the_ones_seen_are_too_short():
    true = stats.truncexpon(10 / MEANS, scale=MEANS).mean()
    fitted = [law.mean for law in LOG.delays(1, window=10, by_arm=True).laws]
    np.testing.assert_allclose(fitted, true, rtol=0.05)
    seen = (FRAME.bought - FRAME.shown)[FRAME["item"] == 2]
    assert seen[seen <= 10].mean() < 0.87 * true[2]


def test_an_arm_that_is_too_new_for_the_window_is_named():
    frame = FRAME[(FRAME["item"] < 2) | (FRAME.shown > 10)]
    for method in (delayed(frame).delays, delayed(frame).environment):
        with pytest.raises(ValueError, match="rows of arm 2 cannot support a window"):
            method(window=7)
    with pytest.raises(ValueError, match="none of the rows of arm 'hat' has a reward"):
        read(by_hand()).delays(window="2D", by_arm=True)


def test_waits_without_actions_agree_with_kaplan_meier(tmp_path):
    frame = FRAME[:20_000]
    frame[["shown", "bought"]].to_csv(tmp_path / "waits.csv", index=False)
    law = delays.Empirical.from_times(
        tmp_path / "waits.csv", "shown", "bought", window=10, time_per_round=1, until=14
    )
    waited = frame.bought.fillna(14) - frame.shown
    estimate = stats.ecdf(stats.CensoredData.right_censored(waited, frame.bought.isna())).cdf
    np.testing.assert_allclose(np.cumsum(law.weights), estimate.evaluate(law.values), atol=0.002)


def test_the_environment_has_the_worlds_rewards_within_the_window(tmp_path):
    env, law = LOG.environment(window=6), LOG.delays(1, window=6)
    true = chances(FRAME.x.to_numpy()) * stats.expon(scale=MEANS).cdf(6)
    assert np.abs(env.means - true).mean() < 0.01
    old = FRAME[FRAME.shown <= 8]
    rewards = old.bought - old.shown <= 6
    best = 1 - np.mean((rewards - true[old.index, old["item"]]) ** 2) / rewards.var()
    assert env.r2 == pytest.approx(best, abs=0.003)
    assert env.r2_of_arms < env.r2 / 4

    study(policies.Uniform(), env, law, seeds=512, block_size=None, out=tmp_path)
    result = jb.load(tmp_path)
    for name, mean in (("reward", true.mean()), ("regret", true.max(1).mean() - true.mean())):
        assert result.summary(name)["mean"].item() / 50 == pytest.approx(mean, abs=0.012)


def drawn(env, rounds=200_000):
    """Each round's means and rewards, for every arm."""
    keys = jax.random.split(jax.random.key(0), rounds)
    return map(np.asarray, jax.jit(jax.vmap(lambda key: env.draw((), key, 1)[1:]))(keys))


def amounts(law, rate, rows=40_000):
    """Arm 1 is bought twice as often, and for half as much again."""
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=rows)
    paid = (rng.uniform(size=rows) < rate * (1 + arm)) * (1 + arm / 2) * law.rvs(rows, rng)
    frame = pd.DataFrame({"arm": arm, "paid": paid})
    return frame, jb.Log.from_frame(frame, action="arm", propensity=0.5, reward="paid")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("law", "rate"),
    [(stats.lognorm(0.7, scale=40), 0.01), (stats.norm(5, 8), 0.2), (stats.expon(), 1)],
    ids=["few buy", "some are refunded", "all pay"],
)
def test_the_environment_draws_amounts_like_the_logs(law, rate):
    frame, log = amounts(law, rate)
    means, rewards = drawn(log.environment())
    assert np.isin(rewards, frame.paid.to_numpy(np.float32)).all()
    for arm, paid in frame.paid.groupby(frame.arm):
        own = rewards[:, arm]
        assert np.mean(own != 0) == pytest.approx(np.mean(paid != 0), rel=0.07)
        assert own[own != 0].mean() == pytest.approx(paid[paid != 0].mean(), rel=0.05)
        assert own.mean() == pytest.approx(means[:, arm].mean(), abs=4 * float(stats.sem(own)))
        assert own.std() == pytest.approx(paid.std(), rel=0.2)


@pytest.mark.thorough
def test_amounts_keep_a_users_own_means_on_both_back_ends():
    _, log = amounts(stats.lognorm(0.7, scale=40), 0.1)
    env = log.environment(reward_model=[4.0, 15.0])
    _, rewards = drawn(env)
    np.testing.assert_allclose(rewards.mean(axis=0), [4, 15], rtol=0.03)
    assert rewards.min() == 0
    native, on_jax = (study(policies.Uniform(), env, backend=x).data for x in ("native", "jax"))
    np.testing.assert_allclose(native.reward, on_jax.reward, rtol=1e-5)
    with pytest.raises(ValueError, match=r"must lie in \[0, "):
        log.environment(reward_model=[-1.0, 15.0])


@pytest.mark.thorough
def test_thompson_sampling_makes_a_log_of_the_run_that_simulate_plays():
    env, policy = envs.Bernoulli([0.3, 0.4, 0.5]), policies.BetaTS()
    log = jb.Log.from_run(policy, env, DELAY, horizon=50)
    run = study(policy, env, seeds=1, trace=True).data.squeeze()
    np.testing.assert_array_equal(log.actions, run.action)
    assert log.propensities[0] == pytest.approx(1 / 3)


def test_a_run_is_logged_as_simulate_plays_it():
    policy = policies.EpsilonGreedy(epsilon=0.3)
    run = study(policy, seeds=range(3, 4), trace=True).data.squeeze()
    log = jb.Log.from_run(policy, ENV, DELAY, horizon=50, seed=3, until=30)
    table, run = log.to_frame(), run.isel(t=slice(30))
    due = (run.t + run.reward_delay).values
    assert 0 < (due > 30).sum() < 30
    np.testing.assert_array_equal(table.action, run.action)
    np.testing.assert_allclose(table.propensity, run.propensity, rtol=1e-6)
    np.testing.assert_array_equal(table.reward_time, np.where(due <= 30, due, np.nan))
    np.testing.assert_allclose(
        table.reward, np.diff(run.reward, prepend=0) * (due <= 30), atol=1e-5
    )

    columns = {name: name for name in ("action", "propensity", "reward", "time", "reward_time")}
    again = jb.Log.from_frame(table, **columns).to_frame()
    pd.testing.assert_frame_equal(again, table[again.columns])


@pytest.mark.thorough
def test_a_policy_without_propensities_cannot_make_a_log():
    class Silent(policies.Uniform):
        def select(self, *arguments):
            state, choice = super().select(*arguments)
            return state, choice._replace(propensity=np.nan)

    with pytest.raises(ValueError, match="does not give the probabilities"):
        jb.Log.from_run(Silent(), envs.Bernoulli([0.2, 0.5]), DELAY, horizon=10)
