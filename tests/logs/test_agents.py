"""Agents and policies as targets: what they are shown, and which rows judge them."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from docs.log_worlds import COLUMNS, even_trial, identical_arms
from jaxbandit import delays, envs, policies

from ..small import counting_compiles
from .small import assert_covers, delayed, generated, prompt

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FRAME = generated(3000)
LOG, X = prompt(FRAME), FRAME.x.to_numpy()
NOISE = identical_arms(np.random.default_rng(0))


def assert_plays(log, agent, probabilities, **options):
    found, expected = (jb.evaluate(log, x, **options) for x in (agent, probabilities))
    pd.testing.assert_frame_equal(found, expected)


class Threshold(jb.Policy):
    """Arms 0 and 1 tie if the first covariate is above 0.5, and otherwise arm 2 wins."""

    def init(self, key, spec):
        return ()

    def select(self, state, key, context, clock):
        above = context.covariates[0] - 0.5
        return state, jb.choose_best(key, above * np.array([1, 1, -1]), context)

    def probabilities(self, state, key, context, clock):
        return jax.numpy.where(context.covariates[0] > 0.5, np.array([0.5, 0.5, 0]), np.eye(3)[2])

    def observe(self, state, decision, reward, clock):
        return state


def agent_of(policy, arms=3, **context):
    return jb.init(policy, jax.random.key(0), jb.Context(**context, arms=arms), horizon=10)


def by_hand(covariates, frame):
    agent = agent_of(policies.Greedy(), covariates=covariates[0])
    contexts = jb.Context.stack(covariates=covariates, arms=3)
    return jb.learn(agent, contexts, frame["item"].to_numpy(), frame.converts.to_numpy())


def test_an_agent_from_init_sees_the_tables_own_numbers_or_nothing():
    target = np.where(X[:, None] > 0.5, [0.5, 0.5, 0], [0, 0, 1])
    assert_plays(LOG, agent_of(Threshold(), covariates=np.ones(1)), target)
    assert_plays(LOG, agent_of(policies.Uniform()), np.full(3, 1 / 3))


@pytest.mark.thorough
def test_an_agent_trained_by_hand_is_never_fed_another_encoding():
    other = generated(3000, seed=1).assign(x=lambda frame: 40 + 10 * frame.x, one=1, y=X)
    frame = FRAME.assign(x=40 + 10 * X, one=1, y=other.x)
    agent = by_hand(other[["x", "one"]].to_numpy(), other)
    with pytest.raises(ValueError, match=r"made for Context\(covariates\[2\].*column of ones"):
        jb.evaluate(prompt(frame), agent)
    with pytest.raises(ValueError, match=r"learnt covariate 1 between 1 and 1, far from .* 'y'"):
        jb.evaluate(prompt(frame, covariates=["x", "y"]), agent)
    best = np.argmax(frame[["x", "one"]].to_numpy() @ np.asarray(agent.estimate).T, axis=1)
    assert_plays(prompt(frame, covariates=["x", "one"]), agent, np.eye(3)[best])


def test_an_agent_that_learnt_a_logs_own_contexts_is_shown_those():
    agent = by_hand(LOG[::2].contexts.covariates, FRAME[::2])
    best = np.argmax(agent.predict(LOG[1::2].contexts), axis=1)
    assert_plays(LOG[1::2], agent, np.eye(3)[best])


def test_an_agent_is_trained_on_the_rows_whose_reward_is_final():
    log, old = delayed(FRAME), FRAME[::2].query("shown <= 11")
    agent, rewards = log[::2].train(policies.Greedy(), window=3), old.bought - old.shown <= 3
    rows = log.contexts.covariates
    ridge = []
    for arm in range(3):
        x, y = rows[old.index[old["item"] == arm]], rewards[old["item"] == arm]
        ridge.append(rows @ np.linalg.solve(x.T @ x + np.eye(2), x.T @ y))
    np.testing.assert_allclose(agent.predict(log.contexts), np.transpose(ridge), atol=1e-4)
    assert_plays(log[1::2], agent, np.eye(3)[np.argmax(ridge, axis=0)][1::2], window=3)


def test_probabilities_that_are_not_a_distribution_are_refused():
    class Unscaled(Threshold):
        def probabilities(self, state, key, context, clock):
            return np.ones(3)

    with pytest.raises(ValueError, match="with a sum of 1"):
        jb.evaluate(LOG, agent_of(Unscaled(), covariates=np.ones(1)))


def test_an_agent_whose_probabilities_are_out_of_date_is_sampled():
    class Noisy(Threshold):
        def select(self, state, key, context, clock):
            scores = np.log([0.6, 0.3, 0.1]) + jax.random.gumbel(key, (3,))
            return state, jb.choose_best(key, scores, context)._replace(propensity=np.nan)

    sampled, exact = jb.evaluate(LOG, agent_of(Noisy())), jb.evaluate(LOG, [0.6, 0.3, 0.1])
    np.testing.assert_allclose(sampled.value, exact.value, atol=0.006)


def noise_log(frame=NOISE.frame):
    return jb.Log.from_frame(frame, **NOISE.columns)


@pytest.mark.thorough
def test_an_agent_is_not_judged_on_the_rows_that_trained_it(tmp_path):
    agent = noise_log().train(policies.Greedy())
    NOISE.frame[::-1].to_csv(tmp_path / "log.csv", index=False)
    stepped = jb.select(agent, jax.random.key(0), jb.Context(covariates=np.ones(6), arms=10))[0]
    for log in (
        noise_log(),
        noise_log(NOISE.frame[:500]),
        jb.Log.from_csv(tmp_path / "log.csv", **NOISE.columns),
    ):
        for same in (agent, pickle.loads(pickle.dumps(agent)), jax.jit(lambda x: x)(stepped)):
            with pytest.raises(ValueError, match=r"trained on this log's rows.*cross-fitted"):
                jb.evaluate(log, same)


def test_the_rows_that_trained_an_agent_are_left_out():
    agent = noise_log(NOISE.frame[:1200].reset_index(drop=True)).train(policies.Greedy())
    log = noise_log(NOISE.frame.sample(frac=1, random_state=0).reset_index(drop=True))
    table, rest = jb.evaluate(log, agent), jb.evaluate(noise_log(NOISE.frame[1200:]), agent)
    assert table.note[0] == "judged on 800 of 2,000 rows, without those that trained it"
    np.testing.assert_allclose(table.value[:2], rest.value[:2])
    assert table.value[2] == pytest.approx(rest.value[2], abs=0.01)


@pytest.mark.thorough
def test_rows_that_only_look_alike_are_not_left_out():
    first, second = (
        jb.Log.from_run(
            policies.Uniform(),
            envs.Bernoulli([0.02, 0.03]),
            delays.Constant(0),
            horizon=2000,
            seed=seed,
        )
        for seed in (0, 1)
    )
    agent = first.train(policies.UCB1(), window=0)
    assert "note" not in jb.evaluate(second, agent, window=0)
    plain = prompt(FRAME, covariates=[])
    agent = plain[::2].train(policies.UCB1())
    assert "note" not in jb.evaluate(plain[1::2], agent)
    assert "note" not in jb.evaluate(prompt(generated(3000, seed=1), covariates=[]), agent)
    assert "1,500 of 3,000" in jb.evaluate(plain, agent).note[0]
    with pytest.raises(ValueError, match="trained on this log's rows"):
        jb.evaluate(prompt(FRAME[:1000:2], covariates=[]), agent)


@pytest.mark.thorough
def test_rows_that_were_learnt_by_hand_are_left_out_too():
    agent = by_hand(X[:1000, None], FRAME[:1000])
    for row in range(1000, 1010):
        context = jb.Context(covariates=X[[row]], arms=3)
        agent = jb.learn(agent, context, FRAME["item"][row], FRAME.converts[row])
    agent, decision = jb.select(jb.extend(agent, horizon=20), jax.random.key(0), context)
    agent = pickle.loads(pickle.dumps(jb.observe(agent, decision, 1.0)))
    assert "1,990 of 3,000" in jb.evaluate(LOG[::-1], agent).note[0]
    blind = jb.learn(agent_of(policies.UCB1()), jb.Context(arms=3), LOG.actions, LOG.rewards)
    with pytest.raises(ValueError, match="trained on this log's rows"):
        jb.evaluate(LOG, blind)


def test_an_agent_knows_its_rows_after_any_trip_through_its_pytree():
    agent = by_hand(X[:1500, None], FRAME[:1500])
    expected = jb.evaluate(LOG[1500:], agent).value[:2]
    for same in (
        jax.device_put(agent),
        jax.tree.map(np.array, agent),
        jax.jit(lambda x: x)(agent),
        jax.lax.scan(lambda x, _: (x, None), agent, length=2)[0],
        jax.tree.map(lambda *both: np.stack(both)[1], by_hand(X[1500:, None], FRAME[1500:]), agent),
    ):
        table = jb.evaluate(LOG, same)
        assert "1,500 of 3,000" in table.note[0]
        np.testing.assert_allclose(table.value[:2], expected)


@pytest.mark.thorough
def test_rows_that_were_learnt_in_a_scan_are_known():
    def learn(agent, row):
        return jb.learn(agent, jb.Context(covariates=row[0], arms=3), *row[1:]), None

    def scanned(agent, rows):
        return jax.lax.scan(learn, agent, (X[rows, None], LOG.actions[rows], LOG.rewards[rows]))[0]

    agent = scanned(agent_of(policies.Greedy(), covariates=X[:1]), slice(600))
    assert "2,400 of 3,000" in jb.evaluate(LOG, agent).note[0]
    agent = scanned(agent, slice(600, 1200))
    with pytest.raises(ValueError, match=r"only 1,024 of its 1,200 rows .* trained on this log's"):
        jb.evaluate(LOG, agent)
    with pytest.warns(UserWarning, match="only 1,024 of its 1,200 rows"):
        jb.evaluate(LOG[1100:], agent)


def regions(names, arms, seed, shift=0):
    """Only the arm that is named after a row's region pays, and only for those over 40."""
    rng = np.random.default_rng(seed)
    frame = even_trial(rng, 4000, len(arms))
    frame = frame.assign(arm=np.take(arms, frame.arm), region=rng.choice(names, 4000))
    frame["age"] = rng.normal(40 + shift, 10, 4000)
    frame["reward"] = frame.arm == frame.region.where(frame.age > 40, "none")
    return frame, jb.Log.from_frame(frame, **COLUMNS, covariates=["age", "region"][:: 1 - 2 * seed])


