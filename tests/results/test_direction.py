"""Tables and tuning rank policies only where the metric can, and in its own direction."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import delays, envs, policies

from ..small import study

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MEANS, COSTS = np.array([1.0, 0.5]), np.array([4, 1])
NOW = delays.Constant(0)


class Always(policies.Uniform):
    arm: int = 0

    def select(self, state, key, context, clock):
        return state, jb.Choice(jnp.asarray(self.arm, int), 1.0)


class Avoids(Always):
    maximize = False


class Budget(jb.Environment):
    """The best arm is the dearest: 40 buys a reward of 10 from it, and 20 from the other."""

    counts_the_end: bool = False

    def init(self, key, spec):
        return 40

    def context(self, left, key, t):
        return jb.Context(arms=2)

    def respond(self, left, key, t, context, arm):
        reward, cost = jnp.asarray(MEANS)[arm], jnp.asarray(COSTS)[arm]
        regret = (cost / 2 if self.counts_the_end else 1) - reward
        return left - cost, jb.Feedback(reward, regret, done=left - cost <= 0)


ARMS = {"dear": Always(0), "cheap": Always(1)}


def bold(table):
    return [label for label, entry in table.iloc[:, 0].items() if entry.bold]


def test_regret_does_not_rank_runs_that_it_counts_for_different_lengths():
    result = study(ARMS, Budget(), NOW)
    assert result.summary()["mean"].tolist() == [0, 20]
    with pytest.warns(UserWarning, match="counts only the rounds that were played"):
        assert bold(result.table()) == []
    for judge in (
        result.rank,
        result.plot,
        lambda: result.compare("dear", "cheap"),
        lambda: jb.plots.differences(result, baseline="dear"),
    ):
        with pytest.warns(UserWarning, match="counts only the rounds that were played"):
            judge()
    assert bold(result.table("reward")) == ["cheap"]
    assert bold(result.table(at=10)) == bold(result.table(maximize=False)) == ["dear"]
    sizes = {"horizon": 50, "seeds": 4, "tuning_seeds": 4, "progress": False}
    with pytest.raises(ValueError, match=r"cannot tune 'Always'.*such as 'reward'"):
        jb.tune(list(ARMS.values()), Budget(), NOW, **sizes)


def test_a_regret_against_the_best_use_of_the_budget_ranks_them():
    result = study(ARMS, Budget(counts_the_end=True), NOW)
    assert result.summary()["mean"].tolist() == [10, 0]
    assert bold(result.table()) == ["cheap"]


class Forwards(jb.Environment):
    env: jb.Environment

    def context(self, state, key, t):
        return self.env.context(state, key, t)

    def respond(self, state, key, t, context, action):
        return self.env.respond(state, key, t, context, action)


def test_a_wrappers_regret_follows_a_policy_that_minimises():
    result = study([Avoids(0), Avoids(1)], Forwards(envs.Bernoulli([1, 0.25])), NOW)
    assert result.summary()["mean"].tolist() == [37.5, 0]
    with pytest.raises(ValueError, match="maximize=False needs one arm a round"):
        study(policies.TopK(Avoids(0)), envs.SemiBandit(envs.Bernoulli([1, 0.25]), 1), NOW)


def test_regret_and_reward_follow_a_policy_that_minimises():
    entries = {"worse": Avoids(0), "better": Avoids(1), "maximising": Always(0)}
    result = study(entries, envs.Bernoulli([1, 0.25, 0.5]), NOW, comparator="best_arm")
    for metric in ("regret", "comparator_regret"):
        assert result.summary(metric)["mean"].tolist() == [37.5, 0, 0]
    alike = result.select(policy=["worse", "better"])
    assert bold(alike.table()) == bold(alike.table("reward")) == ["better"]
    with pytest.warns(UserWarning, match="only some have maximize=False"):
        assert bold(result.table("reward")) == []


def test_an_earlier_releases_regret_does_not_rank_policies_that_minimise():
    result = study([Avoids(0), Avoids(1)], envs.Bernoulli([1, 0.25]), NOW)
    identity = result.data["identity"].values
    for at, text in np.ndenumerate(identity):
        identity[at] = json.dumps(json.loads(text) | {"problem": None})
    with pytest.warns(UserWarning, match="release that ignored maximize=False"):
        assert bold(result.table()) == []
