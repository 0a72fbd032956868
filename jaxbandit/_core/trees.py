"""Array functions over whole pytrees."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .component import Tree


def tree_where(flag: Array | bool, if_true: Tree, if_false: Tree) -> Tree:
    """Apply `jnp.where` to two pytrees, leaving alone the leaves that they share."""
    if isinstance(flag, bool):
        return if_true if flag else if_false
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(flag, a, b), if_true, if_false)


def map_nodes(kind: type, change: Callable[[Any], object], tree: Tree) -> Tree:
    """Apply `change` to each node of one kind in a tree."""
    return jax.tree.map(
        lambda node: change(node) if isinstance(node, kind) else node,
        tree,
        is_leaf=lambda node: isinstance(node, kind),
    )


def all_finite(tree: object) -> Array:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.array([True, *(jnp.isfinite(leaf).all() for leaf in floats)]).all()


def same_form(old: Tree, new: Tree, method: str) -> Tree:
    """Cast a new state to the old one's dtypes, or say how `method` changed its form."""
    before: Any = jax.tree.structure(old)
    if before != jax.tree.structure(new):
        raise TypeError(
            f"{method} must return a state of the structure that init gave: "
            f"{before}, not {jax.tree.structure(new)}"
        )

    def conform(path: jax.tree_util.KeyPath, before: Array, after: jax.typing.ArrayLike) -> Array:
        after = after if isinstance(after, jax.Array) else jnp.asarray(after)
        truncates = jnp.issubdtype(after.dtype, jnp.floating) > jnp.issubdtype(
            before.dtype, jnp.floating
        )
        if after.shape != before.shape or truncates:
            raise TypeError(
                f"{method} turned state{jax.tree_util.keystr(path)} from {before.dtype}"
                f"{list(before.shape)} into {after.dtype}{list(after.shape)}; have init match it"
            )
        unchanged = after.dtype == before.dtype and not jax.typeof(after).weak_type
        return after if unchanged else after.astype(before.dtype)

    return jax.tree.map_with_path(conform, old, new)
