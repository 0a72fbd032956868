"""Running sums that stay accurate in float32 over millions of terms."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.component import Tree
from .._jaxtools.series import FUSED

FOLD_EVERY = 32


class Sum(NamedTuple):
    """A compensated sum. Terms join a small `recent` part, which keeps their low digits.

    The engine folds `recent` into `total` after at most `FOLD_EVERY` rounds or arrivals. That is as
    accurate as Kahan's summation, yet adding a term writes one array and not two.
    """

    total: Array
    recent: Array

    @classmethod
    def of(cls, start: Array) -> "Sum":
        return cls(start, jnp.zeros_like(start))

    @property
    def value(self) -> Array:
        return self.total + self.recent

    def add(self, term: Array) -> "Sum":
        return Sum(self.total, self.recent + term)

    def add_at(self, index: Any, term: Array) -> "Sum":
        return Sum(self.total, self.recent.at[index].add(term))

    def fold(self) -> "Sum":
        total = self.value
        # An infinite sum stays so: inf - inf would make it NaN.
        return Sum(total, jnp.where(abs(total) < jnp.inf, self.recent - (total - self.total), 0))


class Kahan(NamedTuple):
    """A compensated sum that is read more often than added to: `value` is always up to date."""

    value: Array
    lost: Array  # what rounding has left out of it

    @classmethod
    def of(cls, start: Array) -> "Kahan":
        return cls(start, jnp.zeros_like(start))

    def add_outer(self, column: Array, row: Array) -> "Kahan":
        with jax.named_scope(FUSED):
            term = self.lost + column[:, None] * row
            value = self.value + term
            return Kahan(value, term - (value - self.value))


def softmax(logs: Sum, among: Array | None = None) -> Array:
    """Normalise weights from their logarithms, which may have drifted far from zero."""
    top = jnp.max(logs.total if among is None else jnp.where(among, logs.total, -jnp.inf))
    return jax.nn.softmax((logs.total - top) + logs.recent, where=among)


def is_sum(node: Any) -> bool:
    return isinstance(node, Sum)


def fold_all(tree: Tree) -> Tree:
    """Fold every `Sum` in a state."""
    return jax.tree.map(lambda node: node.fold() if is_sum(node) else node, tree, is_leaf=is_sum)
