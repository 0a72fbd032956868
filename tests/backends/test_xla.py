"""What the jax back end adds to plain `jax.vmap`."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._backends.interface import Stage
from jaxbandit._backends.tracing import trace
from jaxbandit._backends.xla import backend as xla
from jaxbandit._core.control_flow import repeat_while, when

from ..components import POLICIES
from .stages import hot_stages

CPU = jax.devices("cpu")[0]

LINEAR_ALGEBRA = {
    "factors": lambda v: (jnp.linalg.cholesky(v), jnp.linalg.qr(v)[1], jnp.linalg.slogdet(v)[1]),
    "spectra": lambda v: (jnp.linalg.eigvalsh(v), jnp.linalg.pinv(v)),
    "solves": lambda v: (jnp.linalg.solve(v, v[0]), jnp.linalg.inv(jnp.stack([v, 2 * v]))),
    "nested": lambda v: lax.scan(
        lambda w, _: (lax.cond(w[0, 0] > 1, jax.checkpoint(jnp.linalg.inv), jnp.abs, w), None),
        v,
        length=2,
    )[:1],
}


@pytest.mark.parametrize("name", LINEAR_ALGEBRA)
def test_lapack_gets_one_matrix_at_a_time(name):
    x = np.random.default_rng(0).normal(size=(4, 3, 3)).astype(np.float32)
    matrices = x @ x.mT + np.eye(3, dtype=np.float32)
    expected = jax.jit(jax.vmap(LINEAR_ALGEBRA[name]))(matrices)
    stage = Stage(trace(LINEAR_ALGEBRA[name], matrices[0]).program, [True])
    function, shapes = xla._jitted(stage, CPU, 4)
    lowered = function.lower(*shapes)
    operands = re.findall(r"custom_call @lapack.* : \(tensor<(\w+)>", lowered.as_text())
    assert set(operands) == {"3x3xf32"}
    for found, wanted in zip(lowered.compile()(matrices), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=2e-5)


def test_the_loops_that_batch_cheaply_mean_what_plain_loops_mean():
    def doubling(trips, x):
        def step(carry):
            return carry[0] + 1, carry[1].at[carry[0]].multiply(2)

        doubled = repeat_while(lambda carry: carry[0] < trips, step, (0, x))[1]
        return when(trips == 1, jnp.negative, doubled)

    found = jax.vmap(doubling, (0, None))(jnp.array([2, 0, 1]), jnp.array([1.0, 2, 3]))
    assert found.tolist() == [[2, 4, 3], [1, 2, 3], [-2, -2, -3]]


@pytest.mark.parametrize("name", ["LinUCB", "DUCB", "EXP4DALE", "SupLinUCB", "Thompson", "DAFA"])
@pytest.mark.thorough
def test_lowers_for_cuda_at_full_precision(name, monkeypatch):
    monkeypatch.setattr(xla, "uses_lapack", lambda jaxpr: False)  # as on a GPU
    for stage in hot_stages(POLICIES[name]):
        function, shapes = xla._jitted(stage, CPU, 8)
        shapes = [jax.ShapeDtypeStruct(one.shape, one.dtype) for one in shapes]
        text = jax.export.export(function, platforms=["cuda"])(*shapes).mlir_module()
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    assert products


def test_it_runs_without_the_experimental_compiler_options(monkeypatch):
    monkeypatch.setattr(xla, "_CPU_OPTIONS", {"xla_cpu_option_of_the_future": True})
    assert xla.compiler_options.__wrapped__("cpu", repeated=True) == {}


def test_this_jax_knows_the_options_for_cuda_graphs():
    assert xla.compiler_options("gpu", repeated=True) == xla._GPU_OPTIONS


def test_a_rollout_is_a_scan_over_rounds():
    def run(key):
        return jb.rollout(policies.UCB1(), envs.Bernoulli([0.2, 0.5]), law, key, horizon=37).regret

    law = delays.Geometric(3)
    assert re.search(r"scan\[[^\0]*length=37", str(jax.make_jaxpr(run)(jax.random.key(0))))
