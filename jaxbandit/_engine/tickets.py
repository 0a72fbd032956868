"""A pool of decisions, each in a numbered slot, of which only the needed leaves are stored."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from .calendar import at, put


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tickets:
    rows: Array  # [slots, words]: the 32-bit leaves, side by side to share a cache line
    others: list[Array]  # [slots, ...] for each other leaf
    structure: Any = dataclasses.field(metadata={"static": True})
    # For each leaf: its shape, its dtype, and whether it is stored.
    leaves: tuple[tuple[Any, Any, bool], ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def empty(cls, like: Any, needed: Any, slots: int) -> Self:
        """Make room for tickets `like` this one, storing only the leaves that `needed` has."""
        structure: Any = jax.tree.structure(like)
        given = jax.tree.leaves(like)
        stored = [leaf is not None for leaf in structure.flatten_up_to(needed)]
        kept = [leaf for leaf, keep in zip(given, stored, strict=True) if keep]
        return cls(
            jnp.zeros((slots, sum(x.size for x in kept if _packs(x.dtype))), jnp.uint32),
            [jnp.zeros((slots, *x.shape), x.dtype) for x in kept if not _packs(x.dtype)],
            structure,
            tuple((x.shape, x.dtype, keep) for x, keep in zip(given, stored, strict=True)),
        )

    def write(self, slot: Array, ticket: Any) -> Self:
        given = zip(self.structure.flatten_up_to(ticket), self.leaves, strict=True)
        kept = [leaf for leaf, (_, _, stored) in given if stored]
        words = [lax.bitcast_convert_type(x, jnp.uint32).ravel() for x in kept if _packs(x.dtype)]
        others = zip(self.others, (x for x in kept if not _packs(x.dtype)), strict=True)
        return dataclasses.replace(
            self,
            rows=put(self.rows, slot, jnp.concatenate(words)) if words else self.rows,
            others=[put(pool, slot, leaf) for pool, leaf in others],
        )

    def read(self, slot: Array) -> Any:
        row, others, start = at(self.rows, slot), iter(self.others), 0
        leaves = []
        for shape, dtype, stored in self.leaves:
            if not stored:
                leaves.append(jnp.zeros(shape, dtype))
            elif _packs(dtype):
                words = row[start : start + math.prod(shape)].reshape(shape)
                leaves.append(lax.bitcast_convert_type(words, dtype))
                start += words.size
            else:
                leaves.append(at(next(others), slot))
        return jax.tree.unflatten(self.structure, leaves)


def _packs(dtype: Any) -> bool:
    return dtype in (jnp.float32, jnp.int32, jnp.uint32)
