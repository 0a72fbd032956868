"""Factorisations and solves for small dense matrices, a row or column at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .arrays import count_to, pick, put


def _for_each_matrix(function: Callable[..., Any], *stacks: Array) -> Any:
    for _ in range(stacks[0].ndim - 2):
        function = jax.vmap(function)
    return function(*stacks)


def _cholesky(a: Array) -> Array:
    rows = jnp.arange(len(a), dtype=np.int32)

    def column(j: Array, lower: Array) -> Array:
        rest = pick(a, j, 1) - lower @ pick(lower, j)
        return put(lower, j, jnp.where(rows >= j, rest / jnp.sqrt(pick(rest, j)), 0), 1)

    lower = count_to(len(a), column, jnp.zeros_like(a))
    positive = jnp.all(jnp.where(rows[:, None] == rows, lower > 0, True))
    return jnp.where(positive | (rows[:, None] < rows), jnp.tril(lower), np.nan)


def triangular_solve(
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Array:
    def solve(a: Array, b: Array) -> Array:
        # X·A = B is Aᵀ·Xᵀ = Bᵀ.
        transposed = transpose_a == left_side
        a, b, size = a.T if transposed else a, b if left_side else b.T, len(a)
        forward, rows = lower != transposed, jnp.arange(size, dtype=np.int32)

        def substitute(trip: Array, x: Array) -> Array:
            i = trip if forward else size - 1 - trip
            row = pick(a, i)
            rest = pick(b, i) - jnp.where(rows < i if forward else rows > i, row, 0) @ x
            return put(x, i, rest if unit_diagonal else rest / pick(row, i))

        x = count_to(size, substitute, jnp.zeros_like(b))
        return x if left_side else x.T

    return _for_each_matrix(solve, a, b)


def swapped(x: Array, i: Array, j: Array) -> Array:
    return put(put(x, j, pick(x, i)), i, pick(x, j))


def _lu(a: Array) -> tuple[Array, Array, Array]:
    """Factorise with partial pivoting. As in LAPACK, a zero pivot leaves its column as it is."""
    rows, columns = (jnp.arange(size, dtype=np.int32) for size in a.shape)

    def eliminate(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, pivots, order = carry
        best = jnp.argmax(jnp.where(rows >= k, abs(pick(a, k, 1)), -1)).astype(np.int32)
        a = swapped(a, k, best)
        row, column = pick(a, k), pick(a, k, 1)
        factors = (column / jnp.where(pick(row, k) == 0, 1, pick(row, k)))[:, None]
        below = jnp.where(columns > k, a - factors * row, jnp.where(columns == k, factors, a))
        return (
            jnp.where(rows[:, None] > k, below, a),
            put(pivots, k, best),
            swapped(order, k, best),
        )

    return count_to(min(a.shape), eliminate, (a, jnp.zeros(min(a.shape), np.int32), rows))


REWRITES: dict[str, Callable[..., Any]] = {
    "cholesky": lambda a: _for_each_matrix(_cholesky, a),
    "lu": lambda a: _for_each_matrix(_lu, a),
    "triangular_solve": triangular_solve,
}
