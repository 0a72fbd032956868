"""The rows of history that an agent has learnt, kept so that it is not then evaluated on them."""

import math
from types import ModuleType
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from .._core.context import Context

# Every agent has this much room, since traced code cannot make more without changing its shapes.
_ROOM = 1024
_GROWTH = 4  # each new shape costs a user's own jitted function a compile
_MIX = np.uint32(0x9E3779B1)


class LearntRows(NamedTuple):
    """A part of an agent's pytree that only `learn` and `Log.train` write, and no step reads.

    Attributes:
        keys: uint32 `[room, 2 or more]`, in the order learnt, and 0 where no row is recorded. The
            first two columns are from `row_keys`, and `Log.train` adds what only a log knows.
        covariate_range: `[2, dim]`, the least and the greatest; None without covariates.
    """

    keys: Any
    covariate_range: Any

    @classmethod
    def empty(cls, covariates: tuple[int, ...] | None) -> Self:
        extent = None if covariates is None else jnp.zeros((2, *covariates), jnp.float32)
        return cls(jnp.zeros((_ROOM, 2), jnp.uint32), extent)

    def add(self, count: Any, keys: Any, covariates: Any, xp: ModuleType) -> Self:
        """Record rows after the first `count`. Traced code drops those that do not fit."""
        kept: Any
        if xp is jnp:
            kept = (
                jnp.asarray(self.keys).at[count + jnp.arange(len(keys)), :2].set(keys, mode="drop")
            )
        else:
            room, width = self.keys.shape
            while room < count + len(keys):
                room *= _GROWTH
            kept = np.zeros((room, max(width, keys.shape[1])), np.uint32)
            kept[: len(self.keys), :width] = self.keys
            kept[count : count + len(keys), : keys.shape[1]] = keys
        if covariates is None:
            return self._replace(keys=kept)
        rows = xp.atleast_2d(xp.asarray(covariates, np.float32))
        rows = xp.vstack([xp.where(count > 0, self.covariate_range, rows[0]), rows])
        extent = xp.stack([rows.min(axis=0), rows.max(axis=0)])
        return type(self)(kept, lax.stop_gradient(extent) if xp is jnp else extent)


def row_keys(context: Context, action: ArrayLike, reward: ArrayLike, xp: ModuleType = np) -> Any:
    """Return `[rows, 2]`: a hash of each row's context, and its outcome, which is never 0.

    The outcome is the action, which may be -1, and whether it paid. NumPy and JAX agree on both.
    """
    outcomes = (2 * xp.ravel(action) + 3 + (xp.ravel(reward) != 0)).astype(np.uint32)
    hashes = xp.zeros_like(outcomes)
    for values, rank in ((context.features, 2), (context.covariates, 1), (context.index, 0)):
        if values is not None:
            words = xp.asarray(values, np.float32).view(np.uint32)
            words = words.reshape(-1, math.prod(words.shape[words.ndim - rank :]))
            words = (words + _MIX * np.arange(words.shape[1], dtype=np.uint32)) * _MIX
            words = (words ^ (words >> 16)) * _MIX
            hashes = hashes * _MIX + (words ^ (words >> 16)).sum(axis=1, dtype=np.uint32)
    return xp.stack([hashes, outcomes], axis=1)
