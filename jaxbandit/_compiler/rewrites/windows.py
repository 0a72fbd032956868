"""Convolutions and pooling, from one strided slice for each place in the window."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..ir import UnsupportedError, neutral

_MOST_SLICES = 256  # each is a loop of its own in the compiled code

Sizes = Sequence[int]


def _padded(x: Array, value: Any, padding: Sequence[Sizes], dilation: Sizes) -> Array:
    sides = [(low, high, step - 1) for (low, high), step in zip(padding, dilation, strict=True)]
    return lax.pad(x, np.asarray(value, x.dtype), sides)


def _output(sizes: Sizes, window: Sizes, strides: Sizes, dilation: Sizes) -> list[int]:
    spans = np.subtract(sizes, (np.subtract(window, 1) * dilation + 1))
    return np.maximum(spans // strides + 1, 0).astype(int).tolist()


def _corners(counts: Sizes, steps: Sizes) -> Iterator[tuple[int, ...]]:
    if math.prod(counts) > _MOST_SLICES:
        raise UnsupportedError(f"a window of more than {_MOST_SLICES} elements")
    return itertools.product(*(range(0, n * by, by) for n, by in zip(counts, steps, strict=True)))


def _strided(x: Array, corner: Sizes, counts: Sizes, steps: Sizes) -> Array:
    ends = [at + max((n - 1) * by + 1, 0) for at, n, by in zip(corner, counts, steps, strict=True)]
    return lax.slice(x, corner, ends, steps)


def convolve(
    x: Array,
    kernel: Array,
    *,
    window_strides: Sizes,
    padding: Sequence[Sizes],
    lhs_dilation: Sizes,
    rhs_dilation: Sizes,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    preferred_element_type: Any = None,
) -> Array:
    """Gather each output's patch, and multiply all patches by the kernel at once."""
    (batch, features, *space), (filters, channels, *taps), out = dimension_numbers
    x = _padded(
        x.transpose(batch, *space, features), 0, [(0, 0), *padding, (0, 0)], [1, *lhs_dilation, 1]
    )
    kernel = kernel.transpose(*taps, channels, filters)
    rows, *sizes, depth = x.shape
    *window, channels, filters = kernel.shape
    places = _output(sizes, window, window_strides, rhs_dilation)
    groups, dtype = feature_group_count * batch_group_count, preferred_element_type or x.dtype

    def stacked(counts: Sizes, steps: Sizes, other: Sizes, by: Sizes) -> list[Array]:
        whole = [rows, *other, depth], [1, *by, 1]
        return [_strided(x, (0, *corner, 0), *whole) for corner in _corners(counts, steps)]

    if not math.prod(places):
        patches = jnp.zeros(0, x.dtype)
    elif math.prod(window) <= math.prod(places):
        patches = jnp.stack(stacked(window, rhs_dilation, places, window_strides), axis=-2)
    else:  # as in the gradient of a kernel
        patches = jnp.stack(stacked(places, window_strides, window, rhs_dilation), axis=1)
    rows //= batch_group_count
    shape = batch_group_count, rows * math.prod(places), math.prod(window), feature_group_count
    patches = patches.reshape(*shape, channels).transpose(0, 3, 1, 2, 4)
    patches = patches.reshape(groups, shape[1], shape[2] * channels)
    kernel = kernel.reshape(shape[2] * channels, groups, filters // groups)
    found = jnp.einsum("gpk,kgf->pgf", patches, kernel, preferred_element_type=dtype)
    found = found.reshape(rows, *places, filters)
    return found.transpose(np.argsort([out[0], *out[2:], out[1]]).tolist())


def _pooling(name: str, combine: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    def pool(
        x: Array,
        *,
        window_dimensions: Sizes,
        window_strides: Sizes,
        padding: Sequence[Sizes],
        base_dilation: Sizes,
        window_dilation: Sizes,
    ) -> Array:
        x = _padded(x, neutral(name, x.dtype), padding, base_dilation)
        places = _output(x.shape, window_dimensions, window_strides, window_dilation)
        if not math.prod(places):
            return jnp.zeros(places, x.dtype)
        corners = _corners(window_dimensions, window_dilation)
        return functools.reduce(
            combine, (_strided(x, at, places, window_strides) for at in corners)
        )

    return pool


def unpool(
    source: Array,
    x: Array,
    *,
    select_prim: Any,
    window_dimensions: Sizes,
    window_strides: Sizes,
    padding: Sequence[Sizes],
) -> Array:
    """Add each entry of `source` where its window's first extreme lies: a pool's gradient."""
    ones, name = [1] * x.ndim, {"ge": "max", "le": "min"}.get(select_prim.name)
    if name is None:
        raise UnsupportedError(f"select_prim={select_prim}")
    if not source.size:
        return jnp.zeros_like(x)
    padded = _padded(x, neutral(name, x.dtype), padding, ones)
    corners = list(_corners(window_dimensions, ones))
    best, *others = (_strided(padded, at, source.shape, window_strides) for at in corners)
    chosen = jnp.zeros(source.shape, np.int32)
    for number, entries in enumerate(others, 1):
        stays = select_prim.bind(best, entries)
        best, chosen = jnp.where(stays, best, entries), jnp.where(stays, chosen, np.int32(number))
    total = jnp.zeros_like(padded)
    for number, corner in enumerate(corners):
        reach = np.subtract(source.shape, 1) * window_strides + 1 + corner
        sides = list(zip(corner, np.subtract(padded.shape, reach).tolist(), strict=True))
        total += _padded(jnp.where(chosen == number, source, 0), 0, sides, window_strides)
    return _padded(total, 0, [(-low, -high) for low, high in padding], ones)


REWRITES: dict[str, Callable[..., Any]] = {
    "conv_general_dilated": convolve,
    "reduce_window_sum": _pooling("add", lax.add),
    "reduce_window_max": _pooling("max", lax.max),
    "reduce_window_min": _pooling("min", lax.min),
    "select_and_scatter_add": unpool,
}
