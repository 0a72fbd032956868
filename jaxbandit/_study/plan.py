"""A study, checked and sized: everything that is settled before any compiling."""

import collections
import dataclasses
import functools
import json
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr

from .._backends.digest import digest
from .._backends.fingerprint import fingerprint
from .._backends.program import per_lane_leaves
from .._backends.tracing import jax_settings
from .._core import checks
from .._core.errors import located
from .._engine.calls import can_finish, check_rewards, concludes
from .._engine.checkpoints import checkpoint_rounds, count_checkpoints, whole_number
from .._engine.metrics import PER_RUN, Metrics, curves_width
from .._engine.pending import Capacity
from .._engine.rounds import Setup
from .._numerics.draws import STREAM_VERSION
from .._results import choices
from .._results.dims import CELL_DIMS, KINDS
from .._results.files import FORMAT_VERSION
from .._version import versions
from . import labels, placement, sizing
from .frame import (
    Identity,
    Settings,
    cell_coordinates,
    cell_name,
    logged_variables,
    stored_cells,
    text_variable,
)
from .grid import Grid, Resolved
from .placement import Placement
from .records import with_records
from .traces import Traces, TraceSummary


class UnsupportedCellError(ValueError):
    """The native back end was asked for a cell that it cannot compile."""


@dataclasses.dataclass
class PlannedCell:
    position: tuple[int, ...]
    name: str
    setup: Setup
    horizon: int
    checkpoints: Any
    summary: TraceSummary
    placement: Placement
    capacity: Capacity  # grows when a block overflows it
    draws: str  # cells with equal `draws` meet the same rounds
    family: str  # cells of one family differ only in tuning numbers
    identity: Identity
    pack_size: int = 1  # how many cells of its family share a call

    @property
    def memory(self) -> int:
        """The bytes that one seed needs."""
        width = curves_width(self.setup.metrics.names, self.summary.lengths)
        entries = sizing.log_rows(len(self.checkpoints)) * width
        return self.summary.memory(self.capacity, entries)


@dataclasses.dataclass
class Plan:
    cells: list[PlannedCell]
    seeds: range
    block_size: int
    room: sizing.Room
    settings: dict[str, Any]  # JAX's own, for the threads and workers that run it
    traces: Traces
    whole_blocks: bool = False  # a stored block holds the seeds that the study does not want too


def make_plan(
    grid: Grid,
    seeds: range,
    checkpoints: Any,
    metrics: Metrics,
    block_size: int | None,
    backend: str,
    earlier: xr.Dataset | None,
    failures: Mapping[str, str],
    stored: bool = False,
) -> tuple[Plan, xr.Dataset]:
    """Make the plan, and the result's frame: its coordinates and attributes, without numbers.

    A study that resumes an `earlier` one keeps its block size, so that its blocks stay of use.
    `failures` has the native compiler's error for each program on which it has failed.
    """
    device, dtype = sizing.devices()[0], jax.numpy.result_type(float)
    room = sizing.room(device, backend)
    count = count_checkpoints(checkpoints, grid.horizons, metrics.trace)
    sizing.require_fit(
        math.prod(grid.shape) * len(seeds) * (count * len(metrics.names) * dtype.itemsize + 24),
        room if room.platform == "cpu" else sizing.host_room(),
        f"the result ({math.prod(grid.shape):,} cells, {len(seeds):,} seeds, {count:,} "
        "checkpoints)",
        "turn trace off or lower the horizon"
        if metrics.trace
        else "lower checkpoints, seeds or cells",
    )
    rounds = checkpoint_rounds(checkpoints, grid.horizons, metrics.trace)
    resolved = grid.resolve()
    coordinates = _coordinates(grid, resolved) | {"seed": np.array(seeds), "t": rounds}
    traces = Traces()
    cells = _plan_cells(resolved, coordinates, metrics, traces, backend, failures)

    largest = max(cells, key=lambda cell: cell.memory)
    if block_size is None and earlier is not None:
        block_size = earlier.attrs["block_size"]
    elif block_size is None:
        placed = [(cell.summary, cell.placement, cell.horizon) for cell in cells]
        block_size = placement.block_size(placed, largest.memory, len(seeds), room, stored)
    block_size = whole_number("block_size", block_size, 2**24)
    sizing.require_fit(
        block_size * largest.memory,
        room,
        f"{largest.name}: a block of {block_size:,} seeds",
        "lower " + "block_size, " * (block_size > 1) + "the dimension, the arms or the horizon",
    )
    _pack(cells, block_size, largest.memory, room, earlier)
    _warn_of_fallbacks(cells)
    plan = Plan(cells, seeds, block_size, room, jax_settings(), traces, stored)
    frame = _frame(plan, coordinates, grid, device)
    return plan, with_records(frame, [cell.identity for cell in cells])


