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


def upper_bound(means: Array, levels: Array) -> Array:
    """Find the highest q with kl(means, q) ≤ levels by Newton's method, for a positive level."""
    # Each of these lies above q, and one is near it for any mean.
    spread = jnp.sqrt(levels * (levels + 2 * means))
    excess = jnp.minimum(levels + spread, jnp.sqrt(2 * levels * jnp.minimum(1 - means, 0.25)))
    entropy = -means * jnp.log(jnp.maximum(means, 1e-30))
    saturated = means - (1 - means) * jnp.expm1(-(levels + entropy) / jnp.maximum(1 - means, 1e-30))

    def newton(_: Array, q: Array) -> Array:
        step = (kl(means, q) - levels) * q * (1 - q) / (q - means)
        return jnp.where(step > 0, q - step, q)

    return lax.fori_loop(0, 4, newton, jnp.minimum(means + excess, saturated))


def bisect(holds: Callable[[Array], Array], inside: Array, outside: Array) -> tuple[Array, Array]:
    """Narrow two ends to a millionth of their distance, around where `holds` stops being true."""

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        within = holds(middle)
        return jnp.where(within, middle, ends[0]), jnp.where(within, ends[1], middle)

    return lax.fori_loop(0, 20, halve, (inside, outside))
