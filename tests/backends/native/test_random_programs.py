"""Random programs, on which the native back end must equal JAX bit for bit.

The number in a test's name is its program's seed. `--programs 2000` tries that many new ones of
each kind, and `--first-program` says where they start.
"""

import functools
import random
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._backends.interface import Running, Stage
from jaxbandit._compiler import allocate, fuse
from jaxbandit._study import placement

from .harness import WIDTHS, by_jax, traced
from .programs import SHAPES, Scope, numbers, random_block, sealing, whole

SEEDS = 37  # more than one group, at any width
SAME = functools.partial(np.array_equal, equal_nan=True)


def pytest_generate_tests(metafunc):
    quick, thorough = (6, 150) if "stage" in metafunc.function.__name__ else (0, 20)
    count, first = map(metafunc.config.getoption, ("--programs", "--first-program"))
    seeds = [pytest.param(n, marks=[pytest.mark.thorough] * (n >= quick)) for n in range(thorough)]
    metafunc.parametrize("seed", range(first, first + count) if count else seeds)


@pytest.fixture
def rng(seed, monkeypatch):
    """It also picks the precision, and whether small arrays are treated as large ones are."""
    rng = random.Random(seed)
    monkeypatch.setattr(fuse, "_LARGE", rng.choice([0, fuse._LARGE]))
    if seed % 3 == 0:
        monkeypatch.setattr(fuse, "_LONG_CHAIN", 0)
        monkeypatch.setattr(allocate, "_LONG_ROW", 0)
    with jax.enable_x64(rng.random() < 0.25):
        yield rng
    if seed % 50 == 0:
        jax.clear_caches()


def test_a_stage_that_updates_its_state(rng, seed):
    block, picks = random_block(rng, 2, rng.randint(3, 9)), numbers(rng, len(SHAPES))
    count, dtype = len(SHAPES), jnp.result_type(float) if seed % 2 else np.int32

    def program(*arrays, **sealed):
        """The state is its first arguments, which the results overwrite."""
        state, shared = arrays[:count], arrays[count:-1]
        values = [x for pair in zip(shared, state, strict=True) for x in pair]
        scope = Scope(values, **sealed).after(block)
        results = [scope.like(x, pick) for x, pick in zip(state, picks, strict=True)]
        checksum = sum(whole(x).sum(dtype=np.int32) for x in scope.values[2 * count :][-4:])
        return [results[0] + (checksum % 1024).astype(dtype) * (picks[0] % 2), *results[1:]]

    data = np.random.default_rng(seed)
    scale = 2 if seed % 2 else 50
    state = [data.normal(0, scale, (SEEDS, *shape)).astype(dtype) for shape in SHAPES]
    shared = [np.array(data.normal(0, scale, shape), dtype) for shape in SHAPES]
    span = np.zeros(2, np.int32)
    sealed = traced(lambda *x: program(*x, seal=sealing(x[-1][0])), state, [*shared, span])
    expected, by_xla = by_jax(sealed, state, [*shared, span]), True

    jaxpr, per_seed = (
        traced(program, state, [*shared, span]),
        [True] * count + [False] * (count + 1),
    )
    for width in ("1", rng.choice(["8", "16", "thread"])):
        backend = WIDTHS[width]
        (compiled,) = backend.compile([Stage(jaxpr, per_seed, count, hot=rng.random() < 0.5)])
        fixed = [backend.place(x.copy(), False) for x in shared]
        run = Running(compiled, [backend.place(x, True) for x in state], fixed)
        backend.advance(None, [run], 1, 1, 1)
        found = [*backend.fetch(run.state, SEEDS), *map(backend.machine.get, fixed)]
        if not all(map(SAME, found, [*expected, *shared])):
            # XLA can get x.at[1:].set(x[:-1]) wrong on a CPU, so eager JAX decides.
            with jax.disable_jit():
                expected, by_xla = by_jax(jaxpr, state, [*shared, span]), False
        for ours, theirs in zip(found, [*expected, *shared], strict=True):
            np.testing.assert_array_equal(ours, theirs, f"at width {width}")

    if by_xla and seed % 4 == 0:  # the library's loops have a batching rule of their own
        axes = tuple(0 if own else None for own in per_seed)
        batched = jax.jit(jax.vmap(jax.extend.core.jaxpr_as_fun(sealed), axes))
        jax.tree.map(np.testing.assert_array_equal, list(batched(*state, *shared, span)), expected)


class Random(jb.Policy):
    deciding: Callable
    learning: Callable

    def init(self, key, spec):
        return [jnp.zeros(shape) for shape in SHAPES]

    def select(self, state, key, context, clock):
        state, action, memo = self.deciding(state, context.features)
        return state, jb.Choice(action, memo=memo)

    def observe(self, state, decision, reward, clock):
        return self.learning(state, decision.memo, reward)


def test_a_policy_under_delays(rng, monkeypatch):
    """Against a plain loop, which is given the features, rewards and delays of the same run."""
    blocks = [random_block(rng, 2, rng.randint(2, 5)) for _ in range(2)]
    picks = [numbers(rng, len(SHAPES)) for _ in range(3)]

    def next_state(scope, picks):
        new = (scope.shaped(shape, pick) for shape, pick in zip(SHAPES, picks, strict=True))
        return [jnp.clip(jnp.nan_to_num(x), -9, 9) for x in new]

    def deciding(state, features, **sealed):
        scope = Scope([*state, features, features[0], features[:, 0]], **sealed).after(blocks[0])
        memo = next_state(scope, picks[2])[1:5]
        return next_state(scope, picks[0]), memo[0].argmax(), memo

    def learning(state, memo, reward, **sealed):
        return next_state(Scope([*memo, reward, *state], **sealed).after(blocks[1]), picks[1])

    def flat(state):
        return jnp.concatenate([x.ravel() for x in state])

    decide = jax.jit(lambda zero, *x: deciding(*x, seal=sealing(zero)))
    learn = jax.jit(lambda zero, *x: learning(*x, seal=sealing(zero)))
    record = {
        "features": lambda s: s.context.features.ravel(),
        "earned": lambda s: s.reward,
        "state": lambda s: flat(s.policy_state),
    }

    def compare(run):
        state, waiting = [jnp.zeros(shape) for shape in SHAPES], []
        for t, (features, reward, delay, played, found) in enumerate(zip(*run, strict=True)):
            state, action, memo = decide(jnp.int32(0), state, jnp.reshape(features, (5, 19)))
            np.testing.assert_array_equal(found, np.concatenate(list(map(np.ravel, state))))
            assert played == action
            waiting.append((t + delay, memo, jnp.asarray(reward)))
            for arrival in (one[1:] for one in waiting if one[0] == t):
                state = learn(jnp.int32(0), state, *arrival)

    cell = Random(deciding, learning), jb.envs.GLM(dim=19, arms=5), jb.delays.Geometric(2)
    for serial in (True, False):
        monkeypatch.setattr(placement, "is_large", lambda summary, serial=serial: serial)
        options = {"horizon": 12, "seeds": 9, "backend": "native", "progress": False}
        data = jb.simulate(*cell, trace=True, record=record, **options).data.squeeze()
        names = "features", "earned", "reward_delay", "action", "state"
        for run in zip(*(data[name].values for name in names), strict=True):
            try:
                compare(run)
            except AssertionError:  # XLA may have rounded in its own way, so eager JAX decides
                with jax.disable_jit():
                    compare(run)
