"""Neural networks behind one interface: the built-in one, plain functions, Flax and Equinox.

Neither library is imported. A Flax Linen module is known by its `init` and `apply`, and an Equinox
or Flax NNX module by being a pytree that can be called.
"""

import contextlib
import functools
import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.component import Component
from .._core.fields import field
from . import draws

Weights = Any  # a pytree of float arrays

_FORMS = (
    "a Flax or Equinox module, a function (key, inputs, outputs) that builds one, or a pair of "
    "functions init(key, inputs, outputs) and apply(weights, x)"
)
_NOT_PARAMS = (
    "the model keeps {} beside its params; it is called on one example at a time, with no state "
    "or key, so leave out layers such as BatchNorm and Dropout"
)


class Model(Component):
    """A function of one example, `x[inputs]`, that is asked to give so many `outputs`."""

    def init(self, key: Array, inputs: int, outputs: int) -> Weights:
        raise NotImplementedError

    def apply(self, weights: Weights, x: Array, outputs: int, *extra: Any) -> Array:
        raise NotImplementedError


class Perceptron(Model):
    """Layers of ReLUs, and a linear output."""

    hidden: tuple[int, ...] = field(static=True)

    def init(self, key: Array, inputs: int, outputs: int) -> Weights:
        layers = []
        for depth, shape in enumerate(itertools.pairwise((inputs, *self.hidden, outputs))):
            # Inputs lie in the unit ball, so unit weights give activations of order one.
            sd = 1 / math.sqrt(shape[0]) if depth else 1.0
            kernel = sd * draws.normal(draws.fork(key, depth), shape)
            layers.append({"kernel": kernel, "bias": jnp.zeros(shape[1])})
        # A row for each output: long rows fill a processor's vectors, and there may be few arms.
        layers[-1]["kernel"] = layers[-1]["kernel"].T
        return layers

    def apply(self, weights: Weights, x: Array, outputs: int, *extra: Any) -> Array:
        if extra:
            raise ValueError("the built-in network takes no extra=; give a model that does")
        for layer in weights[:-1]:
            x = x @ layer["kernel"] + layer["bias"]
            x = jnp.where(x <= 0, 0, x)  # a ReLU, whose gradient needs only this mask
        return weights[-1]["kernel"] @ x + weights[-1]["bias"]


class Functions(Model):
    initialize: Callable[[Array, int, int], Weights]
    function: Callable[..., Array]

    def init(self, key: Array, inputs: int, outputs: int) -> Weights:
        return self.initialize(key, inputs, outputs)

    def apply(self, weights: Weights, x: Array, outputs: int, *extra: Any) -> Array:
        return self.function(weights, x, *extra)


class Built(Model):
    """A module whose weights are its arrays by path. The rest is built again when needed."""

    build: Callable[[Array, int, int], Any]

    def init(self, key: Array, inputs: int, outputs: int) -> Weights:
        module = self.build(key, inputs, outputs)
        if _is_linen(module):
            return _start_linen(module, key, inputs, outputs)
        if not callable(module):
            raise TypeError(f"model must be {_FORMS}; it built a {type(module).__name__}")
        if others := _untrained(module):
            raise ValueError(_NOT_PARAMS.format(others))
        return {path: leaf for path, leaf in _by_path(module).items() if _is_array(leaf)}

    def apply(self, weights: Weights, x: Array, outputs: int, *extra: Any) -> Array:
        built = []
        jax.eval_shape(lambda: built.append(self.build(jax.random.key(0), len(x), outputs)))
        if _is_linen(module := built[0]):
            return module.apply(weights, x, *extra)
        leaves = _by_path(module) | weights
        return jax.tree.unflatten(jax.tree.structure(module), leaves.values())(x, *extra)


@contextlib.contextmanager
def refusing_dropout() -> Iterator[None]:
    """Explain the error of a layer that wants a key, which each library words in its own way."""
    try:
        yield
    except Exception as error:
        if not re.search(r'Dropout.*(key|PRNG)|"deterministic"|needs PRNG', str(error)):
            raise
        raise ValueError(_NOT_PARAMS.format("a random layer")) from error


def as_model(given: Any) -> Model:
    if isinstance(given, Model):
        return given
    if _is_linen(given) and not isinstance(given, type):
        return Functions(functools.partial(_start_linen, given), given.apply)
    if isinstance(given, tuple | list) and len(given) == 2 and all(map(callable, given)):
        return Functions(_taking_sizes(given[0]), given[1])
    if not callable(given):
        raise TypeError(f"model must be {_FORMS}, not {given!r}")
    if any(map(_is_array, jax.tree.leaves(given))):
        return Built(lambda key, inputs, outputs: given)
    return Built(_taking_sizes(given))


def _taking_sizes(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        inspect.signature(function).bind("key", "inputs", "outputs")
    except TypeError:
        name = getattr(function, "__name__", type(function).__name__)
        raise TypeError(f"model must be {_FORMS}; {name} takes other arguments") from None
    return function


def _is_linen(module: Any) -> bool:
    return all(callable(getattr(module, name, None)) for name in ("init", "apply"))


def _start_linen(module: Any, key: Array, inputs: int, outputs: int) -> Weights:
    variables = module.init(key, jnp.zeros(inputs))
    if "params" in variables and (others := sorted(set(variables) - {"params"})):
        raise ValueError(_NOT_PARAMS.format(others))
    return variables


def _untrained(module: Any) -> list[str]:
    """The kinds of a Flax NNX module's variables that are no `Param`, such as `BatchStat`."""

    def bases(node: Any) -> set[str]:
        return {kind.__name__ for kind in type(node).__mro__ if kind.__module__.startswith("flax.")}

    nodes = jax.tree.leaves(module, lambda node: "Variable" in bases(node))
    return sorted(
        {type(x).__name__ for x in nodes if {"Variable", "Param"} & bases(x) == {"Variable"}}
    )


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray)


def _by_path(module: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(module)}
