"""Writes of an array's own elements, which XLA can get wrong on a CPU."""

import functools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxbandit as jb
from jaxbandit._core.overlaps import guard_programs, guarded_jit

X = np.random.default_rng(0).integers(1, 9, (3, 19)).astype(np.float32)
WRITES = {
    "set": lambda x: x.at[1:].set(x[:-1] + 1),
    "add": lambda x: x.at[1:].add(x[:-1]),
    "subtract": lambda x: x.at[1:].subtract(x[:-1]),
    "multiply": lambda x: x.at[1:].multiply(x[:-1]),
    "min": lambda x: x.at[1:].min(x[:-1]),
    "max": lambda x: x.at[1:].max(x[:-1]),
    "reversed": lambda x: x.at[:-1].set(x[:0:-1]),
    "rolled": lambda x: x.at[2:].set(jnp.roll(x, 1)[2:]),
    "twice computed": lambda x: lax.dynamic_update_slice(2 * x, (2 * x)[:-1], (1,)),
}
FORMS = {
    "gains an axis": lambda write, x: write(x)[None],
    "in a loop": lambda write, x: lax.scan(lambda row, _: (write(row),) * 2, x, length=3)[1],
}


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_reads_the_old_elements(name, dtype):
    row = jnp.array(X[0], dtype)
    for form in FORMS.values():
        program = functools.partial(form, WRITES[name])
        with jax.disable_jit():
            expected = program(row)
        found = guarded_jit(program)(row)
        np.testing.assert_array_equal(found, expected)


def test_a_write_of_a_row_stays_in_place():
    program = jax.make_jaxpr(lambda x, i: x.at[i].set(x[i] + x[i + 1]).at[i].add(x[0]))(X, 1)
    assert guard_programs(program) is program


class Sliding(jb.policies.Uniform):
    def init(self, key, spec):
        return jnp.array(X[0]), jnp.array(X[:1])

    def observe(self, state, decision, reward, clock):
        return state[1][0], WRITES["set"](state[0])[None]

    def learn(self, state, context, action, reward, propensity):
        return self.observe(state, None, reward, None)

    def predict(self, state, context, clock):
        return WRITES["set"](state[0])[None][:, 2:4].ravel()


def test_every_way_of_running_a_policy_is_guarded():
    cell = Sliding(), jb.envs.Bernoulli([0, 1]), jb.delays.Constant(0)
    record, key = {"x": jb.Final(lambda end: end.policy_state[1][0])}, jax.random.key(0)

    def rollout(key):
        return jb.rollout(*cell, key, horizon=3, record=record).extras["x"]

    study = jb.simulate(*cell, horizon=3, seeds=1, record=record, backend="jax", progress=False)
    context = jb.Context(arms=2)
    agent = jb.init(cell[0], key, context, horizon=3)
    np.testing.assert_array_equal(agent.predict(context), X[0, 1:3] + 1)
    waiting, stack = lax.scan(lambda one, _: jb.select(one, key, context), agent, length=3)
    in_rows = [
        call(*arguments).state[1]
        for step, arguments in [
            (jb.learn, (agent, context, np.zeros(3, int), np.ones(3))),
            (jb.observe, (waiting, stack, np.ones(3))),
        ]
        for call in (step, jax.jit(step))
    ]
    for _ in range(3):
        agent = jb.observe(*jb.select(agent, key, context), 1.0)
    slid_twice = [X[0, 0], X[0, 0] + 1, *(X[0, :-2] + 2)]
    runs = rollout(key), jax.vmap(rollout)(key[None]), study.data["x"]
    for found in (*runs, agent.state[1], *in_rows):
        np.testing.assert_array_equal(np.ravel(found), slid_twice)


def test_the_step_calls_have_no_other_way_to_compile():
    package = Path(jb.__file__).parent
    for path in (*package.glob("_agent/*.py"), *package.glob("_logs/*.py"), package / "testing.py"):
        assert not re.search(r"(?<!`)jax\.jit\b", path.read_text("utf-8")), path
