"""Thompson sampling's propensities, against SciPy's quadrature and against how often it plays."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._core.abilities import has

from ..components import POLICIES
from ..small import study
from .small import assert_covers

FEATURES = jb.Context([[1.0, 0.0], [0.9, 0.3], [0.0, 1.0], [5.0, 5.0]], available=[1, 1, 1, 0])
COVARIATES = jb.Context(covariates=[1.0, 0.5], available=[1, 1, 1, 0])


def decisions(policy, context, count):
    agent = jb.init(policy, jax.random.key(0), context, horizon=10)
    agent = jb.learn(agent, context, [0, 0, 0, 1, 1, 2], [1, 1, 0, 1, 0, 0])
    keys = jax.random.split(jax.random.key(1), count)
    return jax.vmap(lambda key: jb.select(agent, key, context)[1])(keys)


@pytest.mark.parametrize(
    "prior",
    [
        [[1, 1], [3, 9], [20, 15]],
        [[0.5, 0.5], [0.5, 40], [30, 0.5]],
        [[10_000, 990_000], [10_200, 989_800], [2, 400]],
        [[60, 40], [30, 70], [35, 65]],
        [[1 + n, 12 - n / 2] for n in range(12)],
    ],
)
def test_beta_propensities_match_quadrature(prior):
    laws, context = [stats.beta(*counts) for counts in prior], jb.Context(arms=len(prior))

    def wins(share, own):
        return np.prod([law.cdf(own.ppf(share)) for law in laws if law is not own], axis=0)

    shares = stats.norm.cdf(np.linspace(-7, 7, 4001))
    expected = [integrate.trapezoid(wins(shares, law), shares) for law in laws]
    agent = jb.init(
        policies.BetaTS(prior=prior, propensities=True), jax.random.key(0), context, horizon=1
    )
    _, decision = jb.select(agent, jax.random.key(0), context)
    np.testing.assert_allclose(decision.scores, expected, atol=1e-3)
    np.testing.assert_allclose(decision.scores, expected, rtol=0.05, atol=1e-7)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("policy", "context"),
    [
        (policies.BetaTS(floor=0.2), COVARIATES),
        (policies.Thompson(propensities=True), COVARIATES),
        pytest.param(policies.Thompson(floor=0.1, scale=0.5), FEATURES, marks=pytest.mark.thorough),
        pytest.param(policies.OTFLinTS(floor=0.1, scale=0), COVARIATES, marks=pytest.mark.thorough),
    ],
)
def test_propensities_are_how_often_each_arm_is_played(policy, context):
    made = decisions(policy, context, 2000)
    shares = np.bincount(made.action, minlength=4) / 2000
    np.testing.assert_allclose(made.scores.mean(axis=0), shares, atol=0.035)
    np.testing.assert_array_equal(made.propensity, made.scores[np.arange(2000), made.action])
    assert made.scores[:, :3].min() >= (policy.floor or 0) - 1e-6
    assert made.scores[:, 3].max() == 0


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [policies.BetaTS, policies.Thompson, policies.OTFLinTS])
def test_asking_for_propensities_changes_no_choice_on_either_back_end(kind):
    env = envs.GLM("logistic", dim=3, arms=4)
    plain = study(kind(), env, trace=True).data
    native, on_jax = (
        study(kind(propensities=True), env, trace=True, backend=x).data for x in ("native", "jax")
    )
    np.testing.assert_array_equal(native.action, plain.action)
    np.testing.assert_allclose(native.propensity, on_jax.propensity, atol=2e-3)


@pytest.mark.thorough
def test_a_thompson_log_gives_the_value_of_its_worst_arm():
    env = envs.Bernoulli([0.3, 0.4, 0.5])
    log = jb.Log.from_run(policies.BetaTS(floor=0.05), env, delays.Geometric(20), horizon=6000)
    assert log.propensities.min() == pytest.approx(0.05, rel=1e-3)
    assert_covers(jb.evaluate(log, [1, 0, 0], window=300), 0.3, within=0.15)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "policy",
    [
        *(one for one in POLICIES.values() if has(one, "probabilities")),
        policies.EpsilonGreedy(ridge=0),
        policies.Windowed(policies.BetaTS(prior=[[1, 1], [3, 2], [2, 3], [9, 1]]), 2),
    ],
    ids=lambda policy: type(policy).__name__,
)
def test_probabilities_are_how_often_each_arm_is_played(policy):
    key = jax.random.key(0)
    context = jb.Context(np.eye(4, 3) * 0.8 + 0.1, available=[1, 1, 1, 0])
    agent, decision = jb.select(jb.init(policy, key, context, horizon=10), key, context)
    agent = jb.observe(agent, decision, 1.0)
    clock = jb.Clock(agent.round + 1, agent.pending)
    stated = jax.jit(policy.probabilities)(agent.state, key, context, clock)
    played = jax.vmap(lambda key: jb.select(agent, key, context)[1].action)
    counts = np.bincount(played(jax.random.split(key, 4000)), minlength=4)
    np.testing.assert_allclose(stated, counts / 4000, atol=0.045)


def test_a_floor_that_two_arms_could_not_have_is_refused():
    with pytest.raises(ValueError, match=r"floor must be .*at most 0\.5"):
        policies.Thompson(floor=0.6)
