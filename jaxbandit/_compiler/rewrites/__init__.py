"""Hard primitives, written as JAX functions of easier ones. Each can be tested with no compiler.

As with a rule, a function's keyword arguments are the parameters that it understands.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from ..._jaxtools.jaxprs import is_partitionable
from . import arrays, elementary, linalg, random, simple, special, trigonometry, windows

REWRITES: dict[str, Callable[..., Any]] = {
    name: function
    for module in (arrays, elementary, linalg, random, simple, special, trigonometry, windows)
    for name, function in module.REWRITES.items()
}


def rewritten(rewrite: Callable[..., Any], equation: JaxprEqn, parameters: dict[str, Any]) -> Any:
    """Trace the rewrite that stands for an equation."""
    name = equation.primitive.name
    avals: list[Any] = [variable.aval for variable in equation.invars]
    shapes = tuple(jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals)
    # What JAX itself wrote must see the user's precision. Ours may always use 64 bits inside.
    x64 = name not in BORROWED or jax.enable_x64.value
    return _trace(rewrite, shapes, tuple(parameters.items()), x64, is_partitionable(equation))


BORROWED = ("random_gamma", "random_poisson", "call_hi_primitive")


@functools.lru_cache(maxsize=4096)
def _trace(rewrite: Any, shapes: Any, parameters: Any, x64: bool, partitionable: bool) -> Any:
    with (
        jax.enable_x64(x64),
        jax.threefry_partitionable(partitionable),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        return jax.make_jaxpr(functools.partial(rewrite, **dict(parameters)))(*shapes)
