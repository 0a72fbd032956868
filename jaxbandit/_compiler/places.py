"""Which element of a value an iteration of a kernel reads, as a formula.

Two places are equal exactly when their formulas are, which is how the compiler knows that work can
be shared, or that an array can be updated in place.
"""

from collections.abc import Iterable
from typing import NamedTuple

from . import ir
from .ir import Axis, Op, Shape, Value


class Offset(NamedTuple):
    """A computed index: an element of `value`, clamped between 0 and `limit`."""

    value: Value
    place: "Place"
    limit: int


class Index(NamedTuple):
    """`constant + Σ factor·term`, where a term is an axis of the kernel or an `Offset`."""

    constant: int = 0
    terms: tuple[tuple[int | Offset, int], ...] = ()


Place = tuple[Index, ...]
Element = tuple[Value, Place]


def in_order(shape: Shape) -> Place:
    """Return the place at which a kernel of this shape computes its own results."""
    return tuple(Index(0, ((axis, 1),)) for axis in range(len(shape)))


def weighted_sum(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    factors: dict[int | Offset, int] = {}
    for index, weight in parts:
        constant += weight * index.constant
        for term, factor in index.terms:
            factors[term] = factors.get(term, 0) + weight * factor
    return Index(constant, tuple(factors.items()))


def flat(place: Place, shape: Shape) -> Index:
    """Turn a place into a position in a row-major array."""
    return weighted_sum(zip(place, ir.strides(shape), strict=True))


def through(indexed: tuple[Axis, ...], place: Place) -> Place:
    """Compose a `Read`'s or `Write`'s indices with `place`, to find the element that it touches."""
    indices = []
    for follows, start, step, offset, limit in indexed:
        parts = [] if follows is None else [(place[follows], step)]
        if offset is not None:
            parts.append(
                (Index(0, ((Offset(offset, place if offset.shape else (), limit), 1),)), 1)
            )
        indices.append(weighted_sum(parts, start))
    return tuple(indices)


def offsets_in(place: Place) -> list[Offset]:
    return [term for index in place for term, _ in index.terms if isinstance(term, Offset)]


def depth(place: Place) -> int:
    """Count how deeply computed indices are nested."""
    return max((1 + depth(offset.place) for offset in offsets_in(place)), default=0)


def domain(op: Op) -> Value:
    """Return the array that a kernel loops over to compute `op`."""
    if isinstance(op, ir.Reduce | ir.Call):
        return op.source
    return op.update if isinstance(op, ir.Write) else op.out


def axes(place: Place) -> frozenset[int]:
    """Find the kernel's axes that a place depends on."""
    direct = {term for index in place for term, _ in index.terms if isinstance(term, int)}
    return frozenset(direct).union(*(axes(offset.place) for offset in offsets_in(place)))


def operands(op: Op, place: Place) -> list[Element]:
    """List the elements that `op` reads at one point of its domain."""
    if isinstance(op, ir.Read):
        indexed = [(x, place if x.shape else ()) for x in ir.offsets(op.axes)]
        return [*indexed, (op.source, through(op.axes, place))]
    if isinstance(op, ir.Reshape):  # the last index runs on past its axis: the source is stored
        return [(op.source, (*[Index()] * (len(op.source.shape) - 1), flat(place, op.out.shape)))]
    inputs = op.inputs[1:] if isinstance(op, ir.Write) else op.inputs
    return [(x, place if x.shape else ()) for x in inputs]