@pytest.mark.thorough
def test_an_agent_keeps_its_own_encoding_and_its_arms_names():
    known = ["east", "north", "south", "west"]
    taught, log = regions(known, [*known, "none"], seed=0)
    agent = log.train(policies.Greedy())
    frame, other = regions(["central", *known[:3]], ["central", "none", *known], seed=1, shift=8)
    age = (frame.age - taught.age.mean()) / taught.age.std(ddof=0)
    rows = np.column_stack([age, frame.region.to_numpy()[:, None] == known, np.ones(4000)])
    best = np.take(log.arms, np.argmax(rows @ np.asarray(agent.estimate).T, axis=1))
    assert_plays(other, agent, pd.get_dummies(best))
    assert (jb.evaluate(other, agent).value > 0.6).all()

    with pytest.raises(ValueError, match="plays the arm 'none', which this log has never tried"):
        jb.evaluate(regions(known, ["central", *known], seed=1)[1], agent)
    with pytest.raises(ValueError, match=r"this log lacks \['age'\]"):
        jb.evaluate(jb.Log.from_frame(frame, **COLUMNS, covariates=["region"]), agent)
    coded = frame.assign(region=frame.region.str.len())
    with pytest.raises(ValueError, match="trained on 'region' as categories"):
        jb.evaluate(jb.Log.from_frame(coded, **COLUMNS, covariates=["age", "region"]), agent)


