"""The host's processor as a target: its vectors, and machine code that Python can call."""

import contextlib
import contextvars
import ctypes
import functools
import math
from collections.abc import Sequence
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np

from ..._compiler import Chip, DType, Emitted, Loaded, Shape, Target, lapack, toolchain
from ..interface import CompilerError
from .machine import Call, Held, Rounds

_CACHE_LINE = 64
# Setting this flag makes the calls of the threads that share it give up at once.
INTERRUPTED = contextvars.ContextVar("interrupted", default=ctypes.c_bool())  # noqa: B039

# XLA counts subnormal numbers as zero on a CPU, and they are slow. This is how each architecture
# is told to do the same, and then to go back.
_FLUSHING = {
    "x86_64": (
        """%saved = alloca i32
        %flushing = alloca i32
        call void @llvm.x86.sse.stmxcsr(ptr %saved)
        %mode = load i32, ptr %saved
        %changed = or i32 %mode, 32832
        store i32 %changed, ptr %flushing
        call void @llvm.x86.sse.ldmxcsr(ptr %flushing)""",
        "call void @llvm.x86.sse.ldmxcsr(ptr %saved)",
    ),
    "aarch64": (
        """%mode = call i64 @llvm.aarch64.get.fpcr()
        %changed = or i64 %mode, 16777216
        call void @llvm.aarch64.set.fpcr(i64 %changed)""",
        "call void @llvm.aarch64.set.fpcr(i64 %mode)",
    ),
}

# Runs functions in turn over each group of seeds, `chunk` rounds at a time. One call from Python
# then covers a long stretch, while what passes between the functions stays in the nearest cache.
_DRIVER = """
define void @run(ptr %calls, i64 %count, ptr %scratch, i64 %groups,
                 i64 %first, i64 %last, i64 %chunk) {{
entry:
  %span = alloca [2 x i32]
  {start}
  br label %each_group
each_group:
  %group = phi i64 [0, %entry], [%next_group, %after_group]
  br label %each_chunk
each_chunk:
  %from = phi i64 [%first, %each_group], [%next_from, %after_chunk]
  %next_from = add i64 %from, %chunk
  %end = sub i64 %next_from, 1
  %to = call i64 @llvm.smin.i64(i64 %end, i64 %last)
  %from.32 = trunc i64 %from to i32
  %to.32 = trunc i64 %to to i32
  %span.1 = getelementptr i32, ptr %span, i64 1
  store i32 %from.32, ptr %span
  store i32 %to.32, ptr %span.1
  br label %each_call
each_call:
  %call = phi i64 [0, %each_chunk], [%next_call, %each_call]
  %function.at = getelementptr [2 x ptr], ptr %calls, i64 %call, i64 0
  %table.at = getelementptr [2 x ptr], ptr %calls, i64 %call, i64 1
  %function = load ptr, ptr %function.at
  %table = load ptr, ptr %table.at
  call void %function(ptr %table, ptr %scratch, ptr %span, i64 %group, i64 0)
  %next_call = add i64 %call, 1
  %more_calls = icmp slt i64 %next_call, %count
  br i1 %more_calls, label %each_call, label %after_chunk
after_chunk:
  %more_chunks = icmp sle i64 %next_from, %last
  br i1 %more_chunks, label %each_chunk, label %after_group
after_group:
  %next_group = add i64 %group, 1
  %more_groups = icmp slt i64 %next_group, %groups
  br i1 %more_groups, label %each_group, label %done
done:
  {stop}
  ret void
}}"""


class Processor(NamedTuple):
    chip: Chip
    vector_bytes: int
    registers: int
    groups_take_turns: bool = True

    @property
    def description(self) -> tuple[Any, ...]:
        return self

    def target(self, serial: bool, hot: bool) -> Target:
        lanes = 1 if serial else max(self.vector_bytes // 4, 8)
        per_point = max(4 * lanes // self.vector_bytes, 1)
        return Target(lanes, self.vector_bytes, self.registers * 3 // 4 // per_point if hot else 2)

    def module(self, emitted: Emitted) -> str:
        bits = 8 * self.vector_bytes
        wishes = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        return "\n".join([emitted.function("run", attributes=wishes), *emitted.declarations])

    def build(self, emitted: Emitted, hot: bool) -> bytes:
        return toolchain.object_code(self.module(emitted), self.chip, hot)

    def load(self, emitted: Emitted, code: bytes, hot: bool) -> Loaded:
        if emitted.routines and lapack.has_64_bit_integers():
            raise CompilerError("SciPy's LAPACK was built with 64-bit integers")
        return toolchain.load(code, {lapack.symbol(x): lapack.address(x) for x in emitted.routines})

    def zeros(self, shape: Shape, dtype: DType) -> Held:
        size = math.prod(shape) * dtype.itemsize
        memory = np.zeros(size + _CACHE_LINE, np.uint8)
        address = memory.ctypes.data
        start = -address % _CACHE_LINE
        return Held(address + start, shape, dtype, memory[start : start + size])

    def put(self, array: np.ndarray) -> Held:
        held = self.zeros(array.shape, array.dtype)
        self.get(held)[...] = array
        return held

    def get(self, held: Held) -> np.ndarray:
        return held.owner.view(held.dtype).reshape(held.shape)

    def run(self, draw: Call | None, calls: Sequence[Call], groups: int, rounds: Rounds) -> None:
        calls = [draw, *calls] if draw else calls
        listed = np.array([(x.code.address, x.table.ctypes.data) for x in calls], np.uint64)
        driver = _driver()  # held, since a thread that compiled it beside another has its own
        drive = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(driver.address)
        size = _CACHE_LINE + max(x.scratch_bytes for x in calls)
        scratch, interrupted = self.zeros((size,), np.dtype(np.uint8)), INTERRUPTED.get()
        scratch.owner[:_CACHE_LINE].view(np.uint64)[-1] = ctypes.addressof(interrupted)
        with (
            lapack.one_thread() if any(x.code.imports for x in calls) else contextlib.nullcontext()
        ):
            drive(listed.ctypes.data, len(calls), scratch.address + _CACHE_LINE, groups, *rounds)
        if interrupted.value:
            raise futures.CancelledError


def processor(chip: Chip) -> Processor:
    features = chip.features.split(",")
    vector_bytes = 64 if "+avx512f" in features else 32 if "+avx2" in features else 16
    few_registers = chip.triple.startswith("x86") and vector_bytes < 64
    return Processor(chip, vector_bytes, 16 if few_registers else 32)


@functools.cache
def host() -> Processor:
    return processor(toolchain.host_chip())


def driver_text(chip: Chip) -> str:
    architecture = chip.triple.split("-")[0].replace("arm64", "aarch64")
    start, stop = _FLUSHING.get(architecture, ("", ""))
    return _DRIVER.format(start=start, stop=stop)


@functools.cache
def _driver() -> Loaded:
    """Compile the loop over groups and rounds. ctypes calls it, without the interpreter lock."""
    chip = host().chip
    return toolchain.load(toolchain.object_code(driver_text(chip), chip, hot=False), {})
