"""How a cell runs: on which back end, how many seeds at a time, and in blocks of what size."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._backends.interface import Backend, Stage
from .._backends.native import cpu, cuda
from .._backends.native.backend import Native, unsupported
from .._backends.native.gpu import WARP
from .._backends.xla.backend import SerialXla, Xla
from .._engine.pending import power_of_two
from . import sizing
from .sizing import Room
from .traces import TraceSummary

_CPU_LANES = 64  # four AVX-512 vectors; a small model's state then stays in the L2 cache
_WIDEST_VECTOR = 16
_GPU_LANES = 2**18
_LEAST_STORED = 1024  # on a GPU; a folder keeps its block size when a pilot study is extended
_LARGE_ARRAY = 2**16  # bytes; a vector of seeds with one each would not stay in cache
_LARGE_STATE = 2**26  # bytes; a whole group of them might not fit in memory
_LARGE_UPDATE = 2**12  # bytes; most lanes of a vector would rewrite them for nothing
_COSTLY_BRANCH = 2**16  # operations; about the time that XLA needs for a round of one seed
_BLOCK_OPERATIONS = 2**29  # some 10 ms, beside which starting and storing a block cost little
_BLOCK_DECISIONS = 2**18
_MOST_CPU_SEEDS = 1024


class Placement(NamedTuple):
    backend: str  # "native" or "jax"
    serial: bool  # whether it takes one seed at a time
    fallback: str | None = None  # what kept it from the native back end

    @property
    def is_vmapped(self) -> bool:
        """Whether a block is compiled and rounded as a whole."""
        return self.backend == "jax" and not self.serial


def place(
    summary: TraceSummary,
    stages: Sequence[Stage],
    wanted: str,
    platform: str,
    failures: Mapping[str, str],
) -> Placement:
    """Choose a cell's back end. `failures` has the compiler's error for each failed program."""
    on_cpu, reason = platform == "cpu", None
    if wanted == "native" or (wanted == "auto" and on_cpu):
        failure = failures.get(summary.env_program) or failures.get(summary.program)
        reason = failure or unsupported(stages, on_cpu)
        if reason is None:
            return Placement("native", on_cpu and is_large(summary))
    # Under `vmap` every seed takes both sides of a `cond`, with whatever they print.
    wasteful = (
        summary.workload.branching > _COSTLY_BRANCH or summary.workload.touched > _LARGE_ARRAY
    )
    wasteful &= not _reads_a_catalogue(summary)
    return Placement("jax", summary.calls_back or (on_cpu and wasteful), reason)


def is_large(summary: TraceSummary) -> bool:
    if summary.state > _LARGE_STATE or _reads_a_catalogue(summary):
        return summary.state > _LARGE_STATE
    return summary.workload.touched > _LARGE_ARRAY or summary.workload.rewritten > _LARGE_UPDATE


def _reads_a_catalogue(summary: TraceSummary) -> bool:
    """Tell whether most of a round's reading is one matrix, which a group of seeds reads once."""
    return summary.workload.shared >= 4 * summary.workload.touched


def open_backend(placement: Placement, device: Any, planned_for: str, lanes: int) -> Backend:
    if placement.backend == "jax":
        return SerialXla(device) if placement.serial else Xla(device, lanes)
    # A cell that was planned for a processor stays on one, even if a worker has a GPU.
    on_gpu = "cpu" not in (device.platform, planned_for)
    return Native(placement.serial, cuda.gpu(device.local_hardware_id) if on_gpu else cpu.host())


def lanes_held(block: int, placement: Placement, room: Room) -> int:
    """Count the seeds that a block takes memory for: a native one is filled up to whole groups."""
    if placement.backend == "jax":
        return block
    group = Native(placement.serial, cpu.host()).group_size if room.platform == "cpu" else WARP
    return block + -block % group


def block_size(
    cells: Sequence[tuple[TraceSummary, Placement, int]],
    per_seed: int,
    seeds: int,
    room: Room,
    stored: bool = False,
) -> int:
    """Choose the seeds in a block. A CPU ignores their number, so that more change no result."""
    if room.platform == "cpu":
        wanted = min(_cpu_block_size(*cell) for cell in cells)
        if not all(placement.serial for _, placement, _ in cells):
            wanted = max(wanted, _WIDEST_VECTOR)
    else:
        most = min(_GPU_LANES, _lanes_that_fit(per_seed, room))
        wanted = max(_gpu_block_size(seeds, most), _LEAST_STORED * stored)
    return min(wanted, _lanes_that_fit(per_seed, room))


def _gpu_block_size(seeds: int, most: int) -> int:
    """Share seeds equally between cards, rounding up to warps or by at most an eighth."""
    per_card = seeds / len(sizing.devices())
    exact = per_card / math.ceil(per_card / most)
    step = max(power_of_two(exact) // 16, WARP)  # so that near counts share a compiled program
    return math.ceil(exact / step) * step


def _cpu_block_size(summary: TraceSummary, placement: Placement, horizon: int) -> int:
    if placement.backend == "jax" and placement.serial:
        return 1
    lanes = _CPU_LANES if summary.workload.touched <= _LARGE_ARRAY // 4 else _WIDEST_VECTOR
    if placement.is_vmapped:
        return lanes
    if placement.serial or lanes < _CPU_LANES:
        enough = power_of_two(_BLOCK_OPERATIONS / (summary.workload.operations * horizon))
    else:  # a rare branch would overstate the work of so small a state
        enough = power_of_two(_BLOCK_DECISIONS / horizon)
    return min(max(enough, 1 if placement.serial else lanes), _MOST_CPU_SEEDS)


def pack_size(alike: int, block: int, per_seed: int, room: Room) -> int:
    """Choose how many cells share one call: enough to fill a GPU, and one on a CPU.

    The last pack is filled with repeats. They add at most a ninth, which makes a quarter together
    with the padding of blocks.
    """
    if room.platform == "cpu":
        return 1
    most = max(1, min(alike, min(_GPU_LANES, _lanes_that_fit(per_seed, room)) // block))
    return next(size for size in range(most, 0, -1) if -alike % size <= alike / 9)


def _lanes_that_fit(per_seed: int, room: Room) -> int:
    return 1 << max(int(room.for_block // per_seed).bit_length() - 1, 0)
