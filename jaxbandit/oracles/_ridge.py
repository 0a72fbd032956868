"""Online ridge regression."""

import math
from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.values import Spec
from .._numerics import models
from .._numerics.estimator import Estimator
from ._summary import SummaryOracle


class Ridge(SummaryOracle):
    """Ridge regression on the features, or per arm on the covariates, clipped to [0, 1].

    Its regret bound is ridge + 4d·ln(1 + T/(ridge·d)), for ‖x‖ and ‖θ‖ at most 1.

    Args:
        ridge: the penalty.
    """

    _: KW_ONLY
    ridge: float = 1.0

    def validate(self) -> None:
        checks.number(self, "ridge", above=0)

    def init(self, key: Array, spec: Spec) -> Estimator:
        return Estimator.start(spec, ridge=self.ridge)

    def predict(self, state: Estimator, context: Context) -> Array:
        return jnp.clip(state.means(context), 0, 1)

    def _summarise(self, context: Context, action: Array) -> models.Played:
        return models.played(context, action)

    def _learn(self, state: Estimator, played: models.Played, reward: Array) -> Estimator:
        return state.update(played, reward)

    def regret_bound(self, spec: Spec) -> Array:
        d = math.prod(models.parameter_shape(spec.context))
        return self.ridge + 4 * d * jnp.log1p(spec.horizon / (self.ridge * d))

    def estimate(self, state: Estimator) -> Array:
        """The ridge estimate θ̂."""
        return state.theta
