"""The neural policies and oracle, round by round against float64 references."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree
from scipy import stats

import jaxbandit as jb
from jaxbandit import delays, envs, oracles, policies
from jaxbandit._core.abilities import has
from jaxbandit._numerics import draws

from ..reference import neural as reference
from ..replay import ARMS, ROUNDS, problem, run
from ..small import study

KEY, TINY = jax.random.key(0), {"hidden": (6, 5), "steps": 2, "batch": 4, "learning_rate": 0.02}
NEURAL = policies.NeuralUCB, policies.NeuralTS, policies.NeuralLinear
BOTH_KINDS = pytest.mark.parametrize("per_arm", [False, True], ids=["features", "covariates"])
ONE_KIND = pytest.mark.parametrize(
    "per_arm", [pytest.param(False, marks=pytest.mark.thorough), True]
)


def learner_of(state):
    return state.oracle if hasattr(state, "oracle") else state.learner


def played_beside(policy, per_arm, build, link="linear"):
    """A run's trace, and what the reference that `build` makes said before each of its plays."""
    task = problem(link, per_arm)
    record = {
        "means": lambda s: s.policy.predict(s.policy_state, s.context, None),
        "weights": lambda s: ravel_pytree(learner_of(s.policy_state).network.weights)[0],
        "key": lambda s: learner_of(s.policy_state).key_data.astype(float),
    }
    if has_widths := has(policy, "widths"):
        record["widths"] = lambda s: s.policy.widths(s.policy_state, s.context, None)
    inputs = task.env.covariates if per_arm else task.features
    with jax.enable_x64(True):
        trace = run(policy, task, record)
        context = jb.Context(covariates=inputs[0], arms=ARMS) if per_arm else jb.Context(inputs[0])
        form = learner_of(policy.init(KEY, jb.Spec(ROUNDS, context))).network.weights
        weights = jax.tree.map(np.asarray, ravel_pytree(form)[1](trace["weights"][0]))
        key = jax.random.wrap_key_data(trace["key"][0].astype(np.uint32))
        rows = jax.jit(
            lambda size, step: draws.integer(draws.fork(draws.fork(key, size), step), size, (4,))
        )
        model = build(reference.Network(layers(weights), lambda *at: rows(*at).tolist(), 0.02, 2))
        due, before = np.arange(ROUNDS) + task.delays, []
        for t, action in enumerate(trace["action"]):
            model.look(inputs[t])
            linear = isinstance(model, reference.NeuralLinear)
            before.append(model.posteriors() if linear else (model.means(), model.widths()))
            model.play(action)
            means = model.means() if has_widths else model.means().clip(0, 1)
            np.testing.assert_allclose(trace["means"][t], means, 1e-7, 1e-7, err_msg=f"round {t}")
            if has_widths:  # a snapshot comes after the play, which is then pending
                np.testing.assert_allclose(trace["widths"][t], model.widths(), 1e-7)
            for s in np.flatnonzero(due == t):
                model.receive(s + 1, task.rewards[s, trace["action"][s]])
    return trace, np.moveaxis(before, 1, 0), task.available


def layers(weights):
    head = weights["head"] if isinstance(weights, dict) else None
    *inner, last = weights if head is None else weights["body"]
    found = [(one["kernel"], one["bias"]) for one in inner] + [(last["kernel"].T, last["bias"])]
    return found if head is None else [*found, (head[:-1], head[-1])]


@BOTH_KINDS
def test_neural_ucb(per_arm):
    trace, (means, widths), available = played_beside(
        policies.NeuralUCB(**TINY, nu=0.3, ridge=2),
        per_arm,
        lambda network: reference.NeuralUCB(network, ARMS, nu=0.3, ridge=2),
    )
    scores = np.where(available, means + widths, -np.inf)
    np.testing.assert_allclose(trace["scores"], scores, 1e-7, 1e-7)
    np.testing.assert_allclose(scores[np.arange(ROUNDS), trace["action"]], scores.max(axis=1))


@ONE_KIND
def test_neural_ts(per_arm):
    def build(network):
        nu = 150 / sum(array.size for array in network.weights)
        return reference.NeuralUCB(network, ARMS, nu, ridge=1)

    trace, (means, widths), available = played_beside(policies.NeuralTS(**TINY), per_arm, build)
    assert stats.kstest(((trace["scores"] - means) / widths)[available], "norm").pvalue > 0.01
    assert (trace["action"] == trace["scores"].argmax(axis=1)).all()
    assert np.isnan(trace["propensity"]).all()


@ONE_KIND
def test_neural_linear(per_arm):
    trace, (centres, spreads, freedom), available = played_beside(
        policies.NeuralLinear(**TINY, ridge=0.5, prior_shape=2, prior_rate=3, refit=1.25),
        per_arm,
        lambda network: reference.NeuralLinear(network, ARMS, 0.5, shape=2, rate=3, refit=1.25),
    )
    plays = np.cumsum(played := np.eye(ARMS)[trace["action"]], axis=0) - played
    forced = available & (plays < 2) & per_arm
    assert (np.isposinf(trace["scores"]) == forced).all()
    assert (trace["scores"][np.arange(ROUNDS), trace["action"]] == trace["scores"].max(1)).all()
    # With features the arms share one draw, so only one of them is counted.
    free = available & ~forced & (per_arm | (np.arange(ARMS) == 0))
    standardised = ((trace["scores"] - centres) / spreads)[free]
    assert stats.kstest(stats.t.cdf(standardised, freedom[free]), "uniform").pvalue > 0.01


