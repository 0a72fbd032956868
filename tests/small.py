"""One small study that many tests share, so that it is compiled once."""

import contextlib
from unittest import mock

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._backends.native.backend import Native
from jaxbandit._study import agreement

ENV = envs.GLM(dim=3, arms=4)
DELAY = delays.Geometric(5)
STUDY_FILE = """
horizon = 50
seeds = 20
block_size = 8

[[policy]]
kind = "LinUCB"
sweep = { alpha = [0.1, 1.0] }

[[env]]
kind = "GLM"
dim = 3
arms = 4

[[delay]]
kind = "Geometric"
mean = 5
"""


def slow(*values):
    """Cases of a parameter that only `make test-slow` runs."""
    return [pytest.param(value, marks=pytest.mark.thorough) for value in values]


PRECISIONS = [np.float32, *slow(np.float64)]


def study(policy=None, env=ENV, delay=DELAY, **options):
    policy = [policies.LinUCB(alpha=0.1), policies.LinUCB()] if policy is None else policy
    defaults = {"horizon": 50, "seeds": 20, "block_size": 8, "progress": False}
    return jb.simulate(policy, env, delay, **defaults | options)


def assert_same(first, second):
    assert set(first.data.data_vars) == set(second.data.data_vars)
    for name in (*first.data.data_vars, *first.data.dims):
        np.testing.assert_array_equal(first.data[name], second.data[name], name)


def assert_agree(first, second):
    """Two watched studies differ only by rounding, which depends on the processor."""
    float64 = first["regret"].dtype == np.float64
    parted, unexplained = agreement.compare(first, second, 1e-9 if float64 else 1e-4)
    assert unexplained == 0
    assert parted <= (0 if float64 else 0.05)  # a gap can fall on the very edge of a tie


@contextlib.contextmanager
def counting_compiles():
    """One entry for each stage that either back end compiles."""
    compiles, emit = [], Native.emit

    def natively(backend, stages):
        compiles.extend(["native"] * len(stages))
        return emit(backend, stages)

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            compiles.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        with mock.patch.object(Native, "emit", natively):
            yield compiles
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
