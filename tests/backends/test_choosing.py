"""Which back end a cell gets, and what the user is told."""

import json
import warnings

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._study import agreement, placement, sizing

from ..small import assert_agree, assert_same, study
from .stages import traced

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="'auto' differs on a GPU")


class Spectral(policies.LinUCB):
    def select(self, state, key, context, clock):
        scale = jax.scipy.special.betainc(2.0, 3.0, abs(context.features)).max()
        return super().select(state, key, jb.Context(context.features / scale), clock)


def test_auto_falls_back_cell_by_cell_and_says_why_once():
    mixed = {"plain": policies.LinUCB(), "a": Spectral(alpha=1), "b": Spectral(alpha=2)}
    with pytest.warns(
        UserWarning, match=r"'a'.*slower.*incomplete_beta at .*test_choosing.py"
    ) as told:
        result = study(mixed)
    assert len(told) == 1
    assert result.data["backend"].squeeze().values.tolist() == ["native", "jax", "jax"]
    with warnings.catch_warnings(action="error"):
        assert_same(result.select(policy="b"), study({"b": mixed["b"]}, backend="jax"))


def test_native_refuses_by_name():
    with pytest.raises(ValueError, match=r"policy 'Spectral'.*cannot compile regularized_inc"):
        study(Spectral(), backend="native")


def test_blocks_of_one_back_end_are_not_used_for_the_other(tmp_path):
    study(out=tmp_path)
    before = len(list(tmp_path.glob("blocks/*")))
    with pytest.warns(UserWarning, match="differs in back end"):
        result = study(out=tmp_path, backend="jax")
    assert len(list(tmp_path.glob("blocks/*"))) == 2 * before
    assert json.loads(result.data["identity"].values.flat[0])["back end"] == "jax"


def test_a_misspelt_back_end_is_refused():
    with pytest.raises(ValueError, match="did you mean 'native'"):
        study(backend="nativ")


@pytest.mark.parametrize("where", ["emit.flatten", "emit.fuse", "toolchain.object_code"])
@pytest.mark.thorough
def test_auto_falls_back_if_the_compiler_itself_fails(
    where, monkeypatch, tmp_path, nothing_compiled
):
    def broken(*arguments, **options):
        raise IndexError("an oversight")

    expected = study(policies.UCB1(), backend="jax")
    monkeypatch.setattr(f"jaxbandit._compiler.{where}", broken)
    with pytest.warns(
        UserWarning, match="jax back end.*fault in jaxbandit's compiler.*an oversight"
    ):
        assert_same(study(policies.UCB1(), out=tmp_path), expected)
    assert jb.load(tmp_path).data["backend"].item() == "jax"
    with pytest.raises((ValueError, RuntimeError), match="an oversight"):
        study(policies.UCB1(), backend="native")


def test_a_guarded_print_prints_only_what_is_true(capfd):
    class Telling(policies.Uniform):
        def observe(self, state, decision, reward, clock):
            lax.cond(reward > 0, lambda: jax.debug.print("won {}", reward), lambda: None)
            return state

    cell = Telling(), envs.Bernoulli([0.1, 0.3]), delays.Constant(0)
    result = study(*cell, seeds=3, block_size=None, backend="jax")
    jax.effects_barrier()
    wins = int(result.data["reward"][..., -1].sum())
    assert wins > 0
    assert capfd.readouterr().out.splitlines() == ["won 1.0"] * wins


class Replaying(policies.Uniform):
    """Each reward goes into a buffer. With `whole`, every round reads all of it."""

    rows: int
    whole: bool = False

    def init(self, key, spec):
        return jnp.zeros((self.rows, 100))

    def observe(self, state, decision, reward, clock):
        row = state.sum(axis=0) if self.whole else state[clock.round - 1]
        return state.at[clock.round % self.rows].set(row + reward)


class Guarded(Replaying):
    def observe(self, state, decision, reward, clock):
        write = super().observe
        return lax.cond(reward > 0, lambda: write(state, decision, reward, clock), lambda: state)


class Retraining(policies.Uniform):
    def init(self, key, spec):
        return jnp.eye(10)

    def observe(self, state, decision, reward, clock):
        def retrain(weights):
            return lax.scan(lambda w, _: (jnp.tanh(w @ w), None), weights, length=500)[0]

        return lax.cond(reward > 2, retrain, lambda weights: weights, state)


@pytest.mark.parametrize(
    ("policy", "dim", "wanted", "serial"),
    [
        (policies.LinUCB(), 10, "native", False),
        (policies.LinUCB(), 40, "native", True),
        (policies.SupLinUCB(), 10, "native", False),
        (policies.DUCB("logistic"), 10, "native", False),
        *((Replaying(rows), 3, "native", False) for rows in (999, 1000)),
        *((Replaying(rows, whole=True), 3, "native", True) for rows in (999, 1000)),
        (policies.DUCB("logistic"), 10, "jax", False),
        (Guarded(1000), 3, "jax", True),
        (Retraining(), 3, "jax", True),
    ],
)
def test_seeds_run_side_by_side_unless_a_round_touches_much(policy, dim, wanted, serial):
    summary, stages = traced(policy, envs.LinearBernoulli(dim, 10), horizon=1000)
    assert placement.place(summary, stages, wanted, "cpu", {}) == (wanted, serial, None)


@pytest.mark.parametrize(
    ("policy", "env", "horizon", "seeds_per_block"),
    [
        (policies.LinUCB(), envs.GLM(), 5000, 64),
        (policies.UCB1(), envs.Bernoulli([0.4, 0.6]), 200, 1024),
        (Replaying(1000, whole=True), envs.GLM(), 10_000, 1),
    ],
)
def test_a_block_shrinks_as_its_seeds_take_longer(policy, env, horizon, seeds_per_block):
    summary, stages = traced(policy, env, horizon)
    cell = summary, placement.place(summary, stages, "auto", "cpu", {}), horizon
    assert placement.block_size([cell], 1, 10, sizing.host_room()) == seeds_per_block


@pytest.mark.thorough
def test_one_seed_at_a_time_on_jax_plays_as_a_batch_does(monkeypatch):
    cells = [policies.DUCB("logistic"), policies.UCB1()], envs.LinearBernoulli(3, 4)
    options = {"backend": "jax", "seeds": range(3, 13, 2)} | agreement.WATCHED
    batched = study(*cells, **options).data
    monkeypatch.setattr(placement, "_COSTLY_BRANCH", -1)
    assert_agree(study(*cells, **options).data, batched)
