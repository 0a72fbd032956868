"""What an oracle really achieves, beside what its bounds promise."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.protocols import Oracle
from .._core.values import Spec, State
from .._numerics import models
from .._numerics.advice import Functions, ask_functions
from .._numerics.estimator import Estimator
from .._numerics.sums import Sum


class Measurements(NamedTuple):
    oracle: State
    stability: Array
    lead: Sum  # the oracle's loss minus each comparator's
    hindsight: Estimator | None  # only where the comparator is linear


class Measured(Oracle):
    """Predicts as `oracle` does, and measures it. Record `stability` and `squared_loss_regret`.

    Args:
        oracle: any oracle.
        functions: the class that regret is against; by default, the oracle's own. Without any, it
            is against the linear predictor with the least Σ(x'θ - y)² + ‖θ‖² in hindsight.
    """

    oracle: Oracle
    functions: Functions | None = None

    def validate(self) -> None:
        checks.instance(self, "oracle", Oracle, "an oracle, such as oracles.Ridge()")
        if self.functions is None:
            self._set("functions", getattr(self.oracle, "functions", None))

    def init(self, key: Array, spec: Spec) -> Measurements:
        if self.functions is None:
            comparators, hindsight = 1, Estimator.start(spec)
        else:
            comparators, hindsight = len(ask_functions(self.functions, spec.context)), None
        return Measurements(
            self.oracle.init(key, spec), jnp.zeros(()), Sum.of(jnp.zeros(comparators)), hindsight
        )

    def predict(self, state: Measurements, context: Context) -> Array:
        return self.oracle.predict(state.oracle, context)

    def update(
        self, state: Measurements, context: Context, action: Array, reward: Array
    ) -> Measurements:
        updated = self.oracle.update(state.oracle, context, action, reward)
        before, after = (self.oracle.predict(one, context) for one in (state.oracle, updated))
        fit = state.hindsight
        if self.functions is not None:
            theirs = (ask_functions(self.functions, context).T[action] - reward) ** 2
        elif fit is not None:
            # The least penalised loss so far grows by exactly this much.
            error, width = fit.means(context)[action] - reward, fit.widths(context)[action]
            theirs = error**2 / (1 + width**2)
            fit = fit.update(models.played(context, action), reward)
        moved = jnp.maximum(state.stability, jnp.max(jnp.abs(after - before)))
        return Measurements(
            updated, moved, state.lead.add((before[action] - reward) ** 2 - theirs), fit
        )

    def regret_bound(self, spec: Spec) -> Array | float:
        return self.oracle.regret_bound(spec)

    def estimate(self, state: Measurements) -> State:
        return self.oracle.estimate(state.oracle)


def _measurements(run: object) -> Measurements:
    state = getattr(getattr(run, "policy_state", getattr(run, "state", None)), "oracle", None)
    if not isinstance(state, Measurements):
        raise ValueError("wrap the oracle to measure it: DAFA(oracles.Measured(oracle))")
    return state


def stability(run: object) -> Array:
    """The most that one update has moved any arm's prediction in that update's own context.

    Args:
        run: a `Snapshot`, an `Agent` or a `Rollout`, so this can be given to `record=`.
    """
    return _measurements(run).stability


def squared_loss_regret(run: object) -> Array:
    """The oracle's squared loss on the rewards received, minus the best comparator's.

    Args:
        run: a `Snapshot`, an `Agent` or a `Rollout`, so this can be given to `record=`.
    """
    return jnp.max(_measurements(run).lead.value, axis=-1)
