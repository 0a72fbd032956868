"""Environments that answer an action: boxes, budgets, and actions that are not allowed."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._cli.main import app
from jaxbandit._study import agreement

from ..small import assert_agree, assert_same, counting_compiles, study

KEY, LAG = jax.random.key(0), delays.Constant(2)
SLATES = envs.Cascade(envs.Bernoulli([0.1, 0.2, 0.3, 0.4]), 2)


class Shop(jb.Environment):
    """Two goods. It sells each at its price, if that is below 6, until the takings pass `limit`."""

    limit: float = 60

    def init(self, key, spec):
        return 0.0

    def context(self, taken, key, t):
        return jb.Context(covariates=[taken], box=([0, 2], 10))

    def respond(self, taken, key, t, context, prices):
        sold = jnp.where(prices < 6, prices, 0)
        reward, taken = sold.sum(), taken + sold.sum()
        return taken, jb.Feedback(reward, 12 - reward, sold, prices < 6, taken > self.limit)


class Plays(policies.Uniform):
    """Plays `usual`, but `odd` in round 7."""

    usual: jax.Array
    odd: jax.Array

    def select(self, state, key, context, clock):
        return state, jb.Choice(jnp.where(clock.round == 7, self.odd, self.usual))


class Counts(policies.Uniform):
    follow_up: float = 0

    def init(self, key, spec):
        return jnp.zeros(2)

    def observe_signal(self, state, decision, index, value, clock):
        return state.at[0].add(1)

    def observe(self, state, decision, reward, clock):
        return state.at[1].add(1)


def test_a_run_in_a_box_ends_when_the_environment_says():
    record = {"heard": jb.Final(lambda end: end.policy_state)}
    result = study([Counts(), Counts(np.inf)], Shop(), LAG, trace=True, record=record)
    for waits, cell in zip((2, 0), result.data.squeeze().groupby("policy"), strict=True):
        for _, run in cell[1].groupby("seed"):
            run = run.squeeze()
            prices, rounds = run["action"].values, int(run["rounds"])
            taken = np.cumsum(np.where(prices < 6, prices, 0).sum(axis=1))
            assert rounds == 1 + np.argmax(taken > 60)
            assert run["reward"][-1] == pytest.approx(taken[rounds - 1], 1e-5)
            assert run["regret"][-1] == pytest.approx(12 * rounds - taken[rounds - 1], 1e-5)
            heard = rounds - waits
            assert run["heard"].values.tolist() == [np.sum(prices[:heard] < 6), heard]
    assert result.data["action"].min(["policy", "env", "delay", "horizon", "seed", "t"])[1] >= 2
    np.testing.assert_allclose(result.data["propensity"], 1 / 80)
    assert jb.plots.curves(result).lines

    alone = jb.rollout(Counts(), Shop(), LAG, jax.random.key(3), horizon=50, trace=True)
    np.testing.assert_allclose(alone.extras["action"], result.data["action"].squeeze()[0, 3], 1e-5)


@pytest.mark.parametrize("float64", [False, True])
@pytest.mark.thorough
def test_both_back_ends_play_alike_in_a_box(float64):
    with jax.enable_x64(float64):
        assert_agree(
            *(
                study(Counts(), Shop(), backend=x, **agreement.WATCHED).data
                for x in ("native", "jax")
            )
        )


@pytest.mark.thorough
def test_check_policy_takes_a_box():
    jb.testing.check_policy(Counts(), Shop())
    with pytest.raises(AssertionError, match=r"outside context\.box"):
        jb.testing.check_policy(Plays([1, 3], [1, 1]), Shop())


@pytest.mark.parametrize("env", [Shop(), pytest.param(SLATES, marks=pytest.mark.thorough)])
def test_a_study_resumes_runs_on_an_executor_and_merges(env, tmp_path):
    whole = study(Counts(), env, trace=True)
    study(Counts(), env, trace=True, seeds=8, out=tmp_path)
    with ThreadPoolExecutor(2) as pool:
        assert_same(study(Counts(), env, trace=True, out=tmp_path, executor=pool), whole)
    assert_same(jb.load(tmp_path), whole)
    other = study({"other": Counts(1)}, env, trace=True)
    assert jb.merge([whole, other]).data.sizes["policy"] == 2


def test_merge_compares_the_answers():
    class Dearer(Shop):
        def respond(self, taken, key, t, context, prices):
            return super().respond(taken, key, t, context, prices + 1)

    Dearer.__name__ = Dearer.__qualname__ = "Shop"
    with pytest.raises(ValueError, match="environment"):
        jb.merge([study({"a": Counts()}, Shop()), study({"b": Counts()}, Dearer())])


SELLER = """
import jax, jaxbandit as jb

class Seller(jb.Environment):
    def init(self, key, spec):
        return 10.0

    def context(self, left, key, t):
        return jb.Context(box=(0, 10))

    def respond(self, left, key, t, context, price):
        sold = price < jax.random.uniform(key, maxval=10)
        return left - sold, jb.Feedback(price * sold, done=left - sold <= 0)

class Posted(jb.policies.Uniform):
    price: float

    def select(self, state, key, context, clock):
        return state, jb.Choice(self.price)
