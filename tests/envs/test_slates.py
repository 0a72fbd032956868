"""Slates, against every slate listed by hand, plain loops and published regrets."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import rel_entr

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._core.component import as_arrays
from jaxbandit._numerics.divergence import upper_bound

from ..components import DELAYS, ENVS, POLICIES, SLATE_ENVS
from ..small import slow, study

KEY, NOW = jax.random.key(0), delays.Constant(0)
MEANS, LOOKED_AT = np.array([0.3, 0.6, 0.1, 0.5, 0.9]), np.array([0.5, 1.0, 0.2])
ITEMS = envs.Bernoulli(MEANS)
MODELS = {
    "Cascade": (lambda env: envs.Cascade(env, 3), lambda w: 1 - np.prod(1 - w)),
    "SemiBandit": (lambda env: envs.SemiBandit(env, 3), np.sum),
    "PositionBased": (lambda env: envs.PositionBased(env, LOOKED_AT), LOOKED_AT.__matmul__),
}


def answers(env, slate, count=20_000, available=None):
    def one(key):
        first, second = jax.random.split(key)
        state = as_arrays(env.init(KEY, jb.Spec(60)))
        context = env.context(state, first, jnp.int32(1))
        context = context if available is None else context.replace(available=available)
        return env.respond(state, second, jnp.int32(1), context, jnp.array(slate))[1]

    return jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(KEY, count)))


@pytest.mark.parametrize("name", MODELS)
def test_rewards_and_regret_are_those_of_the_model(name):
    build, mean = MODELS[name]
    best = max(itertools.permutations(range(4), 3), key=lambda slate: mean(MEANS[[*slate]]))
    for slate in ([2, 0, 3], list(best)):
        found = answers(build(ITEMS), slate, available=np.arange(5) < 4)
        assert found.reward.mean() == pytest.approx(mean(MEANS[slate]), abs=0.02)
        np.testing.assert_allclose(
            found.regret, mean(MEANS[[*best]]) - mean(MEANS[slate]), atol=1e-6
        )
    assert not found.regret.any()


def test_a_cascade_shows_the_items_down_to_the_first_click():
    found = answers(envs.Cascade(ITEMS, 3), [0, 1, 2])
    np.testing.assert_allclose(found.seen.mean(axis=0), [1, 0.7, 0.7 * 0.4], atol=0.015)
    np.testing.assert_allclose(found.signals.mean(axis=0), [0.3, 0.42, 0.028], atol=0.015)


class Coins(jb.Environment):
    def draw(self, state, key, t):
        return jb.Context(arms=5), MEANS, jax.random.uniform(key) < MEANS


@pytest.mark.parametrize(
    "env",
    [
        ITEMS,
        Coins(),
        envs.Gaussian(MEANS),
        envs.GLM(dim=3, arms=4, theta=[0, 0, 0]),
        envs.Traces(np.tile(np.arange(6.0)[:, None], (4, 1, 1))),
        envs.Classification(np.eye(2), [0, 1], payoffs=[[[0, 1]] * 3] * 2),
    ],
    ids=lambda env: type(env).__name__,
)
def test_items_have_independent_noise(env):
    signals = answers(envs.SemiBandit(env, 3), [0, 1, 2]).signals
    np.testing.assert_allclose(np.corrcoef(signals.T), np.eye(3), atol=0.03)


@pytest.mark.parametrize("name", ENVS)
@pytest.mark.thorough
def test_any_environment_makes_slates(name):
    env = envs.SemiBandit(ENVS[name], 1 if name == "Sleeping" else 2)
    data = study(policies.TopK(policies.UCB1()), env).data
    assert data["backend"].item() == "native"
    assert (data["regret"].diff("t") >= -1e-5).all()


def test_choose_top_ranks_and_breaks_ties_evenly():
    context = jb.Context(available=[1, 1, 1, 0, 1, 1], slots=3)
    scores = jnp.array([1, jnp.inf, 1, 9, 1, -jnp.inf])
    choices = jax.vmap(jb.choose_top, (0, None, None))(jax.random.split(KEY, 6000), scores, context)
    slates, counts = np.unique(choices.action, axis=0, return_counts=True)
    assert slates.tolist() == [[1, *rest] for rest in itertools.permutations([0, 2, 4], 2)]
    assert stats.chisquare(counts).pvalue > 1e-3
    np.testing.assert_allclose(choices.propensity, 1 / 6)


def test_the_kl_bound_is_the_root():
    def root(p, level):
        def excess(q):
            return rel_entr(p, q) + rel_entr(1 - p, 1 - q) - level

        return (
            1
            if excess(1 - 1e-12) <= 0 or p == 1
            else optimize.brentq(excess, p, 1 - 1e-12, xtol=1e-15)
        )

    means, levels = np.meshgrid([0, 1e-5, 0.01, 0.3, 0.5, 0.9, 0.9999, 1], np.logspace(-7, 1.5, 30))
    np.testing.assert_allclose(
        upper_bound(means, levels), np.vectorize(root, "d")(means, levels), 1e-5
    )


def test_kvetons_table():
    """Their figures are from 20 runs, and are given with their standard errors."""
    published = [[[1290, 11], [987, 11]], [[358, 6], [275, 6]]]
    problems = [envs.Cascade(envs.Bernoulli(0.05 + 0.15 * (np.arange(16) < k)), k) for k in (2, 4)]
    entries = [policies.CascadeUCB1(), policies.CascadeKLUCB()]
    result = study(entries, problems, NOW, horizon=100_000, seeds=32, block_size=None)
    regret, error = np.moveaxis(published, 2, 0).reshape(2, -1)
    assert (abs(result.summary()["mean"] - regret) < 3 * 1.3 * error).all()


ROUNDS = 40


class Diary(policies.Uniform):
    """Writes down each event: its round, its decision's, its index or -1, its arm and its value."""

    def init(self, key, spec):
        return jnp.zeros((4 * ROUNDS, 5)), 0

    def observe_signal(self, state, decision, index, value, clock):
        arm = jnp.where(index < 0, -1, decision.action[index])
        entry = jnp.array([clock.round, decision.round, index, arm, value], float)
        return state[0].at[state[1]].set(entry), state[1] + 1

    def observe(self, state, decision, reward, clock):
        return self.observe_signal(state, decision, -1, reward, clock)