def _pack(
    cells: list[PlannedCell],
    block_size: int,
    per_seed: int,
    room: sizing.Room,
    earlier: xr.Dataset | None,
) -> None:
    """Give each cell its pack size: the one that its stored blocks have, or else its family's."""

    def key(identity: Identity) -> tuple[str, ...]:
        return identity.program, identity.policy, identity.env, identity.delay

    kept = {}
    if earlier is not None and block_size == earlier.attrs["block_size"]:
        before = [cell.identity for cell in stored_cells(earlier).values()]
        kept = {key(one): one.block_size[1] for one in before if one.block_size}
    new = collections.Counter((x.draws, x.family) for x in cells if key(x.identity) not in kept)
    sizes = {kind: placement.pack_size(n, block_size, per_seed, room) for kind, n in new.items()}
    for cell in cells:
        cell.pack_size = kept.get(key(cell.identity)) or sizes[cell.draws, cell.family]
        cell.identity = dataclasses.replace(cell.identity, block_size=[block_size, cell.pack_size])


def check_metric(metric: str, metrics: Metrics, grid: Callable[[], Grid]) -> None:
    """Refuse a variable that a study will not have, before it runs."""
    name, known = str(metric).partition("[")[0], [*metrics.names, *PER_RUN, *metrics.finals]
    if name not in known:  # only a trace tells what a policy concludes
        traces = Traces()
        for _, policy, env, delay, horizon in grid().resolve():
            if concludes(policy) or can_finish(policy) or env._responds:
                known += traces.summary(Setup(policy, env, delay, metrics), horizon)[0].finals
    checks.one_of("metric", name, dict.fromkeys(known))


def _coordinates(grid: Grid, resolved: list[Resolved]) -> dict[str, Any]:
    coordinates: dict[str, Any] = {}
    for axis, dim in enumerate(KINDS):
        components: list[list[Any]] = [[] for _ in grid.entries[dim]]
        for cell in resolved:
            components[cell.position[axis]].append(getattr(cell, dim))
        entries = [labels.Described(alike) for alike in components]
        coordinates[dim] = text_variable(dim, labels.complete_labels(grid.labels[dim], entries))
        for name, values in labels.swept_numbers(entries).items():
            coordinates[f"{dim}_{name}"] = (dim, values)
    return coordinates | {"horizon": np.array(grid.horizons, object).astype(np.int64)}


