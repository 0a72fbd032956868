"""Running a whole study."""

import collections
import contextlib
import gc
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any

import xarray as xr
from tqdm import tqdm

from .._backends.interface import BACKENDS, BackendName, CompilerError
from .._core import checks
from .._engine.metrics import Metrics
from .._results import files
from . import schedule
from .assembly import Assembly
from .blocks import Task
from .dating import with_rounds
from .folder import Folder
from .grid import Grid, seed_range
from .plan import Plan, make_plan
from .result import Result
from .silence import refuse_silent_failures

_OBJECTS_PER_COLLECTION = 50_000


def simulate(
    policy: Any,
    env: Any,
    delay: Any,
    *,
    horizon: Any,
    seeds: int | range,
    checkpoints: Any = 200,
    trace: bool = False,
    record: dict[str, Any] | None = None,
    comparator: Any = None,
    block_size: int | None = None,
    backend: BackendName = "auto",
    out: files.StrPath | None = None,
    executor: Executor | Any | None = None,
    progress: bool = True,
) -> Result:
    """Run every combination of policy, environment, delay and horizon over many seeds.

    Args:
        policy, env, delay: a component, a list, or a dict of labels to components. An entry may be
            a function of the `Cell` that returns one.
        horizon: a number of rounds, or a list of them.
        seeds: a count or a `range`. Within a seed, all policies get the same random numbers.
        checkpoints: which rounds to keep: a count, "log" or an array.
        trace: keep every round, with its action, propensity and delay.
        record: names to functions of a `Snapshot`, or to `Record`s or `Final`s.
        comparator: "best_arm" or a class of experts, for `comparator_regret`.
        block_size: seeds per compiled call. It affects speed, and on the jax back end rounding.
        backend: "native" compiles each cell to one kernel, and raises `ValueError` for an
            operation that it lacks. "jax" is plain `jax.vmap`, which is slower but runs any code.
            "auto" is native for each cell that allows it.
        out: a folder that stores each finished block, so that the same call resumes.
        executor: a `concurrent.futures.Executor` or a Dask client. By default, every local core or
            GPU is used.
        progress: show a progress bar.

    Returns:
        A `Result`.

    Raises:
        SimulationError: if anything made a seed's numbers wrong, naming the cell, the seed and
            the round.

    Examples:
        >>> import jaxbandit as jb
        >>> coins, delay = jb.envs.Bernoulli([0.2, 0.8]), jb.delays.Constant(5)
        >>> uniform = jb.policies.Uniform()
        >>> result = jb.simulate(uniform, coins, delay, horizon=200, seeds=16, progress=False)
        >>> print(result.summary()["mean"].round(-1).item())  # half of the rounds lose 0.6
        60.0
    """
    schedule.check_executor(executor)
    checks.one_of("backend", backend, BACKENDS)
    grid, metrics = Grid(policy, env, delay, horizon), Metrics.of(record, comparator, trace)
    folder = None if out is None else Folder(out)
    earlier = folder.earlier_frame() if folder else None
    failures: dict[str, str] = {}

    def planned() -> tuple[Plan, xr.Dataset]:
        sizes = seed_range(seeds), checkpoints, metrics, block_size
        plan, frame = make_plan(grid, *sizes, backend, earlier, failures, folder is not None)
        refuse_silent_failures(plan.cells, partial(simulate, backend=backend))
        return plan, frame

    while True:
        try:
            with _collecting_rarely():
                return _run(*planned(), folder, earlier, executor, progress)
        except CompilerError as error:
            if backend != "auto":
                raise
            failures[error.program] = f"it ({error})"


@contextlib.contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Raise the garbage collector's threshold, or it would take a tenth of a first call."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _OBJECTS_PER_COLLECTION:  # the user's own choice, or another thread's
        yield
        return
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _run(
    plan: Plan,
    frame: xr.Dataset,
    folder: Folder | None,
    earlier: xr.Dataset | None,
    executor: Any,
    progress: bool,
) -> Result:
    assembly = Assembly(frame)
    if folder:
        folder.begin(frame, earlier)
        wanted = folder.restore(assembly)
    else:
        wanted = [(cell.position, block) for block in assembly.blocks for cell in plan.cells]
    numbers = {cell.position: number for number, cell in enumerate(plan.cells)}
    missing = collections.defaultdict(list)
    for position, block in wanted:
        missing[block].append(numbers[position])
    tasks = schedule.cut_tasks(plan, missing)

    def runs(task: Task) -> int:
        columns = assembly.columns(task.block)
        return int(columns.stop - columns.start) * sum(map(len, task.packs))

    total = len(plan.seeds) * sum(cell.horizon for cell in plan.cells)
    left = sum(runs(task) * plan.cells[task.packs[0][0]].horizon for task in tasks)
    bar = tqdm(
        total=total, initial=total - left, unit=" decisions", unit_scale=True, disable=not progress
    )
    counting = threading.Lock()

    def advance(task: Task, rounds: int) -> None:
        if progress:
            with counting:
                bar.update(rounds * runs(task))

    if executor is None:
        finished = schedule.run_locally(plan, tasks, advance)
    else:
        finished = schedule.run_remotely(plan, tasks, advance, executor)
    with bar, contextlib.closing(finished):
        for task, blocks in finished:
            for number, outcome in blocks.items():
                cell = plan.cells[number]
                assembly.add(cell.position, task.block, outcome, partial(with_rounds, cell))
                if folder:
                    folder.write(assembly.cells[cell.position].key, task.block, outcome)

    result = Result(assembly.finish())
    if folder:
        result.save(folder.result_file)
    return result
