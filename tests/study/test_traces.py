"""A study runs the code as it is now, and keeps no more programs than fit."""

import gc
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxbandit as jb
from jaxbandit import _compiler, envs, policies
from jaxbandit._backends import cache
from jaxbandit._core import retracing
from jaxbandit._core.retracing import built_in_version
from jaxbandit._numerics import draws

from ..small import counting_compiles, slow, study

COINS = envs.Bernoulli([0.0, 0.5, 1.0])
ARM = [0]  # stands for a global that a notebook's user edits


def regret(policy, env=COINS, **options):
    return study(policy, env, seeds=1, **options).summary()["mean"].item()


def favourite(*_):
    return jnp.int32(ARM[0])


def favourite_in_a_scan(carry, _):
    return favourite(), None


jitted = jax.jit(favourite)
WAYS = {
    "fori_loop": lambda t: lax.fori_loop(0, t, favourite, t),
    "cond": lambda t: lax.cond(t > 0, favourite, favourite),
    "scan": lambda t: lax.scan(favourite_in_a_scan, t, length=2)[0],
    "jit": jitted,
}


class Follower(policies.Uniform):
    way: str

    def select(self, state, key, context, clock):
        return state, jb.Choice(WAYS[self.way](clock.round))


@pytest.mark.parametrize("way", ["fori_loop", "jit", *slow("cond", "scan")])
def test_a_global_that_a_named_function_reads_is_read_again(way):
    assert [regret(Follower(way)) for ARM[0] in (0, 1)] == [50, 25]


def test_so_is_one_in_an_environment():
    env = envs.Scripted(lambda t, key: (jb.Context(arms=2), jnp.arange(2.0) * jitted(t)))
    none, some = (regret(policies.Uniform(), env) for ARM[0] in (0, 1))
    assert none == 0 < some


def play_favourite(self, state, key, context, clock):
    return state, jb.Choice(jitted(clock.round))


@pytest.mark.filterwarnings("ignore:.*holds other blocks")
def test_a_patch_counts_while_it_lasts_and_no_longer(tmp_path):
    usual = regret(policies.Uniform())
    with mock.patch.object(policies.Uniform, "select", play_favourite):
        assert [regret(policies.Uniform(), out=tmp_path) for ARM[0] in (0, 2)] == [50, 0]
    assert regret(policies.Uniform(), out=tmp_path) == usual > 0


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (policies.DAFA, "select", play_favourite),  # which it inherits
        (policies.Uniform.select, "__code__", play_favourite.__code__),  # as autoreload does
        (draws.uniform, "__kwdefaults__", {"stream": 1}),
        (draws, "_FORK", 0),
        (draws, "len", min),  # which hides a builtin
        (jnp, "sqrt", jnp.ceil),
        (jax.random, "key_data", jnp.asarray),
    ],
)
def test_any_change_to_what_built_in_code_names_ends_its_version(owner, name, value, monkeypatch):
    before = built_in_version()
    assert built_in_version() is before
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, value, raising=False)
        assert len({before, built_in_version(), built_in_version()}) == 3
    assert built_in_version() is built_in_version()


def test_a_users_policy_that_traces_alike_is_not_compiled_again():
    regret(Follower("cond"))
    with counting_compiles() as compiles:
        regret(Follower("cond"))
    assert not compiles


def test_an_array_that_was_edited_in_place_does_not_come_back():
    scores = [np.array([0, 1, 0], np.float32)]

    class Fixed(policies.Uniform):
        def select(self, state, key, context, clock):
            return state, jb.Choice(jnp.argmax(scores[0] * clock.round))

    assert regret(Fixed()) == 25
    scores[0][:] = 1, 0, 0
    assert regret(Fixed()) == 50
    scores[0] = np.array([0, 1, 0], np.float32)
    assert regret(Fixed()) == 25


TABLE = [None]


def look_up(t, _):
    return TABLE[0][t]


@pytest.mark.parametrize(
    ("backend", "body"),
    [("native", jax.jit(look_up)), pytest.param("jax", look_up, marks=pytest.mark.thorough)],
)
def test_programs_are_let_go_with_their_tables(backend, body, monkeypatch):
    def run(number):
        table = TABLE[0] = jnp.asarray(np.full((2**19, 2), number, np.float32))  # of 4 MiB

        def script(t, key):
            return jb.Context(arms=2), lax.fori_loop(0, t, body, table[0])

        regret(policies.Uniform(), envs.Scripted(script), backend=backend)
        return weakref.ref(table)

    monkeypatch.setattr(cache, "MEMORY", cache.Cache(2**25))
    monkeypatch.setattr(retracing, "MAX_TRACED_BYTES", 2**24)
    first, *_ = map(run, range(4))
    gc.collect()
    assert first() is None
    assert 2**23 < cache.MEMORY.bytes <= 2**25


def test_an_entry_is_taken_from_the_cache_only_once():
    kept = cache.Cache()
    first = kept.get("a", list, lambda _: 10_000)
    assert kept.take("a", list) is first
    assert kept.bytes == 0
    assert kept.take("a", list) is not first


def test_a_program_is_lowered_once_for_its_check_and_its_kernel(nothing_compiled):
    with mock.patch.object(_compiler, "lower", wraps=_compiler.lower) as lower:
        regret(policies.Uniform(), envs.Bernoulli([0.25, 0.5]), backend="native")
    programs = [id(call.args[0]) for call in lower.call_args_list]
    assert len(programs) == len(set(programs)) == 5


def test_the_cache_drops_the_least_recently_used_and_what_could_never_fit():
    kept, computed = cache.Cache(25_000), []
    for key in "abacHab":
        size = 30_000 if key == "H" else 10_000
        kept.get(key, lambda key=key: computed.append(key), lambda _, size=size: size)
    assert computed == list("abcHb")
