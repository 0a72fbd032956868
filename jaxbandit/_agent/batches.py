"""One step for each row of a stack, without a compile for each length of stack."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import lax

from .._core.checks import is_traced
from .._core.component import Tree
from .._core.overlaps import guarded_jit

Row = TypeVar("Row")
Shared = TypeVar("Shared")

_ROWS_PER_CALL = 128


def for_each_row(
    step: Callable[[Tree, Row, Shared], Tree], carry: Tree, rows: Row, shared: Shared
) -> Tree:
    """Apply `carry = step(carry, row, shared)` to each row, in order.

    Rows on the host are cut and padded there, in NumPy: any JAX operation on them would be compiled
    anew for each length.
    """
    if is_traced(*jax.tree.leaves((carry, rows, shared))):
        return _all_rows(step, carry, rows, shared)
    rows = jax.device_get(rows)
    length = len(jax.tree.leaves(rows)[0])
    for first in range(0, length, _ROWS_PER_CALL):
        padded = np.minimum(np.arange(first, first + _ROWS_PER_CALL), length - 1)
        part = jax.tree.map(lambda stack, padded=padded: stack[padded], rows)
        carry = _first_rows(step, carry, part, shared, min(length - first, _ROWS_PER_CALL))
    return carry


@functools.partial(guarded_jit, static=(0,))
def _all_rows(step: Callable[..., Tree], carry: Tree, rows: Tree, shared: Tree) -> Tree:
    return lax.scan(lambda carry, row: (step(carry, row, shared), None), carry, rows)[0]


@functools.partial(guarded_jit, static=(0,))
def _first_rows(
    step: Callable[[Tree, Row, Shared], Tree], carry: Tree, rows: Row, shared: Shared, count: int
) -> Tree:
    def next_row(number: int, carry: Tree) -> Tree:
        return step(carry, jax.tree.map(lambda stack: stack[number], rows), shared)

    return lax.fori_loop(0, count, next_row, carry)