"""
STUDIES = {
    "a budget": """
        metric = "reward"
        tuning_seeds = 16
        policy = { kind = "shop.py:Posted", sweep = { price = [1, 8] } }
        env = { kind = "shop.py:Seller" }
    """,
    "no regret": """
        policy = { kind = "Uniform" }
        env = { kind = "shop.py:Seller" }
    """,
    "slates": """
        policy = { kind = "TopK", base = { kind = "UCB1" } }
        env = { kind = "Cascade", slots = 2, env = { kind = "Bernoulli", means = [0.1, 0.2, 0.3] } }
    """,
}


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.thorough
def test_a_study_file_runs_and_reports(name, tmp_path):
    (tmp_path / "shop.py").write_text(SELLER)
    common = 'horizon = 50\nseeds = 16\ndelay = { kind = "Geometric", mean = 3 }'
    (tmp_path / "study.toml").write_text(common + STUDIES[name])
    ran = CliRunner().invoke(
        app, ["run", str(tmp_path / "study.toml"), "--out", str(tmp_path / "o")]
    )
    assert ran.exit_code == 0, ran.output
    assert list((tmp_path / "o").glob("*.png"))
    if name == "a budget":  # the low price sells out first, and earns 10
        assert jb.load(tmp_path / "o").summary("reward")["mean"].item() > 50


class Closing(jb.Environment):
    def draw(self, state, key, t):
        available = jnp.arange(4) < jnp.where(t < 9, 3, 1)
        return jb.Context(available=available), jnp.zeros(4), jnp.zeros(4)


CLOSING = envs.SemiBandit(Closing(), 2)


@pytest.mark.parametrize(
    ("env", "usual", "odd", "message"),
    [
        (CLOSING, [0, 1], [1, 1], "round 7: .* twice"),
        (CLOSING, [0, 1], [1, 3], "round 7: .* not available"),
        (CLOSING, [0, 1], [4, 1], "round 7: .* does not exist"),
        (CLOSING, [0, 1], [0, 1], "round 9: fewer arms are available than the slate has slots"),
        (CLOSING, [0, 1, 2], [0, 1, 2], r"round 1: .* wrong shape or type, int32\[3\]"),
        (CLOSING, 0, 0, "round 1: .* wrong shape.*TopK"),
        (Shop(), [1.0, 3], [1, 1.9], "round 7: .* outside context.box"),
        (Shop(), [1.0, 3], [np.nan, 3], "round 7: .* outside context.box"),
        (Shop(), 3.0, 3.0, "round 1: .* wrong shape"),
    ],
)
def test_an_action_that_is_not_allowed_is_a_fault_that_names_its_round(env, usual, odd, message):
    with pytest.raises(jb.SimulationError, match=message):
        study(Plays(np.array(usual), np.array(odd)), env)


def start(policy, context):
    return jb.init(policy, KEY, context, horizon=9)


PAIR = jb.Context(arms=4, slots=2)
REFUSALS = {
    "LinUCB plays one arm, but the context asks for a point in a box": lambda: study(env=Shop()),
    "UCB1 plays one arm.*TopK": lambda: start(policies.Windowed(policies.UCB1(), 3), PAIR),
    "CascadeUCB1 plays a slate, but": lambda: study(policies.CascadeUCB1(), SLATES.env),
    "a comparator needs one arm": lambda: study(Counts(), SLATES, comparator="best_arm"),
    "ByArm: it needs one arm": lambda: study(Counts(), Shop(), delays.ByArm([LAG, LAG])),
    "a log needs one arm": lambda: jb.Log.from_run(policies.Uniform(), SLATES, LAG, horizon=9),
    "learn needs one arm": lambda: jb.learn(start(policies.Uniform(), PAIR), PAIR, 0, 1.0),
    "put this one inside it": lambda: envs.Sleeping(SLATES),
    "needs chances of a click": lambda: envs.Cascade(envs.GLM(), 2),
    "slots must be a whole number from 1 to the 4": lambda: study(
        Counts(), envs.SemiBandit(Closing(), 5)
    ),
    "low ≤ high": lambda: jb.Context(box=(3, 1)),
    "a box has no arms": lambda: jb.Context(arms=2, box=(0, 1)),
    "this context has no arms": lambda: jb.Context(box=(0, 1)).arms,
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_take_an_action_says_so_before_compiling(message):
    with counting_compiles() as compiles, pytest.raises(ValueError, match=message):
        REFUSALS[message]()
    assert "native" not in compiles


def test_step_calls_take_a_point_and_notice_an_edit():
    context = jb.Context(box=(0, 10))
    agent, decision = jb.select(start(policies.Uniform(), context), KEY, context)
    jb.check(jb.observe(agent, decision, 1.0))
    with pytest.raises(jb.SimulationError, match="not the one that this agent made"):
        jb.check(jb.observe(agent, decision._replace(action=decision.action / 2), 1.0))


def test_a_budget_around_a_built_in_environment_changes_none_of_its_draws():
    class Budget(jb.Environment):
        env: jb.Environment

        def init(self, key, spec):
            return self.env.init(key, spec)

        def context(self, state, key, t):
            return self.env.context(state, key, t).replace(index=t)

        def respond(self, state, key, t, context, action):
            state, feedback = self.env.respond(state, key, t, context, action)
            return state, feedback._replace(done=t >= 30)

    inner = envs.GLM(dim=3, arms=4)
    cut, whole = (study(policies.LinUCB(), env).data["regret"] for env in (Budget(inner), inner))
    np.testing.assert_allclose(cut[..., -1], whole.sel(t=30), 1e-5)


def test_context_and_respond_draw_from_independent_keys():
    class Guess(jb.Environment):
        def context(self, state, key, t):
            return jb.Context(covariates=[jax.random.uniform(key)], arms=1)

        def respond(self, state, key, t, context, action):
            return state, jb.Feedback(abs(jax.random.uniform(key) - context.covariates[0]))

    result = study(policies.Uniform(), Guess())
    assert result.summary("reward")["mean"].item() == pytest.approx(50 / 3, abs=1.5)
    with pytest.raises(ValueError, match=r"gives no regret.*'reward'"):
        result.table()
