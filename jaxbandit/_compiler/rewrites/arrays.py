"""Searches, running totals, scatters and sorts, as loops over slices."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..ir import UnsupportedError
from .simple import ordinal

Combine = Callable[[Array, Array], Array]

_SHORT = 32  # terms that a running total takes with little drift


def count_to(stop: int, step: Callable[[Array, Any], Any], start: Any) -> Any:
    def counted(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        return carry[0] + 1, step(*carry)

    first: Any = np.int32(0), start
    return lax.while_loop(lambda carry: carry[0] < stop, counted, first)[1] if stop else start


def pick(x: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(x, index, axis, keepdims=False, allow_negative_indices=False)


def put(x: Array, index: Array, entry: Array, axis: int = 0) -> Array:
    return lax.dynamic_update_index_in_dim(x, entry, index, axis, allow_negative_indices=False)


def _arg_extreme(extreme: Callable[..., Array]) -> Callable[..., Array]:
    def find(x: Array, *, axes: tuple[int], index_dtype: Any) -> Array:
        """Find the first position of the extreme. A NaN beats any number."""
        wins = (x == lax.expand_dims(extreme(x, axes), axes)) | (x != x)
        positions = lax.broadcasted_iota(np.int32, x.shape, axes[0])
        return lax.reduce_min(jnp.where(wins, positions, x.shape[axes[0]]), axes).astype(
            index_dtype
        )

    return find


def _cumulative(combine: Combine) -> Callable[..., Array]:
    def accumulate(x: Array, *, axis: int, reverse: bool) -> Array:
        length = x.shape[axis]
        if length < 2:
            return x
        # A long total would drift. So it is held in float64, and a sum of those is compensated.
        drifts = length > _SHORT and combine not in (lax.max, lax.min) and x.dtype.kind == "f"
        compensated = drifts and combine is lax.add and x.dtype == np.float64

        def step(trip: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            (before, lost, totals), at = carry, length - 2 - trip if reverse else trip + 1
            term = pick(x, at, axis).astype(before.dtype)
            total = shown = combine(before, term)
            if compensated:
                added = total - before
                lost += (before - (total - added)) + (term - added)
                shown = jnp.where(jnp.isfinite(total), total + lost, total)
            return total, lost, put(totals, at, shown.astype(x.dtype), axis)

        first = lax.index_in_dim(x, -1 if reverse else 0, axis, keepdims=False)
        first = first.astype(np.float64) if drifts else first
        return count_to(length - 1, step, (first, jnp.zeros_like(first), x))[-1]

    return accumulate


def _scattering(combine: Combine | None) -> Callable[..., Array]:
    def scatter(
        x: Array,
        indices: Array,
        updates: Array,
        *,
        dimension_numbers: Any,
        mode: Any,
        update_jaxpr: Any = None,
        update_consts: Any = (),
    ) -> Array:
        """Write one window after another, so that the last of several writes to a place wins."""
        if combine is None and update_jaxpr is not None:
            raise UnsupportedError("a function of its own")
        if not (x.size and updates.size):
            return x
        windows, inserted, indexed, paired, pairing = dimension_numbers
        batch, lengths = indices.shape[:-1], (updates.shape[axis] for axis in windows)
        window = [1 if axis in (*inserted, *paired) else next(lengths) for axis in range(x.ndim)]
        order = [axis for axis in range(updates.ndim) if axis not in windows] + list(windows)
        patches = updates.transpose(order).reshape(math.prod(batch), *window)
        corners = indices.reshape(math.prod(batch), indices.shape[-1])

        def write(number: Any, x: Array) -> Array:
            corner: list[Any] = [np.zeros((), np.int32)] * x.ndim
            inside: Any = np.True_
            for axis, other in zip(paired, pairing, strict=True):
                corner[axis] = number // math.prod(batch[other + 1 :]) % batch[other]
            for axis, index in zip(indexed, pick(corners, number), strict=True):
                limit = min(x.shape[axis] - window[axis], np.iinfo(index.dtype).max)
                inside &= (index >= 0) & (index <= limit)
                narrow = index if index.dtype == np.int32 else jnp.clip(index, 0, limit)
                corner[axis] = narrow.astype(np.int32)
            old = lax.dynamic_slice(x, corner, window, allow_negative_indices=False)
            new = pick(patches, number) if combine is None else combine(old, pick(patches, number))
            if mode == lax.GatherScatterMode.FILL_OR_DROP:
                new = lax.select(inside, new, old)
            return lax.dynamic_update_slice(x, new, corner, allow_negative_indices=False)

        return write(np.int32(0), x) if len(patches) == 1 else count_to(len(patches), write, x)

    return scatter


def _sorted_order(keys: Sequence[Array], axis: int) -> Array:
    """Argsort integer keys stably, by a bitonic network, which never branches.

    In this form of the network every pair puts its smaller element first. So the length need be
    no power of two: a pair that reaches past the end is in order already.
    """
    length = keys[0].shape[axis]
    levels = range(1, max(length - 1, 0).bit_length() + 1)
    masks = [mask for n in levels for mask in (2**n - 1, *(2**k for k in reversed(range(n - 1))))]
    own = lax.broadcasted_iota(np.int32, keys[0].shape, axis)

    def exchange(stage: Array, columns: list[Array]) -> list[Array]:
        mask = pick(jnp.array(masks, np.int32), stage)
        others = [
            jnp.take(x, jnp.arange(length, dtype=np.int32) ^ mask, axis, mode="clip")
            for x in columns
        ]
        smaller = others[-1] < columns[-1]
        for other, mine in zip(others[-2::-1], columns[-2::-1], strict=True):
            smaller = (other < mine) | ((other == mine) & smaller)
        swaps = (own ^ mask < length) & (smaller == (own ^ mask > own))
        return list(map(functools.partial(lax.select, swaps), others, columns))

    return count_to(len(masks) * bool(own.size), exchange, [*keys, own])[-1]


def _reordered(x: Array, order: Array, axis: int) -> Array:
    return (
        jnp.take_along_axis(x, order, axis, mode="clip")
        if order.size
        else lax.slice_in_dim(x, 0, order.shape[axis], axis=axis)
    )


def sort(*operands: Array, dimension: int, is_stable: bool, num_keys: int) -> list[Array]:
    """Sort by the first `num_keys` operands. The two zeros are equal, and NaN comes last."""

    def key(x: Array) -> Array:
        floating = jnp.issubdtype(x.dtype, jnp.floating)
        return ordinal(jnp.where(x != x, np.nan, jnp.where(x == 0, 0, x))) if floating else x

    order = _sorted_order(list(map(key, operands[:num_keys])), dimension)
    return [_reordered(x, order, dimension) for x in operands]


def _highest(keys: Array, k: int, axis: int) -> Array:
    """Find the positions of the k highest integer keys, one by one. Ties keep their order."""
    length, limits = keys.shape[axis], np.iinfo(keys.dtype)
    positions = lax.broadcasted_iota(np.int32, keys.shape, axis)

    def search(rank: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        key, position, order = carry
        left = (keys < key) | ((keys == key) & (positions > position))
        key = jnp.where(left, keys, limits.min).max(axis, keepdims=True)
        position = jnp.where(left & (keys == key), positions, length).min(axis, keepdims=True)
        return key, position, put(order, rank, position, axis)

    one, order = (lax.slice_in_dim(positions, 0, size, axis=axis) for size in (1, k))
    return count_to(k, search, (jnp.full(one.shape, limits.max, keys.dtype), one - 1, order))[-1]


def top_k(x: Array, *, k: int, axis: int = -1, is_stable: bool = True) -> tuple[Array, Array]:
    axis %= x.ndim
    if x.size and x.dtype != bool and k <= x.shape[axis].bit_length() ** 2:
        order = _highest(ordinal(x), k, axis)
    else:
        order = lax.slice_in_dim(_sorted_order([~ordinal(x)], axis), 0, k, axis=axis)
    return _reordered(x, order, axis), order


def tile(x: Array, *, reps: tuple[int, ...]) -> Array:
    shape = [size for pair in zip(reps, x.shape, strict=True) for size in pair]
    repeated = lax.broadcast_in_dim(x, shape, range(1, 2 * x.ndim, 2))
    return repeated.reshape([count * size for count, size in zip(reps, x.shape, strict=True)])


_COMBINERS: dict[str, Combine] = {
    "add": jnp.add,
    "sub": lax.sub,
    "mul": jnp.multiply,
    "min": lax.min,
    "max": lax.max,
}
REWRITES: dict[str, Callable[..., Any]] = {
    "argmax": _arg_extreme(lax.reduce_max),
    "argmin": _arg_extreme(lax.reduce_min),
    "cumsum": _cumulative(lax.add),
    "cumprod": _cumulative(lax.mul),
    "cummax": _cumulative(lax.max),
    "cummin": _cumulative(lax.min),
    "cumlogsumexp": _cumulative(jnp.logaddexp),
    "scatter": _scattering(None),
    **{f"scatter-{name}": _scattering(combine) for name, combine in _COMBINERS.items()},
    "sort": sort,
    "top_k": top_k,
    "tile": tile,
}
