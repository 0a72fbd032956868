"""A network that replays all of its rewards."""

import jax.numpy as jnp
from jax import Array

from .._core.context import Context
from .._core.values import Spec
from .._numerics import models
from .._numerics.learner import Learner
from .._numerics.networks import Weights
from .._numerics.trainer import Trainer
from ._summary import SummaryOracle


class Neural(SummaryOracle, Trainer):
    """A network that takes a few minibatch steps on all the rewards so far, after each arrival.

    `MLP` and `Gradient` see each reward once. Predictions are clipped to [0, 1]. It has no regret
    bound, so the policy needs `gamma=`.

    Args:
        model: your own functions, or Flax or Equinox module, as in `neural.Trainer`.
        optimizer: an optax optimizer; by default RMSprop.
        hidden: the default model's layers: 100 units, or a list of sizes.
        learning_rate: the default optimizer's: 0.01.
        steps, batch: how many steps follow each arrival, and on how many examples each.
    """

    def init(self, key: Array, spec: Spec) -> Learner:
        return Learner.start(self, key, spec)

    def predict(self, state: Learner, context: Context) -> Array:
        return jnp.clip(self.means(state.network, context), 0, 1)

    def _summarise(self, context: Context, action: Array) -> models.Played:
        return models.played(context, action)

    def _learn(self, state: Learner, played: models.Played, reward: Array) -> Learner:
        return state.update(self, played, reward)

    def estimate(self, state: Learner) -> Weights:
        """The model's weights, which predict standardised rewards."""
        return state.network.weights
