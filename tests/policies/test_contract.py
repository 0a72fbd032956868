"""Every built-in policy keeps the contract, and avoids the faults that peers' users reported."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import classes, delays, envs, oracles, policies
from jaxbandit._core.component import as_arrays
from jaxbandit._engine import calls
from jaxbandit.testing import _COMPARED, check_policy

from ..components import POLICIES
from ..released import DRAWN, assert_draws_as_released
from ..small import assert_agree, slow

KEY = jax.random.key(0)
WITH_A_RIDGE = ["DUCB", "DelayedOFU", "EpsilonGreedy", "GLMUCB", "Greedy", "LinUCB", "Thompson"]


QUICK = ("DAFA", "DUCB", "EXP4DALE", "SupLinUCB")


@pytest.mark.parametrize("name", [*QUICK, *slow(*(x for x in POLICIES if x not in QUICK))])
def test_built_in_policies_keep_the_contract(name):
    env = envs.LinearBernoulli(dim=3, arms=4)
    check_policy(POLICIES[name], env)

    def run(backend):
        """The study of that check, which is held to more than a user's policy is."""
        cell = POLICIES[name], envs.Sleeping(env, probability=0.7), delays.Uniform(0, 5)
        return jb.simulate(*cell, backend=backend, **_COMPARED).data

    assert_agree(run("auto"), run("jax"))
    if name in DRAWN:
        assert_draws_as_released(name, run("auto"))


class IgnoresMasks(policies.Uniform):
    def select(self, state, key, context, clock):
        return state, jb.Choice(0, 1.0)


class Boasts(policies.Uniform):
    def select(self, state, key, context, clock):
        return state, super().select(state, key, context, clock)[1]._replace(propensity=0.9)


class Certain(policies.Uniform):
    def select(self, state, key, context, clock):
        return state, super().select(state, key, context, clock)[1]._replace(propensity=1.0)


class ForgetsTheMask(policies.Uniform):
    def select(self, state, key, context, clock):
        return state, super().select(state, key, context, clock)[1]._replace(propensity=0.25)


class Impure(policies.Uniform):
    calls = itertools.count(1)

    def select(self, state, key, context, clock):
        return state, jb.choose_random(key, next(self.calls) + jnp.arange(4.0), context)


class Branches(policies.Uniform):
    def observe(self, state, decision, reward, clock):
        return state if reward > 0 else ()


class AssumesFeatures(policies.Uniform):
    def select(self, state, key, context, clock):
        return state, jb.choose_best(key, context.features[:, 0], context)


class NeedsCovariates(Boasts):
    def init(self, key, spec):
        if spec.context.covariates is None:
            raise ValueError("this policy needs covariates")
        return ()


class NeedsOrder(policies.Uniform):
    def init(self, key, spec):
        return 0.0

    def observe(self, state, decision, reward, clock):
        return state + jnp.sqrt(decision.round - state) ** 2


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        (IgnoresMasks, "available"),
        (Boasts, "honest"),
        (Certain, "honest"),
        (ForgetsTheMask, "honest"),
        (Impure, "pure"),
        (Branches, "jittable"),
        (NeedsOrder, "any order"),
        (AssumesFeatures, "on contexts with covariates, .* jittable"),
        (NeedsCovariates, "on contexts with covariates, .* honest"),
        (lambda: policies.EXP4(classes.LinearExperts.random(2, dim=7)), "refuses every kind"),
    ],
)
def test_a_broken_policy_is_told_its_rule(policy, rule):
    with pytest.raises(AssertionError, match=rule):
        check_policy(policy())


class Misstates(policies.Uniform):
    def probabilities(self, state, key, context, clock):
        return jax.nn.one_hot(jnp.argmax(context.mask), context.arms)


FACTOR = [1]  # stands for a global that a notebook's user edits


class Scales(policies.Uniform):
    def select(self, state, key, context, clock):
        choice = super().select(state, key, context, clock)[1]
        return state, choice._replace(propensity=FACTOR[0] * choice.propensity)


@pytest.mark.thorough
def test_probabilities_are_held_to_what_is_played():
    with pytest.raises(AssertionError, match=r"probabilities gives 1\.000"):
        check_policy(Misstates())


@pytest.mark.thorough
def test_rare_arms_are_judged_together_and_each_check_sees_the_code_as_it_is():
    env = envs.Bernoulli(np.linspace(0.1, 0.9, 800))
    for FACTOR[0] in (1.3, 0.8):
        with pytest.raises(AssertionError, match="add up to"):
            check_policy(Scales(), env)
    FACTOR[0] = 1
    check_policy(Scales(), env)


@pytest.mark.thorough
def test_estimated_propensities_are_honest():
    check_policy(policies.Thompson(propensities=True), envs.LinearBernoulli(dim=3, arms=10))


def test_a_policy_that_ignores_the_context_is_run_on_one_kind(monkeypatch):
    compared = []
    monkeypatch.setattr(jb.testing, "_compare_back_ends", lambda *cell: compared.append(cell))
    check_policy(policies.UCB1())
    assert len(compared) == 1


@pytest.mark.parametrize("name", POLICIES)
def test_equal_scores_do_not_favour_an_arm(name):
    """The features' norms are 1 only up to rounding, and no reward ever comes."""
    policy = POLICIES[name]
    if name.startswith("EXP4"):
        policy = type(policy)(lambda context: jnp.arange(4))
    elif name == "DAFA":
        policy = policies.DAFA(oracles.Linear())
    elif name == "DUCB":
        policy = policies.DUCB(warmup=0)
    tetrahedron = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / np.sqrt(3)
    context = jb.Context(
        tetrahedron @ np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    )

    def first_action(key):
        return jb.select(jb.init(policy, key, context, horizon=10), key, context)[1].action

    counts = np.bincount(jax.jit(jax.vmap(first_action))(jax.random.split(KEY, 4000)), minlength=4)
    assert np.abs(counts - 1000).max() < 130


