"""One kernel in LLVM: loops over its tiles, and within a tile each operation at every point."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from . import arithmetic, ir, lapack, places, tiles
from .allocate import Buffer
from .code import Code, Register, literal, vector
from .fuse import Kernel
from .ir import BOOL, INT32, Op, Value
from .memory import Memory, Position, Term
from .places import Element, Index, Offset, Place
from .reductions import SHORT, Accumulator, across_lanes
from .tiles import Part, Target, Tiling

_FAR = 2**19  # bytes, which the second cache does not hold
_SHORT_ROW = 512  # bytes


@dataclass
class Frame:
    """The state of the function that is being written: its code, buffers, scalars and masks."""

    code: Code
    memory: Memory
    target: Target
    buffers: dict[Value, Buffer]
    scalars: dict[Value, Register] = field(default_factory=dict)
    masks: list[Register] = field(default_factory=list)  # of the masked loops that are open

    def scalar(self, value: Value) -> Register:
        return (
            self.scalars[value] if value.constant is None else literal(value.constant, value.dtype)
        )

    def width(self, value: Value) -> int:
        return self.target.lanes if value.varying else 1

    def store(
        self, buffer: Buffer, contents: dict[Position, Register], blended: bool = False
    ) -> None:
        """Store into a buffer, masking idle lanes if it outlasts their loop."""
        masked = buffer.varying and buffer.depth < len(self.masks)
        self.memory.store(buffer, contents, self.masks[-1] if masked else None, blended)


class _Coordinate(NamedTuple):
    counter: Register | None
    start: int  # of the tile, beyond the counter
    part: Part


_Point = dict[int, _Coordinate]
_Tile = dict[int, list[_Coordinate]]


def emit_kernel(frame: Frame, kernel: Kernel) -> None:
    op = kernel.results[0]
    if isinstance(op, ir.Map) and not kernel.shape:
        operands = map(frame.scalar, op.operands)
        frame.scalars[op.out] = arithmetic.apply(frame.code, op.name, *operands, dtype=op.out.dtype)
    else:
        _Nest(frame, kernel).emit()
    if isinstance(op, ir.Call):
        _call_lapack(frame, op)


def _call_lapack(frame: Frame, op: ir.Call) -> None:
    """Call a routine for each seed in turn, skipping those that sit out the current loop."""
    code, buffer, (name, arguments) = frame.code, frame.buffers[op.out], op.routine
    callee = f"void @{lapack.symbol(name)}"
    code.routines[name] = None
    code.declarations[f"declare {callee}({', '.join(['ptr'] * len(arguments))})"] = None

    def pointers(argument: int | str | ir.Region) -> list[str]:
        if isinstance(argument, ir.Region):
            return frame.memory.addresses(buffer, argument.start)
        variable = code.variable("i32")  # a letter is its first byte
        code.set(variable, literal(ord(argument) if isinstance(argument, str) else argument, INT32))
        return [variable] * frame.width(op.out)

    mask = frame.masks[-1] if frame.masks and op.out.varying else literal(True, BOOL)
    for lane, listed in enumerate(zip(*map(pointers, arguments), strict=True)):
        with code.when(code.lane(mask, lane)):
            code.do(f"call {callee}({', '.join(f'ptr {x}' for x in listed)})")


def _in_order_of_need(kernel: Kernel) -> dict[Element, Op | None]:
    """Sort an iteration's elements topologically, each with its operation or None if stored."""
    own = places.in_order(kernel.shape)
    producers, roots = dict(kernel.inlined), list[Element]()
    for op in kernel.results:
        if isinstance(op, ir.Reduce | ir.Write | ir.Call):
            roots += places.operands(op, own)
        else:
            producers[op.out] = op
            roots.append((op.out, own))
    nodes: dict[Element, Op | None] = {}
    waiting = [(root, False) for root in roots]
    while waiting:
        element, ready = waiting.pop()
        if element in nodes:
            continue
        value, place = element
        producer = producers.get(value)
        if ready:
            nodes[element] = producer
            continue
        needs = [] if producer is None else places.operands(producer, place)
        needs += [(offset.value, offset.place) for offset in places.offsets_in(place)]
        waiting += [(element, True), *((need, False) for need in reversed(needs))]
    return nodes