LATE = np.random.default_rng(0).integers(9, size=(2, ROUNDS))
CLICKED = np.random.default_rng(1).random((ROUNDS, 5)) < 0.4
PER_ITEM = [
    delays.ByArm([delays.Constant(arm) for arm in range(5)]),
    delays.ByReward(delays.Constant(1), delays.Constant(6)),
    delays.Sequence(LATE[0]),
]


@pytest.mark.parametrize("staged", [True, False])
@pytest.mark.parametrize("backend", ["native", pytest.param("jax", marks=pytest.mark.thorough)])
def test_events_come_as_in_a_plain_loop(backend, staged):
    whole = delays.Sequence(LATE[1])
    law = delays.Staged(PER_ITEM, whole) if staged else whole
    record = {"diary": jb.Final(lambda end: end.policy_state[0].ravel())}
    options = {"horizon": ROUNDS, "seeds": 3, "trace": True, "record": record, "backend": backend}
    data = study(Diary(), envs.Cascade(envs.Table(None, 1.0 * CLICKED), 3), law, **options).data
    for slates, diary in zip(data["action"].squeeze(), data["diary"].squeeze(), strict=True):
        events = []
        for t, slate in enumerate(slates.values.astype(int), 1):
            for slot, arm in enumerate(slate):
                click, last = CLICKED[t - 1, arm], LATE[1, t - 1]
                own = (arm, 1 if click else 6, LATE[0, t - 1])[slot] if staged else last
                events.append([t + min(own, last), t, slot, arm, click])
                if click:
                    break
            events.append([t + last, t, -1, -1, click])
        due = sorted((x for x in events if x[0] <= ROUNDS), key=lambda x: x[:2])
        found = diary.values.reshape(-1, 5)
        np.testing.assert_array_equal(found[found[:, 0] > 0], due)


def test_top_k_of_linucb_ranks_by_ridge_regression_on_the_items_seen():
    features = np.random.default_rng(2).normal(size=(ROUNDS, 5, 3))
    env = envs.Cascade(envs.Table(features, 1.0 * CLICKED), 3)
    result = study(
        policies.TopK(policies.LinUCB()), env, delays.Constant(2), horizon=ROUNDS, trace=True
    )
    slates = result.data["action"].squeeze()[0].values.astype(int)
    gram, moment = np.eye(3), np.zeros(3)
    for t, x in enumerate(features):
        inverse = np.linalg.inv(gram)
        upper = x @ inverse @ moment + np.sqrt(np.diag(x @ inverse @ x.T))
        np.testing.assert_array_equal(slates[t], np.argsort(-upper)[:3])
        for arm in slates[t - 2] if t >= 2 else ():
            gram += np.outer(seen := features[t - 2, arm], seen)
            if CLICKED[t - 2, arm]:
                moment += seen
                break


REFUSED = {
    "CompositeLoss",
    "KLLUCB",
    "Progressive",
    "SequentialHalving",
    "TrackAndStop",
    "Windowed",
}


