"""LLVM's text: registers, blocks and counted loops."""

import contextlib
import functools
import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .ir import BOOL, INT32, DType


class Register(NamedTuple):
    """A scalar, or a vector of `width` of them. `text` is a name or a literal."""

    text: str
    dtype: DType
    width: int = 1

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.width)} {self.text}"


@functools.cache
def type_name(dtype: DType, width: int = 1) -> str:
    if dtype.kind == "f":
        element = "float" if dtype.itemsize == 4 else "double"
    else:
        element = "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    return element if width == 1 else f"<{width} x {element}>"


def literal(number: Any, dtype: DType, width: int = 1) -> Register:
    if dtype.kind == "f":  # in the bits of a double, whichever the type
        text = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    else:
        text = str(int(number))
    return Register(text if width == 1 else f"splat ({type_name(dtype)} {text})", dtype, width)


def vector(numbers: Iterable[int], dtype: DType = INT32) -> Register:
    listed = [str(literal(number, dtype)) for number in numbers]
    return Register(f"<{', '.join(listed)}>", dtype, len(listed))


class Code:
    """The body of one function."""

    def __init__(self) -> None:
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.routines: dict[str, None] = {}  # LAPACK's, which it calls
        self._names = itertools.count()
        self._known: dict[str, str] = {}
        self._label = "entry"

    def name(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._names)}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def result(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Write an instruction that has no effects, unless it has been written already."""
        if instruction not in self._known:
            self._known[instruction] = self.result(instruction)
        return self._known[instruction]

    def compute(self, instruction: str, dtype: DType, width: int) -> Register:
        return Register(self.pure(instruction), dtype, width)

    def intrinsic(self, name: str, *arguments: Register) -> Register:
        """Call an LLVM intrinsic whose result has the type of its first argument."""
        _, dtype, width = first = arguments[0]
        suffix = (
            f"v{width}" * (width > 1) + f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
        )
        callee = f"{first.type} @llvm.{name}.{suffix}"
        self.declarations[f"declare {callee}({', '.join(x.type for x in arguments)})"] = None
        return self.compute(f"call {callee}({', '.join(map(str, arguments))})", dtype, width)

    def widen(self, x: Register, width: int) -> Register:
        if x.width >= width:
            return x
        if not x.text.startswith("%"):
            return Register(f"splat ({x})", x.dtype, width)
        vector = type_name(x.dtype, width)
        first = self.pure(f"insertelement {vector} poison, {x}, i32 0")
        everywhere = f"{vector} {first}, {vector} poison, <{width} x i32> zeroinitializer"
        return self.compute(f"shufflevector {everywhere}", x.dtype, width)

    def lane(self, x: Register, number: int) -> Register:
        return x if x.width == 1 else self.compute(f"extractelement {x}, i32 {number}", x.dtype, 1)

    def lanes(self, x: Register, numbers: range) -> Register:
        if len(numbers) == 1:
            return self.lane(x, numbers[0])
        return self.shuffle(x, x, numbers)

    def shuffle(self, a: Register, b: Register, numbers: Sequence[int]) -> Register:
        """Pick lanes of `a` and `b`, numbered as if they were joined."""
        return self.compute(f"shufflevector {a}, {b}, {vector(numbers)}", a.dtype, len(numbers))

    def join(self, parts: Sequence[Register]) -> Register:
        """Concatenate vectors, whose number must be a power of two."""
        if len(parts) == 1:
            return parts[0]
        a, b = self.join(parts[: len(parts) // 2]), self.join(parts[len(parts) // 2 :])
        return self.shuffle(a, b, range(2 * a.width))

    def transpose_fours(self, a: Register, b: Register, c: Register, d: Register) -> list[Register]:
        """Transpose each 4 by 4 block of four vectors."""

        def mix(x: Register, y: Register, *picks: int) -> Register:
            lanes = [pick % 4 + pick // 4 * x.width for pick in picks]
            return self.shuffle(x, y, [at + lane for at in range(0, x.width, 4) for lane in lanes])

        halves = [(mix(a, b, *picks), mix(c, d, *picks)) for picks in ((0, 4, 1, 5), (2, 6, 3, 7))]
        return [mix(*half, *picks) for half in halves for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]

    def any(self, flags: Register) -> str:
        if flags.width == 1:
            return flags.text
        bits = f"i{flags.width}"
        return self.pure(f"icmp ne {bits} {self.pure(f'bitcast {flags} to {bits}')}, 0")

    def at_entry(self, instruction: str) -> str:
        name = self.name()
        self.entry.append(f"{name} = {instruction}")
        return name

    def variable(self, type: str) -> str:
        """Allocate a variable on the stack."""
        return self.at_entry(f"alloca {type}, align 64")

    def get(self, variable: str, dtype: DType, width: int) -> Register:
        return Register(
            self.result(f"load {type_name(dtype, width)}, ptr {variable}"), dtype, width
        )

    def set(self, variable: str, x: Register) -> None:
        self.do(f"store {x}, ptr {variable}")

    def start_block(self, label: str) -> None:
        self._label = label
        self.do(f"{label}:")

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Enclose code that may not run, so that nothing after it reuses its results."""
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    @contextlib.contextmanager
    def when(self, flag: Register) -> Iterator[None]:
        body, after = self.name("then"), self.name("done")
        self.do(f"br {flag}, label %{body}, label %{after}")
        self.start_block(body)
        with self.scope():
            yield
        self.do(f"br label %{after}")
        self.start_block(after)

    @contextlib.contextmanager
    def loop(self, stop: int, step: int) -> Iterator[Register]:
        """Open a loop that counts from 0 by `step` to `stop`, which is a multiple of it."""
        before, body, after = self._label, self.name("loop"), self.name("done")
        count, following = Register(self.name("%i"), np.dtype(np.int64)), self.name("%n")
        self.do(f"br label %{body}")
        self.start_block(body)
        phi = len(self.lines)
        self.do("")
        with self.scope():
            yield count
        self.lines[phi] = f"{count.text} = phi i64 [0, %{before}], [{following}, %{self._label}]"
        self.do(f"{following} = add nuw nsw {count}, {step}")
        finished = self.result(f"icmp eq i64 {following}, {stop}")
        self.do(f"br i1 {finished}, label %{after}, label %{body}")
        self.start_block(after)
