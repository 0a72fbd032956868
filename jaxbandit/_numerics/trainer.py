"""Training a network on replayed rewards."""

import dataclasses
import functools
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from .._core import checks
from .._core.alarms import Alarm
from .._core.component import Component, as_arrays
from .._core.context import Context
from .._core.fields import field
from .._core.values import Spec
from . import draws, models, optimizers
from .buffer import Batch, Buffer, Scale
from .models import Played
from .networks import Model, Perceptron, Weights, as_model, refusing_dropout

DIVERGED = (
    "the network diverged; lower the learning rate (learning_rate=, or that of your optimizer), "
    "or centre and scale the features"
)
UNSCALED = (
    "a feature exceeds 100, where the built-in network is meant for about 1, so it learns little; "
    "centre and scale the features"
)
LEARNING_RATE = 0.01
_DIVERGED_AT = 1e6  # for a weight, or a squared error on standardised rewards


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Network:
    """What a `Trainer` has learnt. It is an immutable pytree, for a policy's state.

    Attributes:
        weights: the model's. They predict standardised rewards.
        optimizer: the optimizer's state.
        scale: the `mean` and `sd` that turn the model's outputs into rewards.
        diverged, unscaled: the run reads these, and raises a fault or warns.
        outputs: one for each arm, or 1 with features.
    """

    weights: Weights
    optimizer: optax.OptState
    scale: Scale
    diverged: Alarm
    unscaled: Alarm
    outputs: int = dataclasses.field(metadata={"static": True})


