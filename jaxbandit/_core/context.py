"""What a policy sees before it acts."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey
from jax.typing import ArrayLike

from . import checks
from .errors import located

Values = ArrayLike | Sequence[Any]  # an array, or lists that make one

_LEAVES = "features", "covariates", "index", "available", "box"
ARM, SLATE, BOX = "one arm", "a slate", "a point in a box"  # the kinds of action


class Slate(NamedTuple):
    arms: int
    slots: int


@jax.tree_util.register_pytree_with_keys_class
class Context:
    """One round's side information, and what kind of action it asks for: by default, one arm.

    Args:
        features: `[arms, dim]`, describing the arms. Linear policies share one parameter.
        covariates: `[dim]`, describing the round. Linear policies keep one model per arm.
        index: the number of this context, for tabular classes.
        available: `[arms]` booleans; by default every arm can be played.
        arms: how many arms there are, where neither `features` nor `available` says.
        slots: asks for a *slate*: so many distinct, available arms, in order.
        box: `(low, high)`. It asks for a real array of their shape, within them. There are then no
            arms, and so no `features` or `available`.

    Examples:
        >>> import jaxbandit as jb
        >>> jb.Context(covariates=[0.5, 1.0], available=[True, False, True])
        Context(available[3], covariates[2], arms=3)
        >>> jb.Context(arms=16, slots=4), jb.Context(box=(0.0, 10.0))
        (Context(arms=16, slots=4), Context(box[]))
    """

    __slots__ = (
        "_fixed",
        "_form",
        "_hidden",
        "available",
        "box",
        "covariates",
        "features",
        "index",
    )
    features: Any
    covariates: Any
    index: Any
    available: Any
    box: Any  # [2, ...], so that `low, high = context.box`
    _form: int | Slate | None  # the static part: the arms, a slate's sizes, or None for a box
    # These are no leaves, so whatever changes a context as a tree loses them.
    _hidden: Any  # what was drawn with it, which no policy is given
    _fixed: Any  # its features again, if a run has found that they never change

    def __init__(
        self,
        features: Values | None = None,
        *,
        covariates: Values | None = None,
        index: ArrayLike | None = None,
        available: Values | None = None,
        arms: int | None = None,
        slots: int | None = None,
        box: Values | None = None,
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
        self.box = self._form = self._hidden = self._fixed = None
        if box is None:
            self._form = self._count_arms(arms)
            if slots is not None:
                self._form = Slate(self.arms, self._count_slots(slots))
        elif any(given is not None for given in (features, available, arms, slots)):
            raise checks.fail(self, "a box has no arms; give it only covariates or an index")
        else:
            self.box = self._bounds(box)

    @classmethod
    def stack(
        cls,
        features: Values | None = None,
        *,
        covariates: Values | None = None,
        index: Values | None = None,
        available: Values | None = None,
        arms: int | None = None,
        slots: int | None = None,
    ) -> Self:
        """The contexts of n rounds, for `learn`, `jax.vmap` or `lax.scan`.

        Args:
            features: `[n, arms, dim]`.
            covariates: `[n, dim]`.
            index: `[n]` integers.
            available: `[n, arms]` booleans.
            arms: how many arms there are, where neither `features` nor `available` says.
            slots: how many arms a slate holds, if the action is one.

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
            form = cls(**row, arms=arms, slots=slots)._form
        return cls.tree_unflatten(form, stacks.values())

    def replace(self, **changes: Any) -> Self:
        """Copy the context with `changes` to its arguments, such as `available=`.

        An environment's `respond` accepts the copy in place of the context that it gave.
        """
        sizes = {"arms": None if self._form is None else self.arms, "slots": self.slots}
        changed = type(self)(**{name: getattr(self, name) for name in _LEAVES} | sizes | changes)
        changed._hidden, changed._fixed = self._hidden, self._fixed
        return changed

    def _holding(self, hidden: Any) -> Self:
        context = self.tree_unflatten(self._form, self.tree_flatten()[0])
        context._hidden = hidden
        return context

    @property
    def _is_catalogue(self) -> bool:
        return self._fixed is not None and self._fixed is self.features

    def _count_slots(self, slots: int) -> int:
        if not isinstance(slots, int | np.integer) or not 1 <= slots <= self.arms:
            rule = f"slots must be a whole number from 1 to the {self.arms} arms"
            raise checks.fail(self, f"{rule}, not {slots!r}")
        return int(slots)

    def _bounds(self, box: Any) -> Any:
        if not (isinstance(box, tuple | list) or np.ndim(box)) or len(box) != 2:
            raise checks.fail(self, f"box must be (low, high), not {box!r}")
        ends = [_array(end, float) for end in box]
        xp: Any = np if all(map(_on_host, ends)) else jnp
        low, high = bounds = xp.stack(xp.broadcast_arrays(*ends))
        if xp is np and not (low.size and np.isfinite(bounds).all() and np.all(low <= high)):
            raise checks.fail(self, f"box must hold finite numbers with low ≤ high, not {box!r}")
        return bounds

    def _count_arms(self, arms: int | None) -> int:
        sized = {"features": self.features, "available": self.available}
        counts = {name: len(value) for name, value in sized.items() if value is not None}
        if arms is not None:
            if not isinstance(arms, int | np.integer) or arms < 1:
                raise checks.fail(self, f"arms must be a whole number at least 1, not {arms!r}")
            counts["arms"] = int(arms)
        if not counts:
            raise checks.fail(self, "give arms=, features with one row per arm, or box=")
        if len(set(counts.values())) > 1:
            raise checks.fail(self, f"the numbers of arms disagree: {counts}")
        return counts.popitem()[1]

    @property
    def arms(self) -> int:
        """K, the number of arms. A box has none, and raises `ValueError`."""
        if self._form is None:
            raise ValueError(f"this context has no arms: it asks for {BOX}, within context.box")
        return self._form.arms if isinstance(self._form, Slate) else self._form

    @property
    def slots(self) -> int | None:
        """The length of a slate, or None if the action is no slate."""
        return self._form.slots if isinstance(self._form, Slate) else None

    @property
    def mask(self) -> jax.Array:
        """`available`, or all true where none was given."""
        return jnp.ones(self.arms, bool) if self.available is None else self.available.astype(bool)

    @property
    def _kind(self) -> str:
        return BOX if self._form is None else SLATE if self.slots else ARM

    @property
    def _some_action(self) -> jax.Array:
        """An action of the right shape and dtype, to trace with."""
        if self._kind == BOX:
            return jnp.asarray(self.box[0], float)
        return jnp.arange(self.slots, dtype=jnp.int32) if self.slots else jnp.int32(0)

    def tree_flatten(self) -> tuple[tuple[Any, ...], Any]:
        leaves = self.features, self.covariates, self.index, self.available
        return (leaves if self._form else (*leaves, self.box)), self._form

    def tree_flatten_with_keys(self) -> tuple[list[tuple[GetAttrKey, Any]], Any]:
        return list(zip(map(GetAttrKey, _LEAVES), self.tree_flatten()[0], strict=False)), self._form

    @classmethod
    def tree_unflatten(cls, form: Any, leaves: Any) -> Self:
        context = object.__new__(cls)
        context.features, context.covariates, context.index, context.available, *box = leaves
        context.box, context._form = box[0] if box else None, form
        context._hidden = context._fixed = None
        return context

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in sorted(_LEAVES)}
        parts = [
            f"{name}{list(np.shape(x)[name == 'box' :])}"
            for name, x in given.items()
            if x is not None
        ]
        parts += [f"arms={self.arms}"] if self._form else []
        parts += [f"slots={self.slots}"] if self.slots else []
        return f"Context({', '.join(parts)})"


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
    leaves, form = context.tree_flatten()
    dtypes: tuple[Any, ...] = (float, float, jnp.int32, bool, float)
    cast = [x if x is None else jnp.asarray(x, to) for x, to in zip(leaves, dtypes, strict=False)]
    return Context.tree_unflatten(form, cast)
