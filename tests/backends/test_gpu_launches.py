"""How a study is cut into launches on a GPU, with a stand-in for the card."""

import threading

import jax
import numpy as np
import pytest

from benchmarks.traffic import CountingCard
from jaxbandit import delays, envs, policies
from jaxbandit._backends.native import cuda
from jaxbandit._backends.native.backend import Native
from jaxbandit._engine.metrics import Metrics
from jaxbandit._study import blocks, machine, placement, schedule, sizing
from jaxbandit._study.grid import Grid
from jaxbandit._study.plan import make_plan

from ..small import study
from .native import emulator, harness

COINS, LATE = envs.Bernoulli([0.2, 0.6]), delays.Geometric(3)
ROOM = sizing.Room("gpu", 15 * 2**30, 10 * 2**30, "")


@pytest.fixture
def card(monkeypatch):
    """Studies are planned for a GPU, and their native kernels go to the emulator."""
    monkeypatch.setattr(sizing, "room", lambda device, backend: ROOM)
    monkeypatch.setattr(sizing, "devices", lambda: jax.devices("cpu")[:1])
    monkeypatch.setattr(machine, "cores", lambda: 1)
    monkeypatch.setattr(blocks, "open_backend", lambda *_: Native(False, emulator.GPU))


def planned(policy, seeds, backend="jax", earlier=None, delay=LATE):
    grid, metrics = Grid(policy, COINS, delay, 50), Metrics.of(None, None, False)
    return make_plan(grid, range(seeds), 1, metrics, None, backend, earlier, {}, bool(earlier))


def lanes(plan):
    numbers = range(-(-len(plan.seeds) // plan.block_size))
    tasks = schedule.cut_tasks(plan, {block: list(range(len(plan.cells))) for block in numbers})
    sizes = [plan.cells[pack[0]].pack_size for task in tasks for pack in task.packs]
    return plan.block_size * sum(sizes)


def sweep(count):
    return [policies.EXP3(eta=0.01 * (1 + n)) for n in range(count)]


@pytest.mark.parametrize("backend", ["jax", "native"])
def test_baselines_are_not_padded_to_the_size_of_a_sweep(card, backend):
    plan, _ = planned([*sweep(16), policies.Uniform(), policies.UCB1()], 1100, backend)
    assert lanes(plan) == 18 * 1152


def test_padding_adds_at_most_a_quarter(card):
    rng = np.random.default_rng(0)
    for seeds, alike, per_seed in (
        (2 ** rng.uniform([8, 0, 10], [21, 8, 22], (5000, 3))).astype(int).tolist()
    ):
        block = placement.block_size([], per_seed, seeds, ROOM)
        pack = placement.pack_size(alike, block, per_seed, ROOM)
        assert (seeds + -seeds % block) * (alike + -alike % pack) <= 1.25 * seeds * alike
        assert block * pack * per_seed <= ROOM.for_block


def test_a_cell_keeps_its_identity_when_its_sweep_grows(card):
    few, frame = planned(sweep(3), 1100)
    more, _ = planned(sweep(5), 5000, earlier=frame)
    assert [cell.identity for cell in more.cells[:3]] == [cell.identity for cell in few.cells]
    assert lanes(more) == 5 * 5 * 1152


def test_different_kernels_run_side_by_side_and_give_the_cpus_numbers(card, monkeypatch):
    cells = [*sweep(2), policies.UCB1()], COINS, LATE
    options = {"seeds": 40, "block_size": None, "checkpoints": 1, "backend": "native"}
    launch, meeting, streams = emulator.launch, threading.Barrier(2, timeout=60), set()

    def meet(stream, *arguments):
        if id(stream) not in streams:  # serial launches would wait here in vain
            streams.add(id(stream))
            meeting.wait()
        launch(stream, *arguments)

    monkeypatch.setattr(emulator.GPU.driver._core, "launch", meet)
    found = study(*cells, **options).data
    assert len(streams) == 2
    monkeypatch.undo()
    with jax.default_device(jax.devices("cpu")[0]):
        expected = study(*cells, **options).data
    for name in expected.data_vars:
        np.testing.assert_allclose(found[name], expected[name], 1e-5, err_msg=name)


def test_little_is_copied_to_the_host_for_one_checkpoint(card, monkeypatch):
    get, copied = cuda._Card.get, []
    monkeypatch.setattr(cuda._Card, "get", lambda *given: copied.append(get(*given)) or copied[-1])
    study(policies.UCB1(), COINS, LATE, seeds=64, block_size=None, checkpoints=1, backend="native")
    assert 0 < sum(array.nbytes for array in copied) <= 64 * 256


def test_the_benchmark_counts_a_kernels_loads_and_stores(monkeypatch):
    counting, moved = CountingCard(), []
    monkeypatch.setitem(harness.WIDTHS, "counted", Native(False, emulator.Gpu(counting)))
    for size in (100, 300):
        x = np.ones((32, size), np.float32)
        (found,) = harness.natively(harness.traced(lambda x: 2 * x, [x]), [x], (), "counted")
        assert (found == 2).all()
        moved.append(int(counting.moved[0]) - sum(moved))
    assert moved[1] - moved[0] == 32 * 200 * (4 + 4)
