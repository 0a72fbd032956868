"""What the engine and the components pass to each other."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .component import working_dtype
from .context import Context

State = Any  # any pytree of arrays whose shapes and dtypes never change
Flags = dict[str, Array]  # a message, and whether it applies

ANY_REWARD = (-math.inf, math.inf)
UNIT_INTERVAL = (0.0, 1.0)


@dataclasses.dataclass(frozen=True)
class Spec:
    """The sizes of a run, as a component's `init` is given them.

    They are plain integers, so they can size arrays.

    Attributes:
        horizon: T, the number of rounds.
        signals: M, how many signals a decision sends before its reward; 0 if there are none. With
            step calls it is None unless `init` was told.
    """

    horizon: int
    _context: Context | None = None  # shapes only; an environment's `init` comes before them
    signals: int | None = None
    _has_means: bool = True

    @property
    def context(self) -> Context:
        """A context of zeros, shaped like those to come."""
        return jax.tree.map(lambda x: jnp.zeros(np.shape(x), working_dtype(x)), self._shapes)

    @property
    def _shapes(self) -> Context:
        if self._context is None:
            raise ValueError("an environment sets the sizes itself: its spec has only a horizon")
        return self._context

    @property
    def arms(self) -> int:
        """K, the number of arms."""
        return self._shapes.arms

    @property
    def dim(self) -> int:
        """The length of a feature or covariate vector; 0 where there is neither."""
        context = self._shapes
        vectors = context.covariates if context.features is None else context.features
        return 0 if vectors is None else vectors.shape[-1]


class Clock(NamedTuple):
    """The time, as a policy is told it.

    Attributes:
        round: t, from 1: the round being decided, or the one in which a reward arrives.
        pending: G_t, the rewards not yet received. In `observe` it counts the one arriving.
    """

    round: Array
    pending: Array


class Choice(NamedTuple):
    """What `Policy.select` returns. `choose_best` and `choose_random` build one.

    Attributes:
        action: the arm, an integer from 0.
        propensity: the probability that the arm had, or NaN if that has no closed form.
        memo: whatever `observe` will need, as any pytree of arrays. Keep it small: each pending
            reward holds one.
        scores: `[arms]`, the index that was maximised or the probabilities that were drawn from.
    """

    action: Array
    propensity: Array | float = math.nan
    memo: State = None
    scores: Array | None = None


class Decision(NamedTuple):
    """A `Choice` with its round. Pass it to `observe` with the reward.

    Attributes:
        action: the arm to play, an integer from 0.
        propensity: the probability that the arm had, or NaN if that has no closed form.
        round: the round in which it was made, from 1.
        memo: what the policy put in its `Choice`.
        scores: `[arms]`, as in `Choice`. They are for inspection: `Policy.observe` is given None.
    """

    action: Array
    propensity: Array
    round: Array
    memo: State = None
    scores: Array | None = None


class Outcome(NamedTuple):
    """What a delay may depend on.

    Attributes:
        action: the arm played.
        reward: the reward that is to be delayed.
        regret: that of this round alone; None if the environment gives no means.
        context: the round's `Context`, or None in an outcome that was built without one.
    """

    action: Array
    reward: Array
    regret: Array | None
    context: Context | None = None
