"""Factorisations as calls to the routines that JAX calls on a CPU, so that signs are JAX's too."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Primitive

from ..._jaxtools.series import bits
from ..ir import Region, Routine, UnsupportedError
from . import linalg
from .arrays import count_to, pick

_BLOCK = 64  # workspace for each row or column; LAPACK's blocks are no larger
_WORTH_A_CALL = 24  # rows; smaller matrices are faster in `linalg`, with seeds side by side

_call = Primitive("lapack_call")
_call.def_abstract_eval(lambda x, *, routine, size: x.update(shape=(size,)))


class _Out(NamedTuple):
    """An array that a routine fills in."""

    shape: tuple[int, ...]
    integers: bool = False


_INFO = _Out((), integers=True)


def _run(name: str, *arguments: Array | _Out | int | str) -> list[Array]:
    """Call a routine, and return its array arguments as it leaves them. Matrices go by column."""
    given = {at: x for at, x in enumerate(arguments) if isinstance(x, Array)}
    arrays = given | {at: x for at, x in enumerate(arguments) if isinstance(x, _Out)}
    regions, size = {}, 0
    for at, x in arrays.items():
        regions[at], size = Region(size), size + max(math.prod(x.shape), 1)
    dtype = next(iter(given.values())).dtype
    listed: Any = (regions.get(at, x) for at, x in enumerate(arguments))
    routine = Routine("sd"[dtype == np.float64] + name, tuple(listed))
    # With one more element, since a single number would not be an array in memory.
    packed = jnp.concatenate([*(x.T.ravel() for x in given.values()), jnp.zeros(1, dtype)])
    memory = _call.bind(packed, routine=routine, size=size + 1)

    def result(at: int) -> Array:
        shape, start = arrays[at].shape, regions[at].start
        numbers = memory[start : start + math.prod(shape)]
        if getattr(arrays[at], "integers", False):
            numbers = _as_integers(numbers)
        return numbers.reshape(shape[::-1]).T

    return list(map(result, sorted(arrays)))


def _as_integers(numbers: Array) -> Array:
    """Read as many 32-bit integers as there are numbers, from the start of the same memory."""
    words = bits(numbers)
    if words.dtype == np.int64:
        words = jnp.stack([words, words >> 32], axis=1).ravel()[: len(words)]
    return words.astype(np.int32)


def _for_each_matrix(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def batched(*stacks: Array, **parameters: Any) -> Any:
        if not stacks[0].size:
            raise UnsupportedError("an empty matrix")
        if stacks[0].ndim == 2:
            return function(*stacks, **parameters)
        return lax.map(lambda entries: batched(*entries, **parameters), stacks)

    return batched


def _unless_failed(sound: Array, results: Sequence[Array]) -> list[Array]:
    return [jnp.where(sound, x, np.nan) for x in results]


def _zero_unless_finite(a: Array) -> tuple[Array, Array]:
    """Replace a matrix that is not finite with zeros, since an iteration may never end on it."""
    finite = jnp.isfinite(a).all()
    return jnp.where(finite, a, 0), finite


@_for_each_matrix
def eigh(a: Array, *, lower: bool, sort_eigenvalues: bool) -> list[Array]:
    n, (a, finite) = len(a), _zero_unless_finite(jnp.tril(a) if lower else jnp.triu(a))
    work, indices = 1 + 6 * n + 2 * n * n, 3 + 5 * n
    spaces = _Out((work,)), work, _Out((indices,)), indices
    vectors, values, *_, info = _run("syevd", "V", "UL"[lower], n, a, n, _Out((n,)), *spaces, _INFO)
    return _unless_failed(finite & (info == 0), [vectors, values])


@_for_each_matrix
def svd(a: Array, *, full_matrices: bool, compute_uv: bool, algorithm: Any = None) -> list[Array]:
    from scipy.linalg import get_lapack_funcs

    routines = {"DEFAULT": "gesdd", "DIVIDE_AND_CONQUER": "gesdd", "QR": "gesvd"}
    name = routines.get(getattr(algorithm, "name", "DEFAULT"))
    if name is None:
        raise UnsupportedError(f"algorithm={algorithm}")
    (m, n), k, (a, finite) = a.shape, min(a.shape), _zero_unless_finite(a)
    job = "N" if not compute_uv else "A" if full_matrices else "S"
    u, vt = {"N": ((1, 1), (1, 1)), "A": ((m, m), (n, n)), "S": ((m, k), (k, n))}[job]
    # LAPACK picks its method by the room that it is given, so it is asked as jaxlib asks it.
    ask = get_lapack_funcs(f"{name}_lwork", dtype=a.dtype)
    work = math.ceil(ask(m, n, compute_uv=compute_uv, full_matrices=full_matrices)[0] * (1 + 1e-6))
    jobs, indices = ((job,), (_Out((8 * k,)),)) if name == "gesdd" else ((job, job), ())
    factors = _Out((k,)), _Out(u), u[0], _Out(vt), vt[0]
    _, *results, info = _run(
        name, *jobs, m, n, a, m, *factors, _Out((work,)), work, *indices, _INFO
    )
    return _unless_failed(finite & (info == 0), results[: 3 if compute_uv else 1])


@_for_each_matrix
def geqrf(a: Array) -> list[Array]:
    (m, n), work = a.shape, _BLOCK * a.shape[1]
    return _run("geqrf", m, n, a, m, _Out((min(m, n),)), _Out((work,)), work, _INFO)[:2]


@_for_each_matrix
def householder_product(a: Array, taus: Array) -> Array:
    (m, n), work = a.shape, _BLOCK * a.shape[1]
    if not taus.size:
        return jnp.eye(m, n, dtype=a.dtype)
    return _run("orgqr", m, n, len(taus), a, m, taus, _Out((work,)), work, _INFO)[0]


@_for_each_matrix
def qr(a: Array, *, pivoting: bool, full_matrices: bool, use_magma: Any = None) -> list[Array]:
    (m, n), order = a.shape, []
    if pivoting:
        work, free = 2 * n + _BLOCK * (n + 1), jnp.zeros(n, a.dtype)
        spaces = _Out((min(m, n),)), _Out((work,)), work
        r, pivots, taus, *_ = _run("geqp3", m, n, a, m, free, *spaces, _INFO)
        order = [_as_integers(pivots) - 1]
    else:
        r, taus = geqrf(a)
    k = m if full_matrices else min(m, n)
    q = householder_product(jnp.pad(r[:, :k], ((0, 0), (0, max(k - n, 0)))), taus)
    return [q, jnp.triu(r[:k]), *order]


@_for_each_matrix
def cholesky(a: Array) -> Array:
    n = len(a)
    upper, info = _run("potrf", "U", n, a.T, n, _INFO)
    return jnp.tril(jnp.where(info == 0, upper.T, np.nan))


@_for_each_matrix
def lu(a: Array) -> tuple[Array, Array, Array]:
    m, n = a.shape
    factors, pivots, _ = _run("getrf", m, n, a, m, _Out((min(m, n),), integers=True), _INFO)

    def swap(k: Array, order: Array) -> Array:
        return linalg.swapped(order, k, pick(pivots, k) - 1)

    return factors, pivots - 1, count_to(len(pivots), swap, jnp.arange(m, dtype=np.int32))


@_for_each_matrix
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
    """Solve the transposed problem, whose matrices lie by column already."""
    options = "LR"[left_side], "LU"[lower], "NT"[transpose_a], "NU"[unit_diagonal]
    (n, m), one = b.shape, jnp.ones((), a.dtype)
    return _run("trsm", *options, m, n, one, a.T, len(a), b.T, m)[-1].T


def rewrite_for(equation: JaxprEqn) -> Callable[..., Any] | None:
    """Find the LAPACK rewrite for an equation; None if there is none, or the matrix is small."""
    name = equation.primitive.name
    if name in REWRITES and name in linalg.REWRITES:
        first: Any = equation.invars[0].aval
        return REWRITES[name] if min(first.shape[-2:]) >= _WORTH_A_CALL else None
    return REWRITES.get(name)


_FUNCTIONS = cholesky, eigh, geqrf, householder_product, lu, qr, svd, triangular_solve
REWRITES: dict[str, Callable[..., Any]] = {function.__name__: function for function in _FUNCTIONS}
