"""Computing one block of seeds for a few cells that share their environment."""

import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from .._backends import cache
from .._backends.interface import Backend, CompilerError, Running, Stage
from .._backends.program import per_lane_leaves
from .._backends.tracing import under
from .._core.component import working_dtype
from .._engine.ending import Results
from . import sizing
from .placement import lanes_held, open_backend
from .plan import Plan, PlannedCell

_STRIDE_SECONDS = 0.5  # queued calls cannot be interrupted, so only about this much is queued


class Task(NamedTuple):
    block: int  # of the seeds from block·B to (block + 1)·B - 1
    packs: list[list[int]]  # cells by number; a pack is one call, and all have one size


Block = Results  # of one cell for one block, with seeds first


class Runner:
    """Runs a plan's tasks, from any number of threads."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._compiled = plan, cache.Cache()  # it holds them while the study lasts
        self._on_device: dict[tuple[int, Backend], Any] = {}
        self._strides: dict[Hashable, int] = {}  # so that only the first block finds its pace

    def run(self, task: Task, device: Any, advance: Callable[[int], None]) -> dict[int, Block]:
        """Compute a task. `advance` hears of the rounds gained, and may raise to stop it."""
        with under(self.plan.settings), jax.default_device(device):
            while (blocks := self._attempt(task, device, advance)) is None:
                pass
            return blocks

    def _attempt(
        self, task: Task, device: Any, advance: Callable[[int], None]
    ) -> dict[int, Block] | None:
        """Compute a task, or return None after enlarging a buffer that overflowed."""
        plan, first_cell = self.plan, self.plan.cells[task.packs[0][0]]
        horizon, source, placement = first_cell.horizon, first_cell.setup.env, first_cell.placement
        lanes = plan.block_size * first_cell.pack_size
        backend = open_backend(placement, device, plan.room.platform, lanes)
        numbers = task.block * plan.block_size + np.arange(plan.block_size, dtype=np.uint32)
        wanted = _among(numbers, plan.seeds)
        if not (plan.whole_blocks or placement.is_vmapped):
            numbers, wanted = numbers[wanted], wanted[wanted]
        seeds = backend.place(np.tile(numbers, first_cell.pack_size), per_seed=True)
        env = plan.traces.env(first_cell.setup, horizon)
        opening, *draw = self.compiled(env.stages, backend, first_cell.summary.env_program)
        leaves = [self.placed(x, backend) for x in jax.tree.leaves(source)]
        stream = backend.call(opening, [*leaves, seeds])
        drawing = Running(draw[0], [], [*leaves, *stream]) if draw else None
        packs = [
            _Pack(self, members, backend, stream, seeds, len(numbers)) for members in task.packs
        ]

        work = tuple(pack.program for pack in packs)
        played, stride = 0, self._strides.get(work, 1)
        while played < horizon and not all(pack.finished.all() for pack in packs):
            count, began = min(stride, horizon - played), time.perf_counter()
            runs = [pack.run for pack in packs]
            backend.advance(drawing, runs, played + 1, played + count, env.chunk)
            for pack in packs:
                faulty, overflowed = pack.trouble()
                if overflowed.any():
                    self._grow(pack, overflowed, device)
                    advance(-played)
                    return None
                if (faulty & wanted).any():  # the host will raise; do not keep it waiting
                    return {
                        cell: block
                        for cell, block in pack.finish().items()
                        if block.report.code[wanted].any()
                    }
            pace = count * _STRIDE_SECONDS / (time.perf_counter() - began)
            stride = max(1, min(int(pace), 16 * stride))
            if not any(pack.finished.any() for pack in packs):  # or the next block would be slower
                self._strides[work] = stride
            played += count
            advance(count)
        if played < horizon:
            advance(horizon - played)
        return {cell: block for pack in packs for cell, block in pack.finish().items()}

    def compiled(self, stages: list[Stage], backend: Backend, name: str) -> list[Any]:
        """Compile stages, unless the same were before. A failure is blamed on program `name`."""

        def find() -> list[Any]:
            if any(stage.program.effects for stage in stages):  # no digest tells callbacks apart
                return backend.compile(stages)
            key = backend, repr([stage[1:] for stage in stages])
            size = sum(stage.size for stage in stages)
            return cache.MEMORY.get(key, lambda: backend.compile(stages), lambda _: size)

        try:
            return self._compiled.get((id(stages), backend), find)
        except CompilerError as error:
            error.program = name
            raise

    def placed(self, leaf: Any, backend: Backend) -> Any:
        """Hand a leaf of the plan to a back end, so that a data set reaches a device once."""
        key = id(leaf), backend
        if key not in self._on_device:
            self._on_device[key] = backend.place(np.asarray(leaf, working_dtype(leaf)), False)
        return self._on_device[key]

    def _grow(self, pack: "_Pack", overflowed: Any, device: Any) -> None:
        cell = pack.cells[0]
        larger = sizing.grown(pack.capacity, overflowed, cell.horizon)
        for other in self.plan.cells:
            if other.summary.program == cell.summary.program:
                other.capacity = type(larger)(*map(max, other.capacity, larger))
        lanes = lanes_held(self.plan.block_size * cell.pack_size, cell.placement, self.plan.room)
        needed = cell.memory * lanes
        what = f"{cell.name}: holding {larger.tickets:,} pending rewards for each seed"
        room = sizing.room(device, cell.placement.backend)
        sizing.require_fit(needed, room, what, "lower block_size, or cut the delays off")


def _among(numbers: np.ndarray, seeds: range) -> np.ndarray:
    place, left = np.divmod(numbers.astype(np.int64) - seeds.start, seeds.step)
    return (left == 0) & (place >= 0) & (place < len(seeds))


class _Pack:
    """Cells that advance in one call, each on its own stretch of `width` lanes."""

    def __init__(
        self,
        runner: Runner,
        members: list[int],
        backend: Backend,
        stream: Any,
        seeds: Any,
        width: int,
    ) -> None:
        plan = runner.plan
        self._members, self._backend, self._width = members, backend, width
        self.finished = np.array(False)  # or for each lane, if its policy can finish
        cell = plan.cells[members[0]]
        padded = members + members[-1:] * (cell.pack_size - len(members))
        self.cells: list[PlannedCell] = [plan.cells[number] for number in padded]
        self.capacity, packed = cell.capacity, cell.pack_size > 1
        rows = sizing.log_rows(len(cell.checkpoints), plan.room.platform)
        self.program = plan.traces.run(cell.setup, cell.horizon, self.capacity, rows)
        stages = self.program.packed_stages if packed else self.program.stages
        play, start, self._finish = runner.compiled(stages, backend, cell.summary.program)
        setups = [one.setup.detached(self.program.drawn_ahead) for one in self.cells]
        columns = zip(*map(jax.tree.leaves, setups), strict=True)
        self._leaves = [
            backend.place(np.repeat(column, width).astype(working_dtype(column[0])), per_seed=True)
            if packed and tunable
            else runner.placed(column[0], backend)
            for column, tunable in zip(columns, per_lane_leaves(setups[0]), strict=True)
        ]
        checkpoints = np.full(rows, 2**30, np.int32)
        checkpoints[: len(cell.checkpoints)] = cell.checkpoints
        state = backend.call(start, [*self._leaves, *(stream if setups[0].env else ()), seeds])
        self.run = Running(play, state, [*self._leaves, backend.place(checkpoints, per_seed=False)])

    def _fetch(self, arrays: list[Any]) -> list[np.ndarray]:
        return self._backend.fetch(arrays, len(self.cells) * self._width)

    def trouble(self) -> tuple[Any, Any]:
        """Wait, and tell which `[cells, seeds]` have a fault and which buffers overflowed."""
        fault, overflowed, *stop = self._fetch([self.run.state[at] for at in self.program.watched])
        self.finished = stop[0] if stop else self.finished
        return fault[:, 0].reshape(-1, self._width) > 0, overflowed.any(axis=0)

    def finish(self) -> dict[int, Block]:
        arrays = self._fetch(self._backend.call(self._finish, [*self.run.state, *self._leaves]))
        whole = jax.tree.unflatten(jax.tree.structure(self.program.outcome), arrays)
        whole = whole._replace(
            curves=whole.curves.swapaxes(1, 2)[:, : len(self.cells[0].checkpoints)]
        )
        size = self._width
        return {
            cell: jax.tree.map(lambda lanes, at=at: lanes[at * size : (at + 1) * size], whole)
            for at, cell in enumerate(self._members)
        }
