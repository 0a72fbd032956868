"""Loads and stores: from an index's formula to an address, and to a vector of what lies there."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from . import arithmetic
from .allocate import Buffer
from .code import Code, Register, literal, type_name
from .ir import BOOL, DType
from .tiles import Target

_BYTE = np.dtype(np.uint8)
_AHEAD = 4096  # bytes
_RUN = 4  # neighbours in a seed's own row that move as one short vector


class Term(NamedTuple):
    number: Register
    factor: int
    limit: int  # the number lies between 0 and this


class Position(NamedTuple):
    """Element `constant + Σ factor·number + step·lane` of an array, for each of `width` lanes."""

    constant: int = 0
    terms: tuple[Term, ...] = ()
    step: int = 0
    width: int = 1


def stored_dtype(dtype: DType) -> DType:
    return _BYTE if dtype == BOOL else dtype


class Memory:
    def __init__(self, code: Code, target: Target) -> None:
        self._code, self._lanes, self._threads = code, target.lanes, target.threads
        self._masks_stores = target.threads > 1 or target.vector_bytes == 64  # a GPU, or AVX-512
        self._places: dict[Buffer, tuple[str, int]] = {}  # element 0, and how far it is to the next
        self._in_registers: set[Buffer] = set()  # small enough for LLVM to keep them there

    def locate(self, buffer: Buffer, address: str, own: bool) -> None:
        """Record a buffer's address. If it is their `own`, each seed has a copy there."""
        if own and self._threads > 1:
            count = buffer.size if buffer.seed_major else 1
            each = f"[{count} x {type_name(stored_dtype(buffer.dtype))}]"
            address = self._code.at_entry(f"getelementptr {each}, ptr {address}, i64 %thread")
        spacing = self._lanes * buffer.varying if self._threads == 1 else self._threads * own
        self._places[buffer] = address, 1 if buffer.seed_major else max(spacing, 1)

    def load(self, buffer: Buffer, positions: Sequence[Position]) -> list[Register]:
        found: dict[Position, Register] = {}
        for run in self._runs(buffer, positions):
            pointers, _ = self._pointers(buffer, run[0])
            rows = [self._read(at, buffer.dtype, _RUN) for at in pointers]
            joined = [self._code.join(rows[first::_RUN]) for first in range(_RUN)]
            found.update(zip(run, self._code.transpose_fours(*joined), strict=True))
        for position in positions:
            if position not in found:
                found[position] = self._load_one(buffer, position)
        return [found[position] for position in positions]

    def store(
        self,
        buffer: Buffer,
        contents: dict[Position, Register],
        mask: Register | None,
        blended: bool,
    ) -> None:
        """Store vectors. Lanes outside `mask` keep what they had, as `blended` ones may too."""
        code, dtype = self._code, stored_dtype(buffer.dtype)
        if mask is not None:
            pairs = zip(contents.items(), self.load(buffer, list(contents)), strict=True)
            contents = {
                at: arithmetic.apply(code, "select", mask, x, old) for (at, x), old in pairs
            }
        left = dict(contents)
        for run in self._runs(buffer, list(contents)):
            joined = code.transpose_fours(*(code.widen(contents[at], self._lanes) for at in run))
            for lane, at in enumerate(self._pointers(buffer, run[0])[0]):
                start = lane - lane % _RUN
                row = code.lanes(joined[lane % _RUN], range(start, start + _RUN))
                code.do(f"store {row}, ptr {at}, align {dtype.itemsize}")
            left = {at: x for at, x in left.items() if at not in run}
        self._place(buffer)
        # LLVM would turn the blend into a masked store, which is ten times slower on AMD's AVX2.
        blends = (blended or mask is not None) and not self._masks_stores
        store = "store volatile" if blends and buffer not in self._in_registers else "store"
        for position, x in left.items():
            pointers, width = self._pointers(buffer, position)
            x = code.widen(arithmetic.apply(code, "convert", x, dtype=dtype), width)
            for lane, at in enumerate(pointers):
                part = x if len(pointers) == 1 else code.lane(x, lane)
                code.do(f"{store} {part}, ptr {at}, align {dtype.itemsize}")

    def prefetch(self, buffer: Buffer, position: Position) -> None:
        """Ask for the cache line that a reader going forwards from `position` will soon need."""
        (pointer,), _ = self._pointers(buffer, position)
        ahead = self._code.pure(f"getelementptr i8, ptr {pointer}, i64 {_AHEAD}")
        self._code.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
        self._code.do(f"call void @llvm.prefetch.p0(ptr {ahead}, i32 0, i32 3, i32 1)")

    def addresses(self, buffer: Buffer, element: int) -> list[str]:
        """Point at an element for each seed, or once if shared. The buffer must lie by seed."""
        return self._pointers(buffer, Position(element))[0]

    def _load_one(self, buffer: Buffer, position: Position) -> Register:
        code, dtype = self._code, stored_dtype(buffer.dtype)
        own = [term for term in position.terms if term.number.width > 1]
        if len(own) == 1 and own[0].limit < self._lanes and not buffer.seed_major:
            return self._gather_by_select(buffer, position, own[0])
        pointers, width = self._pointers(buffer, position)
        parts = [self._read(at, dtype, width // len(pointers)) for at in pointers]
        x = parts[0] if len(parts) == 1 else Register("poison", dtype, width)
        for lane, part in enumerate(parts if len(parts) > 1 else ()):
            x = code.compute(f"insertelement {x}, {part}, i32 {lane}", dtype, width)
        return arithmetic.apply(code, "convert", x, dtype=BOOL) if buffer.dtype == BOOL else x

    def _gather_by_select(self, buffer: Buffer, position: Position, own: Term) -> Register:
        """Gather by loading every candidate row, which pays if they are fewer than the lanes."""
        others = position._replace(terms=tuple(term for term in position.terms if term != own))
        x = self._load_one(buffer, others)
        for row in range(1, own.limit + 1):
            at = others._replace(constant=others.constant + row * own.factor)
            wanted = arithmetic.apply(self._code, "eq", own.number, literal(row, own.number.dtype))
            x = arithmetic.apply(self._code, "select", wanted, self._load_one(buffer, at), x)
        return x

    def _read(self, pointer: str, dtype: DType, width: int) -> Register:
        load = f"load {type_name(dtype, width)}, ptr {pointer}, align {dtype.itemsize}"
        return Register(self._code.result(load), dtype, width)

    def _runs(self, buffer: Buffer, positions: Sequence[Position]) -> Iterator[list[Position]]:
        """Group adjacent positions, where each lane has its own row. Groups may overlap."""
        gathers = any(term.number.width > 1 for term in positions[0].terms)
        in_rows = buffer.seed_major or (gathers and not buffer.varying)
        if self._lanes == 1 or buffer.dtype == BOOL or not in_rows:
            return
        wanted, covered = set(positions), set[Position]()
        for position in positions:
            for first in range(position.constant, position.constant - _RUN, -1):
                run = [position._replace(constant=first + step) for step in range(_RUN)]
                if position not in covered and wanted.issuperset(run):
                    covered.update(run)
                    yield run

    def _pointers(self, buffer: Buffer, position: Position) -> tuple[list[str], int]:
        """Compute a pointer for each lane, or one if they are adjacent; and the width."""
        constant, terms, step, width = position
        base, scale = self._place(buffer)
        if buffer.varying:
            step, width = buffer.size if buffer.seed_major else 1, self._lanes
        gathers = any(term.number.width > 1 for term in terms)
        width = max(width if step else 1, *(term.number.width for term in terms), 1)
        element, pointers = type_name(stored_dtype(buffer.dtype)), []
        # A gather instruction is no faster than this on most processors, and rows share the work.
        for lane in range(width if gathers or step != 1 else 1):
            pointer = base
            for term, factor, _ in sorted(terms, key=lambda term: -term.number.width):
                index = self._code.lane(term, lane)
                if factor < 0:
                    index = arithmetic.apply(self._code, "neg", index)
                rows = f"[{abs(factor) * scale} x {element}]"
                pointer = self._code.pure(f"getelementptr {rows}, ptr {pointer}, {index}")
            if ahead := constant * scale + lane * step:
                pointer = self._code.pure(f"getelementptr {element}, ptr {pointer}, i64 {ahead}")
            pointers.append(pointer)
        return pointers, width

    def _place(self, buffer: Buffer) -> tuple[str, int]:
        if buffer not in self._places and buffer.offset is None:
            count = buffer.size * (self._lanes if buffer.varying else 1)
            stack = self._code.variable(f"[{count} x {type_name(stored_dtype(buffer.dtype))}]")
            self.locate(buffer, stack, own=False)
            self._in_registers.update([buffer] * (buffer.size <= 4))
        elif buffer not in self._places:
            start = self._code.at_entry(f"getelementptr i8, ptr %scratch, i64 {buffer.offset}")
            self.locate(buffer, start, own=True)
        return self._places[buffer]
