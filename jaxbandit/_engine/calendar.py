"""For each round to come, a list of what is due in it, in the order in which that was added.

A list is circular, and a ring indexed by round points at its newest node. Every operation costs the
same whatever the delays are.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.control_flow import before_writing

NONE = -1
# Keeps seeds' arrays from lying a power of two apart, where they would share cache sets. Writes
# that must not happen go there too.
PADDING = 17


class Arrivals(NamedTuple):
    """A cursor over one list."""

    node: Array  # negative once the list is used up
    last: Array

    @property
    def remain(self) -> Array:
        return self.node >= 0


class Calendar(NamedTuple):
    links: Array  # [nodes]: the next in each node's list
    days: Array  # [span + PADDING]

    @classmethod
    def empty(cls, links: Array, span: int) -> "Calendar":
        return cls(links, jnp.full(span + PADDING, NONE, jnp.int32))

    @property
    def span(self) -> int:
        return len(self.days) - PADDING

    def add(
        self, node: Array, t: Array, delay: Array, listed: Array
    ) -> tuple["Calendar", Array, Array]:
        """Put a node last in round t + delay, if it is `listed`.

        Returns also the node, and what it linked to before, both safe to use after the writes.
        """
        day = jnp.where(listed, (t + delay) & (self.span - 1), self.span)

        def look() -> tuple[Array, ...]:
            newest = at(self.days, day)
            joins = listed & (newest >= 0)
            newest = jnp.where(joins, newest, node)
            oldest = jnp.where(joins, at(self.links, newest), node)
            return node, day, newest, oldest, at(self.links, node)

        own, due, newest, oldest, before = before_writing(look, t > 0)
        links = put(put(self.links, own, oldest), newest, own)
        return Calendar(links, put(self.days, due, own)), own, before

    def collect(self, t: Array, rest: Array | int = NONE) -> tuple["Calendar", Arrivals]:
        """Take round t's list, and link its last node to `rest`."""
        day = t & (self.span - 1)

        def look() -> tuple[Array, Array]:
            newest = at(self.days, day)
            last = jnp.where(newest >= 0, newest, len(self.links) - 1)
            return last, jnp.where(newest >= 0, at(self.links, last), NONE)

        newest, oldest = before_writing(look, t > 0)
        # The day is always set to NONE, but in terms of what was read, so that XLA keeps the order.
        days = put(self.days, day, jnp.minimum(newest, NONE))
        return Calendar(put(self.links, newest, rest), days), Arrivals(oldest, newest)

    def after(self, arrivals: Arrivals) -> Arrivals:
        """Move the cursor one node on. Some must remain."""
        more = arrivals.node != arrivals.last
        return arrivals._replace(node=jnp.where(more, at(self.links, arrivals.node), NONE))


def at(array: Array, index: Array) -> Array:
    """Read `array[index]`, without the cost of wrapping a negative index."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def put(array: Array, index: Array, value: Array | int) -> Array:
    return array.at[index].set(value, mode="promise_in_bounds", wrap_negative_indices=False)
