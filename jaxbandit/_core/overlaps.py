"""Keeping XLA from overwriting an array while it still reads it.

On a CPU it does so for a write such as `x.at[1:].set(x[:-1])`, if the array gains or loses an axis
nearby. It drops barriers too early for them to help, so such a write goes into a blank array.

This is openxla/xla#49176, which JAX 0.10.2 has and 0.12.2 has not. The module can go once the
lowest supported JAX is 0.12.2.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, jaxprs_in_params

from .._jaxtools.jaxprs import (
    CALLS,
    apply_equation,
    evaluate,
    replace_equation,
    rewrite,
    update_position,
)
from .component import Tree, full_precision

Shapes = frozenset[tuple[int, ...]]


def guarded_jit(function: Callable[..., Any], static: tuple[int, ...] = ()) -> Any:
    """Jit a function that runs a component's methods, in full precision and with writes guarded.

    Outside a study, all such code is compiled through here. `static` numbers the static arguments.
    """

    @functools.wraps(function)
    def guarded(*arguments: Any) -> Any:
        with full_precision():
            if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
                return function(*arguments)
            program, shapes = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
            return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(guard_programs(program)))

    return jax.jit(guarded, static_argnums=static)


def guard_programs(programs: Tree) -> Tree:
    """Send writes that may overlap their source through a copy, in a program or a tree of them."""
    return rewrite(programs, _guard_equations)


def _guard_equations(equations: list[JaxprEqn]) -> list[JaxprEqn]:
    # Arrays are told apart only by shape, since XLA finds that two expressions are the same.
    read: dict[int, Shapes] = {}  # for each variable, of the arrays that its elements come from
    displaced: dict[int, Shapes] = {}
    guarded = []
    for equation in equations:
        name, operands = equation.primitive.name, equation.invars
        if (at := update_position(equation)) is not None:
            if _shape(operands[0]) in displaced.get(id(operands[at]), ()):
                equation = _write_through_copy(equation, at)
        elif name != "dot_general" and not name.startswith("reduce_"):  # these are stored first
            arrays = list(filter(_shape, operands))
            sources = frozenset().union(*({_shape(x), *read.get(id(x), ())} for x in arrays))
            moved = frozenset().union(*(displaced.get(id(x), ()) for x in arrays))
            for x in filter(_shape, equation.outvars):
                read[id(x)], displaced[id(x)] = sources, sources if _displaces(equation) else moved
        guarded.append(equation)
    return guarded


def _shape(variable: Any) -> tuple[int, ...]:
    return getattr(variable.aval, "shape", ())


def _displaces(equation: Any) -> bool:
    """Tell whether an equation moves elements. Whole rows are either the same or apart."""
    name, operands = equation.primitive.name, equation.invars
    if name in CALLS:
        return any(any(map(_displaces, x.eqns)) for x in jaxprs_in_params(equation.params))
    if name == "gather" and any(size > 1 for size in operands[1].aval.shape[:-1]):
        return True
    if name in ("slice", "dynamic_slice", "gather"):
        window = equation.params.get("slice_sizes", equation.outvars[0].aval.shape)
        return any(1 < n < size for n, size in zip(window, operands[0].aval.shape, strict=True))
    return name in ("rev", "transpose", "split")


def _write_through_copy(equation: JaxprEqn, at: int) -> JaxprEqn:
    kind = equation.primitive.name.replace("-", "_").partition("scatter_")[2]

    def write(*operands: Array) -> Array:
        old, update = operands[0], operands[at]

        def into(blank: Array, values: Array = update) -> Array:
            return apply_equation(equation, blank, *operands[1:at], values, *operands[at + 1 :])[0]

        if kind in ("add", "sub"):  # XLA would turn a sum back into the write in place
            return old - into(jnp.zeros_like(old), -update)
        if kind == "mul":
            return old * into(jnp.ones_like(old))
        if kind == "min":
            return jnp.minimum(old, into(jnp.full_like(old, jnp.nanmax(old))))
        if kind == "max":
            return jnp.maximum(old, into(jnp.full_like(old, jnp.nanmin(old))))
        written = into(jnp.zeros(old.shape, bool), jnp.ones(update.shape, bool))
        return jnp.where(written, into(jnp.zeros_like(old)), old)

    return replace_equation(equation, write)
