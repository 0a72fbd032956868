"""Studies at the limits of memory and of time."""

import _thread
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._backends.native.backend import Native
from jaxbandit._engine.metrics import Metrics
from jaxbandit._study import sizing
from jaxbandit._study.grid import Grid
from jaxbandit._study.plan import make_plan

from ..small import study


def planned(horizon):
    cell = policies.GLMUCB("logistic"), envs.GLM("logistic", dim=20), delays.Constant(1)
    arguments = range(1), 1, Metrics.of(None, None, False), 1, "auto", None, {}
    return make_plan(Grid(*cell, horizon), *arguments)[0].cells[0]


def test_a_block_is_held_to_the_memory_of_its_whole_group(monkeypatch):
    assert planned(6_000_000).placement.serial  # so it takes only its own memory
    room = sizing.room(jax.devices()[0], "auto")._replace(limit=3 * planned(100_000).memory)
    monkeypatch.setattr(sizing, "room", lambda *_: room)
    with pytest.raises(ValueError, match="which the native back end fills up to"):
        planned(100_000)


def test_vectors_at_the_end_of_a_run_count_towards_the_result():
    record = {"long": jb.Final(lambda end: jnp.zeros(10**6))}
    with pytest.raises(ValueError, match="1,000,000 at the end of a run"):
        study(policies.Uniform(), seeds=10**6, checkpoints=1, record=record)


class Patient(policies.Anonymous):
    follow_up: float = np.inf

    def init(self, key, spec):
        return 0.0

    def select(self, state, key, context, clock):
        return state, jb.Choice(0)

    def observe_total(self, state, total, clock):
        return state + total


def test_a_follow_up_of_ages_is_refused_for_a_policy_that_hears_of_every_round():
    with pytest.raises(jb.SimulationError, match=r"follow-up, which would last over 4,194,304"):
        study(Patient(), delay=delays.Pareto(shape=0.5, scale=10), horizon=1000)


class Endless(policies.Uniform):
    """A reward takes it for ever."""

    def init(self, key, spec):
        return jnp.ones(())

    def observe(self, state, decision, reward, clock):
        def train(x):
            return jax.lax.fori_loop(0, 100, lambda _, y: jnp.cos(y), x)

        return jax.lax.while_loop(lambda x: x < 2, train, state)


def test_ctrl_c_stops_native_code_in_the_middle_of_a_round(monkeypatch):
    advance = Native.advance

    def interrupting(*arguments):
        threading.Timer(0.2, _thread.interrupt_main).start()
        advance(*arguments)

    monkeypatch.setattr(Native, "advance", interrupting)
    with pytest.raises(KeyboardInterrupt):
        study(Endless(), delay=delays.Constant(0), seeds=1)
    for thread in threading.enumerate():
        if thread.name.startswith("jaxbandit"):
            thread.join(timeout=30)
            assert not thread.is_alive()
