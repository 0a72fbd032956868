import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm

import jaxbandit as jb
from jaxbandit import delays, envs, policies

from ..reference import linear
from ..replay import ARMS, DIM, ROUNDS, assert_draws_from, assert_plays_best, follow, problem, run

THETA = {f"theta{i}": lambda s, i=i: s.estimate[i] for i in range(DIM)}


def estimates(trace):
    return np.stack([trace[name] for name in THETA], axis=1)


@pytest.mark.parametrize("per_arm", [False, True])
@pytest.mark.optimised
def test_linucb(per_arm):
    p = problem("linear", per_arm)
    trace = run(policies.LinUCB(alpha=0.7, ridge=2), p)
    assert_plays_best(trace, follow(linear.LinUCB(p.features.shape[2], 0.7, 2), p, trace["action"]))


@pytest.mark.parametrize(
    ("link", "refit", "per_arm"),
    [
        ("linear", 1.25, False),
        ("linear", 1.25, True),
        ("logistic", 1, False),
        ("logistic", 1.25, False),
        ("logistic", None, False),
        ("logistic", 1.25, True),
        ("poisson", 1, False),
        ("poisson", 1.25, False),
        ("poisson", None, False),
    ],
)
def test_ducb(link, refit, per_arm):
    p = problem(link, per_arm)
    dim = p.features.shape[2]
    trace = run(
        policies.DUCB(link, ridge=0.5, confidence_scale=0.1, delay_scale=0.3, refit=refit), p
    )
    reference = linear.DUCB(
        dim, link, 0.5, linear.default_kappa(link, 1), 0.05, 0.5, 0.1, 0.3, refit
    )
    warmup = linear.default_warmup(dim, 0.05)
    assert_plays_best(trace, follow(reference, p, trace["action"]), start=warmup)
    np.testing.assert_allclose(trace["propensity"][:warmup], 1 / p.available[:warmup].sum(axis=1))


def test_ducb_in_float64():
    p = problem("logistic")
    with jax.enable_x64(True):
        trace = run(policies.DUCB("logistic", refit=1, warmup=0, kappa=0.2), p)
    reference = linear.DUCB(DIM, "logistic", 0.5, 0.2, 0.05, 1, 1, 1, 1)
    np.testing.assert_allclose(trace["scores"], follow(reference, p, trace["action"]), atol=1e-7)


@pytest.mark.parametrize(
    ("link", "family"),
    [
        ("linear", sm.families.Gaussian),
        ("logistic", sm.families.Binomial),
        ("poisson", sm.families.Poisson),
    ],
)
def test_without_a_ridge_the_estimate_is_statsmodels_mle(link, family):
    p = problem(link)
    trace = run(policies.DUCB(link, ridge=0, refit=1, warmup=0), p, THETA)
    received = np.flatnonzero(np.arange(ROUNDS) + p.delays < ROUNDS - 1)
    x, y = (table[received, trace["action"][received]] for table in (p.features, p.rewards))
    np.testing.assert_allclose(estimates(trace)[-1], sm.GLM(y, x, family()).fit().params, atol=2e-4)

    reference = linear.DUCB(DIM, link, 0.5, 1, 0.05, 0, 1, 1, 1)
    missing = follow(reference, p, trace["action"], read=lambda _: reference.theta is None) == 1
    assert missing.sum() >= DIM
    np.testing.assert_allclose(trace["propensity"][missing], 1 / p.available[missing].sum(axis=1))


def test_glm_ucb():
    p = problem()
    trace = run(policies.GLMUCB("logistic", alpha=0.8, refit=1), p)
    assert_plays_best(
        trace, follow(linear.GLMUCB(DIM, "logistic", 0.8, 1), p, trace["action"]), tolerance=5e-4
    )


@pytest.mark.parametrize(
    ("link", "given", "kappa"),
    [
        ("linear", 0.4, 0.4),
        ("logistic", None, np.exp(1.5) / (1 + np.exp(1.5)) ** 2),
        pytest.param("poisson", None, np.exp(-1.5), marks=pytest.mark.thorough),
    ],
)
def test_delayed_ofu(link, given, kappa):
    p = problem(link, per_arm=link == "linear")
    trace = run(policies.DelayedOFU(link, kappa=given, ridge=2, theta_norm=1.5, refit=1), p)
    reference = linear.DelayedOFU(p.features.shape[2], link, 0.5, kappa, 0.05, 2, 1.5)
    assert_plays_best(trace, follow(reference, p, trace["action"]))


