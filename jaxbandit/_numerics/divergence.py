"""The Kullback-Leibler divergence between Bernoulli laws, and its confidence bounds."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax


def kl(p: Array, q: Array) -> Array:
    """Compute the Bernoulli divergence, in a form that keeps its digits for close means."""

    def part(weight: Array, change: Array) -> Array:
        return change - jnp.where(weight > 0, weight * jnp.log1p(change / weight), 0)

    return jnp.maximum(part(p, q - p) + part(1 - p, p - q), 0)


def confidence_bound(means: Array, counts: Array, level: Array, towards: Array | float) -> Array:
    """The q furthest `towards` 0 or 1 with counts·kl(means, q) ≤ level."""
    return bisect(lambda q: counts * kl(means, q) <= level, means, jnp.full_like(means, towards))[1]


def bisect(holds: Callable[[Array], Array], inside: Array, outside: Array) -> tuple[Array, Array]:
    """Narrow two ends to a millionth of their distance, around where `holds` stops being true."""

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        within = holds(middle)
        return jnp.where(within, middle, ends[0]), jnp.where(within, ends[1], middle)

    return lax.fori_loop(0, 20, halve, (inside, outside))
