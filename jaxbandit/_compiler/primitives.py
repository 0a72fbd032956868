"""The primitives that become the compiler's own operations directly, a small rule for each.

A rule takes the builder and the operands. Its keyword arguments are the parameters that it
understands, and a primitive that comes with any other is refused.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax

from .builder import Builder, Tensor
from .ir import BOOL, INT32, Axis, DType, Routine, UnsupportedError

Rule = Callable[..., Tensor | Sequence[Tensor]]
RULES: dict[str, Rule] = {}
_SomeRule = TypeVar("_SomeRule", bound=Rule)

KEY, _WORD = np.dtype(np.uint64), np.dtype(np.uint32)  # a Threefry key is held as one integer
_DTYPES = frozenset(map(np.dtype, "?bhiqBHIQfd"))


@functools.cache
def native_dtype(dtype: Any) -> DType:
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) and str(dtype) == "key<fry>":
        return KEY
    if jax.dtypes.issubdtype(dtype, jax.dtypes.extended) or np.dtype(dtype) not in _DTYPES:
        raise UnsupportedError(f"the dtype {dtype}")
    return np.dtype(dtype)


def as_native(array: Any) -> np.ndarray:
    """Bring an array to the host, with each random key as one integer."""
    if not jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key):
        return np.asarray(array)
    words = np.asarray(jax.random.key_data(array)).astype(KEY)
    return words[..., 0] << np.uint64(32) | words[..., 1]


def _rule(*names: str) -> Callable[[_SomeRule], _SomeRule]:
    def register(rule: _SomeRule) -> _SomeRule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _mapping(name: str, dtype: DType | None = None) -> Rule:
    return lambda build, *operands: build.map(name, *operands, dtype=dtype)


def _reducing(name: str) -> Rule:
    return lambda build, x, *, axes: build.reduce(name, x, axes)


RULES |= {
    name: _mapping(name)
    for name in (
        *("add", "sub", "mul", "div", "neg", "abs", "max", "min", "sqrt", "floor", "ceil"),
        *("and", "or", "xor", "not", "population_count", "clz"),
        *("shift_left", "shift_right_logical", "shift_right_arithmetic"),
    )
}
RULES |= {name: _mapping(name, BOOL) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
RULES |= {f"reduce_{name}": _reducing(name) for name in ("max", "min", "and", "or", "xor")}
RULES |= {"add_any": RULES["add"], "reduce_sum": _reducing("add"), "reduce_prod": _reducing("mul")}


@_rule("copy", "stop_gradient", "optimization_barrier", "random_clone", "name")
def _unchanged(build: Builder, *operands: Tensor) -> Sequence[Tensor]:
    return operands


@_rule("device_put")
def _placed(build: Builder, *operands: Tensor, devices: Any, srcs: Any, copy_semantics: Any) -> Any:
    return operands


@_rule("convert_element_type")
def _convert(build: Builder, x: Tensor, *, new_dtype: Any) -> Tensor:
    return build.convert(x, native_dtype(new_dtype))


@_rule("bitcast_convert_type")
def _bitcast(build: Builder, x: Tensor, *, new_dtype: Any) -> Tensor:
    dtype = native_dtype(new_dtype)
    if dtype.itemsize != x.dtype.itemsize:
        raise UnsupportedError("types of different widths")
    return x if dtype == x.dtype else build.map("bitcast", x, dtype=dtype)


@_rule("round")
def _round(build: Builder, x: Tensor, *, rounding_method: Any) -> Tensor:
    to_even = rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN
    return build.map("roundeven" if to_even else "round", x)


@_rule("select_n")
def _select(build: Builder, which: Tensor, chosen: Tensor, *others: Tensor) -> Tensor:
    for number, case in enumerate(others, 1):
        reached = which
        if which.dtype != BOOL:
            reached = build.map("ge", which, build.constant(number, which.dtype), dtype=BOOL)
        chosen = build.map("select", reached, case, chosen)
    return chosen


@_rule("iota")
def _iota(build: Builder, *, dtype: Any, shape: Any, dimension: int) -> Tensor:
    return build.convert(build.iota(shape, dimension), native_dtype(dtype))


@_rule("empty")
def _empty(build: Builder, *, shape: Any, dtype: Any) -> Tensor:
    dtype = native_dtype(jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True))
    return build.full(tuple(np.ravel(shape)), 0, dtype)


@_rule("broadcast_in_dim")
def _broadcast(build: Builder, x: Tensor, *, shape: Any, broadcast_dimensions: Any) -> Tensor:
    return build.broadcast(x, shape, broadcast_dimensions)


@_rule("transpose")
def transpose(build: Builder, x: Tensor, *, permutation: Any) -> Tensor:
    shape = tuple(x.shape[axis] for axis in permutation)
    return build.broadcast(x, shape, np.argsort(permutation).tolist())


@_rule("reshape")
def _reshape(build: Builder, x: Tensor, *, new_sizes: Any, dimensions: Any = None) -> Tensor:
    ordered = x if dimensions is None else transpose(build, x, permutation=dimensions)
    return build.reshape(ordered, new_sizes)


@_rule("squeeze")
def _squeeze(build: Builder, x: Tensor, *, dimensions: Any) -> Tensor:
    return build.reshape(x, tuple(n for axis, n in enumerate(x.shape) if axis not in dimensions))


@_rule("rev")
def _reverse(build: Builder, x: Tensor, *, dimensions: Any) -> Tensor:
    axes = [Axis(at, n - 1, -1) if at in dimensions else Axis(at) for at, n in enumerate(x.shape)]
    return build.read(x, x.shape, axes)


@_rule("slice")
def _slice(
    build: Builder, x: Tensor, *, start_indices: Any, limit_indices: Any, strides: Any = None
) -> Tensor:
    spans = list(map(range, start_indices, limit_indices, strides or itertools.repeat(1)))
    axes = [Axis(at, span.start, span.step) for at, span in enumerate(spans)]
    return build.read(x, tuple(map(len, spans)), axes)


def _window(build: Builder, x: Tensor, starts: Sequence[Tensor], sizes: Any) -> list[Axis]:
    return [
        Axis(at, offset=build.offset(start), limit=whole - size)
        for at, (start, whole, size) in enumerate(zip(starts, x.shape, sizes, strict=True))
    ]


@_rule("dynamic_slice")
def _dynamic_slice(build: Builder, x: Tensor, *starts: Tensor, slice_sizes: Any) -> Tensor:
    return build.read(x, slice_sizes, _window(build, x, starts, slice_sizes))


@_rule("dynamic_update_slice")
def _dynamic_update_slice(build: Builder, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    return build.write(x, update, _window(build, x, starts, update.shape))


@_rule("concatenate")
def _concatenate(build: Builder, *parts: Tensor, dimension: int) -> Tensor:
    return build.concatenate(parts, dimension)


@_rule("stack")
def _stack(build: Builder, *parts: Tensor, axis: int) -> Tensor:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return _concatenate(build, *(build.reshape(part, shape) for part in parts), dimension=axis)


@_rule("split")
def _split(build: Builder, x: Tensor, *, sizes: Any, axis: int) -> list[Tensor]:
    return [
        build.read(
            x,
            (*x.shape[:axis], size, *x.shape[axis + 1 :]),
            [Axis(at, (end - size) * (at == axis)) for at in range(len(x.shape))],
        )
        for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
    ]


@_rule("unstack")
def _unstack(build: Builder, x: Tensor, *, axis: int) -> list[Tensor]:
    parts = _split(build, x, sizes=[1] * x.shape[axis], axis=axis)
    return [_squeeze(build, part, dimensions=[axis]) for part in parts]


@_rule("pad")
def _pad(build: Builder, x: Tensor, fill: Tensor, *, padding_config: Any) -> Tensor:
    """Pad, and then cut off whatever a negative width removes."""
    shape, placed, cut_shape, cut = [], [], [], []
    for at, (size, (low, high, between)) in enumerate(zip(x.shape, padding_config, strict=True)):
        inner = size + between * max(size - 1, 0)
        shape.append(max(low, 0) + inner + max(high, 0))
        placed.append(Axis(at, max(low, 0), between + 1))
        cut_shape.append(low + inner + high)
        cut.append(Axis(at, max(-low, 0)))
    padded = build.write(build.broadcast(fill, tuple(shape), ()), x, placed)
    return build.read(padded, tuple(cut_shape), cut)


@_rule("gather")
def _gather(
    build: Builder,
    x: Tensor,
    indices: Tensor,
    *,
    dimension_numbers: Any,
    slice_sizes: Any,
    mode: Any,
    fill_value: Any = None,
) -> Tensor:
    windows, collapsed, indexed, paired, pairing = dimension_numbers
    *batch, _ = indices.shape
    rank = len(batch) + len(windows)
    batch_axes = [axis for axis in range(rank) if axis not in windows]
    sliced = [axis for axis in range(len(x.shape)) if axis not in (*collapsed, *paired)]
    follows = dict(zip(sliced, windows, strict=True))
    sizes = dict(zip(batch_axes, batch, strict=True))
    sizes |= {window: slice_sizes[axis] for axis, window in follows.items()}
    shape = tuple(sizes[axis] for axis in range(rank))
    follows |= {axis: batch_axes[other] for axis, other in zip(paired, pairing, strict=True)}
    if not x.size and 0 not in shape:
        raise UnsupportedError("an empty array")

    axes, inside = [Axis(follows.get(axis)) for axis in range(len(x.shape))], None
    for axis, index in zip(indexed, _unstack(build, indices, axis=len(batch)), strict=True):
        limit = x.shape[axis] - slice_sizes[axis]
        offset = build.offset(index, shape, batch_axes)
        axes[axis] = axes[axis]._replace(offset=offset, limit=limit)
        for name, bound in (("ge", 0), ("le", min(limit, np.iinfo(index.dtype).max))):
            holds = build.map(name, index, build.constant(bound, index.dtype), dtype=BOOL)
            inside = holds if inside is None else build.map("and", inside, holds)
    found = build.read(x, shape, axes)
    if mode != lax.GatherScatterMode.FILL_OR_DROP or inside is None:
        return found
    fill = build.constant(as_native(fill_value), x.dtype)
    return build.map("select", build.broadcast(inside, shape, batch_axes), found, fill)


@_rule("lapack_call")
def _call(build: Builder, x: Tensor, *, routine: Routine, size: int) -> Tensor:
    return build.call(routine, x, size)


@_rule("random_wrap")
def _wrap_key(build: Builder, words: Tensor, *, impl: Any) -> Tensor:
    high, low = (build.convert(x, KEY) for x in _unstack(build, words, axis=len(words.shape) - 1))
    return build.map("or", build.map("shift_left", high, build.constant(32, KEY)), low)


@_rule("random_unwrap")
def _unwrap_key(build: Builder, key: Tensor) -> Tensor:
    high = build.map("shift_right_logical", key, build.constant(32, KEY))
    return _stack(build, *(build.convert(x, _WORD) for x in (high, key)), axis=len(key.shape))


@_rule("platform_index")
def _platform(build: Builder, *, platforms: Any) -> Tensor:
    return build.constant(cpu_branch(platforms), INT32)


def cpu_branch(platforms: Any) -> int:
    for number, names in enumerate(platforms):
        if names is None or "cpu" in names:
            return number
    raise UnsupportedError("no branch for a CPU")
