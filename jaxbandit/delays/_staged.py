"""Delays for the signals that come before a reward."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import checks
from .._core.protocols import Delay
from .._core.values import Outcome, Spec, State
from .._numerics import draws
from ._composed import A_LAW

_SIGNALS = 2**30  # a fork of the key that no other law uses


class Staged(Delay):
    """A delay for each of an environment's M signals, and one for the reward.

    Each is counted from the play, and a signal's is cut to the reward's. So a signal never comes
    after its reward, and may come though that never does. Under any other law, signals come with
    the reward. A law around this one, such as `Lossy`, changes only the reward's delay.

    On a slate each slot's law judges its own item: `ByArm` goes by that arm, and `ByReward` by its
    signal.

    Args:
        signals: a list of M laws, or `[M]` whole delays.
        reward: the reward's law, which draws just what it would have drawn alone.

    Examples:
        >>> from jaxbandit import delays
        >>> click_then_buy = delays.Staged([delays.Geometric(2)], reward=delays.Geometric(200))
        >>> week = delays.Staged(range(7), reward=delays.Constant(6))
    """

    signals: Any
    reward: Delay

    def validate(self) -> None:
        checks.instance(self, "reward", Delay, A_LAW)
        if isinstance(self.signals, list | tuple | Delay):
            if isinstance(self.signals, Delay) or len(self._laws) < len(self.signals):
                raise TypeError(
                    "Staged: signals must be a list of laws or a list of numbers, with one for "
                    f"each signal; got {self.signals!r}"
                )
            return
        checks.array(self, "signals", "signals", finite=False)
        self._set("signals", self.signals.astype(float))  # a 64-bit integer would wrap on a device
        if not checks.is_traced(self.signals):
            valid = (self.signals >= 0) & (self.signals == np.floor(self.signals))
            checks.every(self, "signals", valid, "be whole rounds from 0, or inf")

    @property
    def _laws(self) -> list[Delay]:
        listed = self.signals if isinstance(self.signals, list | tuple) else ()
        return [law for law in listed if isinstance(law, Delay)]

    @property
    def largest(self) -> float:
        return self.reward.largest

    def init(self, key: Array, spec: Spec) -> State:
        if spec.signals not in (None, len(self.signals)):
            raise checks.fail(
                self,
                f"it has delays for {len(self.signals)} signals, but the environment sends "
                f"{spec.signals or 'none'}",
            )
        own = draws.fork(key, _SIGNALS)
        each = spec
        if spec._context is not None and spec.slots == len(self.signals):
            item = jax.eval_shape(lambda: spec.context.replace(slots=None))
            each = dataclasses.replace(spec, _context=item)
        states = [law.init(draws.fork(own, n), each) for n, law in enumerate(self._laws)]
        return [*states, self.reward.init(key, spec)]

    def draw(self, state: State, key: Array, t: Array, outcome: Outcome) -> tuple[State, Array]:
        own = draws.fork(key, _SIGNALS)
        keys = [*(draws.fork(own, n) for n in range(len(self._laws))), key]
        outcomes = [*(self._of_signal(outcome, n) for n in range(len(self._laws))), outcome]
        parts = zip([*self._laws, self.reward], state, keys, outcomes, strict=True)
        states, drawn = zip(*(law.draw(old, k, t, x) for law, old, k, x in parts), strict=True)
        if any(map(jnp.ndim, drawn)):
            raise checks.fail(self, "each of its laws must give one delay, so none can be Staged")
        fixed = [] if self._laws else [self.signals]
        return list(states), jnp.hstack([jnp.asarray(x, float) for x in (*fixed, *drawn)])

    def _of_signal(self, outcome: Outcome, number: int) -> Outcome:
        context = outcome and outcome.context
        if not context or context.slots != len(self.signals):
            return outcome
        if context._hidden is None:
            raise checks.fail(self, "on a slate it needs the outcome just as the run gave it")
        arm, value = outcome.action[number], context._hidden[number]
        return Outcome(arm, value, outcome.regret, context.replace(slots=None))