class _Nest:
    def __init__(self, frame: Frame, kernel: Kernel) -> None:
        self._frame, self._code, self._kernel = frame, frame.code, kernel
        self._own, self._nodes = places.in_order(kernel.shape), _in_order_of_need(kernel)
        self._tiling = (
            tiles.choose(kernel, self._nodes, frame.target) if kernel.shape else Tiling(())
        )
        self._kept = [axis for axis in range(len(kernel.shape)) if axis not in kernel.reduced]
        self._values: dict[Element, list[Register]] = {}
        # For each result and each point along the kept axes.
        self._sums: dict[tuple[ir.Reduce, tuple[Part, ...]], Accumulator] = {}
        lengths = self._tiling.lengths
        self._trips = math.prod(kernel.shape[axis] // lengths[axis] for axis in kernel.reduced)

    def emit(self) -> None:
        code = self._code
        for outer in self._tiles(self._outer_loops(), {}):
            self._prefetch(_points(outer))
            self._sums, before = {}, len(code.lines)
            code.do("")
            count = code.variable("i32") if self._trips > 2 * SHORT else None
            if count:
                code.set(count, literal(0, INT32))
            for tile in self._tiles(self._kernel.reduced, outer):
                self._run(_points(tile))
                if count:
                    self._carry_now_and_then(count)
            code.lines[before] = "\n".join(x for one in self._sums.values() for x in one.resets)
            for op in self._kernel.results:
                if isinstance(op, ir.Reduce):
                    self._finish(op, _points(outer))

    def _prefetch(self, rows: list[_Point]) -> None:
        """Fetch a large shared matrix ahead: short rows, read side by side, fool the hardware."""
        kernel, frame = self._kernel, self._frame
        if frame.target.lanes == 1 or len(kernel.shape) != 2 or kernel.reduced != (1,):
            return
        for value, place in kernel.loads:
            size, columns = value.dtype.itemsize, kernel.shape[1]
            is_far = not value.varying and place == self._own and value.size * size >= _FAR
            if is_far and columns * size <= _SHORT_ROW:
                starts = [_Coordinate(None, x, Part(0, 1)) for x in range(0, columns, 64 // size)]
                lines = [row | {1: start} for row in rows for start in starts]
                buffer = frame.buffers[value]
                for position in self._positions(buffer.index(place, value.shape), lines):
                    frame.memory.prefetch(buffer, position)

    def _outer_loops(self) -> list[int]:
        kept = self._kept
        if tiles.goes_by_strips(self._kernel, self._tiling.vector_axis):
            return [*kept[:-2], kept[-1], kept[-2]]
        return kept

    def _carry_now_and_then(self, count: str) -> None:
        apply = functools.partial(arithmetic.apply, self._code)
        trips = apply("add", self._code.get(count, INT32, 1), literal(1, INT32))
        self._code.set(count, trips)
        due = apply("eq", apply("and", trips, literal(SHORT - 1, INT32)), literal(0, INT32))
        with self._code.when(due):
            for accumulator in self._sums.values():
                accumulator.carry()

    def _tiles(self, axes: Sequence[int], chosen: _Tile) -> Iterator[_Tile]:
        """Open the loops over `axes`, and yield inside them: for whole tiles, and for the rest."""
        if not axes:
            yield chosen
            return
        axis, size, length = axes[0], self._kernel.shape[axes[0]], self._tiling.lengths[axes[0]]

        def within(counter: Register | None, start: int, count: int) -> Iterator[_Tile]:
            along = [_Coordinate(counter, start, part) for part in self._tiling.parts(axis, count)]
            return self._tiles(axes[1:], chosen | {axis: along})

        whole = size - size % length
        if whole > length:
            with self._code.loop(whole, length) as counter:
                yield from within(counter, 0, length)
        else:
            yield from within(None, 0, length)
        if whole < size:
            yield from within(None, whole, size - whole)

    def _run(self, points: list[_Point]) -> None:
        """Compute one tile. All loads come before any store, so it can overwrite what it reads."""
        frame, values = self._frame, self._values
        for element, op in self._nodes.items():
            value, place = element
            if op is None and not value.shape:
                values[element] = [frame.scalar(value)] * len(points)
            elif op is None:
                buffer = frame.buffers[value]
                positions = self._positions(buffer.index(place, value.shape), points)
                values[element] = frame.memory.load(buffer, positions)
            elif isinstance(op, ir.Iota):
                values[element] = list(map(self._number, self._positions(place[op.axis], points)))
            elif isinstance(op, ir.Map):
                operands = zip(*(values[x] for x in places.operands(op, place)), strict=True)
                values[element] = [
                    arithmetic.apply(self._code, op.name, *each, dtype=value.dtype)
                    for each in operands
                ]
            else:
                values[element] = values[places.operands(op, place)[-1]]

        for op in self._kernel.results:
            if isinstance(op, ir.Reduce):
                self._accumulate(op, points)
            else:
                contents = places.domain(op), self._own
                blended = getattr(self._nodes[contents], "name", None) == "select"
                self._keep(op.out, self._kernel.home, points, values[contents], blended)

    def _keep(
        self,
        out: Value,
        place: Place,
        points: list[_Point],
        results: list[Register],
        blended: bool = False,
    ) -> None:
        if not out.shape:
            self._frame.scalars[out] = results[0]
            return
        buffer = self._frame.buffers[out]
        positions = self._positions(buffer.index(place, out.shape), points)
        self._frame.store(buffer, dict(zip(positions, results, strict=True)), blended)

    def _accumulate(self, op: ir.Reduce, points: list[_Point]) -> None:
        terms, producer = [(op.source, self._own)], self._nodes[op.source, self._own]
        if op.fused and isinstance(producer, ir.Map) and producer.name == "mul":
            terms = places.operands(producer, self._own)
        for point, *factors in zip(points, *(self._values[x] for x in terms), strict=True):
            key = op, tuple(point[axis].part for axis in self._kept)
            if key not in self._sums:
                self._sums[key] = Accumulator(self._code, op.name, op.out.dtype)
            width = max(self._frame.width(op.out), *(along.part.width for along in point.values()))
            self._sums[key].add(tuple(point[axis].part for axis in op.axes), width, factors)

    def _finish(self, op: ir.Reduce, points: list[_Point]) -> None:
        totals = [
            self._sums[op, tuple(x[axis].part for axis in self._kept)].total() for x in points
        ]
        if self._tiling.vector_axis in op.axes:
            totals = across_lanes(self._code, op.name, totals, in_fours=op.out.size > 2)
        self._keep(op.out, tuple(self._own[axis] for axis in self._kept), points, totals)

    def _positions(self, index: Index, points: list[_Point]) -> list[Position]:
        positions = []
        for number, point in enumerate(points):
            constant, terms, step, width = index.constant, [], 0, 1
            for term, factor in index.terms:
                if isinstance(term, Offset):
                    terms.append(Term(self._clamped(term, number), factor, term.limit))
                    continue
                counter, start, part = point[term]
                constant += factor * (start + part.start)
                terms += [Term(counter, factor, self._kernel.shape[term])] if counter else []
                if part.width > 1:
                    step, width = factor, part.width
            positions.append(Position(constant, tuple(terms), step, width))
        return positions

    def _clamped(self, offset: Offset, point: int) -> Register:
        index = self._values[offset.value, offset.place][point]
        index = arithmetic.apply(self._code, "max", index, literal(0, INT32))
        return arithmetic.apply(self._code, "min", index, literal(offset.limit, INT32))

    def _number(self, position: Position) -> Register:
        apply = functools.partial(arithmetic.apply, self._code)
        constant, terms, step, width = position
        lanes = [constant + step * lane for lane in range(width)]
        total = vector(lanes) if width > 1 else literal(constant, INT32)
        for term, factor, _ in terms:
            scaled = apply("mul", apply("convert", term, dtype=INT32), literal(factor, INT32))
            total = apply("add", total, scaled)
        return total


def _points(tile: _Tile) -> list[_Point]:
    return [dict(zip(tile, each, strict=True)) for each in itertools.product(*tile.values())]
