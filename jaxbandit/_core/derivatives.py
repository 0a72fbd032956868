"""Naming `jax.jacfwd` when `jax.grad` meets a loop of unknown length."""

from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .component import Tree


def forward_only(after: Tree, before: Tree) -> Tree:
    """Return what a loop gave, so that a reverse derivative of what it changed explains itself."""
    return jax.tree.map(lambda new, old: new if new is old else _mark(new), after, before)


@jax.custom_jvp
def _mark(x: Array) -> Array:
    return x


def _mark_tangent(values: tuple[Array], tangents: tuple[Any]) -> tuple[Array, Any]:
    (value,), (tangent,) = values, tangents
    return value, tangent if isinstance(tangent, SymbolicZero) else _tangent.bind(tangent)


def _refuse(*_: Any) -> Any:
    raise ValueError(
        "reverse-mode differentiation, as in jax.grad, cannot pass through what a policy learns in "
        "a rollout, since a round's arrivals take a loop of unknown length; use jax.jacfwd"
    )


_mark.defjvp(_mark_tangent, symbolic_zeros=True)
_tangent = Primitive("forward_only")  # the identity, with no transpose
_tangent.def_impl(lambda x: x)
_tangent.def_abstract_eval(lambda x: x)
ad.deflinear2(_tangent, _refuse)
batching.defvectorized(_tangent)
mlir.register_lowering(_tangent, lambda _, x: [x])
