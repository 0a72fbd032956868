"""Running any optax optimizer inside a policy's state."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from .._core.component import as_arrays


def as_optimizer(given: Any, owner: object) -> optax.GradientTransformation:
    if isinstance(given, optax.MultiSteps):
        return given.gradient_transformation()
    if not isinstance(given, optax.GradientTransformation):
        name = type(owner).__name__
        raise TypeError(f"{name}: optimizer must be like optax.adam(0.01), not {given!r}")
    return given


def start(optimizer: optax.GradientTransformation, weights: optax.Params) -> optax.OptState:
    """Start an optimizer with no infinity in its state, which would be taken for a fault."""

    def finite(leaf: Array) -> Array:
        return jnp.nan_to_num(leaf) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(finite, as_arrays(optimizer.init(weights)))


def descend(
    optimizer: optax.GradientTransformation,
    loss: Callable[[optax.Params], Array],
    weights: optax.Params,
    state: optax.OptState,
) -> tuple[optax.Params, optax.OptState, Array]:
    """Take one step. Returns the weights, the state, and the loss before the step."""
    value, gradient = jax.value_and_grad(loss)(weights)
    # A line search, or a schedule that follows the loss, asks for more than the gradient.
    more = {"value": value, "grad": gradient, "value_fn": loss}
    change, state = optax.with_extra_args_support(optimizer).update(
        gradient, state, weights, **more
    )
    return optax.apply_updates(weights, change), state, value