@pytest.mark.parametrize("per_arm", [False, True])
def test_otf_linucb(per_arm):
    p = problem(per_arm=per_arm)
    trace = run(policies.OTFLinUCB(window=6, ridge=2, confidence_scale=0.2), p)
    assert_plays_best(
        trace, follow(linear.OTFLinUCB(p.features.shape[2], 6, 0.05, 2, 0.2), p, trace["action"])
    )


def test_greedy():
    p = problem("linear")
    trace = run(policies.Greedy(), p)
    assert_plays_best(trace, follow(linear.LinUCB(DIM, 0, 1), p, trace["action"]))


def test_epsilon_greedy():
    p = problem("linear")
    trace = run(policies.EpsilonGreedy(epsilon=0.2), p)
    means = follow(linear.LinUCB(DIM, 0, 1), p, trace["action"])
    best = means == means.max(axis=1, keepdims=True)
    assert_draws_from(
        trace,
        sum(w * m / m.sum(axis=1, keepdims=True) for w, m in [(0.8, best), (0.2, p.available)]),
    )


@pytest.mark.parametrize("link", ["linear", "logistic", "poisson"])
def test_thompson_samples_from_the_inverse_hessian(link):
    p, key = problem(link), jax.random.key(0)
    played = jb.rollout(
        policies.Thompson(link, scale=0.5, refit=1),
        p.env,
        delays.Constant(0),
        key,
        horizon=30,
        trace=True,
    )
    actions = np.asarray(played.extras["action"], int)
    x, y = (table[np.arange(30), actions] for table in (p.features, p.rewards))
    theta = linear.mle(x, y, link, 1)

    def sample(key):
        policy, clock = (
            policies.Thompson(link, scale=0.5, refit=1),
            jb.Clock(jnp.int32(31), jnp.int32(0)),
        )
        return policy.select(played.policy_state, key, jb.Context(jnp.eye(DIM)), clock)[1].scores

    samples = np.asarray(jax.jit(jax.vmap(sample))(jax.random.split(key, 40_000)))
    covariance = 0.25 * np.linalg.inv(linear.hessian(x, theta, link, 1))
    np.testing.assert_allclose(samples.mean(axis=0), theta, atol=0.01)
    np.testing.assert_allclose(np.cov(samples.T), covariance, atol=0.03 * covariance.max())


@pytest.mark.parametrize("per_arm", [False, True])
def test_suplinucb_through_all_three_branches(per_arm):
    p = problem(per_arm=per_arm, longest=3)
    memo = {
        name: lambda s, name=name: getattr(s.decision.memo, name) for name in ("level", "stored")
    }
    trace = run(policies.SupLinUCB(confidence_scale=0.03), p, memo)
    levels, branches = trace["level"].astype(int), np.where(trace["stored"] == 1, 3, 1)
    reference = linear.SupLinUCB(p.features.shape[2], ARMS, ROUNDS, 0.05, 0.03)
    seen = follow(
        reference,
        p,
        trace["action"],
        play=lambda t: (levels[t], branches[t]),
        read=lambda scores: [*scores, reference.level, reference.branch, reference.margin],
    )
    clear = seen[:, -1] > 1e-5
    assert clear.mean() > 0.95
    np.testing.assert_array_equal(seen[clear, ARMS:-1], np.c_[levels, branches][clear])
    np.testing.assert_allclose(trace["scores"][clear], seen[clear, :ARMS], atol=1e-5)
    assert set(branches) == {1, 3}
    assert len(set(levels)) > 1
    assert (np.isinf(trace["scores"]) & p.available).any(), "no arm was ever eliminated"


def test_a_missing_estimate_is_reported():
    too_few_arms = envs.GLM(dim=3, arms=2, fixed_arms=True)
    with pytest.warns(RuntimeWarning, match=r"seed 0: with ridge=0 the estimate never"):
        jb.simulate(
            policies.LinUCB(ridge=0),
            too_few_arms,
            delays.Constant(0),
            horizon=30,
            seeds=1,
            block_size=1,
            progress=False,
        )
