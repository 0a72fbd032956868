"""A round of finitely many arms, as `Environment.draw` gives it, and its answer to one arm."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from .context import ARM, Context, canonical
from .errors import requiring
from .values import Feedback


class Round(NamedTuple):
    """All that is drawn before the action. An environment with no `draw` has only a context."""

    context: Context
    means: Any = None
    rewards: Any = None
    signals: Any = None

    @classmethod
    def of(cls, drawn: Any, method: str) -> "Round":
        """Check and cast what a `draw` returned."""
        if not (
            isinstance(drawn, tuple) and len(drawn) in (3, 4) and isinstance(drawn[0], Context)
        ):
            raise TypeError(
                f"{method} must return (jaxbandit.Context, means, rewards), and perhaps signals"
            )
        context, means = drawn[0], None if drawn[1] is None else jnp.asarray(drawn[1], float)
        if context._kind != ARM:
            raise ValueError(
                f"{method} serves one arm a round, and not {context._kind}; wrap the environment "
                "in envs.Cascade, SemiBandit or PositionBased, or define context and respond"
            )
        rewards = jnp.asarray(drawn[2], float)
        with requiring(f"{method} must give one mean and one reward per arm", ValueError):
            chex.assert_shape(jax.tree.leaves([means, rewards]), (context.arms,))
        signals = jnp.asarray(drawn[3], float) if len(drawn) == 4 else None
        if signals is not None and (signals.shape[:-1] != (context.arms,) or not signals.size):
            raise ValueError(
                f"{method} must give signals of shape [arms={context.arms}, M], with M at least 1, "
                f"not {list(signals.shape)}"
            )
        return cls(canonical(context), means, rewards, signals)

    @classmethod
    def behind(cls, context: Context) -> "Round":
        """Find the round that an environment's `context` drew."""
        return cls(context, *(context._hidden or ()))

    @property
    def as_context(self) -> Context:
        return self.context._holding(self[1:])

    def answer(self, arm: Array) -> Feedback:
        context, means, rewards, signals = self
        regret = None
        if means is not None:
            regret = jnp.max(jnp.where(context.mask, means, -jnp.inf)) - means[arm]
        return Feedback(rewards[arm], regret, None if signals is None else signals[arm])
