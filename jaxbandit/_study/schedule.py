"""Cutting the missing blocks into tasks, and running them on threads or on an executor."""

import collections
import ctypes
import itertools
import queue
import threading
import uuid
import warnings
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent import futures
from typing import Any

import cloudpickle

from .._backends.fingerprint import fingerprint
from .._backends.native import cpu
from .._backends.tracing import under
from . import machine, sizing
from .blocks import Block, Runner, Task
from .plan import Plan

Finished = Generator[tuple[Task, dict[int, Block]], None, None]
Progress = Callable[[Task, int], None]  # a task, and the rounds that each of its cells has gained

_MAX_PACKS = 16  # sharing draws more widely gains little, and an interruption would lose more
_MAX_STREAMS = 16  # native tasks that run side by side on one card
_REMOTE_IN_FLIGHT = 4096
_THIS_PROCESS = uuid.uuid4().hex


def cut_tasks(plan: Plan, missing: dict[int, list[int]]) -> list[Task]:
    """Group work into tasks. `missing` lists, for each block, the cells that still need it."""
    cells, tasks = plan.cells, []
    # With few blocks, share fewer draws so that every core has work.
    per_worker = -(-sum(map(len, missing.values())) // local_workers())
    most = 1 if _has_streams(plan) else _MAX_PACKS
    for block, numbers in missing.items():
        for sharing in _grouped(numbers, lambda at: (cells[at].draws, cells[at].pack_size)):
            size = cells[sharing[0]].pack_size
            families = _grouped(sharing, lambda at: cells[at].family)
            packs = [pack for family in families for pack in _cut(family, size)]
            together = max(1, min(most, _packs_that_fit(plan, sharing), -(-per_worker // size)))
            tasks += [Task(block, some) for some in _cut(packs, together)]
    return tasks


def _has_streams(plan: Plan) -> bool:
    """Tell whether packs run side by side on a GPU, as native kernels that draw for themselves."""
    return plan.room.platform != "cpu" and plan.cells[0].placement.backend == "native"


def _packs_that_fit(plan: Plan, numbers: Iterable[int]) -> int:
    per_seed = max(plan.cells[at].memory * plan.cells[at].pack_size for at in numbers)
    return plan.room.for_block // (plan.block_size * per_seed)


def _grouped(numbers: list[int], key: Callable[[int], Hashable]) -> Iterable[list[int]]:
    groups = collections.defaultdict(list)
    for number in numbers:
        groups[key(number)].append(number)
    return groups.values()


def _cut(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def local_workers() -> int:
    devices = sizing.devices()
    return max(len(devices), machine.cores()) if devices[0].platform == "cpu" else len(devices)


def _completed(
    submit: Callable[[Task], futures.Future[Any]], tasks: list[Task], window: int
) -> Iterator[tuple[Task, Any]]:
    """Yield results as they come, with at most `window` under way so that memory stays flat."""
    waiting, running = iter(tasks), dict[futures.Future[Any], Task]()
    done: queue.SimpleQueue[futures.Future[Any]] = queue.SimpleQueue()
    try:
        while True:
            for task in itertools.islice(waiting, window - len(running)):
                running[future := submit(task)] = task
                future.add_done_callback(done.put)
            if not running:
                return
            try:
                future = done.get(timeout=0.5)  # wakes up, so that Ctrl-C is heard on any platform
            except queue.Empty:
                continue
            yield running.pop(future), future.result()
    finally:
        for future in running:
            future.cancel()


def run_locally(plan: Plan, tasks: list[Task], progress: Progress) -> Finished:
    """Run tasks on a thread per core, GPU or CUDA stream. Compiled calls release the GIL."""
    runner, workers, stopping = Runner(plan), local_workers(), ctypes.c_bool()
    if _has_streams(plan):
        workers *= max(1, min(_MAX_STREAMS, _packs_that_fit(plan, range(len(plan.cells)))))
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in itertools.islice(itertools.cycle(sizing.devices()), workers):
        idle.put(device)

    def work(task: Task) -> dict[int, Block]:
        def advance(rounds: int) -> None:
            if stopping.value:
                raise futures.CancelledError
            progress(task, rounds)

        cpu.INTERRUPTED.set(stopping)
        device = idle.get()
        try:
            return runner.run(task, device, advance)
        finally:
            idle.put(device)

    pool = futures.ThreadPoolExecutor(workers, thread_name_prefix="jaxbandit")
    try:
        yield from _completed(lambda task: pool.submit(work, task), tasks, 2 * workers)
    finally:
        stopping.value = True
        pool.shutdown(wait=False, cancel_futures=True)


def run_remotely(plan: Plan, tasks: list[Task], progress: Progress, executor: Any) -> Finished:
    """Run tasks on an executor. The plan, with its data and classes, goes to each worker once."""
    token, payload = uuid.uuid4().hex, cloudpickle.dumps(plan)
    send = _through_executor if isinstance(executor, futures.Executor) else _through_dask
    for task, blocks in send(executor, tasks, token, payload):
        progress(task, plan.cells[task.packs[0][0]].horizon)
        yield task, blocks


def check_executor(executor: Any) -> None:
    if not (
        executor is None or isinstance(executor, futures.Executor) or hasattr(executor, "scatter")
    ):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}"
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(
            "JAX deadlocks in a forked process; give the executor "
            "mp_context=multiprocessing.get_context('spawn')"
        )


def _through_dask(client: Any, tasks: list[Task], token: str, payload: bytes) -> Finished:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # A task and not a scatter: the scheduler can then restore it if its workers die.
        shared = client.submit(bytes, payload, pure=False)

    def submit(task: Task) -> Any:
        return client.submit(_work, token, shared, tuple(task), pure=False)

    yield from _completed(submit, tasks, _REMOTE_IN_FLIGHT)


def _through_executor(
    executor: futures.Executor, tasks: list[Task], token: str, payload: bytes
) -> Finished:
    """Submit tasks to workers that cannot be addressed. One that lacks the plan asks for it.

    Workers give their names, because one that is handed many tasks at once refuses them all.
    """
    window = getattr(executor, "_max_workers", _REMOTE_IN_FLIGHT)
    lacking: set[str] = set()

    def submit(task: Task) -> futures.Future[Any]:
        attached = payload if lacking and lacking.pop() else None
        return executor.submit(_work, token, attached, tuple(task))

    while tasks:
        batch, tasks = tasks[:_REMOTE_IN_FLIGHT], tasks[_REMOTE_IN_FLIGHT:]
        for task, answer in _completed(submit, batch, window):
            if isinstance(answer, str):
                tasks.append(task)
                lacking.add(answer)
            else:
                yield task, answer


_runners: dict[str, Runner] = {}  # on a worker: its latest studies
_loading = threading.Lock()
_turn = itertools.count()


def _work(token: str, payload: bytes | None, task: Any) -> dict[int, Block] | str:
    """Run a task on a worker, or return the worker's name if it lacks the plan."""
    with _loading:
        if token not in _runners:
            if payload is None:
                return _THIS_PROCESS
            for old in list(_runners)[:-1]:
                del _runners[old]
            _runners[token] = Runner(_verified(cloudpickle.loads(payload)))
        runner = _runners[token]
    devices = sizing.devices()
    return runner.run(Task(*task), devices[next(_turn) % len(devices)], lambda rounds: None)


def _verified(plan: Plan) -> Plan:
    """Check that a worker traces the plan's programs, since its modules may be stale."""
    with under(plan.settings):
        for cell in plan.cells:
            if plan.traces.summary(cell.setup, cell.horizon)[0][:2] != cell.summary[:2] or (
                fingerprint(cell.placement.backend) != cell.identity.compiler
            ):
                raise ValueError(
                    f"{cell.name}: a worker traces a different program, or has another compiler; "
                    "give it the same versions of jaxbandit, JAX, SciPy, llvmlite and your own "
                    "modules, and use no host callbacks"
                )
    return plan
