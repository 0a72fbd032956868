"""Updates that can be switched off for one seed without copying its state."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from .._jaxtools.jaxprs import apply_equation, contains, evaluate, is_write
from .component import Tree


def update_where(live: Array, update: Callable[[Tree], Tree], state: Tree) -> Tree:
    """Return `update(state)` if `live`, and otherwise `state`, bit for bit.

    Selecting between the two states would cost the size of the state for each arrival, which for a
    history or a queue is the whole horizon. So where a leaf changes only by indexed writes, the
    writes themselves are switched off.
    """
    old_leaves, structure = jax.tree.flatten(state)
    nested = jax.make_jaxpr(update)(state)
    traced = jax.make_jaxpr(lambda *leaves: evaluate(nested, leaves, _expose_writes))(*old_leaves)
    jaxpr = traced.jaxpr
    chains = [
        _writes_between(jaxpr, *ends) for ends in zip(jaxpr.invars, jaxpr.outvars, strict=True)
    ]
    switched = {id(equation) for chain in chains for equation in chain or ()}

    def apply(equation: JaxprEqn, *operands: Any) -> list[Array]:
        if id(equation) in switched:
            return _write_where(live, equation, operands)
        return apply_equation(equation, *operands)

    new_leaves = evaluate(traced, old_leaves, apply)
    leaves = [
        jnp.where(live, new, old) if chain is None else new
        for chain, new, old in zip(chains, new_leaves, old_leaves, strict=True)
    ]
    return jax.tree.unflatten(structure, leaves)


def _expose_writes(equation: JaxprEqn, *operands: Any) -> list[Array]:
    """Run an equation, inlining a jitted call that would hide a write."""
    if equation.primitive.name == "jit" and contains(equation, is_write):
        return evaluate(equation.params["jaxpr"], operands, _expose_writes)
    return apply_equation(equation, *operands)


def _writes_between(jaxpr: Jaxpr, old: Any, new: Any) -> list[JaxprEqn] | None:
    """List the indexed writes that turn `old` into `new`, or None if anything else does."""
    writers = {eqn.outvars[0]: eqn for eqn in jaxpr.eqns if is_write(eqn)}
    chain = []
    while new is not old:
        if isinstance(new, Literal) or new not in writers:
            return None
        chain.append(writers[new])
        new = chain[-1].invars[0]
    return chain


def _write_where(live: Array, write: JaxprEqn, operands: Sequence[Any]) -> list[Array]:
    if write.primitive.name == "dynamic_update_slice":
        target, patch, *corner = operands
        unchanged = lax.dynamic_slice(target, corner, patch.shape, allow_negative_indices=False)
        return apply_equation(write, target, jnp.where(live, patch, unchanged), *corner)
    target, indices, patch = operands
    if write.params["mode"] == lax.GatherScatterMode.CLIP or not jnp.size(indices):
        return [jnp.where(live, apply_equation(write, *operands)[0], target)]
    if indices.dtype.itemsize < 4:  # its largest value may be inside the array
        indices = indices.astype(jnp.int32)
    nowhere = jnp.asarray(jnp.iinfo(indices.dtype).max, indices.dtype)
    dropping = {"mode": lax.GatherScatterMode.FILL_OR_DROP, "unique_indices": False}
    return apply_equation(write, target, jnp.where(live, indices, nowhere), patch, **dropping)