@ONE_KIND
def test_the_replaying_oracle(per_arm):
    played_beside(
        policies.SquareCB(oracles.Neural(**TINY), gamma=20),
        per_arm,
        lambda network: reference.NeuralUCB(network, ARMS, nu=0, ridge=1),
        link="logistic",
    )


def test_neural_linear_draws_its_noise_level_too():
    """With a₀ = 1.5 an untrained arm's draw is Student's t with three degrees of freedom."""
    policy = policies.NeuralLinear(hidden=2, prior_shape=1.5, warmup=0, scale=2)
    agent = jb.init(policy, KEY, context := jb.Context(covariates=[1.0], arms=2), horizon=9)
    draw = jax.jit(jax.vmap(lambda key: jb.select(agent, key, context)[1].scores[0]))
    standardised = draw(jax.random.split(KEY, 20_000)) / agent.widths(context)[0] * np.sqrt(3)
    assert stats.kstest(standardised, stats.t(3).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    "kind", [policies.NeuralUCB, pytest.param(policies.NeuralLinear, marks=pytest.mark.thorough)]
)
def test_history_is_learnt_as_rounds_are_even_beyond_the_horizon(kind):
    rng, policy = np.random.default_rng(0), kind(**TINY)
    x, actions = rng.normal(size=(100, 3)) / 2, rng.integers(2, size=100)
    rewards, context = 50 * x[:, 0] ** 2 * actions, jb.Context(covariates=x[0], arms=2)
    contexts = jb.Context.stack(covariates=x, available=np.eye(2)[actions])

    def one_round(agent, row):
        agent, decision = jb.select(agent, KEY, row[0])
        return jb.observe(agent, decision, row[1]), None

    with jax.enable_x64(True):
        short = jb.init(policy, KEY, context, horizon=5)
        played, _ = jax.lax.scan(one_round, jb.extend(short, horizon=100), (contexts, rewards))
        taught = jb.learn(short, contexts, actions, rewards)
        jb.check(taught)  # which warns if rows were dropped
        np.testing.assert_allclose(taught.predict(context), played.predict(context), 1e-8)
        np.testing.assert_allclose(taught.widths(context), played.widths(context), 1e-8)


@pytest.mark.thorough
def test_neural_linear_refits_on_a_bounded_multiple_of_its_rewards():
    record = {"rows": lambda s: s.policy_state.regression.rows}
    cell = policies.NeuralLinear(hidden=2, steps=1, batch=1), envs.Wheel(), delays.Constant(0)
    result = jb.simulate(*cell, horizon=4000, seeds=1, trace=True, record=record, progress=False)
    refits = np.unique(result.data["rows"])
    assert refits[:15].tolist() == [*range(12), 13, 15, 17]
    assert refits[-1] > 4000 / 1.11
    assert refits.sum() <= 11 * 4000


@pytest.mark.thorough
@pytest.mark.optimised
@pytest.mark.parametrize(("env", "share"), [(envs.Wheel(), 0.8), (envs.Nonlinear(), 0.25)], ids=str)
def test_the_defaults_beat_linucb(env, share):
    cell = [policies.LinUCB(), *(kind() for kind in NEURAL)], env, delays.Geometric(50)
    result = jb.simulate(*cell, horizon=3000, seeds=24, checkpoints=1, progress=False)
    linear, *neural = result.summary()["mean"]
    assert max(neural) < share * linear


@pytest.mark.thorough
def test_the_units_of_the_rewards_do_not_matter():
    def actions(factor):
        task = problem("linear")
        env = envs.Table(task.features, factor * task.rewards)
        with jax.enable_x64(True):
            return run(policies.NeuralUCB(**TINY), task._replace(env=env), scores=False)["action"]

    assert (actions(1) == actions(1e4)).all()


def test_a_feature_that_is_far_too_large_is_named():
    agent = jb.init(policies.NeuralUCB(**TINY), KEY, jb.Context(jnp.ones((2, 1))), horizon=9)
    agent, decision = jb.select(agent, KEY, jb.Context(jnp.full((2, 1), 101.0)))
    with pytest.warns(RuntimeWarning, match="centre and scale the features"):
        jb.check(jb.observe(agent, decision, 1.0))


def test_a_table_can_be_taken_as_it_is():
    pixels = np.arange(12.0).reshape(3, 4)
    np.testing.assert_array_equal(
        envs.Classification(pixels, [0, 1, 1], encode=False).features, pixels
    )
    frame = pd.DataFrame({"ink": [1, 2], "font": ["a", "b"], "digit": [0, 1]})
    with pytest.raises(ValueError, match=r"encode=False takes only numbers, which \['font'\]"):
        envs.Classification.from_frame(frame, "digit", encode=False)


@pytest.mark.thorough
def test_a_convolutional_network_runs_natively_and_learns():
    from flax import linen

    class Network(linen.Module):
        @linen.compact
        def __call__(self, pixels):
            x = linen.relu(linen.Conv(4, (3, 3))(pixels.reshape(6, 6, 1)))
            return linen.Dense(2)(linen.max_pool(x, (3, 3), (3, 3)).ravel())

    stripes, labels = np.indices((6, 6)).reshape(2, 36) % 2, np.arange(200) % 2
    images = stripes[labels] + 0.3 * np.random.default_rng(0).normal(size=(200, 36))
    env = envs.Classification(images, labels, encode=False)
    result = study(policies.NeuralUCB(Network(), batch=16, nu=0.01), env, horizon=300, seeds=4)
    assert result.data["backend"].item() == "native"
    assert result.summary()["mean"].item() < 40  # uniform play loses 150