@pytest.mark.thorough
def test_a_policy_is_cross_fitted():
    table = jb.evaluate(noise_log(), policies.Greedy())
    assert_covers(table, 0.1, within=0.1)
    np.testing.assert_allclose(table.value, 0.1, atol=0.025)  # dm too, whose model is kept apart
    best = jb.evaluate(delayed(FRAME), np.eye(3)[np.select([X > 0.5, X < -1], [0, 2], 1)], window=7)
    learnt = jb.evaluate(delayed(FRAME), policies.Greedy(), window=7)
    np.testing.assert_allclose(learnt.value, best.value, atol=0.04)


def test_training_rows_are_known_in_an_export_that_rounds_its_numbers():
    frame, timed = (
        NOISE.frame.assign(shown=NOISE.frame.index * 7),
        NOISE.columns | {"time": "shown"},
    )
    agent = jb.Log.from_frame(frame, **timed).train(policies.Greedy())
    export = frame[::-1].reset_index(drop=True)
    for log in (
        jb.Log.from_frame(export.round(3), **timed),
        noise_log(export.assign(p=0.1001)),
    ):
        with pytest.raises(ValueError, match="was trained on this log's rows"):
            jb.evaluate(log, agent)


def test_a_category_that_is_spelt_otherwise_is_not_taken_for_a_new_one():
    frame = FRAME.assign(region=np.where(X > 0, "north", "south"))
    agent = prompt(frame[::2], covariates=["region"]).train(policies.Greedy())
    other = prompt(frame[1::2].assign(region=frame.region.str.title()), covariates=["region"])
    with pytest.raises(ValueError, match="has 'North' where the agent was trained on 'north'"):
        jb.evaluate(other, agent)


