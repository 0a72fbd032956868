"""NeuralLinear: Thompson sampling from a Bayesian regression on a network's last hidden layer."""

import math
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core import checks
from .._core.context import Context
from .._core.control_flow import repeat_while, when
from .._core.protocols import Policy
from .._core.values import Choice, Clock, Decision, Spec
from .._numerics import draws, models
from .._numerics.buffer import Scale
from .._numerics.choices import choose_best
from .._numerics.learner import Learner
from .._numerics.models import Played
from .._numerics.networks import Model, Perceptron, Weights
from .._numerics.newton import Fit
from .._numerics.trainer import Trainer

_ROWS_PER_PASS = 16


class WithHead(Model):
    """A body that gives the last hidden layer, and a linear head through which it is trained."""

    body: Model
    width: int  # that the body is asked for
    rectified: bool

    def init(self, key: Array, inputs: int, outputs: int) -> Weights:
        body = self.body.init(draws.fork(key, 0), inputs, self.width)
        width = len(jax.eval_shape(self.last_layer, body, jnp.zeros(inputs)))
        return {
            "body": body,
            "head": draws.normal(draws.fork(key, 1), (width, outputs)) / math.sqrt(width),
        }

    def apply(self, weights: Weights, x: Array, outputs: int, *extra: Any) -> Array:
        return self.last_layer(weights["body"], x) @ weights["head"]

    def last_layer(self, body: Weights, x: Array) -> Array:
        """Compute the last hidden layer z, with a constant at its end."""
        z = jnp.atleast_1d(self.body.apply(body, x, self.width)).astype(float)
        if z.ndim != 1:
            raise ValueError(f"NeuralLinear: the model must give a vector, not {list(z.shape)}")
        return jnp.append(jax.nn.relu(z) if self.rectified else z, 1.0)


class Posterior(NamedTuple):
    """Normal-inverse-gamma. Each array has a leading axis of arms, unless there are features."""

    fit: Fit  # μ and Λ
    shape: Array  # a
    rate: Array  # b

    def update(self, z: Array, reward: Array) -> "Posterior":
        """Summing squared surprises gives y'y − μ'Λμ without the cancellation."""
        seen, surprise = self.fit.hessian.project(z), reward - z @ self.fit.theta.value
        residual = surprise / (1 + seen.variance)
        fit = Fit(self.fit.theta.add(seen.gain * residual), self.fit.hessian.absorb(seen))
        return Posterior(fit, self.shape + 0.5, self.rate + surprise * residual / 2)


class Regression(NamedTuple):
    """The posterior, with the body and the scale as they were at its last refit."""

    body: Weights
    scale: Scale
    posterior: Posterior
    rows: Array  # how many rewards there were then

    def update(self, z: Array, arm: Array | None, reward: Array) -> "Regression":
        y = self.scale.standardised(reward)
        return self._replace(
            posterior=models.update_model(self.posterior, arm, lambda one: one.update(z, y))
        )


class NeuralLinearState(NamedTuple):
    learner: Learner
    regression: Regression
    plays: Array | None  # of each arm; None with features


