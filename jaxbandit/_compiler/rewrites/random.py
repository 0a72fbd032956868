"""`jax.random`'s primitives, by JAX's own recipes, so that a key draws what it draws there."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import random as generators

from ..._jaxtools.threefry import threefry
from ..ir import UnsupportedError

_THREEFRY: Any = generators.threefry_prng_impl


def _for_each(function: Callable[..., Array], rank: int) -> Callable[..., Array]:
    for _ in range(rank):
        function = jax.vmap(function)
    return function


def _keys(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def seed(seeds: Array, *, impl: Any) -> Array:
    return _keys(_for_each(_THREEFRY.seed, seeds.ndim)(seeds))


def split(keys: Array, *, shape: tuple[int, ...]) -> Array:
    return _keys(
        _for_each(lambda words: _THREEFRY.split(words, shape), keys.ndim)(jax.random.key_data(keys))
    )


def fold_in(keys: Array, numbers: Array) -> Array:
    shape = jnp.broadcast_shapes(keys.shape, numbers.shape)
    words = jnp.broadcast_to(jax.random.key_data(keys), (*shape, 2))
    return _keys(_for_each(_THREEFRY.fold_in, len(shape))(words, jnp.broadcast_to(numbers, shape)))


def bits(keys: Array, *, bit_width: int, shape: tuple[int, ...], num_streams: int = 1) -> Any:
    if num_streams != 1:
        raise UnsupportedError("several streams")
    draw = _for_each(lambda words: _THREEFRY.random_bits(words, bit_width, shape), keys.ndim)
    return draw(jax.random.key_data(keys))


def counters(*, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Number each element in two words. No array here is long enough to need the first."""
    low = jnp.zeros(shape, np.uint32)
    for axis in range(len(shape)):
        low += lax.broadcasted_iota(np.uint32, shape, axis) * np.uint32(
            math.prod(shape[axis + 1 :])
        )
    return jnp.zeros_like(low), low


def _sampler(*names: str) -> Callable[..., Array]:
    """Find one of JAX's private samplers, which move between versions."""
    module = importlib.import_module(jax.random.gamma.__module__)
    for name in names:
        if hasattr(module, name):
            return getattr(module, name)
    raise UnsupportedError("this version of JAX")


def gamma(keys: Array, shapes: Array, *, log_space: bool) -> Array:
    sample = _sampler("_gamma_impl_local", "_gamma_impl")
    return sample(keys, shapes, log_space=log_space, use_vmap=False)


def poisson(keys: Array, means: Array, *, dtype: Any) -> Array:
    return _sampler("_poisson_impl_local")(keys, means, dtype=dtype)


REWRITES: dict[str, Callable[..., Any]] = {
    "threefry2x32": lambda *words: threefry(*jnp.broadcast_arrays(*words)),
    "iota_2x32_shape": counters,
    "random_seed": seed,
    "random_split": split,
    "random_fold_in": fold_in,
    "random_bits": bits,
    "random_gamma": gamma,
    "random_poisson": poisson,
}
