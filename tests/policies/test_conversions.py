"""Late conversions: the policies for them, and the refusal of those that they would mislead."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._core.component import as_arrays
from jaxbandit._numerics.convolution import Filter, Series
from jaxbandit.delays._distribution import distribution

from ..components import DELAYS, POLICIES, SIGNAL_ENVS, SIGNAL_POLICIES
from ..reference import conversions
from ..replay import ARMS, ROUNDS, assert_plays_best, follow, problem, run
from ..small import study

KEY, WINDOW = jax.random.key(0), 8
RATES, SHORT = envs.Bernoulli([0.1, 0.05, 0.03]), delays.Geometric(10)
MEANS = [5, 2, 9, 5]
BY_ARM = delays.ByArm([delays.Geometric(mean) for mean in MEANS])


def geometric(arm, d):
    return stats.geom.cdf(d + 1, 1 / (1 + MEANS[arm]))


@pytest.mark.parametrize(
    ("policy", "reference"),
    [
        (policies.DelayedUCB(WINDOW, BY_ARM), conversions.DelayedUCB(ARMS, WINDOW, geometric)),
        (policies.DelayedKLUCB(WINDOW), conversions.DelayedKLUCB(ARMS, WINDOW)),
        (policies.PatientBandits(0.3), conversions.PatientBandits(ARMS, ROUNDS, 0.3)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scores_follow_the_reference(policy, reference):
    trace = run(policy, p := problem())
    assert_plays_best(trace, follow(reference, p, trace["action"]))


@pytest.mark.parametrize(
    ("law", "window"),
    [
        (delays.Geometric(50), 127),
        (delays.LogNormal(80), 128),
        (delays.Poisson(90), 200),
        (delays.ByArm([delays.Uniform(30, 40), delays.Pareto(20)]), 50),
        (SHORT, 0),
    ],
    ids=str,
)
def test_the_blocked_sum_is_the_convolution(law, window):
    masses = np.diff(distribution(law, window), prepend=0).clip(0)
    counts = np.cumsum(np.random.default_rng(0).random((300, 2)) < [0.9, 0.02], axis=0)
    weights = as_arrays(Filter.of(masses))

    def step(series, row):
        series = series.append(*row, weights)
        return series, series.filtered(row[0], weights)

    rows = jnp.arange(1, 301), counts.astype(np.float32)
    found = jax.lax.scan(step, Series.zeros(window + 1, 2), rows)[1]
    expected = [np.convolve(counts[:, k], masses[k % len(masses)])[:300] for k in range(2)]
    np.testing.assert_allclose(found.T, expected, 5e-6, 1e-30)


def test_delayed_ts_draws_from_the_references_posterior():
    def asked(method):
        return {
            f"{method}{a}": lambda s, a=a: getattr(s.policy, method)(s.policy_state, None, None)[a]
            for a in range(ARMS)
        }

    class Before(conversions.DelayedUCB):
        def play(self, action):  # a record sees the state after the choice
            super().play(action)
            _, successes, effective = self.counts()
            seen.append(stats.beta(1 + successes, 1 + np.maximum(effective - successes, 0)))

    seen, p = [], problem()
    trace = run(policies.DelayedTS(WINDOW, BY_ARM), p, asked("predict") | asked("widths"))
    follow(Before(ARMS, WINDOW, geometric), p, trace["action"])
    for method, moment in (("predict", "mean"), ("widths", "std")):
        found = np.stack([trace[name] for name in asked(method)], axis=1)
        np.testing.assert_allclose(found, [getattr(law, moment)() for law in seen], 1e-4)
    ranks = np.array([law.cdf(x) for law, x in zip(seen[20:], trace["scores"][21:], strict=False)])
    assert stats.kstest(ranks[p.available[21:]], "uniform").pvalue > 1e-3


def test_regret_is_that_of_a_separate_simulation():
    """The figures come from 200 seeds in NumPy, and their standard errors are beside them."""
    law, kinds = delays.Geometric(500), (policies.DelayedKLUCB, policies.DelayedTS)
    entries = [policies.DelayedUCB(1000, law), *(k(1000, x) for k in kinds for x in (law, None))]
    sizes = {"horizon": 10_000, "seeds": 160, "block_size": None}
    regret = study(entries, RATES, delays.ByReward(law), **sizes).summary()["mean"]
    expected, errors = [126.0, 46.9, 45.8, 29.2, 27.4], np.array([1.4, 0.9, 0.9, 0.8, 0.7])
    assert (abs(regret - expected) < 3 * 1.5 * errors).all(), regret


@pytest.mark.parametrize("name", ["DelayedUCB", "DelayedKLUCB", "DelayedTS", "Windowed"])
def test_the_state_does_not_grow_with_the_horizon(name):
    def size(horizon):
        spec = jb.Spec(horizon, jb.Context(jnp.ones((4, 3))))
        return jax.eval_shape(lambda: as_arrays(POLICIES[name].init(KEY, spec)))

    assert size(100) == size(10**7)


class Sampled(jb.Delay):
    law: jb.Delay

    def init(self, key, spec):
        return self.law.init(key, spec)

    def draw(self, state, key, t, outcome):
        return self.law.draw(state, key, t, outcome)


WITH_A_FORMULA = (
    "ByReward Constant Empirical Geometric LogNormal Lossy Mixture Pareto Poisson Uniform Weibull "
    "Window"
)


@pytest.mark.parametrize("name", WITH_A_FORMULA.split())
@pytest.mark.thorough
def test_a_laws_formula_matches_its_draws(name):
    np.testing.assert_allclose(
        distribution(DELAYS[name], 12), distribution(Sampled(DELAYS[name]), 12), atol=1.5e-3
    )


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (delays.Constant(9), "no conversion comes within 8 rounds"),
        (Sampled(delays.ByContext([SHORT, SHORT], lambda c: c.index)), "cannot tell the distrib"),
    ],
)
def test_a_law_that_cannot_serve_is_refused(law, message):
    with pytest.raises(ValueError, match=message):
        policies.DelayedUCB(WINDOW, law)


class OnlyBuyers(jb.Delay):
    def draw(self, state, key, t, outcome):
        return state, jnp.where(outcome.reward > 0, 3, jnp.inf)


SILENT = delays.ByReward(SHORT)


@pytest.mark.parametrize(
    ("policy", "law"),
    [
        (policies.KLUCB(), SILENT),
        (policies.QPMD(policies.BetaTS()), OnlyBuyers()),
        pytest.param(policies.EXP3(), delays.Lossy(SILENT, 0.1), marks=pytest.mark.thorough),
        pytest.param(
            policies.UCB1(), delays.ByArm([SHORT, SILENT, SHORT]), marks=pytest.mark.thorough
        ),
        pytest.param(
            policies.UCB1(),
            delays.ByReward(SHORT, delays.Constant(10**6)),
            marks=pytest.mark.thorough,
        ),
    ],
)
def test_a_learner_that_would_see_only_successes_is_refused(policy, law):
    with pytest.raises(ValueError, match=r"never receive a failure.*Windowed.*Naive.*DelayedKLUCB"):
        study(policy, RATES, law, horizon=2000)


class Stock(jb.Environment):
    worth: float = 1.0

    def init(self, key, spec):
        return 20

    def context(self, left, key, t):
        return jb.Context(arms=2)

    def respond(self, left, key, t, context, action):
        sold = jax.random.bernoulli(key, 0.1)
        return left - sold, jb.Feedback(self.worth * sold, done=left - sold <= 0)


@pytest.mark.thorough
def test_silence_is_judged_by_the_rounds_that_a_run_lasts():
    with pytest.raises(ValueError, match="never receive a failure under this law before the run"):
        study(
            policies.KLUCB(), Stock(), delays.ByReward(SHORT, delays.Constant(1000)), horizon=4000
        )
    result = study(
        policies.KLUCB(), Stock(), delays.ByReward(SHORT, delays.Constant(30)), horizon=4000
    )
    assert (result.summary("reward")["mean"] == 20).all()
    with pytest.raises(ValueError, match=r"nor did any reward come.*threshold"):
        study(policies.KLUCB(), Stock(worth=0.4), SILENT, horizon=4000)


def test_a_window_mends_what_naive_shows():
    entries = [policies.Naive(policies.KLUCB()), policies.Windowed(policies.KLUCB(), 100)]
    table = study([*entries, policies.Uniform()], RATES, SILENT, horizon=10_000).summary()
    np.testing.assert_allclose(table["mean"], [400, 38, 400], rtol=0.25)


def assert_plays_as_under_a_fixed_lag(policy, env, law, **options):
    options |= {"trace": True, "seeds": 8}
    windowed = study(policies.Windowed(policy, WINDOW), env, law, **options).data
    lagged = study(policy, env, delays.Constant(WINDOW), **options).data
    of_the_law = {"reward_delay", "pending", "total_delay", "max_pending", "max_delay"}
    for name, values in lagged.data_vars.items():
        if "seed" in values.dims and name not in of_the_law:
            np.testing.assert_allclose(windowed[name], values, 1e-5, 1e-6, err_msg=name)


IN_TIME = delays.ByReward(delays.Uniform(0, WINDOW))
QUICK = ("DUCB", "SequentialHalving")


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.thorough) for x in POLICIES]
)
def test_windowed_plays_as_its_base_does_under_a_fixed_lag(name):
    assert_plays_as_under_a_fixed_lag(POLICIES[name], envs.LinearBernoulli(3, 4), IN_TIME)


@pytest.mark.parametrize("name", SIGNAL_POLICIES)
@pytest.mark.thorough
def test_windowed_holds_signals_back_too(name):
    law = delays.Staged([delays.Uniform(0, 3), delays.Uniform(2, 6)], delays.Constant(WINDOW))
    assert_plays_as_under_a_fixed_lag(SIGNAL_POLICIES[name], SIGNAL_ENVS["Traces"], law)


def test_a_windowed_trial_ends_as_under_a_fixed_lag():
    design = jb.trials.Design([20, 40, 60], 0.9, control=0)
    assert_plays_as_under_a_fixed_lag(design, envs.Bernoulli([0.3, 0.6]), IN_TIME, horizon=60)


def test_windowed_counts_silence_as_zero_in_step_calls():
    context, made = jb.Context(arms=1), []
    agent = jb.init(policies.Windowed(policies.BetaTS(), 2), KEY, context, horizon=10)
    for t in range(1, 8):
        agent, decision = jb.select(agent, KEY, context)
        made.append(decision)
        if t in (3, 5):  # the first is on the window's last round, and the second is late
            agent = jb.observe(agent, made[t // 2 - 1], 1.0)
    jb.check(agent)
    # By the start of round 8, the plays of rounds 1 to 5 have been released.
    assert agent.predict(context).item() == pytest.approx((1 + 1) / (2 + 5))
