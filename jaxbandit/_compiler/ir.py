"""The compiler's own language: eight operations on arrays that are each assigned once.

Shapes leave out axes of length 1, so a value of one element is a scalar and lives in a register.
Nothing computes, reads or carries an empty array.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
DType = np.dtype[Any]

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)


class UnsupportedError(ValueError):
    """A program holds something that is not on the allow-list. The message names it."""


@dataclass(eq=False, slots=True)
class Value:
    shape: Shape
    dtype: DType
    constant: np.ndarray | None = None
    varying: bool = False  # whether the lanes of a vector may hold different numbers

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Axis(NamedTuple):
    """An index into one axis of an array: `start + step·i[follows] + clamp(offset, 0, limit)`.

    `i` runs over what is read or written. The clamp keeps any computed index inside its array.
    """

    follows: int | None = None
    start: int = 0
    step: int = 1
    offset: Value | None = None
    limit: int = 0


@dataclass(eq=False, slots=True)
class Op:
    out: Value

    @property
    def inputs(self) -> list[Value]:
        return []


@dataclass(eq=False, slots=True)
class Iota(Op):
    """An array of each element's position along `axis`."""

    axis: int


@dataclass(eq=False, slots=True)
class Map(Op):
    """An elementwise operation, named as in `arithmetic`. An operand may be a scalar."""

    name: str
    operands: list[Value]

    @property
    def inputs(self) -> list[Value]:
        return self.operands


@dataclass(eq=False, slots=True)
class Read(Op):
    """Any broadcast, transpose, slice or gather. An offset is a scalar, or shaped like `out`."""

    source: Value
    axes: tuple[Axis, ...]

    @property
    def inputs(self) -> list[Value]:
        return [self.source, *offsets(self.axes)]


@dataclass(eq=False, slots=True)
class Reshape(Op):
    source: Value

    @property
    def inputs(self) -> list[Value]:
        return [self.source]


@dataclass(eq=False, slots=True)
class Reduce(Op):
    name: str
    source: Value
    axes: tuple[int, ...]
    fused: bool = False  # whether the source is a product that need not be rounded

    @property
    def inputs(self) -> list[Value]:
        return [self.source]


@dataclass(eq=False, slots=True)
class Write(Op):
    """A copy of `target` with `update` at the elements that `axes` name. Offsets are scalars."""

    target: Value
    update: Value
    axes: tuple[Axis, ...]

    @property
    def inputs(self) -> list[Value]:
        return [self.target, self.update, *offsets(self.axes)]


class Region(NamedTuple):
    start: int


class Routine(NamedTuple):
    """A LAPACK routine. Each argument is a number, a letter, or a region of the call's memory."""

    name: str
    arguments: tuple[int | str | Region, ...]


@dataclass(eq=False, slots=True)
class Call(Op):
    """A LAPACK call, on memory that starts with `source`. Its result is that memory afterwards."""

    source: Value
    routine: Routine

    @property
    def inputs(self) -> list[Value]:
        return [self.source]


@dataclass(eq=False, slots=True)
class Unsupported(Op):
    """A placeholder for a refused operation, which does no harm if nothing needs it."""

    reason: str


class Carry(NamedTuple):
    first: Value  # before the loop
    current: Value  # as the body reads it
    following: Value  # as the body leaves it
    last: Value  # after the loop


@dataclass(eq=False, slots=True)
class Loop:
    """Runs `body` for as long as the first carry is true. A branch is a loop that runs once."""

    carries: list[Carry]
    body: list["Op | Loop"]
    outer: list[Value] = field(default_factory=list)  # what else it reads; `prune` finds that

    @property
    def inputs(self) -> list[Value]:
        return [*(carry.first for carry in self.carries), *self.outer]

    @property
    def masked(self) -> bool:
        """Whether some lanes may sit out a trip."""
        return self.carries[0].current.varying


class Function(NamedTuple):
    arguments: list[Value]
    body: list[Op | Loop]
    results: list[Value]
    shapes: tuple[list[Shape], list[Shape]]  # of the arguments and results, with axes of length 1


def offsets(axes: tuple[Axis, ...]) -> list[Value]:
    return [axis.offset for axis in axes if axis.offset is not None]


def strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def neutral(name: str, dtype: DType) -> Any:
    """Return a reduction's identity element."""
    lowest: Any
    highest: Any
    if dtype.kind in "iu":
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        lowest, highest = (False, True) if dtype == BOOL else (-np.inf, np.inf)
    every_bit = highest if dtype.kind in "ub" else -1
    return {"max": lowest, "min": highest, "mul": 1, "and": every_bit}.get(name, 0)
