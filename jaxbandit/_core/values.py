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
UNSEEN = math.inf  # in place of a signal that the environment did not send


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
    _has_regret: bool = True
    _catalogue: bool = False  # whether the features are many, and never change
    _can_end: bool = False  # whether the environment can end a run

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
    def slots(self) -> int | None:
        """The length of a slate, or None if the action is no slate."""
        return self._shapes.slots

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
    """What `Policy.select` returns. `choose_best`, `choose_random` and `choose_top` build one.

    Attributes:
        action: the arm, an integer from 0; a slate's `[slots]` arms; or a point in the box.
        propensity: the action's probability, its density in a box, or NaN if that is not known.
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
        action: what to play: an arm, a slate or a point in the box.
        propensity: the action's probability, its density in a box, or NaN if that is not known.
        round: the round in which it was made, from 1.
        memo: what the policy put in its `Choice`.
        scores: `[arms]`, as in `Choice`. They are for inspection: `Policy.observe` is given None.
    """

    action: Array
    propensity: Array
    round: Array
    memo: State = None
    scores: Array | None = None


class Feedback(NamedTuple):
    """An environment's answer to an action, as `Environment.respond` returns it.

    Attributes:
        reward: what the action earned: one number.
        regret: what it lost against the best, in expectation. With None the result has no regret.
            Only rounds that are played count, so a round that is `done` should add what the best
            policy would still have earned.
        signals: `[M]` numbers that can reach the policy before the reward. A slate has one for each
            slot.
        seen: `[M]` booleans. A signal that was not seen is never sent.
        done: whether this round is the run's last.
    """

    reward: Any
    regret: Any = None
    signals: Any = None
    seen: Any = None
    done: Any = False


class Outcome(NamedTuple):
    """What a delay may depend on.

    Attributes:
        action: what was played.
        reward: the reward that is to be delayed.
        regret: that of this round alone; None if the environment gives none.
        context: the round's `Context`, or None in an outcome that was built without one.
    """

    action: Array
    reward: Array
    regret: Array | None
    context: Context | None = None