class NeuralLinear(Policy, Trainer):
    """NeuralLinear (Riquelme, Tucker and Snoek, 2018): Thompson sampling on a learnt last layer.

    Standardised rewards y are regressed on the last hidden layer Z, with a constant: Λ = λI + Z'Z,
    μ = Λ⁻¹Z'y, a = a₀ + n/2 and b = b₀ + (y'y − μ'Λμ)/2. It draws σ² ~ InvGamma(a, b), then
    β ~ N(μ, σ²Λ⁻¹), and is greedy on β. With covariates each arm has its own regression. Only
    received rewards count, so a pending play leaves the width as it was. Propensities are NaN.

    The network takes a few steps after each arrival. Z is computed again for all history only when
    that has grown by a factor, which keeps the cost in proportion to the horizon.

    Args:
        model: your own functions, or Flax or Equinox module, as in `neural.Trainer`.
            It gives the last hidden layer, of any length, and a linear head is added to train it.
        optimizer: an optax optimizer; by default RMSprop.
        hidden: the default model's layers: [64, 32].
        learning_rate: the default optimizer's: 0.01.
        steps, batch: how many steps follow each arrival, and on how many examples each.
        scale: a factor on the standard deviation of β.
        ridge: λ.
        prior_shape, prior_rate: a₀, above 1, and b₀.
        refit: the factor by which the rewards grow between refits, above 1.
        warmup: with covariates, each arm is first played so many times. Pending plays count.
    """

    _: KW_ONLY
    scale: float = 1.0
    ridge: float = 0.25
    prior_shape: float = 6.0
    prior_rate: float = 6.0
    refit: float = 1.1
    warmup: float = 2

    _usual_layers: ClassVar[tuple[int, ...]] = (64, 32)

    def validate(self) -> None:
        super().validate()
        checks.number(self, "scale", at_least=0)
        checks.number(self, "ridge", "prior_rate", above=0)
        checks.number(self, "prior_shape", "refit", above=1)
        checks.number(self, "warmup", at_least=0, whole=True)

    def init(self, key: Array, spec: Spec) -> NeuralLinearState:
        learner = Learner.start(self, key, spec)
        plays = jnp.zeros(spec.arms, jnp.int32) if spec.context.features is None else None
        return NeuralLinearState(learner, self._prior(learner), plays)

    def select(
        self, state: NeuralLinearState, key: Array, context: Context, clock: Clock
    ) -> tuple[NeuralLinearState, Choice]:
        fit, shape, rate = state.regression.posterior
        sd = self.scale * jnp.sqrt(rate / draws.gamma(draws.fork(key, 0), shape))
        beta = fit.theta.value + sd[..., None] * fit.hessian.noise(key)
        scores = self._rewards(state.regression, beta, context)
        if state.plays is not None:
            scores = jnp.where(state.plays < self.warmup, jnp.inf, scores)
        choice = choose_best(key, scores, context)
        played = models.played(context, choice.action)
        return _counted(state, played), choice._replace(propensity=jnp.nan, memo=played)

    def observe(
        self, state: NeuralLinearState, decision: Decision, reward: Array, clock: Clock
    ) -> NeuralLinearState:
        return self._received(state, decision.memo, reward)

    def learn(
        self,
        state: NeuralLinearState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> NeuralLinearState:
        played = models.played(context, action)
        return self._received(_counted(state, played), played, reward)

    def predict(self, state: NeuralLinearState, context: Context, clock: Clock) -> Array:
        return self._rewards(state.regression, state.regression.posterior.fit.theta.value, context)

    def widths(self, state: NeuralLinearState, context: Context, clock: Clock) -> Array:
        fit, shape, rate = state.regression.posterior
        noise = state.regression.scale.sd * jnp.sqrt(rate / (shape - 1))
        return self.scale * noise * fit.hessian.widths(self._embedded(state.regression, context))

    def estimate(self, state: NeuralLinearState) -> Array:
        """μ, the posterior mean of β, which predicts standardised rewards."""
        return state.regression.posterior.fit.theta.value

    def _received(
        self, state: NeuralLinearState, played: Played, reward: Array
    ) -> NeuralLinearState:
        learner, regression = state.learner.update(self, played, reward), state.regression
        z = self._model.last_layer(regression.body, played.x)
        # Rounding must not decide whether 11 is 1.1 times 10.
        due = learner.buffer.size >= self.refit * (1 - 1e-6) * regression.rows
        regression = regression.update(z, played.model, reward)
        regression = when(due, lambda _: self._refitted(learner), regression)
        return NeuralLinearState(learner, regression, state.plays)

    def _prior(self, learner: Learner) -> Regression:
        network, buffer = learner.network, learner.buffer
        arms = () if buffer.history.model is None else (network.outputs,)
        fit = Fit.start((*arms, len(network.weights["head"])), self.ridge)
        prior = Posterior(fit, jnp.full(arms, self.prior_shape), jnp.full(arms, self.prior_rate))
        return Regression(network.weights["body"], network.scale, prior, buffer.size)

    def _refitted(self, learner: Learner) -> Regression:
        buffer, body = learner.buffer, learner.network.weights["body"]

        def next_pass(carry: tuple[Array, Regression]) -> tuple[Array, Regression]:
            first, regression = carry
            (x, arm), reward, *_ = buffer.rows(first + jnp.arange(_ROWS_PER_PASS))
            z = jax.vmap(self._model.last_layer, (None, 0))(body, x)

            def next_row(i: Array, old: Regression) -> Regression:
                return old.update(z[i], None if arm is None else arm[i], reward[i])

            rows = jnp.minimum(buffer.size - first, _ROWS_PER_PASS)
            return first + rows, lax.fori_loop(jnp.zeros_like(rows), rows, next_row, regression)

        start = jnp.zeros_like(buffer.size), self._prior(learner)
        return repeat_while(lambda carry: carry[0] < buffer.size, next_pass, start)[1]

    def _embedded(self, regression: Regression, context: Context) -> Context:
        """Replace a context's inputs by the last layer, as the regression sees them."""
        x, layer = jnp.asarray(models.regressors(context)), self._model.last_layer
        if x.ndim == 2:
            return Context(jax.vmap(layer, (None, 0))(regression.body, x))
        return Context(covariates=layer(regression.body, x), arms=context.arms)

    def _rewards(self, regression: Regression, beta: Array, context: Context) -> Array:
        embedded = self._embedded(regression, context)
        return regression.scale.restored(models.predictors(beta, embedded))

    @property
    def _model(self) -> WithHead:
        *inner, width = self._layers
        body = Perceptron(tuple(inner)) if self.model is None else self.model
        return WithHead(body, width, rectified=self.model is None)


def _counted(state: NeuralLinearState, played: Played) -> NeuralLinearState:
    if state.plays is None:
        return state
    return state._replace(plays=state.plays.at[played.model].add(1))
