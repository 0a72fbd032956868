"""Grouping operations into kernels: nests of loops that may have many results.

Going backwards, an operation is computed inside the kernels that read it, unless that would repeat
work. Otherwise its result is stored, by an existing kernel of its shape or by a new one.
"""

import collections
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from . import ir, places
from .ir import Carry, Loop, Op, Shape, Value
from .places import Element, Place

_LARGE = 2**13  # bytes, past which one more array would crowd the nearest cache
_LONG_CHAIN = 40  # operations, each of which waits for the one before, as in Threefry
_DEEPEST = 2  # computed indices within one another; each level doubles the size of a formula


@dataclass(eq=False, slots=True)
class Kernel:
    shape: Shape
    position: int = 0  # in its block: that of its last operation
    reduced: tuple[int, ...] = ()
    results: list[Op] = field(default_factory=list)  # last first
    inlined: dict[Value, Op] = field(default_factory=dict)
    loads: dict[Element, None] = field(default_factory=dict)  # the stored arrays that it reads

    @property
    def writes(self) -> list[ir.Write]:
        """Its indexed writes, which all go to the same elements of different arrays."""
        return [op for op in self.results if isinstance(op, ir.Write)]

    @property
    def home(self) -> Place:
        """The place at which an iteration stores."""
        own, op = places.in_order(self.shape), self.results[0]
        return places.through(op.axes, own) if isinstance(op, ir.Write) else own


class Repeat(NamedTuple):
    """A loop whose body has been fused."""

    carries: list[Carry]
    steps: list["Kernel | Repeat"]
    outer: list[Value]


Step = Kernel | Repeat


def fuse(block: Sequence[Op | Loop], results: Sequence[Value], lanes: int) -> list[Step]:
    return _Fusion(block, results, lanes).steps


def copying(source: Value, out: Value) -> Kernel:
    loads = {(source, places.in_order(source.shape)): None}
    return Kernel(source.shape, results=[ir.Map(out, "copy", [source])], loads=loads)