ARM = [0]  # stands for a global that a notebook's user edits


class Follows(policies.Uniform):
    def select(self, state, key, context, clock):
        return state, jb.Choice(ARM[0], 1.0)


def test_a_policy_is_logged_and_judged_as_its_code_is_now():
    world = envs.Bernoulli([0.2, 0.8]), delays.Constant(0)
    for ARM[0] in (0, 1):
        assert (jb.Log.from_run(Follows(), *world, horizon=20).actions == ARM[0]).all()
        assert_plays(LOG, agent_of(Follows()), np.eye(3)[ARM[0]])
        crossed, fixed = (jb.evaluate(LOG, x).value[0] for x in (Follows(), np.eye(3)[ARM[0]]))
        assert crossed == pytest.approx(fixed)
    with counting_compiles() as compiles:
        jb.evaluate(LOG, Follows())
        jb.Log.from_run(Follows(), *world, horizon=20, seed=1)
    assert not compiles


def test_training_rows_are_known_in_a_later_export_with_more_rewards():
    frame = generated(3000, mean_delays=(6, 6, 6))
    early = frame[frame.shown <= 7].reset_index(drop=True)
    agent = delayed(early.assign(bought=early.bought.where(early.bought <= 7)), until=7).train(
        policies.Greedy(), window=2
    )
    note = jb.evaluate(delayed(frame), agent, window=2).note[0]
    assert f"judged on {(frame.shown > 5).sum():,} of 3,000 rows" in note


def test_training_rows_are_known_though_the_rewards_were_shifted():
    agent = by_hand(X[:, None], FRAME.assign(converts=FRAME.converts - 0.05))
    with pytest.raises(ValueError, match="trained on this log's rows"):
        jb.evaluate(LOG, agent)


@pytest.mark.parametrize("kept", [True, False])
def test_users_who_keep_their_arms_do_not_judge_an_agent_that_they_trained(kept):
    user = np.arange(3000) // 4
    frame = FRAME.assign(user=user)
    if kept:
        frame[["item", "p"]] = frame.groupby("user")[["item", "p"]].transform("first")
    log = prompt(frame, user="user")
    table = jb.evaluate(log, log[:1000:2].train(policies.Greedy()))
    assert f"judged on {2000 if kept else 2500:,} of 3,000 rows" in table.note[0]
    agent = prompt(frame[:1000:2], user="user").train(policies.Greedy())
    table = jb.evaluate(prompt(frame[1::2], user="user"), agent)
    assert ("judged on 1,000 of 1,500 rows" in table.to_string()) == kept


def test_the_same_customers_with_fresh_draws_judge_an_agent():
    def month(seed):
        rng = np.random.default_rng(seed)
        explores = rng.random(3000) < 0.03
        drawn = {"item": (X > 0) ^ explores, "p": np.where(explores, 0.03, 0.97)}
        return prompt(FRAME.assign(**drawn, converts=rng.random(3000) < 0.3))

    assert "trained" not in jb.evaluate(month(1), month(0).train(policies.Greedy())).to_string()
