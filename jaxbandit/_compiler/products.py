"""Matrix products, as sums over axes that are laid out for the target's vectors."""

import math
from typing import Any

import numpy as np

from .builder import Builder, Tensor
from .ir import UnsupportedError
from .primitives import native_dtype, transpose

_Operand = tuple[Tensor, list[int]]  # with a name for each of its axes


def dot_general(
    build: Builder,
    a: Tensor,
    b: Tensor,
    *,
    dimension_numbers: Any,
    preferred_element_type: Any = None,
) -> Tensor:
    """Lower a matrix product to a sum, over axes that keep the larger operand in its own order."""
    dtype = native_dtype(preferred_element_type or np.result_type(a.dtype, b.dtype))
    if not (np.can_cast(a.dtype, dtype) and np.can_cast(b.dtype, dtype)):
        raise UnsupportedError(f"a result of type {dtype}")
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    shared = dict(zip((*summed_b, *batch_b), (*summed_a, *batch_a), strict=True))
    of_a = list(range(len(a.shape)))
    of_b = [shared.get(axis, len(of_a) + axis) for axis in range(len(b.shape))]
    sizes = dict(zip((*of_a, *of_b), (*a.shape, *b.shape), strict=True))
    result = [*batch_a, *(name for name in (*of_a, *of_b) if name not in shared.values())]

    own = of_a if a.size > b.size else of_b
    order = own if len(own) == len(sizes) and summed_a else [*result, *summed_a]
    shape = tuple(sizes[name] for name in order)
    operands = [(build.convert(a, dtype), of_a), (build.convert(b, dtype), of_b)]
    if build.vector > 1 and summed_a and math.prod(shape) > max(a.size, b.size):
        along = min(order, key=lambda name: _cycles(build, name, operands, sizes, result))
        operands = [_packed(build, along, *operand) for operand in operands]
    left, right = (
        build.broadcast(x, shape, list(map(order.index, names))) for x, names in operands
    )
    products, summed = build.map("mul", left, right), list(map(order.index, summed_a))
    total = build.reduce("add", products, summed, fused=dtype.kind == "f")
    kept = [name for name in order if name not in summed_a]
    return transpose(build, total, permutation=list(map(kept.index, result)))


def _is_scattered(build: Builder, along: int, x: Tensor, names: list[int]) -> bool:
    at = names.index(along) if along in names else None
    return at is not None and x.shape[at] > 1 and not build.is_adjacent(x, at)


def _cycles(
    build: Builder, along: int, operands: list[_Operand], sizes: dict[int, int], result: list[int]
) -> float:
    """Estimate cycles with vectors along an axis: half for a product, and one for a move."""
    whole, rest = divmod(sizes[along], build.vector)
    vectors = (whole + min(rest.bit_count(), 1 if whole else 2)) * math.prod(sizes.values())
    copied = sum(x.size for x, names in operands if _is_scattered(build, along, x, names))
    each_result = 2 if along not in result else along != result[-1]
    return (
        vectors / sizes[along] / 2
        + copied
        + each_result * math.prod(map(sizes.__getitem__, result))
    )


def _packed(build: Builder, along: int, x: Tensor, names: list[int]) -> _Operand:
    """Store an operand with the vectors' axis last, if it would otherwise be read scattered."""
    if not _is_scattered(build, along, x, names):
        return x, names
    order = sorted(names, key=lambda name: name == along)
    return build.map("store", transpose(build, x, permutation=list(map(names.index, order)))), order