class _Fusion:
    def __init__(self, block: Sequence[Op | Loop], results: Sequence[Value], lanes: int) -> None:
        self._lanes = lanes
        self._cuts = _ends_of_long_chains(block) if lanes > 1 else set()
        self._producers = {op.out: op for op in block if isinstance(op, Op)}
        self._uses: dict[Value, dict[tuple[Kernel, Place], None]] = collections.defaultdict(dict)
        self._stored_by = dict.fromkeys(results, len(block))  # must be in memory by this position
        self._overwritten: dict[Value, int] = {}  # where it is next updated in place
        self._open: dict[Hashable, Kernel] = {}  # by shape, and for writes by index too
        self.steps: list[Step] = []
        for position, op in reversed(list(enumerate(block))):
            if isinstance(op, Loop):
                self._add_loop(op, position)
            elif op.out.shape and self._can_inline(op):
                for kernel, place in self._uses.pop(op.out):
                    kernel.inlined[op.out] = op
                    self._note_reads(op, kernel, place)
            else:
                self._add_result(op, position)
        self.steps.reverse()
        for value, uses in self._uses.items():
            for kernel, place in uses:
                if all(op.out is not value for op in kernel.results):
                    kernel.loads[value, place] = None

    def _add_loop(self, loop: Loop, position: int) -> None:
        body = fuse(loop.body, [carry.following for carry in loop.carries], self._lanes)
        self.steps.append(Repeat(loop.carries, body, loop.outer))
        self._stored_by |= dict.fromkeys(loop.inputs, position)
        self._overwritten |= {carry.first: position for carry in loop.carries}
        self._open.clear()

    def _add_result(self, op: Op, position: int) -> None:
        shape = places.domain(op).shape
        key = (shape, op.axes) if isinstance(op, ir.Write) else shape
        kernel = None if isinstance(op, ir.Call) else self._open.get(key)
        if kernel is None or not self._can_join(op, kernel):
            kernel = Kernel(shape, position)
            self.steps.append(kernel)
        kernel.results.append(op)
        if isinstance(op, ir.Write):
            self._store_by(op.target, kernel.position)
            self._overwritten[op.target] = kernel.position
        if shape and not isinstance(op, ir.Call):
            self._open[key] = kernel
        if isinstance(op, ir.Reduce):
            kernel.reduced = op.axes
        self._note_reads(op, kernel, places.in_order(shape))

    def _note_reads(self, op: Op, kernel: Kernel, place: Place) -> None:
        for value, at in places.operands(op, place):
            if value.shape:
                self._uses[value][kernel, at] = None
            is_cut = value in self._cuts and value.size <= math.prod(kernel.shape)
            if not value.shape or isinstance(op, ir.Reshape) or is_cut:
                self._store_by(value, kernel.position)

    def _store_by(self, value: Value, position: int) -> None:
        self._stored_by[value] = min(self._stored_by.get(value, position), position)

    def _can_inline(self, op: Op) -> bool:
        if isinstance(op, ir.Reduce | ir.Write | ir.Call) or op.out in self._stored_by:
            return False
        uses, is_stored = self._uses[op.out], isinstance(op, ir.Map) and op.name == "store"
        if is_stored or any(places.depth(place) > _DEEPEST for _, place in uses):
            return False
        if not all(self._can_wait(op, kernel, place) for kernel, place in uses):
            return False
        if self._is_free(op):
            return True
        repeats = sum(math.prod(kernel.shape) for kernel, _ in uses) / op.out.size
        if repeats <= 1 and len(uses) <= 2:
            return True
        size = op.out.size * op.out.dtype.itemsize * (self._lanes if op.out.varying else 1)
        if size > _LARGE and len(uses) == 1 and _in_pairs(*next(iter(uses))):
            return True
        return repeats <= (3 if size > _LARGE else 2) and self._is_cheap(op)

    def _can_join(self, op: Op, kernel: Kernel) -> bool:
        own, is_map = places.in_order(kernel.shape), not isinstance(op, ir.Reduce | ir.Write)
        if self._stored_by.get(op.out, math.inf) <= kernel.position:
            return False
        if isinstance(op, ir.Reduce) and kernel.reduced not in ((), op.axes):
            return False
        return self._can_wait(op, kernel, own) and all(
            (place == own and is_map) if user is kernel else user.position > kernel.position
            for user, place in self._uses.get(op.out, ())
        )

    def _can_wait(self, op: Op, kernel: Kernel, place: Place) -> bool:
        """Tell whether `op` can move into `kernel` without reading an array after its update."""
        for value, at in places.operands(op, place):
            updated = self._overwritten.get(value, math.inf) if value.shape else math.inf
            if updated < kernel.position or (updated == kernel.position and at != kernel.home):
                return False
        return True

    def _is_free(self, op: Op) -> bool:
        """Tell whether `op` only changes where an element is read."""
        if isinstance(op, ir.Read):
            return not any(x.shape or x.varying for x in ir.offsets(op.axes))
        return isinstance(op, ir.Iota | ir.Reshape)

    def _is_cheap(self, op: Op) -> bool:
        """Tell whether computing `op` again costs less than a store and a load."""
        simple = isinstance(op, ir.Map) and op.name in ("add", "sub", "mul")
        return simple and all(map(self._is_stored_anyway, op.inputs))

    def _is_stored_anyway(self, value: Value) -> bool:
        op = self._producers.get(value)
        if isinstance(op, ir.Read) and self._is_free(op):
            return op.source.size < value.size or self._is_stored_anyway(op.source)
        stores = isinstance(op, ir.Write | ir.Reduce | ir.Reshape | ir.Call)
        return op is None or not value.shape or stores


def _in_pairs(kernel: Kernel, place: Place) -> bool:
    """Tell whether just two iterations read each element, so that one tile computes it once."""
    along = places.axes(place)
    repeats = math.prod(size for axis, size in enumerate(kernel.shape) if axis not in along)
    return repeats == 2 and len(kernel.shape) <= 3


def _ends_of_long_chains(block: Sequence[Op | Loop]) -> set[Value]:
    """Find where long chains of random bits become floats. Two short loops overlap better."""
    lengths, ends = collections.Counter[Value](), set()
    for op in block:
        if isinstance(op, ir.Map) and op.out.size >= 8:
            length = 1 + max(lengths[value] for value in op.inputs)
            if op.name == "convert" and length > _LONG_CHAIN:
                ends.add(op.out)
            else:
                lengths[op.out] = length
    return ends
