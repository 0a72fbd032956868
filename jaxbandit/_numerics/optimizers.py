"""Running an optax optimizer inside a policy's state."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from .._core.component import as_arrays


def as_optimizer(given: Any, owner: object) -> optax.GradientTransformation:
    if isinstance(given, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(given.init, given.update)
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
    """Return the weights and the state after one step, and the loss before it."""
    value, gradient = jax.value_and_grad(loss)(weights)
    # A line search, or a schedule that follows the loss, asks for more than the gradient. SAM asks
    # for something else, and refuses those.
    offers = (
        {"value": value, "grad": gradient, "value_fn": loss},
        {"grad_fn": lambda weights, _: jax.grad(loss)(weights)},
    )
    errors, update = [], optax.with_extra_args_support(optimizer).update
    for more in offers:
        try:
            change, state = update(gradient, state, weights, **more)
            return optax.apply_updates(weights, change), state, value
        except (TypeError, AttributeError) as error:
            errors.append(error)
    raise TypeError(
        "the optimizer must take plain weights, and ask for no more than value=, grad= and "
        "value_fn=, or else grad_fn=. optax.lookahead, which keeps two sets of weights, cannot be "
        f"used. This one raised {errors[0]!r}"
    ) from errors[0]
