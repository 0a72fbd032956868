"""Programs that differ never share compiled code or stored blocks."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._backends.digest import digest

from ..small import DELAY, ENV, slow, study

BACKENDS = pytest.mark.parametrize("backend", slow("native", "jax"))
COINS = envs.Bernoulli([0.0, 0.5, 1.0])


def final(result):
    return result.data["regret"].isel(t=-1).squeeze().values


def rolled(policy, env=ENV):
    return float(jb.rollout(policy, env, DELAY, jax.random.key(0), horizon=50).regret[-1])


class Conjugate(jb.Policy):
    steps: int

    def init(self, key, spec):
        return jnp.eye(3), jnp.zeros(3)

    def select(self, state, key, context, clock):
        theta = jax.scipy.sparse.linalg.cg(*state, maxiter=self.steps)[0]
        choice = jb.choose_best(key, context.features @ theta, context)
        return state, choice._replace(memo=context.features[choice.action])

    def observe(self, state, decision, reward, clock):
        return state[0] + jnp.outer(decision.memo, decision.memo), state[1] + reward * decision.memo


@BACKENDS
def test_programs_inside_a_tuple_count(backend):
    sweep = [Conjugate(1), Conjugate(20)]
    expected = list(map(rolled, sweep))
    assert expected[0] != pytest.approx(expected[1], rel=0.01)
    np.testing.assert_allclose(final(study(sweep, seeds=1, backend=backend)), expected, rtol=1e-4)


def test_a_digest_looks_at_programs_inside_a_tuple():
    def solving(steps):
        solve = functools.partial(jax.scipy.sparse.linalg.cg, np.eye(3), maxiter=steps)
        return digest(jax.make_jaxpr(solve)(np.ones(3, np.float32)))

    assert solving(1) == solving(1) != solving(20)


ADVISED = [0]


class Advisers(NamedTuple):
    def __call__(self, context):
        return jnp.array([ADVISED[0]])


@pytest.mark.filterwarnings("ignore:.*holds other blocks")
@pytest.mark.parametrize("stored", [True, *slow(False)])
def test_a_callable_tuple_that_reads_a_global_is_traced_again(stored, tmp_path):
    for ADVISED[0], regret in ((0, 50), (1, 25)):
        result = study(policies.EXP4(Advisers()), COINS, seeds=1, out=tmp_path if stored else None)
        assert final(result) == regret


class Gambler(policies.Uniform):
    def select(self, state, key, context, clock):
        return state, jb.Choice(jax.random.uniform(key, (3,)).argmax())


@BACKENDS
def test_a_setting_that_changes_draws_reaches_the_threads_and_the_identity(backend, tmp_path):
    found = []
    for partitionable in (True, False):
        with jax.threefry_partitionable(partitionable):
            result = study(Gambler(), COINS, seeds=1, backend=backend)
            assert final(result) == rolled(Gambler(), COINS)
        found.append(result)
    assert final(found[0]) != final(found[1])
    assert found[0].data["identity"].item() != found[1].data["identity"].item()


def test_callbacks_that_look_alike_are_each_called():
    heard = {"first": [], "second": []}

    def telling(name):
        class Telling(policies.Uniform):
            def observe(self, state, decision, reward, clock):
                jax.debug.callback(heard[name].append, reward)
                return state

        return Telling()

    for name in heard:
        study(telling(name), COINS, delays.Constant(0), seeds=1, block_size=1, backend="jax")
    jax.effects_barrier()
    assert len(heard["first"]) == len(heard["second"]) >= 49


def test_what_a_digest_does_not_understand_is_never_the_same():
    class Opaque:
        def __repr__(self):
            return "always this"

    for unknown in (Opaque(), lambda: 0, {"nested": [Opaque()]}):
        assert digest(unknown) != digest(unknown)
    assert digest({"a": (1, np.ones(2))}) == digest({"a": (1, np.ones(2))})
    assert len({digest(x) for x in (1, 1.0, True, "1", [1], np.ones(1), np.ones(1, int))}) == 7
