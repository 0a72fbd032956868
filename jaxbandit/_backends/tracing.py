"""Tracing one-seed functions, under the same settings in any thread or process."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from .._core.component import full_precision, working_dtype
from .._core.retracing import built_in_version, count_traced, is_built_in, tracing_scope
from .digest import digest_with_size

INTEGER: Any = jax.ShapeDtypeStruct((), np.int32)
SEED = jax.ShapeDtypeStruct((), np.uint32)

# The thread-local JAX flags that affect tracing.
_SETTINGS = (
    "enable_x64",
    "threefry_partitionable",
    "default_prng_impl",
    "legacy_prng_key",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
)


class Traced(NamedTuple):
    """A one-seed function as a program over flat lists of arrays."""

    program: ClosedJaxpr
    result: Any  # shapes, in the function's own pytree


def jax_settings() -> dict[str, Any]:
    return {name: getattr(jax, name).value for name in _SETTINGS}


@contextlib.contextmanager
def under(settings: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack, jax.disable_jit(False):
        for name, value in settings.items():
            stack.enter_context(getattr(jax, name)(value))
        yield


def signature(leaf: Any) -> tuple[Any, ...]:
    """Return the shape, dtype and weakness that a leaf will have on a device."""
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return leaf.shape, leaf.dtype, leaf.weak_type
    return np.shape(leaf), working_dtype(leaf), False


def trace(function: Callable[..., Any], *arguments: Any) -> Traced:
    """Trace a function of pytrees.

    JAX is given only leaves. Its caches would keep a tree's structure alive, and with it any table
    that a function in the tree closes over.
    """
    (leaves, structure), results = jax.tree.flatten(arguments), []

    def flat(*leaves: Any) -> list[Any]:
        values, result = jax.tree.flatten(function(*jax.tree.unflatten(structure, leaves)))
        results.append(result)
        return values

    with full_precision(), jax.disable_jit(False):
        program, shapes = jax.make_jaxpr(flat, return_shape=True)(*leaves)
    return Traced(program, jax.tree.unflatten(results[0], shapes))


def as_it_is_now(components: Any, probe: Callable[..., Any] | None = None, *arguments: Any) -> Any:
    """Return a scope in which JAX finds no trace of `components` that is out of date.

    `probe(*arguments)` should call each method that will be used. While it traces alike, the scope
    is the same, and nothing is compiled again.
    """
    if is_built_in(jax.tree.structure(components)):
        return tracing_scope(built_in_version())
    if probe is None:
        return tracing_scope(object())
    with tracing_scope(object()):
        hashed, size = digest_with_size(trace(probe, *arguments).program)
    count_traced(size)
    return tracing_scope(hashed)
