"""Holding an action to what its context asks for: an arm, a slate or a point in a box."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .component import is_ours
from .context import ARM, BOX, SLATE, Context
from .errors import SimulationError
from .protocols import Policy

_REMEDIES = {
    ARM: "use a policy for one arm, or an environment such as envs.Cascade",
    SLATE: "use jaxbandit.choose_top, or wrap a policy for one arm in policies.TopK",
    BOX: "write a policy that reads context.box, or make each of a few points an arm",
}


def require_playable(policy: Policy, context: Context) -> None:
    """Refuse a built-in policy that plays another kind of action. Tracing tells for any other."""
    if not is_ours(policy.select):
        return
    if not policy._plays:
        require_playable(policy.base, context)  # type: ignore[attr-defined]
    elif context._kind not in policy._plays:
        raise ValueError(
            f"{type(policy).__name__} plays {' or '.join(policy._plays)}, but the context asks for "
            f"{context._kind}; {_REMEDIES[context._kind]}"
        )


def require_one_arm(context: Context, what: str) -> None:
    if context._kind != ARM:
        raise ValueError(f"{what} needs one arm a round, but the action is {context._kind}")


def cast(action: ArrayLike, context: Context, method: str) -> Array:
    """Give an action the dtype of its kind, or raise if it has the wrong form."""
    action, like = jnp.asarray(action), context._some_action
    fitting = jnp.number if context._kind == BOX else jnp.integer
    if action.shape == like.shape and jnp.issubdtype(action.dtype, fitting):
        return action.astype(like.dtype)
    given, wanted = (f"{x.dtype}{list(x.shape)}" for x in (action, like))
    if context._kind == ARM:
        raise TypeError(f"{method} must choose one integer action, not {given}")
    raise SimulationError(  # shapes are fixed, so it would be wrong from the start
        f"round 1: {method} chose an action of the wrong shape or type, {given}. The context asks "
        f"for {context._kind}, {wanted}; {_REMEDIES[context._kind]}"
    )
