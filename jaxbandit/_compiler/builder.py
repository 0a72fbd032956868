"""Writing the compiler's operations in JAX's terms.

Axes of length 1 and empty arrays end here, as does work that has been done already.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import ir
from .ir import BOOL, INT32, Axis, Carry, DType, Loop, Op, Shape, Value


class Tensor(NamedTuple):
    """A value, with the shape that JAX gives it."""

    value: Value
    shape: Shape

    @classmethod
    def new(cls, shape: Sequence[int], dtype: DType) -> "Tensor":
        shape = tuple(map(int, shape))
        return cls(Value(tuple(size for size in shape if size != 1), dtype), shape)

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Builder:
    def __init__(self, vector: int = 1) -> None:
        self.vector = vector  # how many neighbours in a seed's array one instruction takes
        self.ops: list[Op | Loop] = []
        self._known: dict[Hashable, Value] = {}
        self._literals: dict[Hashable, Value] = {}
        self._repeats: dict[Value, Value] = {}  # arrays that hold one scalar throughout
        self._adjacent: dict[Value, int | None] = {}  # for arrays that are read from another
        self._entries: dict[Value, list[Value]] = {}  # of vectors that were joined from scalars

    def constant(self, contents: Any, dtype: DType) -> Tensor:
        array = np.asarray(contents).astype(dtype, copy=False)
        out = Tensor.new(array.shape, dtype)
        out.value.constant = array.reshape(out.value.shape)
        if out.size != 1:
            return out
        return Tensor(self._literals.setdefault((dtype, array.tobytes()), out.value), out.shape)

    def full(self, shape: Shape, scalar: Any, dtype: DType) -> Tensor:
        return self.broadcast(self.constant(scalar, dtype), shape, ())

    def iota(self, shape: Shape, axis: int) -> Tensor:
        if shape[axis] == 1:
            return self.full(shape, 0, INT32)
        return self._add(ir.Iota, shape, INT32, _position(shape, axis))

    def map(self, name: str, *operands: Tensor, dtype: DType | None = None) -> Tensor:
        """Apply an elementwise operation. As in lax, scalars and axes of length 1 stretch."""
        shapes = {x.shape for x in operands if x.shape}
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
        values = [self._stretched(x, shape) for x in operands]
        dtype = operands[-1].dtype if dtype is None else dtype
        if shape and not any(value.shape for value in values):
            return self.broadcast(self._add(ir.Map, (), dtype, name, values), shape, ())
        return self._add(ir.Map, shape, dtype, name, values)

    def convert(self, x: Tensor, dtype: DType) -> Tensor:
        if x.dtype == dtype:
            return x
        if x.size == 1 and x.value.constant is not None and np.can_cast(x.dtype, dtype):
            return self.constant(x.value.constant.reshape(x.shape), dtype)
        return self.map("convert", x, dtype=dtype)

    def broadcast(self, x: Tensor, shape: Shape, dimensions: Sequence[int]) -> Tensor:
        return self.read(x, shape, [Axis(dimension) for dimension in dimensions])

    def offset(self, index: Tensor, shape: Shape = (), dimensions: Sequence[int] = ()) -> Value:
        """Convert an index to int32, broadcast as an `Axis` takes it when `shape` is read."""
        if not np.can_cast(index.dtype, INT32):
            for name, bound in (("max", 0), ("min", np.iinfo(INT32).max)):
                index = self.map(name, index, self.constant(bound, index.dtype))
        return self._stretched(self.broadcast(self.convert(index, INT32), shape, dimensions), shape)

    def read(self, x: Tensor, shape: Shape, axes: Sequence[Axis]) -> Tensor:
        out, source = Tensor.new(shape, x.dtype), self._repeats.get(x.value, x.value)
        if not out.size:
            return out
        if not source.shape:
            if out.size == 1:
                return Tensor(source, out.shape)
            # Not shared with an earlier one, so that each can be written to in place.
            self.ops.append(ir.Read(out.value, source, ()))
            self._repeats[out.value] = source
            return out
        kept = _squeezed(axes, x.shape, out.shape)
        if out.size == 1 and kept[0].offset is None and source in self._entries:
            return Tensor(self._entries[source][kept[0].start], out.shape)
        if source.shape == out.value.shape and kept == tuple(map(Axis, range(len(kept)))):
            return Tensor(source, out.shape)
        out = self._add(ir.Read, out.shape, x.dtype, source, kept)
        along = self._adjacent.get(source, -1)
        is_run = along is not None and kept[along].step == 1
        self._adjacent[out.value] = kept[along or 0].follows if is_run else None
        return out

    def is_adjacent(self, x: Tensor, axis: int) -> bool:
        """Tell whether neighbours along an axis will lie side by side in memory."""
        return self._adjacent.get(x.value, len(x.value.shape) - 1) == _position(x.shape, axis)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        out = Tensor.new(shape, x.dtype)
        if out.value.shape == x.value.shape:
            return Tensor(x.value, out.shape)
        if x.value in self._repeats:
            return self.read(x, shape, ())
        return self._add(ir.Reshape, out.shape, x.dtype, x.value)

    def reduce(self, name: str, x: Tensor, axes: Sequence[int], fused: bool = False) -> Tensor:
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        if not x.size:
            return self.full(shape, ir.neutral(name, x.dtype), x.dtype)
        reduced = tuple(_position(x.shape, axis) for axis in sorted(axes) if x.shape[axis] != 1)
        if not reduced:
            return Tensor(x.value, shape)
        return self._add(ir.Reduce, shape, x.dtype, name, x.value, reduced, fused)

    def call(self, routine: ir.Routine, x: Tensor, size: int) -> Tensor:
        return self._add(ir.Call, (size,), x.dtype, x.value, routine)

    def write(self, target: Tensor, update: Tensor, axes: Sequence[Axis]) -> Tensor:
        if not update.size:
            return target
        if update.size == target.size:
            return self.reshape(update, target.shape)
        out = Tensor.new(target.shape, target.dtype)
        kept = _squeezed(axes, target.shape, update.shape)
        self.ops.append(ir.Write(out.value, target.value, update.value, kept))
        return out

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape, start = list(parts[0].shape), 0
        shape[axis] = sum(part.shape[axis] for part in parts)
        joined = self.full(tuple(shape), 0, parts[0].dtype)
        for part in parts:
            axes = [Axis(at, start * (at == axis)) for at in range(len(shape))]
            joined, start = self.write(joined, part, axes), start + part.shape[axis]
        if len(parts) > 1 and all(part.size == 1 for part in parts):
            self._entries[joined.value] = [part.value for part in parts]
        return joined

    def loop(self, first: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
        """Repeat `carries = step(*carries)` while the first of them is true."""
        outside = self.ops, self._known
        # Reusing an array from outside would force it into memory.
        self.ops, self._known = [], {key: x for key, x in self._known.items() if not x.shape}
        current = [Tensor.new(x.shape, x.dtype) for x in first]
        try:
            following, body = step(*current), self.ops
        finally:
            self.ops, self._known = outside
        last = [Tensor.new(x.shape, x.dtype) for x in first]
        carries = [
            Carry(*(x.value for x in stages))
            for stages in zip(first, current, following, last, strict=True)
            if stages[0].size
        ]
        self.ops.append(Loop(carries, body))
        return last

    def when(
        self, flag: Tensor, first: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        done = self.constant(False, BOOL)
        return self.loop([flag, *first], lambda _, *current: [done, *step(*current)])[1:]

    def _stretched(self, x: Tensor, shape: Shape) -> Value:
        if x.size > 1 and x.shape != shape:
            x = self.broadcast(x, shape, range(len(shape)))
        return self._repeats.get(x.value, x.value)

    def _add(self, kind: Callable[..., Op], shape: Shape, dtype: DType, *fields: Any) -> Tensor:
        out = Tensor.new(shape, dtype)
        if not out.size:
            return out
        key = kind, out.value.shape, dtype, *(tuple(x) if type(x) is list else x for x in fields)
        if key not in self._known:
            self._known[key] = out.value
            self.ops.append(kind(out.value, *fields))
        return Tensor(self._known[key], out.shape)


def _position(shape: Shape, axis: int) -> int:
    """Renumber an axis for the shape without its axes of length 1."""
    return sum(size != 1 for size in shape[:axis])


def _squeezed(axes: Sequence[Axis], whole: Shape, part: Shape) -> tuple[Axis, ...]:
    kept = []
    for (follows, start, step, offset, limit), size in zip(axes, whole, strict=True):
        if offset is not None and offset.constant is not None and not offset.shape:
            start, offset = start + min(max(int(offset.constant), 0), limit), None
        if offset is None or not limit:
            offset, limit = None, 0
        follows = None if follows is None or part[follows] == 1 else _position(part, follows)
        if size != 1:
            kept.append(Axis(follows, int(start), int(step), offset, int(limit)))
    return tuple(kept)
