"""Fixed arms: what is kept out of the round must give the numbers that it would give inside."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._core.component import as_arrays
from jaxbandit._engine import streams
from jaxbandit._engine.metrics import Metrics
from jaxbandit._numerics import draws
from jaxbandit._study import agreement, placement
from jaxbandit._study.grid import Grid
from jaxbandit._study.plan import make_plan

from ..backends.stages import traced
from ..small import assert_agree, assert_same, slow, study

KEY = jax.random.key(0)
ITEMS = np.random.default_rng(0).normal(size=(300, 8)) / 3
CATALOGUE = envs.GLM("logistic", features=ITEMS, fixed_arms=True)
# Some rounds bring more rewards than the queue of changes holds.
BURSTS = delays.Mixture([delays.Geometric(3), delays.Batched(40)])


class Shelf(jb.Environment):
    """Its features are in its state, and depend on whatever `moves` names."""

    moves: str = ""

    def init(self, key, spec):
        return jax.random.normal(key, (40, 8)), jnp.zeros(())

    def context(self, state, key, t):
        change = {"": 0, "round": t, "key": jax.random.uniform(key), "sales": state[1]}
        return jb.Context(state[0] + change[self.moves], available=jnp.arange(40) != t)

    def respond(self, state, key, t, context, action):
        return (state[0], state[1] + action), jb.Feedback(context.features[action, 0])


@pytest.mark.parametrize(
    ("env", "fixed"),
    [
        (CATALOGUE, True),
        (envs.Cascade(envs.Sleeping(CATALOGUE), 2), True),
        (envs.Drifting(features=ITEMS, fixed_arms=True), True),
        (envs.GLM(features=ITEMS, arms=100), False),
        (envs.Table(np.ones((5, 40, 8)), np.ones((5, 40))), False),
        *((Shelf(moves), not moves) for moves in ("", "round", "key", "sales")),
    ],
)
def test_a_catalogue_is_found_only_where_the_features_cannot_change(env, fixed):
    env = as_arrays(env)
    assert streams.spec_of(env, streams.open_env(env, KEY, 5), 5)._catalogue == fixed


class Afresh(policies.Naive):
    """It hands on a changed context, for which nothing that was kept may be used."""

    def select(self, state, key, context, clock):
        return super().select(state, key, jax.tree.map(lambda x: x + 0, context), clock)


KEEPERS = {
    "LinUCB": policies.LinUCB(),
    "GLMUCB": policies.GLMUCB("logistic"),
    "DUCB": policies.DUCB(),
    "DelayedOFU": policies.DelayedOFU(),
    "OTFLinUCB": policies.OTFLinUCB(window=5),
    "no ridge": policies.LinUCB(ridge=0),
}


@pytest.mark.parametrize("name", ["LinUCB", *slow(*list(KEEPERS)[1:])])
def test_kept_widths_are_those_computed_afresh(name):
    kept, afresh = (
        study(policy, CATALOGUE, BURSTS, horizon=130, seeds=8, **agreement.WATCHED).data
        for policy in ({"a": KEEPERS[name]}, {"a": Afresh(KEEPERS[name])})
    )
    assert agreement.compare(kept, afresh, 5e-4).unexplained == 0


def test_a_policy_that_changes_the_features_gets_their_own_widths():
    class Scaling(policies.LinUCB):
        def select(self, state, key, context, clock):
            scaled = jax.tree.map(lambda x: x * clock.round, context)
            return super().select(state, key, scaled, clock)

    data = study(Scaling(), CATALOGUE, delays.Constant(99), seeds=1, **agreement.WATCHED).data
    expected = np.outer(np.arange(1, 51), np.linalg.norm(ITEMS, axis=1))
    np.testing.assert_allclose(data["scores"].squeeze(), expected, 1e-5)


@pytest.mark.thorough
def test_back_ends_and_block_sizes_agree_on_a_catalogue():
    def run(**options):
        return study(policies.LinUCB(), CATALOGUE, BURSTS, **agreement.WATCHED | options)

    assert_agree(run().data, run(backend="jax").data)
    assert_same(run(block_size=3), run(block_size=16))


@pytest.mark.thorough
def test_widths_and_estimates_stay_accurate_after_a_million_rewards():
    items, rounds, theta = ITEMS[:40].astype(np.float32), 10**6, np.linspace(-0.5, 0.5, 8)

    def noise(s):  # a sum of whole rewards would lose the digits that are checked
        return (s.reward - s.means[s.decision.action]) * s.context.features[s.decision.action]

    record = {
        "plays": jb.Record(lambda s: jax.nn.one_hot(s.decision.action, 40), "sum"),
        "noise": jb.Record(noise, "sum"),
        "widths": lambda s: s.policy.widths(s.policy_state, s.context, jb.Clock(s.t, s.pending)),
        "theta": jb.Final(lambda end: end.estimate),
    }
    cell = (
        policies.LinUCB(),
        envs.GLM(features=items, fixed_arms=True, theta=theta),
        delays.Constant(0),
    )
    result = study(*cell, horizon=rounds, seeds=4, checkpoints=[rounds - 1, rounds], record=record)
    for _, run in result.data.squeeze().groupby("seed"):
        run = run.squeeze()
        before, after = (np.eye(8) + items.T * n @ items for n in np.float64(run["plays"]))
        widths = np.sqrt(np.diag(items @ np.linalg.solve(before, items.T)))
        np.testing.assert_allclose(run["widths"][-1], widths, 5e-4)
        exact = theta + np.linalg.solve(after, run["noise"][-1] - theta)
        np.testing.assert_allclose(run["theta"], exact, atol=1e-3)


@pytest.mark.parametrize("policy", [policies.LinUCB(), policies.TopK(policies.Thompson())])
def test_no_seed_holds_a_copy_of_the_features(policy):
    env = envs.GLM(features=np.ones((20_000, 32), np.float32), fixed_arms=True)
    env = envs.SemiBandit(env, 3) if isinstance(policy, policies.TopK) else env
    grid, metrics = Grid(policy, env, delays.Constant(1), 50), Metrics.of(None, None, False)
    (cell,) = make_plan(grid, range(99), 1, metrics, None, "auto", None, {})[0].cells
    assert cell.memory < 20_000 * 32 * 4 / 3
    assert not cell.placement.serial


def test_widths_on_a_catalogue_too_large_for_the_cache_match_numpy():
    items = np.random.default_rng(0).normal(size=(7001, 20)).astype(np.float32) / 5
    record = {
        "widths": lambda s: s.policy.widths(s.policy_state, s.context, jb.Clock(s.t, s.pending))
    }
    cell = policies.LinUCB(), envs.GLM(features=items, fixed_arms=True), delays.Constant(0)
    run = study(*cell, horizon=30, seeds=1, trace=True, record=record).data.squeeze()
    played = np.float64(items[run["action"].values[:-1].astype(int)])
    inverse = np.linalg.inv(np.eye(20) + played.T @ played)
    np.testing.assert_allclose(run["widths"][-1] ** 2, np.sum(items @ inverse * items, 1), 1e-4)


@pytest.mark.parametrize("shape", [(300, 10), (520, 8), (1000, 20)])
def test_seeds_read_a_catalogue_together(shape):
    env = envs.GLM(features=np.ones(shape, np.float32), fixed_arms=True)
    assert not placement.is_large(traced(policies.LinUCB(), env)[0])


@pytest.mark.parametrize("hopeless", [False, True])
@pytest.mark.parametrize("arms", [7, 33, 1000, 1024])
def test_a_tie_among_many_arms_is_broken_as_among_few(arms, hopeless):
    best = np.random.default_rng(0).random(arms) < 0.4
    best[-1] = True
    scores = np.full(arms, -np.inf) if hopeless else 2.0 * best
    context = jb.Context(available=best) if hopeless else jb.Context(arms=arms)
    keys = jax.random.split(KEY, 500)
    choices = jax.vmap(lambda key: jb.choose_best(key, scores, context))(keys)
    (tied,) = np.nonzero(best)
    ranks = (jax.vmap(draws.uniform)(keys) * len(tied)).astype(int)
    np.testing.assert_array_equal(choices.action, tied[ranks])
    np.testing.assert_allclose(choices.propensity, 1 / len(tied))
