"""An NVIDIA GPU as a target: a seed for each thread, and a stretch of rounds in one launch.

A group is a warp, whose threads' arrays are interleaved so that their reads coalesce. Only the
`Driver` needs a device.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..._compiler import Chip, DType, Emitted, Shape, Target, toolchain
from .. import cache
from .machine import Call, Held, Rounds

WARP = 32
# A block is one warp while seeds are few, so that they spread over every multiprocessor.
_FEW_WARPS, _WARPS_IN_BLOCK = 2048, 4
# A driver compiles this PTX for its own card, if that is no older than Turing.
_CHIP = Chip("nvptx64-nvidia-cuda", "sm_75", "+ptx70")

# Each round is drawn just before it is played, so it never has to leave the cache.
_KERNEL = """
define ptx_kernel void @run(ptr noalias readonly %draws, ptr noalias readonly %plays,
    ptr addrspace(1) %all, i64 %scratch_bytes, i64 %groups, i64 %first, i64 %last) {{
entry:
  %span = alloca [2 x i32]
  %span.1 = getelementptr i32, ptr %span, i64 1
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %block_size = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %within = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %before = mul i32 %block, %block_size
  %number = add i32 %before, %within
  %seed = zext i32 %number to i64
  %group = udiv i64 %seed, {warp}
  %thread = urem i64 %seed, {warp}
  %ahead = mul i64 %group, %scratch_bytes
  %own = getelementptr i8, ptr addrspace(1) %all, i64 %ahead
  %scratch = addrspacecast ptr addrspace(1) %own to ptr
  %needed = icmp ult i64 %group, %groups
  br i1 %needed, label %each_round, label %done
each_round:
  %t = phi i64 [%first, %entry], [%next, %each_round]
  %t.32 = trunc i64 %t to i32
  store i32 %t.32, ptr %span
  store i32 %t.32, ptr %span.1
  {draw}
  call void @play(ptr %plays, ptr %scratch, ptr %span, i64 %group, i64 %thread)
  %next = add i64 %t, 1
  %more = icmp sle i64 %next, %last
  br i1 %more, label %each_round, label %done
done:
  ret void
}}"""
_DRAW = "call void @draw(ptr %draws, ptr %scratch, ptr %span, i64 %group, i64 %thread)"


class Driver(Protocol):
    """One card. Each thread's work is done in order, and beside that of other threads."""

    def __hash__(self) -> int: ...

    def load(self, text: str, hot: bool) -> Any: ...

    def zeros(self, shape: Shape, dtype: DType) -> Held: ...

    def put(self, array: np.ndarray) -> Held: ...

    def get(self, held: Held) -> np.ndarray: ...

    def launch(self, kernel: Any, blocks: int, threads: int, arguments: Sequence[int]) -> None:
        """Launch a kernel, and wait until it has finished."""


class Source:
    """A stage's text. It is compiled when it first runs, with whatever draws its rounds."""

    def __init__(self, emitted: Emitted, hot: bool) -> None:
        self.emitted, self.hot = emitted, hot


class Gpu(NamedTuple):
    driver: Driver
    groups_take_turns: bool = False

    @property
    def description(self) -> Chip:
        return _CHIP

    def target(self, serial: bool, hot: bool) -> Target:
        return Target(lanes=1, vector_bytes=0, points=10 if hot else 1, threads=WARP)

    def build(self, emitted: Emitted, hot: bool) -> bytes:
        return b""  # see `Source`

    def load(self, emitted: Emitted, code: bytes, hot: bool) -> Source:
        return Source(emitted._replace(constants=[]), hot)

    def zeros(self, shape: Shape, dtype: DType) -> Held:
        return self.driver.zeros(shape, dtype)

    def put(self, array: np.ndarray) -> Held:
        return self.driver.put(array)

    def get(self, held: Held) -> np.ndarray:
        return self.driver.get(held)

    def run(self, draw: Call | None, calls: Sequence[Call], groups: int, rounds: Rounds) -> None:
        """Launch each call with its own `draw`, which costs less than reading draws back."""
        warps = 1 if groups <= _FEW_WARPS else _WARPS_IN_BLOCK
        for call in calls:
            both = draw or call, call
            kernel = _kernel(self.driver, draw and draw.code, call.code)
            tables = [self.put(one.table) for one in both]
            size = max(one.scratch_bytes for one in both)
            scratch = self.zeros((groups, size), np.dtype(np.uint8))
            addresses = [held.address for held in (*tables, scratch)]
            arguments = [*addresses, size, groups, rounds.first, rounds.last]
            self.driver.launch(kernel, -(-groups // warps), warps * WARP, arguments)


def _kernel(driver: Driver, draw: Source | None, play: Source) -> Any:
    def load() -> Any:
        return driver.load(module(draw.emitted if draw else None, play.emitted), play.hot)

    return cache.MEMORY.get((driver, draw, play), load, lambda _: len(play.emitted.body))


def module(draw: Emitted | None, play: Emitted) -> str:
    stages = {"draw": draw, "play": play} if draw else {"play": play}
    functions = [x.function(name, "internal", "alwaysinline") for name, x in stages.items()]
    declarations = {line: None for x in stages.values() for line in x.declarations}
    kernel = _KERNEL.format(warp=WARP, draw=_DRAW if draw else "")
    return "\n".join([*functions, kernel, *declarations])


def ptx(text: str, hot: bool) -> str:
    return toolchain.assembly(text, _CHIP, hot)
