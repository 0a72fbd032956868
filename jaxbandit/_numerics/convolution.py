"""y(t) = Σ p(d)·x(t - d) for a rising series x of vectors, without the whole sum in each round.

Once in each block of rounds, the older part of the sum is made for all of that block's rounds. Its
matrix, p(i + j), has a low rank where p is smooth: 1 for a geometric law.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.control_flow import when

_BLOCK = 16
_TOLERANCE = 2e-6  # relative to y, with the rounding of float32


class Filter(NamedTuple):
    """The weights p(0), p(1), ..., for all entries of x or for each, on the leading axis."""

    near: Any  # [entries, block]: the first weights
    basis: Any  # [entries, block, rank]
    smooth: Any  # [entries, rank, lags]: with `basis`, the matrix but for its last columns
    edge: Any  # [entries, block, block]: those columns, where the weights end

    @classmethod
    def of(cls, weights: np.ndarray) -> Self:
        lags = max(weights.shape[1], _BLOCK + 1)
        weights = np.pad(weights, [(0, 0), (0, lags + _BLOCK - 1 - weights.shape[1])])
        matrix = np.lib.stride_tricks.sliding_window_view(weights, lags, axis=1)
        basis, smooth = _factors(matrix[..., :-_BLOCK])
        return cls(weights[:, :_BLOCK], basis, smooth, matrix[..., -_BLOCK:].copy())


def _factors(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    vectors = np.linalg.svd(matrix, full_matrices=False)[0]
    for rank in range(1, _BLOCK // 2):
        basis = vectors[..., :rank]
        smooth = basis.swapaxes(1, 2) @ matrix
        error = abs(basis @ smooth - matrix) + 2e-7 * abs(basis) @ abs(smooth)
        if np.all(error.cumsum(2) <= _TOLERANCE * matrix.cumsum(2)):  # enough, since x rises
            return basis, smooth
    return np.tile(np.eye(_BLOCK), (len(matrix), 1, 1)), matrix.copy()


class Series(NamedTuple):
    ring: Array  # [a power of two, entries]: the latest values of x, indexed by round
    ahead: Array  # [block, entries]: the older part of y, for each round of this block

    @classmethod
    def zeros(cls, lags: int, entries: int) -> Self:
        size = 1 << max(lags - 1, _BLOCK).bit_length()
        return cls(jnp.zeros((size, entries)), jnp.zeros((_BLOCK, entries)))

    def latest(self, t: Array, count: int) -> Array:
        """Return x(t), x(t - 1), ... as `[count, entries]`."""
        return self.ring[(t - jnp.arange(count, dtype=jnp.int32)) & (len(self.ring) - 1)]

    def append(self, t: Array, x: Array, weights: Filter | None) -> "Series":
        """Enter x(t). With `weights`, make ready for `filtered`."""
        ring = lax.dynamic_update_index_in_dim(self.ring, x, t & (len(self.ring) - 1), 0)
        series = self._replace(ring=ring)
        if weights is None:
            return series

        def next_block(_: Array) -> Array:
            lags = weights.smooth.shape[2]
            older = _times(weights.basis, _times(weights.smooth, series.latest(t, lags)))
            return older + _times(weights.edge, series.latest(t - lags, _BLOCK))

        return series._replace(ahead=when(t % _BLOCK == 0, next_block, self.ahead))

    def filtered(self, t: Array, weights: Filter) -> Array:
        """Return y(t), where x(t) is the latest value."""
        near = jnp.where(jnp.arange(_BLOCK) < t % _BLOCK, weights.near, 0)
        return self.ahead[t % _BLOCK] + _times(near[:, None], self.latest(t, _BLOCK))[0]


def _times(matrices: Array, x: Array) -> Array:
    return matrices[0] @ x if len(matrices) == 1 else jnp.einsum("kij,jk->ik", matrices, x)
