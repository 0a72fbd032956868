"""NeuralUCB and NeuralTS: a network's predictions, with widths from its gradients."""

from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.protocols import Policy
from .._core.values import Choice, Clock, Decision, Spec
from .._numerics import draws, models
from .._numerics.choices import choose_best
from .._numerics.learner import Learner
from .._numerics.models import Played
from .._numerics.networks import Weights
from .._numerics.trainer import Network, Trainer


class NeuralState(NamedTuple):
    learner: Learner
    design: Weights  # U, the diagonal of the design matrix, shaped like the weights


class GradientPolicy(Policy, Trainer):
    """Keeps f and σ for each arm. A subclass says how to choose from them."""

    _: KW_ONLY
    nu: float | None = None
    ridge: float = 1.0

    _usual_total: ClassVar[float]  # of ν times the number of weights

    def validate(self) -> None:
        super().validate()
        checks.number(self, "nu", at_least=0, optional=True)
        checks.number(self, "ridge", above=0)

    def init(self, key: Array, spec: Spec) -> NeuralState:
        learner = Learner.start(self, key, spec)
        design = jax.tree.map(lambda w: jnp.full_like(w, self.ridge), learner.network.weights)
        return NeuralState(learner, design)

    def select(
        self, state: NeuralState, key: Array, context: Context, clock: Clock
    ) -> tuple[NeuralState, Choice]:
        means, widths = self.predict(state, context, clock), self.widths(state, context, clock)
        choice = self._choose(key, means, widths, context)
        played = models.played(context, choice.action)
        return self._counted(state, played), choice._replace(memo=played)

    def observe(
        self, state: NeuralState, decision: Decision, reward: Array, clock: Clock
    ) -> NeuralState:
        return state._replace(learner=state.learner.update(self, decision.memo, reward))

    def learn(
        self,
        state: NeuralState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> NeuralState:
        played = models.played(context, action)
        learner = state.learner.update(self, played, reward)
        return NeuralState(learner, self._counted(state, played).design)

    def predict(self, state: NeuralState, context: Context, clock: Clock) -> Array:
        return self.means(state.learner.network, context)

    def widths(self, state: NeuralState, context: Context, clock: Clock) -> Array:
        network = state.learner.network
        inverse = jax.tree.map(jnp.reciprocal, state.design)
        weights = sum(leaf.size for leaf in jax.tree.leaves(network.weights))
        nu = self._usual_total / weights if self.nu is None else self.nu

        def variance(arm: Array) -> Array:
            gradient = self._gradient(network, models.played(context, arm))
            terms = jax.tree.map(lambda g, v: jnp.sum(g * g * v), gradient, inverse)
            return self.ridge * nu * sum(jax.tree.leaves(terms), jnp.zeros(()))

        return network.scale.sd * jnp.sqrt(jax.vmap(variance)(jnp.arange(context.arms)))

    def estimate(self, state: NeuralState) -> Weights:
        """The model's weights, which predict standardised rewards."""
        return state.learner.network.weights

    def _counted(self, state: NeuralState, played: Played) -> NeuralState:
        gradient = self._gradient(state.learner.network, played)
        return state._replace(design=jax.tree.map(lambda u, g: u + g * g, state.design, gradient))

    def _gradient(self, network: Network, played: Played) -> Weights:
        return jax.grad(lambda weights: self._output(network, weights, played))(network.weights)

    def _choose(self, key: Array, means: Array, widths: Array, context: Context) -> Choice:
        raise NotImplementedError


class NeuralUCB(GradientPolicy):
    """NeuralUCB (Zhou, Li and Gu, 2020), in its diagonal form: plays the largest f + σ.

    f is a network's prediction, g its gradient in the weights, and σ² = λν·Σg²/U. U starts at λ and
    gains g² when an arm is played, so a pending play narrows the width at once, though f has not
    learnt from it. The network works on standardised rewards, so σ is in their standard deviations.
    Each arrival is followed by a few steps on all the rewards so far.

    Args:
        model: your own functions, or Flax or Equinox module, as in `neural.Trainer`.
        optimizer: an optax optimizer; by default RMSprop.
        hidden: the default model's layers: 100 units, or a list of sizes.
        learning_rate: the default optimizer's: 0.01.
        steps, batch: how many steps follow each arrival, and on how many examples each.
        nu: ν, a factor on σ². Each weight adds to σ², so by default it is 1,000 over their number.
        ridge: λ.
    """

    _usual_total: ClassVar[float] = 1000

    def _choose(self, key: Array, means: Array, widths: Array, context: Context) -> Choice:
        return choose_best(key, means + widths, context)


class NeuralTS(GradientPolicy):
    """NeuralTS (Zhang, Zhou, Li and Gu, 2021): plays the largest of the draws from N(f, σ²).

    f and σ are those of `NeuralUCB`, so a pending play narrows the width at once, though f has not
    learnt from it. Propensities have no closed form, and are NaN.

    Args:
        model: your own functions, or Flax or Equinox module, as in `neural.Trainer`.
        optimizer: an optax optimizer; by default RMSprop.
        hidden: the default model's layers: 100 units, or a list of sizes.
        learning_rate: the default optimizer's: 0.01.
        steps, batch: how many steps follow each arrival, and on how many examples each.
        nu: ν, a factor on σ²; by default 150 over the number of weights.
        ridge: λ.
    """

    _usual_total: ClassVar[float] = 150

    def _choose(self, key: Array, means: Array, widths: Array, context: Context) -> Choice:
        drawn = means + widths * draws.normal(key, means.shape, stream=1)
        return choose_best(key, drawn, context)._replace(propensity=jnp.nan)
