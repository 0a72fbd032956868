"""Every component, in every documented mode, plays the same on both back ends round by round.

`test_contract` does the same for each policy in float32 on features.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import delays, envs, oracles, policies
from jaxbandit._compiler.flatten import RULES
from jaxbandit._study import agreement, placement
from jaxbandit.testing import check_policy

from ..components import (
    DELAYS,
    ENVS,
    NONLINEAR_ENVS,
    POLICIES,
    SIGNAL_DELAYS,
    SIGNAL_ENVS,
    SIGNAL_POLICIES,
    SLATE_ENVS,
    SLATE_POLICIES,
    every_oracle,
    every_policy,
)
from ..released import assert_draws_as_released
from ..small import assert_agree, assert_same, study

MASKED_COVARIATES = envs.Sleeping(ENVS["Realizable"], probability=0.7)
ON_COVARIATES = every_policy(arms=4) | {
    name: policies.DAFA(oracle, gamma=20)
    for name, oracle in every_oracle(arms=4).items()
    if name not in ("Vovk", "Ridge")  # DAFA and SquareCB have those already
}


@pytest.fixture(autouse=True)
def every_program_has_a_lasting_identity(monkeypatch):
    """One that a digest does not understand would never resume from its stored blocks."""
    monkeypatch.setattr("jaxbandit._backends.digest.uuid", None)


def assert_back_ends_agree(policy, env, delay, float64):
    with jax.enable_x64(float64), jax.default_device(jax.devices("cpu")[0]):
        native, plain = (
            study(policy, env, delay, backend=backend, block_size=20, **agreement.WATCHED).data
            for backend in ("native", "jax")
        )
    assert (native["backend"].item(), plain["backend"].item()) == ("native", "jax")
    assert native["regret"].dtype == (np.float64 if float64 else np.float32)
    assert_agree(native, plain)


def test_no_component_is_left_out():
    listings = (
        (envs, ENVS | NONLINEAR_ENVS | SIGNAL_ENVS | SLATE_ENVS),
        (delays, DELAYS | SIGNAL_DELAYS),
        (oracles, every_oracle()),
    )
    for family, listed in listings:
        assert set(listed) == {name for name in family.__all__ if name[0].isupper()}


@pytest.mark.thorough
@pytest.mark.parametrize(("policy", "delay"), list(zip(ON_COVARIATES, itertools.cycle(DELAYS))))
@pytest.mark.thorough
def test_policies_and_delays_in_float64_on_masked_covariates(policy, delay):
    policy = policies.Naive(ON_COVARIATES[policy])  # some of these laws would mislead it
    assert_back_ends_agree(policy, MASKED_COVARIATES, DELAYS[delay], float64=True)


def test_float64_on_masked_covariates():
    assert_back_ends_agree(ON_COVARIATES["Hedge"], MASKED_COVARIATES, DELAYS["FIFO"], float64=True)


@pytest.mark.parametrize("float64", [False, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.parametrize(("policy", "env"), list(zip(SIGNAL_POLICIES, SIGNAL_ENVS, strict=True)))
def test_signals(policy, env, float64):
    sleeping = envs.Sleeping(SIGNAL_ENVS[env], probability=0.95)
    assert_back_ends_agree(SIGNAL_POLICIES[policy], sleeping, SIGNAL_DELAYS["Staged"], float64)


@pytest.mark.thorough
@pytest.mark.parametrize(("float64", "staged"), [(False, True), (True, False)])
@pytest.mark.parametrize(("policy", "env"), list(zip(SLATE_POLICIES, SLATE_ENVS, strict=True)))
@pytest.mark.thorough
def test_slates(policy, env, float64, staged):
    law = SIGNAL_DELAYS["Staged"] if staged else DELAYS["Geometric"]
    assert_back_ends_agree(SLATE_POLICIES[policy], SLATE_ENVS[env], law, float64)


@pytest.mark.parametrize("env", ENVS)
@pytest.mark.thorough
def test_environments_in_float64(env):
    assert_back_ends_agree(policies.Uniform(), ENVS[env], delays.Constant(1), float64=True)


@pytest.mark.parametrize("env", NONLINEAR_ENVS)
@pytest.mark.thorough
def test_nonlinear_environments(env):
    cell = policies.Uniform(), NONLINEAR_ENVS[env], delays.Constant(1)
    assert_back_ends_agree(*cell, float64=False)


FIRST_ENVS = [name for name in reversed(ENVS) if name != "Gaussian"]


@pytest.mark.parametrize(("delay", "env"), list(zip(DELAYS, itertools.cycle(FIRST_ENVS))))
def test_environments_and_delays_draw_in_float32_as_first_released(env, delay):
    cell = policies.Uniform(), ENVS[env], DELAYS[delay]
    if delay == "ByContext":
        assert_back_ends_agree(*cell, float64=False)
    else:
        assert_draws_as_released(f"{env}, {delay}", study(*cell).data)


@pytest.mark.parametrize("name", ["Gradient", "MLP"])
@pytest.mark.thorough
def test_oracles_that_take_gradients_in_float32(name):
    policy = policies.DAFA(every_oracle()[name], gamma=20)
    assert_back_ends_agree(policy, ENVS["LinearBernoulli"], DELAYS["Geometric"], float64=False)


@pytest.mark.parametrize("name", ["DUCB", "EXP4DALE"])
@pytest.mark.thorough
def test_one_seed_at_a_time_as_for_large_states(name, monkeypatch):
    monkeypatch.setattr(placement, "is_large", lambda summary: True)
    assert_back_ends_agree(POLICIES[name], ENVS["LinearBernoulli"], DELAYS["FIFO"], float64=False)


def test_check_policy_catches_a_wrong_compiler(monkeypatch, nothing_compiled):
    class Leaning(policies.Uniform):
        def select(self, state, key, context, clock):
            return state, jb.choose_random(key, jnp.ceil(jnp.arange(4) + clock.round / 7), context)

    monkeypatch.setitem(RULES, "ceil", RULES["floor"])
    with pytest.raises(AssertionError, match="play the same on the native and jax back ends"):
        check_policy(Leaning(), ENVS["Bernoulli"])


class Quiet(policies.Uniform):
    """It reports no scores, so only its state can tell."""

    def init(self, key, spec):
        return jnp.ones(())

    def observe(self, state, decision, reward, clock):
        return jnp.sqrt(state + reward)


@pytest.mark.parametrize("policy", [policies.UCB1(), Quiet()], ids=["scores", "state"])
@pytest.mark.usefixtures("nothing_compiled")
@pytest.mark.thorough
def test_check_policy_catches_a_square_root_that_is_slightly_wrong(policy, monkeypatch):
    def wrong(build, x):
        factor = build.constant(1.009 if x.dtype == np.float32 else 1, x.dtype)
        return build.map("mul", build.map("sqrt", x), factor)

    monkeypatch.setitem(RULES, "sqrt", wrong)
    with pytest.raises(AssertionError, match="play the same on the native and jax back ends"):
        check_policy(policy, ENVS["Bernoulli"])


@pytest.mark.thorough
def test_check_policy_allows_for_the_rounding_of_an_ill_conditioned_policy():
    class Fragile(policies.Uniform):
        def select(self, state, key, context, clock):
            gram = context.features @ context.features.T + 1e-5 * jnp.eye(4)
            return state, jb.choose_best(key, jnp.diag(jnp.linalg.inv(gram)), context)

    check_policy(Fragile(), ENVS["LinearBernoulli"])


@pytest.mark.parametrize("name", ["DUCB", "Thompson"])
def test_native_numbers_do_not_depend_on_the_block_size(name):
    def run(block_size):
        sizes = {"seeds": range(3, 40), "block_size": block_size, "backend": "native"}
        return study(POLICIES[name], ENVS["LinearBernoulli"], **sizes | agreement.WATCHED)

    with jax.default_device(jax.devices("cpu")[0]):
        for block_size in (1, 7, 100):
            assert_same(run(block_size), run(16))