@pytest.mark.parametrize("name", WITH_A_RIDGE)
def test_no_ridge_does_not_stick_on_an_arm(name):
    played = jb.rollout(
        getattr(policies, name)(ridge=0),
        envs.GLM(dim=3, arms=4),
        delays.Constant(40),
        KEY,
        horizon=400,
        trace=True,
    )
    jb.check(played)
    assert set(np.asarray(played.extras["action"][:40])) == {0, 1, 2, 3}
    assert (
        played.regret[-1] - played.regret[199] < 0.3 * 0.6 * 200
    )  # uniform play loses 0.6 a round


@pytest.mark.parametrize("build", [policies.OTFLinUCB, oracles.Ridge])
def test_those_that_need_a_ridge_refuse_zero(build):
    with pytest.raises(ValueError, match="ridge must be a finite number above 0"):
        build(ridge=0)


@pytest.mark.parametrize(
    ("policy", "radius"),
    [
        (policies.LinUCB(ridge=10), 1),
        (policies.GLMUCB("logistic", ridge=10), 1),
        (policies.DUCB(ridge=10, warmup=0), 0.5 * np.sqrt(np.log(2) + np.log(20))),
        (policies.DelayedOFU(ridge=10), np.sqrt(10) + 0.5 * np.sqrt(2 * np.log(20))),
        (
            policies.OTFLinUCB(ridge=10),
            2 * (np.sqrt(10) + np.sqrt(2 * np.log(20) + 2 * np.log(1.05))),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_unplayed_arms_width_is_one_over_root_ridge(policy, radius):
    context = jb.Context(covariates=[1.0], arms=2)
    _, decision = jb.select(jb.init(policy, KEY, context, horizon=5), KEY, context)
    np.testing.assert_allclose(decision.scores / radius, 0.316, atol=3e-4)


@pytest.mark.parametrize("name", [*WITH_A_RIDGE, "OTFLinUCB", "SupLinUCB", "SquareCB"])
@pytest.mark.optimised
@pytest.mark.thorough
def test_long_runs_on_unscaled_collinear_features_stay_finite(name):
    rng = np.random.default_rng(0)
    features = 1000 + rng.normal(size=(50, 3)) * [300, 3, 0.03]
    env = envs.GLM("logistic", arms=4, features=features, theta=[1e-3, -1e-3, 0])
    played = jb.rollout(POLICIES[name], env, delays.Geometric(5), KEY, horizon=20_000)
    jb.check(played)
    assert np.isfinite(played.regret).all()


@pytest.mark.parametrize("name", POLICIES)
def test_the_work_of_a_round_is_linear_in_the_arms(name):
    """Counted in the traced program, since a timed test would be noise."""

    def entries(jaxpr):
        inner = [p for eqn in jaxpr.eqns for p in jax.tree.leaves(eqn.params) if hasattr(p, "eqns")]
        return sum(np.prod(out.aval.shape) for eqn in jaxpr.eqns for out in eqn.outvars) + sum(
            map(entries, inner)
        )

    horizon = 9000 if name == "SequentialHalving" else 64  # it needs a play for each arm and stage

    def work(arms):
        context, policy = jb.Context(jnp.ones((arms, 3))), as_arrays(POLICIES[name])
        state = jax.eval_shape(
            lambda: as_arrays(policy.init(KEY, calls.spec_for(context, horizon)))
        )

        def one_round(state):
            clock = jb.Clock(jnp.int32(1), jnp.int32(0))
            state, choice = policy.select(state, KEY, context, clock)
            return calls.observe(
                policy,
                state,
                jb.Decision(choice.action, choice.propensity, clock.round, choice.memo),
                1.0,
                clock,
            )

        return entries(jax.make_jaxpr(one_round)(state))

    assert work(900) <= 10 * work(90)


@pytest.mark.optimised
@pytest.mark.thorough
def test_a_million_updates_on_one_arm_stay_accurate():
    """One arm takes 99.9% of the plays, and all of their rewards may arrive in a single round."""
    rng, rounds = np.random.default_rng(0), 10**6
    arms = rng.normal(size=(6, 5))
    arms = (arms / np.linalg.norm(arms, axis=1, keepdims=True)).astype(np.float32)
    played = np.where(rng.uniform(size=rounds) < 0.999, 0, rng.integers(1, 6, rounds))
    rewards = (arms @ rng.normal(size=5))[played] + 0.1 * rng.normal(size=rounds)

    def draw(t, key):
        only = jnp.arange(6) == jnp.asarray(played)[t - 1]
        return jb.Context(arms, available=only), jnp.full(6, jnp.asarray(rewards)[t - 1])

    x = arms.astype(float)[played]
    inverse = np.linalg.inv(np.eye(5) + x.T @ x)
    for delay in (delays.Constant(0), delays.Batched(rounds)):
        run = jb.rollout(policies.LinUCB(), envs.Scripted(draw), delay, KEY, horizon=rounds)
        widths = run.policy_state.model.widths(jb.Context(arms))
        np.testing.assert_allclose(widths, np.sqrt(np.diag(arms @ inverse @ arms.T)), rtol=2e-4)
        np.testing.assert_allclose(
            policies.LinUCB().estimate(run.policy_state), inverse @ (x.T @ rewards), atol=2e-4
        )
        assert run.reward[-1] == pytest.approx(rewards.sum(), rel=1e-6)
    assert run.total_delay == pytest.approx(rounds * (rounds - 1) / 2)
