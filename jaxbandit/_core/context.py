"""What a policy sees before it acts."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey
from jax.typing import ArrayLike

from . import checks
from .errors import located

Values = ArrayLike | Sequence[Any]  # an array, or lists that make one


@jax.tree_util.register_pytree_with_keys_class
class Context:
    """One round's side information.

    Args:
        features: `[arms, dim]`, describing the arms. Linear policies share one parameter.
        covariates: `[dim]`, describing the round. Linear policies keep one model per arm.
        index: the number of this context, for tabular classes.
        available: `[arms]` booleans; by default every arm can be played.
        arms: how many arms there are, where neither `features` nor `available` says.

    Examples:
        >>> import jaxbandit as jb
        >>> jb.Context(covariates=[0.5, 1.0], available=[True, False, True])
        Context(available[3], covariates[2], arms=3)
    """

    __slots__ = ("arms", "available", "covariates", "features", "index")
    features: Any
    covariates: Any
    index: Any
    available: Any
    arms: int

    def __init__(
        self,
        features: Values | None = None,
        *,
        covariates: Values | None = None,
        index: ArrayLike | None = None,
        available: Values | None = None,
        arms: int | None = None,
    ) -> None:
        self.features = _array(features, float)
        self.covariates = _array(covariates, float)
        self.available = _array(available, None)
        self.index = index
        # Arrays on a device are checked there, and reported by `check` or `simulate`.
        if features is not None:
            checks.array(self, "features", "arms", "dim", finite=_on_host(self.features))
        if covariates is not None:
            checks.array(self, "covariates", "dim", finite=_on_host(self.covariates))
        if available is not None:
            checks.array(self, "available", "arms", finite=False)
        if _on_host(self.available):
            is_flag = (self.available == 0) | (self.available == 1)
            checks.every(self, "available", is_flag, "hold a boolean for each arm, not arm numbers")
            self.available = self.available.astype(bool)
            if not self.available.any():
                raise checks.fail(self, "no arm is available; every round needs at least one")
        if index is not None and (np.ndim(index) or jnp.result_type(index).kind not in "iu"):
            raise TypeError(f"Context: index must be one integer, not {index!r}")
        self.arms = self._count_arms(arms)

    @classmethod
    def stack(
        cls,
        features: Values | None = None,
        *,
        covariates: Values | None = None,
        index: Values | None = None,
        available: Values | None = None,
        arms: int | None = None,
    ) -> Self:
        """The contexts of n rounds, for `learn`, `jax.vmap` or `lax.scan`.

        Args:
            features: `[n, arms, dim]`.
            covariates: `[n, dim]`.
            index: `[n]` integers.
            available: `[n, arms]` booleans.
            arms: how many arms there are, where neither `features` nor `available` says.

        Returns:
            One `Context` whose arrays have a leading axis of n.
        """
        stacks = {
            "features": _array(features, float),
            "covariates": _array(covariates, float),
            "index": _array(index, None),
            "available": _array(available, None),
        }
        shapes = {name: list(x.shape) for name, x in stacks.items() if x is not None}
        if len({tuple(shape[:1]) for shape in shapes.values()}) != 1 or [] in shapes.values():
            raise ValueError(
                f"Context.stack: give arrays with one row for each round, not {shapes}"
            )
        if _on_host(stacks["available"]) and not np.isin(stacks["available"], (0, 1)).all():
            raise ValueError("Context.stack: available must hold booleans, not arm numbers")
        row = {name: np.ones(shapes[name][1:], stacks[name].dtype) for name in shapes}
        with located("each row of Context.stack"):
            arms = cls(**row, arms=arms).arms
        return cls.tree_unflatten(arms, stacks.values())

    def _count_arms(self, arms: int | None) -> int:
        sized = {"features": self.features, "available": self.available}
        counts = {name: len(value) for name, value in sized.items() if value is not None}
        if arms is not None:
            if not isinstance(arms, int | np.integer) or arms < 1:
                raise checks.fail(self, f"arms must be a whole number at least 1, not {arms!r}")
            counts["arms"] = int(arms)
        if not counts:
            raise checks.fail(self, "give arms=, or features with one row per arm")
        if len(set(counts.values())) > 1:
            raise checks.fail(self, f"the numbers of arms disagree: {counts}")
        return counts.popitem()[1]

    @property
    def mask(self) -> jax.Array:
        """`available`, or all true where none was given."""
        return jnp.ones(self.arms, bool) if self.available is None else self.available.astype(bool)

    def tree_flatten(self) -> tuple[tuple[Any, ...], int]:
        return (self.features, self.covariates, self.index, self.available), self.arms

    def tree_flatten_with_keys(self) -> tuple[list[tuple[GetAttrKey, Any]], int]:
        names = ("features", "covariates", "index", "available")
        return [(GetAttrKey(name), getattr(self, name)) for name in names], self.arms

    @classmethod
    def tree_unflatten(cls, arms: int, leaves: Any) -> Self:
        context = object.__new__(cls)
        context.features, context.covariates, context.index, context.available = leaves
        context.arms = arms
        return context

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in self.__slots__ if name != "arms"}
        shapes = [f"{name}{list(np.shape(x))}" for name, x in given.items() if x is not None]
        return f"Context({', '.join([*shapes, f'arms={self.arms}'])})"


def _on_host(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def _array(value: Any, dtype: type | None) -> Any:
    if value is None or isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and checks.is_traced(*jax.tree.leaves(value)):
        return jnp.asarray(value, dtype)
    return np.asarray(value, dtype)


def canonical(context: Context) -> Context:
    """Cast a context to the dtypes that policies are traced with."""
    leaves, arms = context.tree_flatten()
    dtypes: tuple[type, ...] = (float, float, jnp.int32, bool)
    cast = [x if x is None else jnp.asarray(x, to) for x, to in zip(leaves, dtypes, strict=True)]
    return Context.tree_unflatten(arms, cast)
