"""Dividing the patients between a trial's arms."""

import jax.numpy as jnp
from jax import Array


def divide(
    total: Array | float, weights: Array, live: Array, least: Array | float, most: Array | float
) -> Array:
    """Share `total` between the live arms as clip(c·weights, least, most), for the c that fits.

    The cap gives way once so many arms are dropped that it cannot be kept.
    """
    weights = jnp.maximum(weights / jnp.max(jnp.where(live, weights, 1e-30)), 1e-30)
    most = jnp.maximum(most, total / jnp.maximum(jnp.sum(live), 1))

    def shares_at(scale: Array) -> Array:
        return jnp.where(live, jnp.clip(scale[..., None] * weights, least, most), 0)

    # The sum is linear in c between the values at which an arm meets a limit.
    knots = jnp.concatenate([least / weights, most / weights])
    over = jnp.sum(shares_at(knots), axis=1) > total
    low = shares_at(jnp.max(jnp.where(over, 0, knots)))
    high = shares_at(jnp.min(jnp.where(over, knots, jnp.max(knots))))
    gap = jnp.sum(high - low)
    return low + (high - low) * jnp.where(gap > 0, (total - jnp.sum(low)) / gap, 0)
