"""How many iterations of a kernel to run side by side, by an estimate of the cycles that it takes.

A tile keeps several sums or long chains going at once, and loads once what its points share. Where
the seeds are not the lanes of a vector, neighbours along one axis are.
"""

import collections
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from . import places
from .fuse import Kernel
from .ir import Map, Op, Read
from .places import Element, Place


class Target(NamedTuple):
    lanes: int  # seeds in a vector
    vector_bytes: int  # 0 where there are no vectors
    points: int  # the most that a tile may have, which the registers limit
    threads: int = 1  # that run side by side, each with one seed, on interleaved arrays

    @property
    def group_size(self) -> int:
        return self.lanes * self.threads

    @property
    def neighbours(self) -> int:
        """How many float32 of one seed a vector holds."""
        return max(self.vector_bytes // 4, 1) if self.lanes == 1 else 1


class Part(NamedTuple):
    """`width` neighbours along an axis, from `start` within their tile."""

    start: int
    width: int
    repeated: int = 0  # how many of the first belong to the part before it too


class Tiling(NamedTuple):
    lengths: tuple[int, ...]
    vector_axis: int | None = None
    vector_width: int = 1

    def parts(self, axis: int, length: int) -> list[Part]:
        """Cut a tile's axis into vectors. If elements are left over, the last two overlap."""
        widest = self.vector_width if axis == self.vector_axis else 1
        width = min(widest, 1 << length.bit_length() - 1)
        parts = [Part(start, width) for start in range(0, length - width + 1, width)]
        if left := length % width:
            width = 1 << (left - 1).bit_length()
            parts.append(Part(length - width, width, width - left))
        return parts


class _Work(NamedTuple):
    """A unit of work in a kernel, with the axes along which it must be repeated."""

    axes: frozenset[int]
    kind: str  # "compute", "load" or "store"
    strided: frozenset[int] = frozenset()  # the axes along which neighbours lie apart in memory


def choose(kernel: Kernel, nodes: dict[Element, Op | None], target: Target) -> Tiling:
    rank, work = len(kernel.shape), collections.Counter(_work(kernel, nodes, target.lanes))
    widest = max((value.dtype.itemsize for value, _ in nodes), default=4)
    width = target.vector_bytes // max(widest, 4) if target.lanes == 1 else 0
    candidates, live = [], _live(kernel, nodes)

    def fits(points: Sequence[int]) -> bool:
        needed = ((math.prod(points[axis] for axis in axes), count) for axes, count in live.items())
        few = math.prod(points) <= target.points
        return few and all(copies <= max(target.points // count, 2) for copies, count in needed)

    for vector_axis in range(rank) if width else [None]:
        bare = Tiling((), vector_axis, max(width, 1))
        options = [_lengths(bare, axis, kernel.shape, target.points) for axis in range(rank)]
        for chosen in itertools.product(*options):
            if fits([points for _, points in chosen]):
                candidates.append(bare._replace(lengths=tuple(length for length, _ in chosen)))
    cycles = functools.partial(_cycles, kernel, work)
    best = min(candidates, key=cycles)
    if _points(best) == target.points and goes_by_strips(kernel, best.vector_axis):
        # A value for each row stays in a register too, so a full tile would spill.
        return min((x for x in candidates if 3 * _points(x) <= 2 * target.points), key=cycles)
    return best


def _points(tiling: Tiling) -> int:
    return math.prod(len(tiling.parts(axis, n)) for axis, n in enumerate(tiling.lengths))


def goes_by_strips(kernel: Kernel, vector_axis: int | None) -> bool:
    """Recognise a product with few rows, which takes them all for one cached strip of columns."""
    shape = kernel.shape
    kept = [axis for axis in range(len(shape)) if axis not in kernel.reduced]
    reused = all(len(places.axes(place)) < len(shape) for _, place in kernel.loads)
    is_product = reused and len(kept) > 1 and kept[-1] == vector_axis
    return is_product and math.prod(shape[axis] for axis in kernel.reduced) > shape[kept[-2]]


def _live(kernel: Kernel, nodes: dict[Element, Op | None]) -> collections.Counter[frozenset[int]]:
    """Count the most computed values that are live at once, by the axes along which they change."""
    own, peak = places.in_order(kernel.shape), collections.Counter[frozenset[int]]()
    computed = {x: places.axes(x[1]) for x, op in nodes.items() if isinstance(op, Map)}
    live = {(places.domain(op), own) for op in kernel.results}
    for element, op in reversed(nodes.items()):
        peak |= collections.Counter(computed[x] for x in live if x in computed)
        live.discard(element)
        live.update(places.operands(op, element[1]) if op else ())
    return peak


def _lengths(tiling: Tiling, axis: int, shape: Sequence[int], most: int) -> list[tuple[int, int]]:
    """List the tile lengths worth trying along an axis, each with its number of parts."""
    size, unit = shape[axis], tiling.vector_width if axis == tiling.vector_axis else 1
    unit = tiling.parts(axis, min(size, unit))[0].width
    if axis < len(shape) - 3:
        return [(unit, 1)]
    counts = [n for n in range(1, most + 1) if n in (1, 2, 3, 4, 8) or size % (n * unit) == 0]
    lengths = {n * unit for n in counts if n * unit <= size} | {min(size, most * unit)}
    return [(length, len(tiling.parts(axis, length))) for length in sorted(lengths)]


def _changes(element: Element, nodes: dict[Element, Op | None]) -> frozenset[int]:
    """Find the axes along which an element changes, which for a broadcast are its source's."""
    while isinstance(op := nodes.get(element), Read):
        element = places.operands(op, element[1])[-1]
    return places.axes(element[1])


def _work(kernel: Kernel, nodes: dict[Element, Op | None], lanes: int) -> Iterator[_Work]:
    def access(kind: str, shape: tuple[int, ...], place: Place) -> Iterator[_Work]:
        axes = places.axes(place)
        adjacent = {term for term, factor in places.flat(place, shape).terms if factor == 1}
        indexed = {
            axis for x in places.offsets_in(place) for axis in _changes((x.value, x.place), nodes)
        }
        yield _Work(axes, kind, frozenset(axes - adjacent | indexed))
        for offset in places.offsets_in(place):  # an address for each lane
            yield from [_Work(places.axes(offset.place), "load")] * (lanes * offset.value.varying)

    for (value, place), op in nodes.items():
        if op is None and value.shape:
            yield from access("load", value.shape, place)
        elif isinstance(op, Map):
            yield _Work(places.axes(place), "compute")
    for op in kernel.results:
        if kernel.writes or op.out.shape == kernel.shape:
            yield from access("store", op.out.shape, kernel.home)


def _cycles(kernel: Kernel, work: collections.Counter[_Work], tiling: Tiling) -> float:
    """Estimate cycles, for a core that does two loads, a store and 2.5 operations in each."""
    chain = sum(count for item, count in work.items() if item.kind == "compute")
    cuts = [
        [(length, size // length)] + [(size % length, 1)] * bool(size % length)
        for size, length in zip(kernel.shape, tiling.lengths, strict=True)
    ]
    total, along, streaming = 0.0, tiling.vector_axis, 1.0
    if kernel.reduced and along is not None and tiling.lengths[along] < kernel.shape[along]:
        # What is read just once comes from a far cache, which favours long runs of neighbours.
        streaming += 16 / tiling.lengths[along]
    # A finished sum is added across its lanes, or stored lane by lane, or stored as it is.
    strided = [axis for axis in range(len(cuts)) if axis not in kernel.reduced][:-1]
    finishing = 3 if along in kernel.reduced else 2 * tiling.vector_width if along in strided else 1
    for tile in itertools.product(*cuts):
        parts = [len(tiling.parts(axis, length)) for axis, (length, _) in enumerate(tile)]
        counts = dict.fromkeys(("compute", "load", "store"), 0.0)
        for item, count in work.items():
            streams = item.kind == "load" and len(item.axes) == len(tile)
            counts[item.kind] += (
                count
                * (streaming if streams else 1)
                * math.prod(
                    tile[axis][0]
                    if axis == tiling.vector_axis and axis in item.strided
                    else parts[axis]
                    for axis in item.axes
                )
            )
        latency = max(chain, 4 * bool(kernel.reduced))
        cycles = 1 + max(counts["load"] / 2, counts["store"], counts["compute"] / 2.5, latency)
        trips = [count for _, count in tile]
        total += cycles * math.prod(trips) + sum(counts.values()) / 8  # long code costs too
        if kernel.reduced:
            sums = math.prod(
                count for axis, count in enumerate(trips) if axis not in kernel.reduced
            )
            total += sums * math.prod(parts) * finishing
    return total