class Trainer(Component):
    """A network and how it is trained: by minibatch steps on the played arm's squared error.

    The model maps one example to its rewards: an arm's features to one number, or the covariates
    to one for each arm. Rewards are standardised by their mean and standard deviation so far, so
    their units do not matter, and its output must be unbounded. A network that diverges is a fault.

    Args:
        model: by default, layers of ReLUs for inputs of length about 1. Yours is a Flax Linen
            module; a function `(key, inputs, outputs)` that builds a Flax or Equinox module for
            those sizes; a pair of functions `init(key, inputs, outputs)` and `apply(weights, x)`;
            or an Equinox or Flax NNX module, from whose weights every seed then starts.
        optimizer: an optax optimizer; by default RMSprop.
        hidden: the default model's layers: 100 units, or a list of sizes.
        learning_rate: the default optimizer's: 0.01.
        steps: how many steps `train` takes.
        batch: how many examples each of them draws.
    """

    model: Any = None
    optimizer: optax.GradientTransformation | None = None
    _: KW_ONLY
    hidden: Any = field(default=None, static=True)
    learning_rate: float | None = None
    steps: int = 2
    batch: int = 64

    _usual_layers: ClassVar[tuple[int, ...]] = (100,)

    def __post_init__(self) -> None:
        if self.model is not None:  # first, or a module's own leaves would be taken for settings
            self._set("model", as_model(self.model))
        if self.optimizer is not None:
            self._set("optimizer", optimizers.as_optimizer(self.optimizer, self))
        super().__post_init__()

    def validate(self) -> None:
        checks.number(self, "steps", "batch", at_least=1)
        checks.number(self, "learning_rate", above=0, optional=True)
        for setting, part in (("hidden", "model"), ("learning_rate", "optimizer")):
            if getattr(self, setting) is not None and getattr(self, part) is not None:
                raise checks.fail(self, f"{setting} is for the default {part}; set it in your own")
        whole = all(jnp.issubdtype(type(size), jnp.integer) and size > 0 for size in self._layers)
        if not (self._layers and whole):
            raise checks.fail(self, f"hidden must hold whole numbers from 1, not {self.hidden!r}")

    def start(self, key: Array, spec: Spec) -> Network:
        """An untrained `Network` drawn from `key`, for the `spec` that `Policy.init` was given."""
        *arms, inputs = models.parameter_shape(spec.context)
        outputs = arms[0] if arms else 1
        with refusing_dropout():
            weights = as_arrays(self._model.init(key, inputs, outputs))
        for path, leaf in jax.tree.leaves_with_path(weights):
            if not jnp.issubdtype(leaf.dtype, jnp.floating):
                where = jax.tree_util.keystr(path)
                raise checks.fail(self, f"a model's arrays must be floats, and {where} is not")
        if not jax.tree.leaves(weights):
            raise checks.fail(self, "the model has no weights to train")
        return Network(
            weights,
            optimizers.start(self._optimizer, weights),
            Scale(jnp.zeros(()), jnp.ones(())),
            Alarm(jnp.array(False), DIVERGED, fatal=True),
            Alarm(jnp.array(False), UNSCALED),
            outputs,
        )

    def means(self, network: Network, context: Context, *, extra: Any = None) -> Array:
        """`[arms]`: the rewards that a `network` predicts in a `context`.

        An `extra`, such as a dropout mask, is given to the model after its input.
        """
        x = jnp.asarray(models.regressors(context))
        outputs = functools.partial(self._outputs, network, network.weights, extra=extra)
        return network.scale.restored(jax.vmap(outputs)(x)[:, 0] if x.ndim == 2 else outputs(x))

    def step(
        self, network: Network, batch: Batch, *, importance: Array | None = None, extra: Any = None
    ) -> Network:
        """The network after one step of the optimizer.

        Args:
            network: from `start`, or from an earlier step.
            batch: from `Buffer.sample`.
            importance: `[size]`, a factor on each example's squared error, as for a bootstrap.
            extra: arrays with a row for each example, which the model is given after its input.
        """
        if importance is not None and (shape := jnp.shape(importance)) != batch.row.shape:
            raise checks.fail(self, f"importance must be [{len(batch.row)}], not {list(shape)}")
        return self._checked(self._descend(network, batch, importance, extra), batch.played.x)

    def train(self, network: Network, key: Array, buffer: Buffer) -> Network:
        """The `network` after `steps` steps, each on a batch drawn by `key` from the `buffer`."""

        def step(number: Array, network: Network) -> Network:
            return self._descend(network, buffer.sample(draws.fork(key, number), self.batch))

        newest = buffer.rows(buffer.size - 1).played.x
        return self._checked(lax.fori_loop(0, self.steps, step, network), newest)

    def _descend(
        self, network: Network, batch: Batch, importance: Array | None = None, extra: Any = None
    ) -> Network:
        def loss(weights: Weights) -> Array:
            output = functools.partial(self._output, network, weights)
            errors = jax.vmap(output)(batch.played, extra) - batch.scale.standardised(batch.reward)
            errors = jnp.where(batch.row >= 0, errors, 0)
            return jnp.mean(errors**2 if importance is None else importance * errors**2)

        weights, state, value = optimizers.descend(
            self._optimizer, loss, network.weights, network.optimizer
        )
        return dataclasses.replace(
            network,
            weights=weights,
            optimizer=state,
            scale=batch.scale,
            diverged=network.diverged.raise_if(~(value < _DIVERGED_AT)),
        )

    def _checked(self, network: Network, x: Array) -> Network:
        """Raise the alarm if the weights have diverged, since the last step's loss is unknown."""
        squares = sum(jnp.sum(leaf * leaf) for leaf in jax.tree.leaves(network.weights))
        # A user's model may scale its own inputs.
        unscaled = jnp.array(False) if self.model is not None else jnp.max(abs(x)) > 100
        return dataclasses.replace(
            network,
            diverged=network.diverged.raise_if(~jnp.less(squares, _DIVERGED_AT**2)),
            unscaled=network.unscaled.raise_if(unscaled),
        )

    def _output(
        self, network: Network, weights: Weights, played: Played, extra: Any = None
    ) -> Array:
        """The standardised reward predicted for one play."""
        outputs = self._outputs(network, weights, played.x, extra)
        if played.model is None:
            return outputs[0]
        return jnp.sum(jnp.where(jnp.arange(len(outputs)) == played.model, outputs, 0))

    def _outputs(self, network: Network, weights: Weights, x: Array, extra: Any = None) -> Array:
        more = () if extra is None else (extra,)
        with refusing_dropout():
            outputs = jnp.atleast_1d(self._model.apply(weights, x, network.outputs, *more))
        if outputs.shape != (network.outputs,):
            raise checks.fail(
                self,
                f"the model must give shape [{network.outputs}] for one example, not "
                f"{list(outputs.shape)}: one reward for features, or one per arm for covariates",
            )
        return outputs.astype(float)

    @property
    def _layers(self) -> tuple[int, ...]:
        if self.hidden is None:
            return self._usual_layers
        return self.hidden if isinstance(self.hidden, tuple) else (self.hidden,)

    @property
    def _model(self) -> Model:
        return Perceptron(self._layers) if self.model is None else self.model

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        if self.optimizer is not None:
            return self.optimizer
        rate = LEARNING_RATE if self.learning_rate is None else self.learning_rate
        return optax.rmsprop(rate, decay=0.99, eps=1e-6)
