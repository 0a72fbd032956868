"""Factorisations that a kernel hands to LAPACK, held to JAX's own numbers and signs."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
import threadpoolctl
from jax import lax

from jaxbandit._compiler import lapack
from jaxbandit._compiler.rewrites.lapack import REWRITES

from ...small import PRECISIONS, study
from .harness import assert_agrees, natively, traced
from .test_cache import COINS, Stubborn
from .test_primitives import primitives_in


def eigen(x):
    one_sided = [
        lax.linalg.eigh(x[:4], lower=side, symmetrize_input=False) for side in (True, False)
    ]
    return jnp.linalg.eigh(x @ x.T + jnp.eye(6) * x[:, 0]), jnp.linalg.eigh(x[:1, :1]), one_sided


def singular(x):
    shapes = [jnp.linalg.svd(a, full) for a in (x, x.T, x[:1]) for full in (True, False)]
    by_qr = lax.linalg.svd(x, algorithm=lax.linalg.SvdAlgorithm.QR)
    return shapes, by_qr, jnp.linalg.svdvals(x.reshape(2, 1, 3, 4)), jnp.linalg.pinv(x)


def orthogonal(x):
    modes = [jnp.linalg.qr(a, mode) for a in (x, x.T) for mode in ("reduced", "complete")]
    reflectors, scales = jnp.linalg.qr(x, "raw")
    pivoted = lax.linalg.qr(x, pivoting=True, full_matrices=False)
    return modes, pivoted, lax.linalg.householder_product(reflectors.T, scales)


def large(x):
    square = jnp.sin(jnp.arange(900.0).reshape(30, 30) ** 2 % 7) / 9 + jnp.eye(30) * (3 + x[0, 0])
    sides = [
        lax.linalg.triangular_solve(
            square, square[:3].T if left else square[:3],
            left_side=left, lower=lower, transpose_a=transposed, unit_diagonal=left == lower,
        )
        for left in (True, False) for lower in (True, False) for transposed in (True, False)
    ]  # fmt: skip
    factors = [jnp.linalg.cholesky(square @ square.T * sign) for sign in (1, -1)]
    return factors, lax.linalg.lu(square[::-1, :25]), jnp.linalg.inv(square[::-1]), sides


def guarded(x):
    """Some seeds of a vector take the branch, and one matrix is the same for all."""
    shared = jnp.linalg.eigvalsh(jnp.arange(16.0).reshape(4, 4))
    return lax.cond(x[0, 0] > 0, lambda: jnp.linalg.svd(x)[2][0] + shared, lambda: x[0])


FUNCTIONS = [eigen, singular, orthogonal, large, guarded]


def matrices(dtype=np.float32):
    return [np.random.default_rng(0).uniform(-1, 1, (11, 6, 4)).astype(dtype)]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_agrees_with_jax(function, dtype):
    tolerance, widths = (1e-4, ["8"]) if dtype == np.float32 else (1e-11, ["1"])
    with jax.enable_x64(dtype == np.float64), jax.default_device(jax.devices("cpu")[0]):
        assert_agrees(function, matrices(dtype), widths=widths, tolerance=tolerance, hot=False)


def test_no_routine_goes_untested():
    programs = [traced(function, matrices()).jaxpr for function in FUNCTIONS]
    assert set(REWRITES) <= {name for program in programs for name in primitives_in(program)}


def test_a_matrix_that_is_not_finite_gives_nan_for_its_own_seed():
    (x,) = matrices()
    x[1, 2, 0], x[4, 0, 0] = np.nan, np.inf
    program = traced(lambda x: (jnp.linalg.svdvals(x), jnp.linalg.eigvalsh(x[:4])), [x])
    for values in natively(program, [x]):
        assert np.flatnonzero(np.isnan(values).any(axis=1)).tolist() == [1, 4]


def test_blas_has_one_thread_until_the_last_kernel_has_finished():
    def threads():
        return {pool["num_threads"] for pool in lapack._pools().select(user_api="blas").info()}

    lapack.address("dsyevd")
    with threadpoolctl.threadpool_limits(2, "blas"):
        with lapack.one_thread():
            with lapack.one_thread():
                pass
            assert threads() == {1}
        assert threads() == {2}


def test_blas_gets_its_threads_back_if_the_first_kernel_to_start_is_not_the_last_to_end():
    def threads():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]

    lapack.address("dsyevd")
    before, kernels = threads(), [contextlib.ExitStack(), contextlib.ExitStack()]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for worker, kernel in zip((first, second), kernels, strict=True):
            worker.submit(kernel.enter_context, lapack.one_thread()).result()
        first.submit(kernels[0].close).result()
        assert min(threads()) == 1
        second.submit(kernels[1].close).result()
    assert threads() == before


def test_a_lapack_with_64_bit_integers_is_not_called(monkeypatch, nothing_compiled):
    built = {"Build Dependencies": {"blas": {"cython blas ilp64": True}}}
    monkeypatch.setattr(scipy, "show_config", lambda mode: built)
    with pytest.warns(UserWarning, match="64-bit integers"):
        result = study(Stubborn(), COINS, backend="auto")
    assert result.data["backend"].item() == "jax"
