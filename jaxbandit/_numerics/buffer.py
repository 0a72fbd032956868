"""A replay buffer: every reward received, to be drawn again in minibatches."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.values import Spec
from . import draws, models
from .models import Played
from .newton import History


class Scale(NamedTuple):
    """The mean and standard deviation by which rewards are standardised."""

    mean: Array
    sd: Array

    def standardised(self, reward: Array) -> Array:
        return (reward - self.mean) / self.sd

    def restored(self, standardised: Array) -> Array:
        return self.mean + self.sd * standardised


class Batch(NamedTuple):
    """Examples from a `Buffer`.

    Attributes:
        played: each one's input `x`, and as `model` its arm, or None with features.
        reward: `[size]`, as received.
        row: `[size]`, each one's place in the order of arrival, from 0. It is -1 if the buffer is
            empty, and then a step finds no error to correct.
        scale: the `mean` and `sd` of all the rewards in the buffer.
    """

    played: Played
    reward: Array
    row: Array
    scale: Scale


class Buffer(NamedTuple):
    """Every reward received, with its input. It is an immutable pytree, for a policy's state.

    It has room for the horizon, and `learn` and `extend` make more.

    Attributes:
        history, mean, squares: private; begin with `Buffer.start`.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> context = jb.Context(covariates=[0.5, 1.0], arms=2)
        >>> buffer = jb.neural.Buffer.start(jb.Spec(100, context))
        >>> buffer = buffer.add(jb.neural.played(context, 1), reward=3.0)
        >>> print(buffer.size, buffer.sample(jax.random.key(0), 2).reward)
        1 [3. 3.]
    """

    history: History
    mean: Array
    squares: Array  # of the rewards' deviations from their mean, summed as Welford does

    @classmethod
    def start(cls, spec: Spec) -> "Buffer":
        """An empty one, for the `spec` that `Policy.init` was given."""
        history = History.start(models.parameter_shape(spec.context), spec.horizon)
        return cls(history, jnp.zeros(()), jnp.zeros(()))

    @property
    def size(self) -> Array:
        """How many rewards it holds."""
        return self.history.filled

    def add(self, played: Played, reward: Array | float) -> "Buffer":
        """The buffer with one more `reward`, where `played` is `played(context, action)`."""
        reward = jnp.asarray(reward, float)
        mean = self.mean + (reward - self.mean) / (self.size + 1)
        squares = self.squares + (reward - self.mean) * (reward - mean)
        return Buffer(self.history.add(played, reward), mean, squares)

    def sample(self, key: Array, size: int) -> Batch:
        """A `Batch` of `size` examples, drawn from `key` uniformly and with replacement."""
        drawn = draws.integer(key, jnp.maximum(self.size, 1), (size,))
        return self.rows(jnp.where(self.size > 0, drawn, -1))

    def rows(self, row: Array) -> Batch:
        """The `Batch` at each `row`, counted from 0 in the order of arrival."""
        kept = self.history
        columns = Played(kept.x, kept.model), kept.reward
        played, reward = jax.tree.map(lambda column: column.at[row].get(mode="clip"), columns)
        return Batch(played, reward, row, self._scale())

    def _scale(self) -> Scale:
        sd = jnp.sqrt(self.squares / jnp.maximum(self.size, 1))
        # Rewards that are all equal have no spread, so their size stands in, or else 1.
        fallback = jnp.where(self.mean == 0, 1, abs(self.mean))
        return Scale(self.mean, jnp.where(sd > 0, sd, fallback))
