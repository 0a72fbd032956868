"""Argument checks whose messages name the component, the argument and the remedy."""

import difflib
import math
from collections.abc import Iterable
from operator import ge, gt, le, lt
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_traced(*values: Any) -> bool:
    """Whether any is a tracer, as in a component built under `jit` or `vmap`."""
    return any(isinstance(value, jax.core.Tracer) for value in values)


def fail(owner: Any, message: str) -> ValueError:
    return ValueError(f"{type(owner).__name__}: {message}")


def nan_unless(owner: Any, name: str, holds: Any) -> None:
    """Make a traced setting NaN where it is invalid, since it cannot be refused yet."""
    owner._set(name, jnp.where(holds, getattr(owner, name), jnp.nan))


def number(
    owner: Any,
    *names: str,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    whole: bool = False,
    infinite: bool = False,
    optional: bool = False,
) -> None:
    """Require that each named field is one number within the given limits."""
    limits = {"at least": at_least, "above": above, "at most": at_most, "below": below}
    wanted = " and ".join(
        f"{word} {limit:g}" for word, limit in limits.items() if limit is not None
    )
    kind = "whole number" if whole else "number" if infinite else "finite number"
    for name in names:
        value = getattr(owner, name)
        if optional and value is None:
            continue
        if not (is_traced(value) or isinstance(value, int | float)):
            raise TypeError(f"{type(owner).__name__}: {name} must be one number, not {value!r}")
        x: Any = value.astype(float) if is_traced(value) else value
        holds = (x > -math.inf) & (x <= math.inf if infinite else x < math.inf)
        for compare, limit in zip((ge, gt, le, lt), limits.values(), strict=True):
            holds &= limit is None or compare(x, limit)
        if whole:
            holds &= (x % 1 == 0) | (x == math.inf)
        if is_traced(value):
            nan_unless(owner, name, holds)
        elif not holds:
            raise fail(owner, f"{name} must be a {kind} {wanted}".strip() + f", not {value:g}")


def array(owner: Any, name: str, *axes: str, finite: bool = True, **sizes: int) -> None:
    """Require a field to have the named axes, none empty, and the given size where one is."""
    value = getattr(owner, name)
    shape = np.shape(value)
    if len(shape) != len(axes) or any(
        size == 0 or size != sizes.get(axis, size) for axis, size in zip(axes, shape, strict=True)
    ):
        wanted = ", ".join(f"{axis}={sizes[axis]}" if axis in sizes else axis for axis in axes)
        raise fail(owner, f"{name} must have shape [{wanted}], not {list(shape)}")
    if finite and not is_traced(value):
        every(owner, name, np.isfinite(value), "be finite")


def every(owner: Any, name: str, holds: Any, rule: str) -> None:
    """Name the first entry of a field for which `holds` is false."""
    if not np.all(holds):
        position = np.unravel_index(np.argmin(holds), np.shape(holds))
        found = np.asarray(getattr(owner, name))[position]
        where = ", ".join(map(str, position))
        raise fail(owner, f"{name} must {rule}, but {name}[{where}] is {found}")


def within_unit_interval(owner: Any, name: str) -> None:
    value = getattr(owner, name)
    if is_traced(value):
        nan_unless(owner, name, (value >= 0) & (value <= 1))
    else:
        every(owner, name, (value >= 0) & (value <= 1), "lie in [0, 1]")


def instance(owner: Any, name: str, kind: type, example: str) -> None:
    value = getattr(owner, name)
    if not isinstance(value, kind):
        raise TypeError(f"{type(owner).__name__}: {name} must be {example}, not {value!r}")


def function(owner: Any, name: str) -> None:
    value = getattr(owner, name)
    if not callable(value):
        raise TypeError(f"{type(owner).__name__}: {name} must be a function, not {value!r}")


def propensity(owner: Any, logged: jax.Array | None) -> jax.Array:
    if logged is None:
        raise fail(owner, "it divides each loss by its arm's probability; give learn propensity=")
    return logged


def one_of(what: str, value: Any, known: Iterable[Any]) -> None:
    """Refuse an unknown name, suggesting the nearest known one."""
    known = list(known)
    if value in known:
        return
    by_lower = {str(name).lower(): name for name in known}
    nearest = difflib.get_close_matches(str(value).lower(), by_lower, n=1)
    listed = ", ".join(map(repr, known[:30])) + (", ..." if len(known) > 30 else "")
    hint = f"did you mean {by_lower[nearest[0]]!r}?" if nearest else f"choose from {listed}"
    raise ValueError(f"unknown {what} {value!r}; {hint}")
