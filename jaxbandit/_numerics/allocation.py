"""The shares of the plays that tell the best arm soonest: w* of Garivier and Kaufmann (2016)."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from .._core.trees import tree_where
from .divergence import bisect, kl


def optimal_shares(means: Array, among: Array | bool = True) -> Array:
    """Compute w* for Bernoulli arms. Tied leaders share equally."""
    # Floats are coarse near 1, and kl(p, q) = kl(1 - p, 1 - q): means there become failure rates.
    mirrored = jnp.any((means > 0.99) & (means < 1))
    means = jnp.clip(jnp.where(mirrored, 1 - means, means), 1e-6, 0.999)  # kl is infinite at 0, 1
    top = jnp.abs(jnp.max(jnp.where(among, jnp.where(mirrored, -means, means), -1)))
    leads, rivals = (means == top) & among, (means != top) & among
    others = jnp.where(rivals, means, top / 2)

    def at_level(y: Array) -> tuple[Array, Array]:
        """Each arm's x with kl(top, m) + x·kl(mean, m) = y, and the sum of the two's ratios."""

        def newton(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            x = carry[0]
            pooled = others + (top - others) / (1 + x)
            own, slope = kl(top, pooled), jnp.maximum(kl(others, pooled), 1e-30)
            return jnp.clip((y - own) / slope, x, 1e6), own / slope  # the left side is concave in x

        x, ratios = lax.fori_loop(0, 7, newton, (jnp.zeros_like(means), jnp.zeros_like(means)))
        return jnp.where(rivals, x, leads), jnp.sum(jnp.where(rivals, ratios, 0))

    def halve(_: Array, ends: tuple[Any, Any]) -> tuple[Any, Any]:
        y = (ends[0][0] + ends[1][0]) / 2
        middle = y, *at_level(y)
        return tree_where(middle[2] < 1, (middle, ends[1]), (ends[0], middle))

    zeros, most = jnp.zeros_like(means), jnp.min(jnp.where(rivals, kl(top, others), 1e3))
    start = (0 * most, jnp.where(leads, 1, zeros), 0 * most), (most, zeros, most + 1e30)
    (_, low, under), (_, high, over) = lax.fori_loop(0, 9, halve, start)
    x = low + (high - low) * (1 - under) / (over - under)
    x = jnp.where(jnp.sum(leads) > 1, leads, x)
    return x / jnp.sum(x)


def gaussian_shares(means: Array, variances: Array, among: Array) -> Array:
    """Compute w* for Gaussian arms. Tied leaders share equally."""
    gaps = jnp.where(among, jnp.max(jnp.where(among, means, -jnp.inf)) - means, jnp.inf)
    leads, ratios = gaps == 0, variances / variances[jnp.argmin(gaps)]
    gaps = jnp.where(leads, jnp.inf, gaps)
    squares = jnp.where(gaps < jnp.inf, (gaps / jnp.min(gaps)) ** 2, jnp.inf)

    def at_level(y: Array) -> Array:
        return ratios * y / (squares - y)

    y = bisect(lambda y: jnp.sum(at_level(y) ** 2 / ratios) < 1, jnp.zeros(()), jnp.ones(()))
    x = jnp.where(leads | (jnp.sum(leads) > 1), leads, at_level(y[0]))
    return x / jnp.sum(x)
