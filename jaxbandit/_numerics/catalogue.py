"""x'V⁻¹x for every arm of a fixed catalogue, at arms·dim for each change of V.

Computed afresh it costs arms·dim². A change takes uu' from V⁻¹, and so (x'u)² from each arm. The
features come only with a context, so each u waits in a queue until the next decision.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.control_flow import repeat_while, when
from .._core.values import Spec

_ROUNDING = 5e-4  # the most that subtracting may have cost a variance, as a share of it
_TAKEN_OFF = 8  # roundings in each (x'u)², which add up to at most the fresh variance
_ROWS = 128  # at a time, when computed afresh, so that no seed holds arms·dim numbers


class Variances(NamedTuple):
    values: Array  # [arms]
    rounded: Array  # [arms]: the sum of all that was rounded on the way to each
    queue: Array  # [dim, dim]
    queued: Any  # more than the queue holds, if they must be computed afresh

    @staticmethod
    def pay_off(spec: Spec) -> bool:
        return spec._catalogue and spec.arms >= 4 * spec.dim >= 32

    @classmethod
    def start(cls, arms: int, dim: int) -> Self:
        zeros = jnp.zeros(arms)
        return cls(zeros, zeros, jnp.zeros((dim, dim)), jnp.int32(dim + 1))

    def changed(self, u: Array) -> Self:
        queue = lax.dynamic_update_index_in_dim(self.queue, u, self.queued, 0)
        return self._replace(queue=queue, queued=jnp.minimum(self.queued + 1, len(queue) + 1))

    def outdated(self) -> Self:
        return self._replace(queued=jnp.full_like(self.queued, len(self.queue) + 1))

    def caught_up(self, features: Array, afresh: Callable[[Array], Array]) -> Self:
        """Apply the queue. `afresh` computes the variances of some rows of `features`."""
        if isinstance(self.queued, np.integer) and not self.queued:  # it has just caught up
            return self
        overflowed = self.queued > len(self.queue)
        least = jnp.finfo(self.values.dtype).eps / (2 * _ROUNDING)

        def subtract(carry: Any) -> Any:
            left, values, rounded, _ = carry
            values -= (features @ self.queue[left - 1]) ** 2
            rounded += values
            return left - 1, values, rounded, jnp.any(values < least * rounded)

        start = jnp.where(overflowed, 0, self.queued), self.values, self.rounded, overflowed
        _, values, rounded, stale = repeat_while(lambda carry: carry[0] > 0, subtract, start)

        def renew(old: tuple[Array, Array]) -> tuple[Array, Array]:
            size = min(_ROWS, len(features))

            def block(number: Array, values: Array) -> Array:
                rows = lax.dynamic_slice_in_dim(features, number * size, size)
                return lax.dynamic_update_slice_in_dim(values, afresh(rows), number * size, 0)

            values = lax.fori_loop(0, -(-len(features) // size), block, old[0])
            return values, _TAKEN_OFF * values

        values, rounded = when(stale, renew, (values, rounded))
        return self._replace(values=values, rounded=rounded, queued=np.int32(0))
