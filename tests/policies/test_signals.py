"""Components that send, time and use signals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._backends.native.backend import Native
from jaxbandit._core.abilities import has
from jaxbandit._study import agreement, blocks

from ..backends.native.emulator import GPU
from ..components import SIGNAL_DELAYS, SIGNAL_ENVS, SIGNAL_POLICIES
from ..engine.timeline import Listens, Numbered
from ..reference.signals import composite_exp3, progressive_posterior
from ..small import assert_agree, study

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
ARMS, DAYS = 3, 4
MIXING = np.tril(np.ones((DAYS, DAYS))) / 2
PAST, NEW = (
    RNG.normal(size=(items, 1, DAYS)) @ MIXING.T / 2 + RNG.normal(size=(items, 30, DAYS)) @ MIXING.T
    for items in (12, ARMS)
)
TRACES, COINS = envs.Traces(NEW), envs.Bernoulli([0.2, 0.5, 0.8])
DAILY = delays.Staged(range(DAYS), reward=delays.Constant(DAYS))


@pytest.mark.parametrize("rows", [[5], [1, 3, 12]])
def test_fit_finds_the_prior_and_the_noise_behind_a_few_rows_of_each_item(rows):
    rng, noise = np.random.default_rng(1), MIXING @ MIXING.T
    means = 1 + rng.normal(size=(30_000, DAYS)) @ MIXING.T / 2
    items = [m + rng.normal(size=(rng.choice(rows), DAYS)) @ MIXING.T for m in means]
    policy = policies.Progressive.fit(items)
    np.testing.assert_allclose(policy.prior_mean, 1, atol=0.02)
    np.testing.assert_allclose(policy.prior_cov, noise / 4, atol=0.02)
    np.testing.assert_allclose(policy.noise_cov, noise, atol=0.02)


def test_traces_take_arms_with_different_numbers_of_rows():
    env = envs.Traces([[[1, 2]], [[0, 4], [1, 4], [2, 7]]])
    _, means, rewards, signals = jax.vmap(lambda key: env.draw((), key, 1))(
        jax.random.split(KEY, 3000)
    )
    assert (means[0].tolist(), env.reward_range) == ([3, 6], (3, 9))
    np.testing.assert_array_equal(signals.sum(axis=2), rewards)
    assert set(rewards[:, 0].tolist()) == {3}
    np.testing.assert_allclose(np.unique(rewards[:, 1], return_counts=True)[1], 1000, 0.1)


def test_progressive_stops_a_run_whose_signals_do_not_sum_to_the_reward():
    class Clicks(jb.Environment):
        def draw(self, state, key, t):
            context, means, rewards, signals = TRACES.draw(state, key, t)
            return context, -means, -rewards, signals

    with pytest.raises(jb.SimulationError, match="round 1: the signals do not add up"):
        study(policies.Progressive.fit(PAST), Clicks(), DAILY)


@pytest.mark.parametrize(
    ("backend", "float64"),
    [
        ("native", False),
        pytest.param("native", True, marks=pytest.mark.thorough),
        pytest.param("jax", False, marks=pytest.mark.thorough),
    ],
)
def test_progressive_follows_the_reference(backend, float64):
    policy, late = policies.Progressive.fit(PAST), RNG.integers(12, size=(DAYS, 50))
    law = delays.Staged(list(map(delays.Sequence, late)), reward=delays.Constant(np.inf))

    def beliefs(s):
        given = s.policy_state, s.context, jb.Clock(s.t, s.pending)
        return jnp.concatenate([s.policy.predict(*given), s.policy.widths(*given)])

    record = {"beliefs": beliefs, "paid": lambda s: s.reward, "drawn": lambda s: s.decision.scores}
    with jax.enable_x64(float64):
        data = study(policy, TRACES, law, trace=True, record=record, backend=backend).data.squeeze()
    run, moments = data.isel(seed=1), (policy.prior_mean, policy.prior_cov, policy.noise_cov)
    arms = run["action"].values.astype(int)
    rows = np.abs(NEW.sum(axis=2)[arms] - run["paid"].values[:, None]).argmin(axis=1)
    arrived = np.arange(50) + late
    for t in range(50):
        shown = [
            [NEW[arms, rows, j][(arms == arm) & (arrived[j] < t)] for j in range(DAYS)]
            for arm in range(ARMS)
        ]
        means, variances = np.transpose([progressive_posterior(*moments, one) for one in shown])
        expected = [*means, *np.sqrt(variances)]
        np.testing.assert_allclose(run["beliefs"][t], expected, atol=1e-9 if float64 else 1e-4)
    means, widths = np.split(data["beliefs"].values, 2, axis=-1)
    assert stats.kstest(((data["drawn"].values - means) / widths).ravel(), "norm").pvalue > 1e-3
    np.testing.assert_array_equal(data["action"], data["drawn"].argmax("drawn_index"))


@pytest.mark.parametrize("count", [1, 300, 10**5])
@pytest.mark.parametrize("singular", [False, True])
def test_progressive_is_accurate_on_long_traces(count, singular):
    days, rng = np.arange(59), np.random.default_rng(1)
    shares = np.where(days == 7, 0, 0.9**days)
    m, P, V = shares / 3, 0.02 * np.outer(shares, shares), 0.2 * np.outer(shares, shares)
    if not singular:
        V = 0.2 * 0.7 ** np.abs(days - days[:, None])
    counts, y = np.ceil(count * (days < 40) / (1 + days // 8)).astype(np.int32), m + shares / 10
    y += 0 if singular else rng.normal(size=59) / np.sqrt(5 * count)
    mean, variance = jax.jit(policies.Progressive._posterior)(
        policies.Progressive(m, P, V), counts, y
    )
    shown = [np.broadcast_to(value, n) for value, n in zip(y, counts, strict=True)]
    expected = progressive_posterior(m, P, V, shown)
    assert mean == pytest.approx(expected[0], abs=0.02 * np.sqrt(expected[1]))
    assert variance == pytest.approx(expected[1], rel=0.01)


def test_composite_loss_follows_the_reference():
    shares, spread, rounds = [0.5, 0.2, 0.3], 3, 3000
    run = jb.rollout(
        policies.CompositeLoss(policies.EXP3(eta=0.05), spread),
        envs.Spread(COINS, shares),
        delays.Staged(range(spread), delays.Constant(np.inf)),
        KEY,
        horizon=rounds,
        trace=True,
    )
    jb.check(run)
    actions, propensities = (
        np.asarray(run.extras["action"], int),
        np.asarray(run.extras["propensity"]),
    )
    totals = np.convolve(np.diff(run.reward, prepend=0), shares)[:rounds]
    draws = propensities < 1
    assert not np.diff(actions)[~draws[1:]].any()
    expected = composite_exp3(ARMS, 0.05, spread, actions, totals, draws)
    np.testing.assert_allclose(propensities, expected, rtol=1e-3)
    beyond = np.diff(np.flatnonzero(draws)) - 2 * spread  # geometric, with q = 1/(4d - 2)
    assert beyond.min() == 0
    assert stats.ttest_1samp(beyond, 4 * spread - 3).pvalue > 0.01


@pytest.mark.thorough
@pytest.mark.parametrize(("policy", "env"), list(zip(SIGNAL_POLICIES, SIGNAL_ENVS, strict=True)))
def test_a_gpu_kernel_plays_as_the_processor_does(policy, env, monkeypatch):
    cell = SIGNAL_POLICIES[policy], SIGNAL_ENVS[env], SIGNAL_DELAYS["Staged"]
    expected = study(*cell, **agreement.WATCHED).data
    monkeypatch.setattr(blocks, "open_backend", lambda *_: Native(False, GPU))
    assert_agree(study(*cell, **agreement.WATCHED).data, expected)


def test_whole_numbers_beyond_32_bits_do_not_wrap_around():
    cents = envs.Traces([[[5 * 10**9, -(3 * 10**9)]]])
    np.testing.assert_allclose(cents.draw((), KEY, 1)[3], [[5e9, -3e9]])
    vague = policies.Progressive([0], [[10**10]], [[1]])
    agent = jb.init(vague, KEY, jb.Context(arms=1), horizon=5)
    np.testing.assert_allclose(agent.widths(jb.Context(arms=1)), 1e5)


def test_traces_are_resampled_rows():
    keys = jax.random.split(KEY, 3000)
    _, means, rewards, signals = jax.vmap(lambda key: TRACES.draw((), key, 1))(keys)
    np.testing.assert_allclose(means[0], NEW.sum(axis=2).mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(rewards, signals.sum(axis=2), atol=1e-5)
    rows = np.abs(signals[:, 2, None] - NEW[2]).sum(axis=2)
    assert rows.min(axis=1).max() < 1e-5
    assert stats.chisquare(np.bincount(rows.argmin(axis=1))).pvalue > 1e-3


STAGED = delays.Staged(
    [delays.Constant(1), delays.Constant(9), delays.Constant(4)], delays.Constant(6)
)
WRAPPED = {
    "Lossy": (delays.Lossy(STAGED, 1), [1, 9, 4, np.inf]),
    "Window": (delays.Window(STAGED, 5), [1, 9, 4, np.inf]),
    "FIFO": (delays.FIFO(STAGED), [1, 9, 4, 6]),
    "Spikes": (delays.Spikes(STAGED, size=2, every=1), [1, 9, 4, 2]),
    "HoldBack": (delays.HoldBack(STAGED, rounds=5), [1, 9, 4, 11]),
    "ByArm": (delays.ByArm([STAGED, delays.Constant(2)]), [1, 9, 4, 6]),
    "ByReward": (delays.ByReward(delays.Constant(2), STAGED), [2, 2, 2, 2]),
    "Mixture": (delays.Mixture([delays.Constant(2), STAGED], [0, 1]), [1, 9, 4, 6]),
    "ByContext": (delays.ByContext([STAGED]), [1, 9, 4, 6]),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_a_law_around_a_staged_one_passes_its_signals_on(name):
    (law, expected), context = WRAPPED[name], jb.Context(index=0, arms=2)
    outcome = jb.Outcome(jnp.int32(0), jnp.ones(()), jnp.zeros(()), context)
    state = law.init(KEY, jb.Spec(9, context, signals=3))
    assert jax.jit(type(law).draw)(law, state, KEY, 1, outcome)[1].tolist() == expected


def test_a_policy_that_waits_plays_as_if_there_were_no_signals():
    law = delays.Geometric(5)
    staged = delays.Staged([law, law], law)
    with_signals = study(policies.UCB1(), envs.Sleeping(envs.Spread(COINS, [0.5, 0.5])), staged)
    without = study(policies.UCB1(), envs.Sleeping(COINS), law)
    for name in ("regret", "reward", "pending"):
        np.testing.assert_array_equal(with_signals.data[name], without.data[name])
    assert jb.Cell(50, envs.Spread(COINS, [1, 1]), staged).mean_delay == pytest.approx(5, 0.01)


def test_bold_and_sleeping_pass_signals_on():
    class Copy(Listens):
        conclude = jb.Policy.conclude

    env = envs.Sleeping(Numbered(), probability=1)
    run = jb.rollout(policies.BOLD(Copy()), env, STAGED, KEY, horizon=14)
    jb.check(run)
    # The first copy plays rounds 1 and 8, which are its own rounds 1 and 2.
    expected = [
        [own, 1, own, index, t + (index + 1) / 8]
        for own, t in ((1, 1), (2, 8))
        for index in (0, 2, 1, -1)
    ]
    assert run.policy_state.copies.rows[0, :8].tolist() == expected
    assert not has(policies.BOLD(policies.UCB1()), "observe_signal")


def scripted(signals):
    return envs.Scripted(lambda t, key: (jb.Context(arms=2), jnp.ones(2), jnp.ones(2), signals))


class Stops(policies.UCB1):
    def finished(self, state, clock):
        return True


FITTED, UNIFORM = policies.Progressive.fit(PAST), policies.Uniform()
REFUSED = {
    "delays for 3 signals, but the environment sends 4": lambda: study(UNIFORM, TRACES, STAGED),
    "delays for 4 signals, but the environment sends none": lambda: study(UNIFORM, COINS, DAILY),
    "prior is for 4 signals, but the environment sends none": lambda: study(FITTED, COINS),
    "prior is for 4 signals, but the environment sends 3": lambda: study(FITTED, Numbered()),
    r"shape \[arms=2, M\], with M at least 1, not \[2\]": lambda: study(
        UNIFORM, scripted(jnp.ones(2))
    ),
    r"arms=2, M\], with M at least 1, not \[3, 2\]": lambda: study(
        UNIFORM, scripted(jnp.ones((3, 2)))
    ),
    "Traces has signals of its own": lambda: study(UNIFORM, envs.Spread(TRACES, [1])),
    "none can be Staged": lambda: study(UNIFORM, TRACES, delays.Staged(range(4), DAILY)),
    r"signals\[1\] is 0.5": lambda: delays.Staged([1, 0.5], DAILY),
    "list of laws or a list of numbers": lambda: delays.Staged([1, DAILY], DAILY),
    "reward must be a law": lambda: delays.Staged([1], 5),
    r"traces must have shape \[arms, rows, signals\]": lambda: envs.Traces(NEW[0]),
    "prior_cov must be a covariance": lambda: policies.Progressive([0], [[-1]], [[1]]),
    r"noise_cov must have shape": lambda: policies.Progressive([0], [[1]], np.eye(2)),
    "at least two items": lambda: policies.Progressive.fit(PAST[:1]),
    "cannot wrap Progressive, or any policy that takes signals": lambda: policies.QPMD(FITTED),
    "any policy that acts at the end of each round": lambda: policies.BOLD(
        policies.CompositeLoss(UNIFORM, 2)
    ),
    "any policy that can finish": lambda: policies.CompositeLoss(Stops(), 2),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_does_not_fit_is_refused_before_anything_compiles(message, monkeypatch):
    monkeypatch.setattr("jaxbandit._study.blocks.Runner.run", None)
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSED[message]()


def test_a_signal_that_is_not_finite_is_a_fault():
    policy = policies.Progressive([0], [[1]], [[1]])
    with pytest.raises(jb.SimulationError, match="round 1: a signal is not finite"):
        study(policy, scripted(jnp.full((2, 1), jnp.nan)))
