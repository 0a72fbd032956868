"""One optimiser step on the squared loss for each arrival."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from .._core import checks
from .._core.alarms import Alarm
from .._core.context import Context
from .._core.protocols import Oracle
from .._core.values import Spec
from .._numerics import draws, models, optimizers

UNSCALED = (
    "a feature exceeds 1,000, where the oracle's gradient steps are meant for about 1, so it "
    "learns little; centre and scale the features"
)


class DescentState(NamedTuple):
    parameters: optax.Params
    optimizer: optax.OptState
    unscaled: Alarm


class DescentOracle(Oracle):
    """Takes a gradient step on each reward. Predictions are clipped to [0, 1], but not the loss."""

    def init(self, key: Array, spec: Spec) -> DescentState:
        parameters = self._parameters(key, spec.context)
        unscaled = Alarm(jnp.array(False), UNSCALED)
        return DescentState(parameters, optimizers.start(self._optimizer(), parameters), unscaled)

    def predict(self, state: DescentState, context: Context) -> Array:
        return jnp.clip(self._model(state.parameters, context), 0, 1)

    def update(
        self, state: DescentState, context: Context, action: Array, reward: Array
    ) -> DescentState:
        def loss(parameters: optax.Params) -> Array:
            return (self._model(parameters, context)[action] - reward) ** 2

        parameters, optimizer, _ = optimizers.descend(
            self._optimizer(), loss, state.parameters, state.optimizer
        )
        unscaled = state.unscaled.raise_if(self._is_unscaled(context, action))
        return DescentState(self._project(parameters), optimizer, unscaled)

    def estimate(self, state: DescentState) -> optax.Params:
        """The model's parameters."""
        return state.parameters

    def _parameters(self, key: Array, context: Context) -> optax.Params:
        raise NotImplementedError

    def _model(self, parameters: optax.Params, context: Context) -> Array:
        raise NotImplementedError

    def _optimizer(self) -> optax.GradientTransformation:
        raise NotImplementedError

    def _project(self, parameters: optax.Params) -> optax.Params:
        return parameters

    def _is_unscaled(self, context: Context, action: Array) -> Array:
        return jnp.max(jnp.abs(models.played(context, action).x)) > 1000


class Gradient(DescentOracle):
    """Any JAX model, trained by an optax optimizer.

    Args:
        initialize: `(key, context) -> parameters`, where the context gives only shapes.
        model: `(parameters, context) -> [arms]` predicted rewards.
        optimizer: an optax `GradientTransformation`.
        project: applied to the parameters after each step.
        regret: a bound on the squared-loss regret. Without it the policy needs `gamma=`.
    """

    initialize: Callable[[Array, Context], optax.Params]
    model: Callable[[optax.Params, Context], Array]
    optimizer: optax.GradientTransformation
    _: KW_ONLY
    project: Callable[[optax.Params], optax.Params] | None = None
    regret: float | None = None

    def __post_init__(self) -> None:
        self._set("optimizer", optimizers.as_optimizer(self.optimizer, self))
        super().__post_init__()

    def validate(self) -> None:
        checks.function(self, "initialize")
        checks.function(self, "model")
        checks.number(self, "regret", at_least=0, optional=True)

    def regret_bound(self, spec: Spec) -> Array | float:
        return super().regret_bound(spec) if self.regret is None else self.regret

    def _parameters(self, key: Array, context: Context) -> optax.Params:
        return self.initialize(key, context)

    def _model(self, parameters: optax.Params, context: Context) -> Array:
        predicted = self.model(parameters, context)
        if jnp.shape(predicted) != (context.arms,):
            raise checks.fail(
                self,
                f"model must give shape [arms={context.arms}], not {list(jnp.shape(predicted))}",
            )
        return predicted

    def _optimizer(self) -> optax.GradientTransformation:
        return self.optimizer

    def _project(self, parameters: optax.Params) -> optax.Params:
        return parameters if self.project is None else self.project(parameters)

    def _is_unscaled(self, context: Context, action: Array) -> Array:
        return jnp.array(False)  # the user's model may scale its own inputs


class Linear(DescentOracle):
    """Projected gradient descent on x'θ, within the ball ‖θ‖ ≤ `radius`.

    For ‖x‖ ≤ 1 one update moves a prediction by at most G·step, where G = 2(1 + radius), and the
    regret is at most radius²/(2·step) + step·G²·T/2.

    Args:
        step: the step size.
        radius: the largest ‖θ‖.
    """

    _: KW_ONLY
    step: float = 0.01
    radius: float = 1.0

    def validate(self) -> None:
        checks.number(self, "step", "radius", above=0)

    def regret_bound(self, spec: Spec) -> float:
        return (
            self.radius**2 / (2 * self.step) + 2 * self.step * (1 + self.radius) ** 2 * spec.horizon
        )

    def _parameters(self, key: Array, context: Context) -> Array:
        return jnp.zeros(models.parameter_shape(context))

    def _model(self, parameters: Array, context: Context) -> Array:
        return models.predictors(parameters, context)

    def _optimizer(self) -> optax.GradientTransformation:
        return optax.sgd(self.step)

    def _project(self, parameters: Array) -> Array:
        return parameters * jnp.minimum(1, self.radius / jnp.linalg.norm(parameters))


class MLP(DescentOracle):
    """One hidden layer of ReLUs and a sigmoid output, trained by Adam.

    It scores each arm's features, or has an output per arm on covariates. It has no regret bound,
    so the policy needs `gamma=`.

    Args:
        hidden: how many ReLUs.
        learning_rate: Adam's.
    """

    _: KW_ONLY
    hidden: int = 32
    learning_rate: float = 0.01

    def validate(self) -> None:
        checks.number(self, "hidden", at_least=1)
        checks.number(self, "learning_rate", above=0)

    def _parameters(self, key: Array, context: Context) -> dict[str, Array]:
        *outputs, dim = models.parameter_shape(context)
        return {
            # Inputs lie in the unit ball, so unit weights give activations of order one.
            "hidden": draws.normal(key, (dim, self.hidden)),
            "hidden_bias": jnp.zeros(self.hidden),
            "output": draws.normal(key, (self.hidden, *outputs), stream=1) / math.sqrt(self.hidden),
            "output_bias": jnp.zeros(outputs),
        }

    def _model(self, parameters: dict[str, Array], context: Context) -> Array:
        hidden = jax.nn.relu(
            models.regressors(context) @ parameters["hidden"] + parameters["hidden_bias"]
        )
        return jax.nn.sigmoid(hidden @ parameters["output"] + parameters["output_bias"])

    def _optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate)
