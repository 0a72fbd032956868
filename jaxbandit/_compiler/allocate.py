"""Giving each stored array a buffer.

An update takes over its array's buffer if nothing reads the old contents later, and otherwise a
copy comes first. A loop's carry keeps one buffer throughout. Dead scratch memory is reused.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from . import places
from .fuse import Kernel, Repeat, Step, copying
from .ir import Call, DType, Reshape, Shape, Value, Write
from .places import Index, Place
from .tiles import Target

_ALIGNMENT = 64
_LONG_ROW = 3  # vectors: a longer one is padded, so that none of them spans two cache lines
_TINY = 16  # elements: these go on the stack, where LLVM can turn them into registers


@dataclass(eq=False, slots=True)
class Buffer:
    size: int
    dtype: DType
    varying: bool
    depth: int = 0  # how many masked loops were open when it was made
    offset: int | None = None  # in scratch memory; None on the stack, and for an argument
    seed_major: bool = False  # whether a seed's elements lie together, and not interleaved by lane
    padding: int = 0  # unused elements after each row

    @classmethod
    def like(cls, value: Value) -> "Buffer":
        return cls(value.size, value.dtype, value.varying)

    def index(self, place: Place, shape: Shape) -> Index:
        return places.flat(place, (*shape[:-1], shape[-1] + self.padding))


class Allocation:
    """The buffer of each stored array, which `block` fills in, and the scratch memory needed."""

    def __init__(self, target: Target) -> None:
        self.buffers: dict[Value, Buffer] = {}
        self.scratch_bytes = 0
        self._target, self._depth = target, 0
        self._taken: dict[Buffer, range] = {}

    def block(
        self, steps: Sequence[Step], ends: Sequence[tuple[Value, Buffer]], owned: Iterable[Value]
    ) -> list[Step]:
        """Allocate `steps`, adding the copies that leave each value of `ends` in its buffer.

        Of the arrays that exist already, only those `owned` may be overwritten.
        """
        return _Walk(self, steps, ends, owned).steps

    def repeat(self, loop: Repeat) -> Repeat:
        arrays = [carry for carry in loop.carries if carry.current.shape]
        ends = [(carry.following, self.buffers[carry.current]) for carry in arrays]
        masked = loop.carries[0].current.varying
        self._depth += masked
        steps = self.block(loop.steps, ends, [carry.current for carry in arrays])
        self._depth -= masked
        return loop._replace(steps=steps)

    def new(self, value: Value) -> Buffer:
        buffer = Buffer(value.size, value.dtype, value.varying, self._depth)
        if value.size > _TINY:
            copies = self._target.group_size if value.varying else self._target.threads
            row, width = value.shape[-1], self._target.neighbours
            if len(value.shape) > 1 and row > _LONG_ROW * width:
                buffer.padding = -row % width
            size = value.size // row * (row + buffer.padding) * value.dtype.itemsize * copies
            size, buffer.offset = -(-size // _ALIGNMENT) * _ALIGNMENT, 0
            for taken in sorted(self._taken.values(), key=lambda span: span.start):
                if buffer.offset + size > taken.start:
                    buffer.offset = taken.stop
            self._taken[buffer] = range(buffer.offset, buffer.offset + size)
            self.scratch_bytes = max(self.scratch_bytes, buffer.offset + size)
        return buffer

    def release(self, buffer: Buffer) -> None:
        self._taken.pop(buffer, None)


class _Walk:
    def __init__(
        self,
        memory: Allocation,
        steps: Sequence[Step],
        ends: Sequence[tuple[Value, Buffer]],
        owned: Iterable[Value],
    ) -> None:
        self._memory, self._buffers = memory, memory.buffers
        self._last_read = {x: at for at, step in enumerate(steps) for x in _reads(step)}
        self._last_read |= {value: len(steps) for value, _ in ends}
        self._wanted = dict(ends)  # so that a result is made where it has to end
        for step in reversed(steps):
            for old, new in _updates(step):
                if new in self._wanted:
                    self._wanted.setdefault(old, self._wanted[new])
        self._homes = {buffer for _, buffer in ends}
        self._holds = {self._buffers[value]: value for value in owned}
        self.steps: list[Step] = []
        for self._now, step in enumerate(steps):
            if isinstance(step, Repeat):
                self._repeat(step)
            else:
                self._kernel(step)
            for buffer, value in list(self._holds.items()):
                if self._last_read.get(value, -1) <= self._now:
                    self._vacate(buffer)
        self._finish(ends)

    def _kernel(self, kernel: Kernel) -> None:
        for op in kernel.results:
            if isinstance(op, Write):
                in_place = _reads_only_at_home(kernel, op.target)
                self._hold(op.out, self._for_update(op.target, op.out, in_place))
            elif op.out.shape:
                self._hold(op.out, self._fresh(op.out, kernel))
        self.steps.append(kernel)

    def _repeat(self, loop: Repeat) -> None:
        arrays = [carry for carry in loop.carries if carry.current.shape]
        for at, carry in enumerate(arrays):
            shared = [*loop.outer, *(later.first for later in arrays[at + 1 :])]
            buffer = self._for_update(carry.first, carry.last, carry.first not in shared)
            self._buffers[carry.current] = buffer
            self._hold(carry.last, buffer)
        self.steps.append(self._memory.repeat(loop))

    def _for_update(self, old: Value, new: Value, may_overwrite: bool) -> Buffer:
        """Find a buffer for `new` that starts with the contents of `old`, copying if need be."""
        buffer = self._buffers[old]
        dies = self._holds.get(buffer) is old and self._last_read[old] <= self._now
        if may_overwrite and dies and buffer.varying == new.varying:
            return buffer
        return self._copy(old, self._fresh(new))

    def _fresh(self, value: Value, kernel: Kernel | None = None) -> Buffer:
        wanted = self._wanted.get(value)
        if wanted is not None and wanted.varying == value.varying:
            held = self._holds.get(wanted)
            if held is None or self._last_read.get(held, self._now) < self._now:
                return wanted
            if kernel and self._can_overwrite(kernel, held, value):
                return wanted
        # Overwriting an operand keeps one array fewer in the cache.
        for operand, _ in kernel.loads if kernel else ():
            buffer = self._buffers[operand]
            own = self._holds.get(buffer) is operand and buffer not in self._homes
            if kernel and own and self._can_overwrite(kernel, operand, value):
                return buffer
        return self._memory.new(value)

    def _can_overwrite(self, kernel: Kernel, old: Value, new: Value) -> bool:
        alike = (old.shape, old.dtype, old.varying) == (kernel.shape, new.dtype, new.varying)
        dies = self._last_read.get(old) == self._now
        return alike and dies and new.shape == old.shape and _reads_only_at_home(kernel, old)

    def _finish(self, ends: Sequence[tuple[Value, Buffer]]) -> None:
        """Move results to their buffers, first setting aside those that lie in another's."""
        moving = [(value, home) for value, home in ends if self._buffers[value] is not home]
        overwritten = {home for _, home in moving}
        for at, (value, home) in enumerate(moving):
            if self._buffers[value] in overwritten:
                aside = Value(value.shape, value.dtype, varying=value.varying)
                self._hold(aside, self._copy(value, self._memory.new(aside)))
                moving[at] = aside, home
        for value, home in moving:
            self._copy(value, home)
        for buffer in list(self._holds):
            self._vacate(buffer)

    def _copy(self, source: Value, buffer: Buffer) -> Buffer:
        copy = Value(source.shape, source.dtype, varying=buffer.varying)
        self._buffers[copy] = buffer
        self.steps.append(copying(source, copy))
        return buffer

    def _hold(self, value: Value, buffer: Buffer) -> None:
        self._buffers[value], self._holds[buffer] = buffer, value

    def _vacate(self, buffer: Buffer) -> None:
        del self._holds[buffer]
        if buffer not in self._homes:
            self._memory.release(buffer)