@pytest.mark.parametrize("name", POLICIES)
def test_every_policy_for_one_arm_fills_a_slate_or_says_why_not(name):
    def run(policy):
        cell = policy, SLATE_ENVS["Cascade"], DELAYS["Geometric"]
        return jax.eval_shape(lambda: jb.rollout(*cell, KEY, horizon=20, trace=True))

    if name != "Uniform":
        with pytest.raises(ValueError, match=r"plays one arm, but the context asks for a slate"):
            run(POLICIES[name])
    if name in REFUSED:
        with pytest.raises(ValueError, match=f"cannot wrap {name}"):
            policies.TopK(POLICIES[name])
    elif getattr(POLICIES[name], "delay", None):
        with pytest.raises(ValueError, match="counts items, and would misread a law in rounds"):
            policies.TopK(POLICIES[name])
    else:
        top, context = policies.TopK(POLICIES[name]), jb.Context(np.ones((4, 3)), slots=2)

        def one_round():
            agent, decision = jb.select(jb.init(top, KEY, context, horizon=20), KEY, context)
            return decision.action, jb.observe_signal(agent, decision, 1, 1.0)

        assert jax.eval_shape(one_round)[0].shape == (2,)


@pytest.mark.parametrize("name", ["DUCB", "NeuralUCB", "OTFLinUCB", "SquareCB", "Thompson"])
@pytest.mark.thorough
def test_top_k_learns(name):
    base = policies.DUCB(delay_scale=0) if name == "DUCB" else POLICIES[name]
    base = policies.NeuralUCB(hidden=16) if name == "NeuralUCB" else base
    table = study([policies.TopK(base), policies.Uniform()], SLATE_ENVS["SemiBandit"], horizon=1500)
    assert np.divide(*table.summary()["mean"]) < 0.5


@pytest.mark.parametrize("name", DELAYS)
def test_every_law_times_a_slate_or_says_why_not(name):
    def run():
        cell = policies.CascadeUCB1(), envs.Cascade(ENVS["Bernoulli"], 2), DELAYS[name]
        return jax.eval_shape(lambda: jb.rollout(*cell, KEY, horizon=20, trace=True))

    if name == "ByArm":
        with pytest.raises(ValueError, match=r"ByArm: it needs one arm a round.*inside Staged"):
            run()
    else:
        assert run().extras["action"].shape == (20, 2)


@pytest.mark.parametrize(
    "policy", [policies.TopK(policies.BetaTS()), *slow(policies.CascadeKLUCB())]
)
def test_windowed_passes_on_only_the_items_that_were_seen(policy):
    env = envs.Cascade(envs.Bernoulli(MEANS / 3), 3)
    clicks = delays.ByReward(delays.Uniform(0, 8))
    each = delays.Staged([clicks] * 3, delays.Constant(np.inf))
    for law in (clicks, each):
        with pytest.raises(ValueError, match="never receive a failure"):
            study(policy, env, law, horizon=500)
    lagged = study(policy, env, delays.Constant(8), trace=True).data
    for law in (clicks, each):
        windowed = study(policies.Windowed(policy, 8), env, law, trace=True).data
        np.testing.assert_array_equal(windowed["action"], lagged["action"])


@pytest.mark.thorough
def test_top_k_of_a_policy_for_conversions_learns_from_silence():
    policy, rates = policies.TopK(policies.DelayedTS(window=2 * 40)), [0.1, 0.4, 0.05, 0.3]
    law = delays.Staged([delays.ByReward(delays.Uniform(0, 30))] * 2, delays.Constant(np.inf))
    record = {"rates": jb.Final(lambda end: end.estimate)}
    result = study(
        policy, envs.SemiBandit(envs.Bernoulli(rates), 2), law, horizon=2000, record=record
    )
    np.testing.assert_allclose(result.summary("rates")["mean"][[1, 3]], [0.4, 0.3], atol=0.02)


@pytest.mark.thorough
def test_check_policy_tries_slates():
    jb.testing.check_policy(policies.TopK(policies.EpsilonGreedy(epsilon=0.5)))

    class Certain(policies.CascadeUCB1):
        def select(self, state, key, context, clock):
            return state, jb.choose_top(key, state.means, context)._replace(propensity=1.0)

    with pytest.raises(AssertionError, match="honest"):
        jb.testing.check_policy(Certain(), SLATE_ENVS["Cascade"])


def test_step_calls_take_a_slates_signals_and_notice_an_edit():
    context = jb.Context(arms=4, slots=2)
    agent = jb.init(policies.CascadeUCB1(), KEY, context, horizon=9)
    agent, decision = jb.select(agent, KEY, context)
    heard = jb.observe_signal(agent, decision, [0, 1], [1.0, 1.0], where=[True, False])
    jb.check(heard := jb.observe(heard, decision, 1.0))
    np.testing.assert_array_equal(heard.predict(context), np.arange(4) == decision.action[0])
    wrong = {
        "not the one that": jb.observe(agent, decision._replace(action=decision.action[::-1]), 1.0),
        "no item's signal": jb.observe(agent, decision, 1.0),
        "index is negative, or not below": jb.observe_signal(agent, decision, 2, 1.0),
        "outside the policy's reward_range": jb.observe_signal(agent, decision, 0, 2.0),
    }
    for message, one in wrong.items():
        with pytest.raises(jb.SimulationError, match=message):
            jb.check(one)