def _plan_cells(
    resolved: list[Resolved],
    coordinates: dict[str, Any],
    metrics: Metrics,
    traces: Traces,
    wanted: str,
    failures: Mapping[str, str],
) -> list[PlannedCell]:
    platform = sizing.devices()[0].platform
    placements: dict[tuple[str, str], Placement] = {}
    hashes: dict[int, str] = {}

    def hashed(tree: Any) -> str:
        """Hash a tree's leaves, once however many cells share it."""
        if id(tree) not in hashes:
            hashes[id(tree)] = digest(jax.tree.leaves(tree))
        return hashes[id(tree)]

    axes = [np.asarray(coordinates[dim]).tolist() for dim in CELL_DIMS]
    rounds = {h: coordinates["t"][coordinates["t"] <= h].astype(np.int32) for h in axes[-1]}
    cells = []
    for position, policy, env, delay, horizon in resolved:
        name = cell_name(axis[at] for axis, at in zip(axes, position, strict=True))
        setup = Setup(policy, env, delay, metrics)
        with located(name):
            check_rewards(policy, env)
            traced, stages = traces.summary(setup, horizon)
            policy._check_sizes(traces.env(setup, horizon).first.spec(horizon))
        programs = traced.env_program, traced.program
        if programs not in placements:
            placements[programs] = placement.place(traced, stages, wanted, platform, failures)
        placed = placements[programs]
        if wanted == "native" and placed.fallback:
            raise UnsupportedCellError(
                f"{name}: the native back end cannot compile {placed.fallback}; use "
                "backend='auto' or 'jax'"
            )
        leaves = zip(jax.tree.leaves(setup), per_lane_leaves(setup), strict=True)
        fixed = [hashed(leaf) for leaf, tunable in leaves if not tunable]
        identity = Identity(
            policy=hashed(policy),
            env=hashed(env),
            delay=hashed(delay),
            recorded=hashed(metrics),
            program=digest(*programs),
            checkpoints=hashed(rounds[horizon]),
            variables=metrics.names,
            random_stream=STREAM_VERSION,
            env_program=traced.env_program,
            problem=traced.problem,
            back_end=placed.backend,
            compiler=fingerprint(placed.backend),
            vectors=traced.lengths,
            has_regret=traced.has_regret,
            finals=traced.finals,
            policy_finals=[name for name in traced.finals if name not in metrics.finals],
        )
        layout = placed.backend, placed.serial, setup.draws_ahead
        cells.append(
            PlannedCell(
                position, name, setup, horizon, rounds[horizon], traced, placed,
                capacity=sizing.first_capacity(policy, delay, horizon),
                draws=digest(traced.env_program, identity.env, horizon, layout),
                family=digest(traced.program, fixed),
                identity=identity,
            )
        )  # fmt: skip
    # One capacity per program, so that a sweep over delays compiles once.
    shared: dict[str, Capacity] = {}
    for cell in cells:
        so_far = shared.get(cell.summary.program, cell.capacity)
        shared[cell.summary.program] = Capacity(*map(max, so_far, cell.capacity))
    for cell in cells:
        cell.capacity = shared[cell.summary.program]
    return cells


def _warn_of_fallbacks(cells: list[PlannedCell]) -> None:
    """Warn once for each cause of a fallback, however many cells it touches."""
    for cause, name in {cell.placement.fallback: cell.name for cell in reversed(cells)}.items():
        if cause:
            warnings.warn(
                f"{name} runs on the jax back end, which is several times slower, because the "
                f"native one cannot compile {cause}; backend='jax' silences this",
                stacklevel=5,
            )


def _frame(plan: Plan, coordinates: dict[str, Any], grid: Grid, device: Any) -> xr.Dataset:
    describe = functools.cache(labels.stored_settings)  # components hash by identity

    def settings(cell: PlannedCell) -> Settings:
        return {dim: describe(part) for dim, part in zip(KINDS, cell.setup, strict=False)}

    cells = ((cell.position, settings(cell), cell.identity) for cell in plan.cells)
    return xr.Dataset(
        coords=coordinates | cell_coordinates(cells, grid.shape) | choices.coordinate(grid.tuning),
        attrs={
            "format_version": FORMAT_VERSION,
            "stream_version": STREAM_VERSION,
            "versions": json.dumps(versions()),
            "device": device.device_kind,
            "precision": "float64" if plan.settings["enable_x64"] else "float32",
            "block_size": plan.block_size,
            "pack_size": max(cell.pack_size for cell in plan.cells),
            "variables": json.dumps(logged_variables([cell.identity for cell in plan.cells])),
        },
    )