def _reads(step: Step) -> list[Value]:
    loaded = step.outer if isinstance(step, Repeat) else [value for value, _ in step.loads]
    return [*loaded, *(old for old, _ in _updates(step))]


def _updates(step: Step) -> list[tuple[Value, Value]]:
    if isinstance(step, Repeat):
        return [(carry.first, carry.last) for carry in step.carries]
    return [(write.target, write.out) for write in step.writes]


def _reads_only_at_home(kernel: Kernel, array: Value) -> bool:
    """Tell whether each iteration reads only the element of `array` that it would overwrite."""
    return all(place == kernel.home for value, place in kernel.loads if value is array)


def keep_rows_together(steps: Sequence[Step], buffers: dict[Value, Buffer]) -> None:
    """Lay out by seed each buffer in which every seed only ever touches rows of its own choice.

    What is only read stays interleaved, since another stage may be writing it. LAPACK needs
    its arrays by seed.
    """
    by_seed: dict[Buffer, bool] = {}
    written, for_lapack = set[Buffer](), set[Buffer]()
    for step in _kernels(steps):
        stores = [(op.out, step.home) for op in step.results if op.out.shape]
        written.update(buffers[value] for value, _ in stores)
        for_lapack.update(buffers[op.out] for op in step.results if isinstance(op, Call))
        for value, place in (*step.loads, *stores):
            own = any(offset.value.varying for offset in places.offsets_in(place))
            by_seed[buffers[value]] = by_seed.get(buffers[value], True) and own
    for buffer in written:
        buffer.seed_major = (by_seed[buffer] or buffer in for_lapack) and buffer.varying


def unpad_reshaped(steps: Sequence[Step], buffers: dict[Value, Buffer]) -> None:
    """Remove the padding of reshaped arrays, since a reshape reads on past the end of a row."""
    for kernel in _kernels(steps):
        for op in (*kernel.results, *kernel.inlined.values()):
            if isinstance(op, Reshape):
                buffers[op.source].padding = 0


def _kernels(steps: Sequence[Step]) -> Iterator[Kernel]:
    for step in steps:
        yield from _kernels(step.steps) if isinstance(step, Repeat) else [step]
