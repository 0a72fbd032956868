"""Keeping batched linear algebra out of XLA's thread pool, where it can deadlock on a CPU.

Given many matrices, jaxlib's LAPACK kernels hand them to the pool and wait, often on one of the
pool's own threads. With a block on every core, all its threads end up waiting. Given one matrix,
they do the work themselves.
"""

from collections.abc import Callable

import jax
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, jaxpr_as_fun

from ..._jaxtools.jaxprs import apply_equation, contains, replace_equation, rewrite

_LAPACK = frozenset(
    """cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd
    triangular_solve tridiagonal tridiagonal_solve""".split()  # noqa: SIM905
)


def uses_lapack(jaxpr: Jaxpr) -> bool:
    return any(contains(one, lambda x: x.primitive.name in _LAPACK) for one in jaxpr.eqns)


def one_matrix_at_a_time(function: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
    """Put a loop around every LAPACK call of `function`, however deeply nested."""

    def looped(*arrays: Array) -> list[Array]:
        program = jax.make_jaxpr(function)(*arrays)
        return jaxpr_as_fun(rewrite(program, lambda eqns: list(map(_looped, eqns))))(*arrays)

    return looped


def _looped(equation: JaxprEqn) -> JaxprEqn:
    def each_matrix(*stacks: Array) -> list[Array]:
        if max(stack.ndim for stack in stacks) == 2:
            return apply_equation(equation, *stacks)
        return lax.map(lambda entries: each_matrix(*entries), stacks)

    is_lapack = equation.primitive.name in _LAPACK
    return replace_equation(equation, each_matrix) if is_lapack else equation
