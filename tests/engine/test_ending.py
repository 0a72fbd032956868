"""What the end of a run gives to studies, tuning, files and merging."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._cli.main import app
from jaxbandit._study_files.study_file import StudyFile

from ..small import study

KEY = jax.random.key(0)
COINS, LAG = envs.Bernoulli([0.2, 0.8]), delays.Constant(3)
RECEIVED = {"received": jb.Final(lambda end: end.policy_state.received.sum())}
OWN = """
import jaxbandit as jb

class Brief(jb.policies.UCB1):
    length: float
    def finished(self, state, clock):
        return clock.round >= self.length

def missing(end):
    return end.pending
"""
STUDY = """
horizon = 50
seeds = 8
tuning_seeds = 8
metric = "rounds"
maximize = false
policy = { kind = "own.py:Brief", sweep = { length = [9, 4] } }
env = { kind = "Spread", env = { kind = "Bernoulli", means = [0.2, 0.8] }, shares = [1] }
delay = { kind = "Staged", signals = [{ kind = "Poisson", mean = 1 }], reward = { use = "lag" } }
define = { lag = { kind = "Constant", rounds = 3 } }
record = { missing = { final = "own.py:missing" } }
"""


class Enough(policies.UCB1):
    """Stops once an arm has so many rewards."""

    rewards: float = 10
    follow_up = property(lambda self: math.inf)

    def finished(self, state, clock):
        return state.received.max() >= self.rewards

    def conclude(self, state):
        return {"recommended": jnp.argmax(self.estimate(state)), "counts": state.received}


def run(policy, **options):
    return study(policy, COINS, LAG, record=RECEIVED, **options)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    out = tmp_path_factory.mktemp("ending")
    return run({"stops": Enough(), "plays on": policies.UCB1()}, out=out), out


def test_a_final_sees_the_last_arrivals():
    record = RECEIVED | {"last": lambda snapshot: snapshot.policy_state.received.sum()}
    data = study(policies.UCB1(), COINS, delays.Batched(100), horizon=200, record=record).data
    assert (data["last"].isel(t=-1) == 100).all()
    assert (data["received"] == 200).all()
    assert "rounds" not in data


def test_policies_that_stop_share_a_study_with_others(stored):
    stops, plays_on = (stored[0].data.sel(policy=p).squeeze() for p in ("stops", "plays on"))
    assert (plays_on["rounds"] == 50).all()
    assert plays_on["recommended"].isnull().all()
    np.testing.assert_array_equal(stops["counts"].sum("counts_index"), stops["rounds"])
    np.testing.assert_array_equal(stops["received"], stops["rounds"])
    assert 13 <= stops["rounds"].min() < stops["rounds"].max() <= 22
    # Until it stops, it meets the same rounds and plays them alike.
    at = np.minimum(stops["t"], stops["rounds"]).astype(int)
    np.testing.assert_allclose(stops["reward"], plays_on["reward"].sel(t=at).transpose("seed", ...))


def test_simple_regret_is_a_regret_and_not_a_proportion(stored):
    data = stored[0].select(policy="stops").data
    result = jb.Result(data.assign(simple_regret=0 * data["simple_regret"]))
    assert result.summary("simple_regret")["ci_high"].item() == 0
    assert result.table("simple_regret").iloc[0, 0].bold


def test_a_variable_of_the_end_has_no_exponent_over_t(stored):
    with pytest.raises(ValueError, match="rounds is one number per run"):
        stored[0].exponent("t", "rounds")


def test_a_selection_merges_without_the_conclusions_that_it_left_behind(stored):
    selected, alone = stored[0].select(policy="plays on"), run({"plays on": policies.UCB1()})
    halves = selected.select(seed=range(10)), alone.select(seed=range(10, 20))
    xr.testing.assert_equal(jb.merge(halves).data, alone.data)
    assert jb.merge(selected, run({"other": policies.UCB1()})).data.sizes["policy"] == 2


def test_a_rollout_ends_as_its_seed_does(stored):
    alone = jb.rollout(Enough(), COINS, LAG, jax.random.key(3), horizon=50, record=RECEIVED)
    data = stored[0].data.sel(policy="stops", seed=3).squeeze()
    assert alone.rounds == data["rounds"]
    for name, values in alone.extras.items():
        np.testing.assert_array_equal(values, data[name])


def test_ends_reach_tables_files_and_merges(stored, tmp_path):
    result, out = stored
    assert result.summary("counts").shape[0] == 4
    result.to_csv(tmp_path / "all.csv")
    assert "counts[1]" in (tmp_path / "all.csv").read_text()
    (out / "result.nc").unlink()
    xr.testing.assert_identical(jb.load(out).data, result.data)
    parts = run({"stops": Enough()}), run({"plays on": policies.UCB1()})
    xr.testing.assert_equal(jb.merge(parts).data, result.data)
    with pytest.raises(ValueError, match="only one has received"):
        jb.merge(parts[0], study({"other": policies.UCB1()}, COINS, LAG))


@pytest.mark.filterwarnings("ignore:.*edge of its grid")
def test_tuning_can_choose_by_a_variable_of_the_end():
    def tuned(metric, maximize):
        candidates = [Enough(rewards=3), Enough(rewards=9)]
        sizes = {"horizon": 50, "seeds": 8, "tuning_seeds": 8, "block_size": 8, "progress": False}
        goal = {"metric": metric, "maximize": maximize, "record": RECEIVED}
        return jb.tune(candidates, COINS, LAG, **sizes | goal).settings()["policy"]["rewards"]

    assert [tuned("rounds", False), tuned("counts[1]", True), tuned("received", True)] == [3, 9, 9]
    with pytest.raises(ValueError, match="did you mean 'recommended'"):
        tuned("recomended", True)


def test_a_block_stops_when_its_seeds_have():
    """It would otherwise take hours."""
    assert run(Enough(), horizon=10**9, checkpoints=2).data["rounds"].max() <= 22


def variant(**members):
    return type("Variant", (Enough,), members)()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (variant(finished=lambda _, s, c: s.received > 3), r"one boolean, not bool\[2\]"),
        (variant(finished=lambda _, s, c: c.round), "one boolean, not int32"),
        (variant(follow_up=-1), "whole number of rounds from 0, or inf, not -1"),
        (variant(follow_up=lambda _: 5), "make it a property"),
        (variant(conclude=lambda _, s: s.received), "must return a dict"),
        (variant(conclude=lambda _, s: {"regret": 1}), "'regret' is taken"),
        (variant(conclude=lambda _, s: {"received": 1}), "'received' is taken"),
        (variant(conclude=lambda _, s: {"settings": 1}), "'settings' is taken"),
        (variant(conclude=lambda _, s: {"x": jnp.eye(2)}), "for 'x', must give one number"),
    ],
)
def test_a_wrong_end_is_refused_before_anything_compiles(policy, message, monkeypatch):
    monkeypatch.setattr("jaxbandit._study.blocks.Runner.run", None)
    with pytest.raises((TypeError, ValueError), match=message):
        run(policy)


def test_a_follow_up_that_is_a_field_is_checked_in_the_run():
    class Waiting(policies.UCB1):
        follow_up: float

    with pytest.raises(jb.SimulationError, match="follow_up must be a whole number"):
        jb.check(jb.rollout(Waiting(2.5), COINS, LAG, KEY, horizon=5))


def test_the_name_rounds_is_free_unless_a_policy_can_finish():
    class Flagged(policies.Uniform):
        finished: bool = True

    record = {"rounds": lambda snapshot: snapshot.t}
    assert study(Flagged(), COINS, LAG, record=record).summary("rounds")["mean"].item() == 50
    with pytest.raises(ValueError, match="'rounds' is taken"):
        study(Enough(), COINS, LAG, record=record)


def test_a_curve_named_stopped_is_no_conclusion(stored):
    data = stored[0].data
    assert "not_stopped" not in jb.Result(data.assign(stopped=data["pending"])).summary()


def test_an_environment_without_means_has_no_regret():
    env = envs.Scripted(lambda t, key: (jb.Context(arms=2), None, jnp.ones(2)))
    result = study(policies.UCB1(), env, LAG)
    assert "regret" not in result.data
    assert result.summary("reward")["mean"].item() == 50
    with pytest.raises(ValueError, match="comparator needs an environment whose draw gives mean"):
        study(policies.UCB1(), env, LAG, comparator="best_arm")


def test_a_policy_concludes_without_means_to_judge_it_by():
    env = envs.Scripted(lambda t, key: (jb.Context(arms=2), None, jnp.arange(2)))
    data = study(Enough(), env, LAG).data
    assert (data["recommended"] == 1).all()
    assert "correct" not in data


def test_a_trial_without_means_has_no_bias():
    env = envs.Scripted(lambda t, key: (jb.Context(arms=2), None, jnp.arange(2)))
    table = jb.trials.characteristics(study(jb.trials.Design(looks=[30]), env, LAG))
    assert table["chosen[1]"].item() == 1
    assert table["bias"].isna().all()


def test_a_recommendation_is_judged_among_the_arms_that_were_available():
    def draw(t, key):
        means = jnp.array([0, jnp.where(t % 2, 1, -5), 2])
        return jb.Context(available=jnp.array([True, t % 2, False], bool)), means, means

    data = study(Enough(), envs.Scripted(draw), LAG).data
    for name, value in {"recommended": 1, "correct": 1, "simple_regret": 0}.items():
        assert (data[name] == value).all()


def test_a_log_ends_when_its_policy_finishes():
    log = jb.Log.from_run(variant(select=policies.Uniform.select), COINS, LAG, horizon=500)
    assert 13 <= len(log) <= 22


def test_a_study_file_sizes_a_policy_by_the_longest_delay(tmp_path):
    policy = 'kind = "CompositeLoss", base.kind = "EXP3", spread = { cell = "max_delay", plus = 1 }'
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "study.toml").write_text(re.sub("policy = .*", f"policy = {{ {policy} }}", STUDY))
    (entry,) = StudyFile(tmp_path / "study.toml").arguments(tuning=False)["policy"]
    assert entry.entry(jb.Cell(horizon=50, env=COINS, delay=LAG)).spread == 4


def test_a_study_file_records_and_tunes_on_the_end(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "study.toml").write_text(STUDY)
    ran = CliRunner().invoke(app, ["run", str(tmp_path / "study.toml"), "--out", str(tmp_path)])
    assert ran.exit_code == 0, ran.output
    data = jb.load(tmp_path).data
    assert (data["rounds"] == 4).all()
    assert (data["missing"] == 3).all()
    assert (tmp_path / "rounds.png").exists()
