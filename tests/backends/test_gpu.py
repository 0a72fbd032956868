"""What a GPU needs. `pytest -m gpu` compares one with the CPU; the other tests run anywhere."""

import importlib.util
import math
import subprocess
import sys
import types
from pathlib import Path

import jax
import pytest

from jaxbandit import classes, delays, envs, policies
from jaxbandit._backends.native import cpu, cuda
from jaxbandit._engine.metrics import Metrics
from jaxbandit._study import agreement, placement, sizing
from jaxbandit._study.grid import Grid
from jaxbandit._study.plan import make_plan

from ..components import DELAYS, ENVS, POLICIES, SLATE_ENVS, SLATE_POLICIES
from ..small import assert_agree, assert_same, study
from .stages import traced

HAS_CUDA_CORE = importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.core")
BACKENDS = [
    "jax",
    pytest.param("native", marks=pytest.mark.skipif(not HAS_CUDA_CORE, reason="no cuda extra")),
]
CELLS = (
    {name: (one, ENVS["LinearBernoulli"], DELAYS["Geometric"]) for name, one in POLICIES.items()}
    | {f"env {name}": (policies.UCB1(), one, DELAYS["Constant"]) for name, one in ENVS.items()}
    | {f"delay {name}": (POLICIES["Naive"], ENVS["Bernoulli"], one) for name, one in DELAYS.items()}
    | {name: (x, SLATE_ENVS["Cascade"], DELAYS["Geometric"]) for name, x in SLATE_POLICIES.items()}
    | {
        "sweep": (
            [policies.DUCB(delay_scale=scale) for scale in (0, 0.5, 1)],
            envs.GLM(dim=3, arms=4),
            [delays.Geometric(mean) for mean in (0, 20)],
        )
    }
)

# With --thorough, every cell is compared in both precisions.
QUICK = {("sweep", False), ("Thompson", False), ("EXP3", False), ("UCB1", True)}
COMPARED = [
    pytest.param(cell, float64, marks=[pytest.mark.thorough] * ((cell, float64) not in QUICK))
    for cell in CELLS
    for float64 in (False, True)
]


def needs_gpu(test):
    absent = jax.default_backend() != "gpu"
    return pytest.mark.gpu(pytest.mark.skipif(absent, reason="there is no GPU")(test))


def watch(cell, **options):
    return study(*CELLS[cell], **{"seeds": 64, "block_size": 64} | agreement.WATCHED | options)


@needs_gpu
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("cell", "float64"), COMPARED)
def test_a_gpu_agrees_with_the_cpu(cell, backend, float64):
    with jax.enable_x64(float64):
        with jax.default_device(jax.devices("cpu")[0]):
            on_cpu = watch(cell, backend="jax").data
        found = watch(cell, backend=backend).data
    assert max(agreement.compare(on_cpu, found, 1e-9 if float64 else 1e-3)) < 0.05


@needs_gpu
@pytest.mark.skipif(not HAS_CUDA_CORE, reason="no cuda extra")
def test_native_numbers_on_a_gpu_do_not_depend_on_the_block_size():
    few, many = (watch("sweep", backend="native", block_size=size) for size in (40, 64))
    assert_same(few, many)


@needs_gpu
def test_auto_keeps_to_jax_on_a_gpu():
    assert (watch("sweep").data["backend"] == "jax").all()


@pytest.mark.parametrize("backend", [pytest.param("jax", marks=pytest.mark.thorough), "native"])
def test_cells_packed_into_one_call_as_on_a_gpu(backend, monkeypatch):
    with jax.default_device(jax.devices("cpu")[0]):
        apart = watch("sweep", backend=backend).data
        monkeypatch.setattr(placement, "pack_size", lambda *sizes: 4)
        packed = watch("sweep", backend=backend).data
    assert packed.attrs["pack_size"] == 4
    assert_agree(packed, apart)


def test_a_study_asks_for_no_cpu_device(monkeypatch):
    """With JAX_PLATFORMS=cuda there is none."""

    def only_the_default(listing):
        return lambda backend=None: listing() if backend is None else pytest.fail("it asked")

    for name in ("devices", "local_devices"):
        monkeypatch.setattr(jax, name, only_the_default(getattr(jax, name)))
    assert study(record={"means": lambda s: s.means}).complete


def test_a_worker_keeps_a_cell_that_was_planned_for_a_processor_off_its_gpu():
    grid, metrics = Grid(*CELLS["UCB1"], 50), Metrics.of(None, None, False)
    with jax.default_device(jax.devices("cpu")[0]):
        plan, _ = make_plan(grid, range(8), 5, metrics, None, "auto", None, {})
    card = types.SimpleNamespace(platform="gpu", local_hardware_id=0)
    backend = placement.open_backend(plan.cells[0].placement, card, plan.room.platform, 8)
    assert backend.machine == cpu.host()


def test_a_card_that_does_not_tell_its_memory_is_used_cautiously():
    """As under XLA_PYTHON_CLIENT_ALLOCATOR=platform."""
    card = types.SimpleNamespace(platform="gpu", memory_stats=lambda: None)
    assert sizing.room(card, "jax")[:3] == ("gpu", math.inf, 4 * 2**30)


@pytest.mark.parametrize(("fraction", "pool"), [("", 60), (".9", 72), ("0.5", 40)])
def test_native_work_is_held_to_what_lies_outside_the_pool(fraction, pool, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", fraction)
    card = types.SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": pool << 30})
    room, outside = sizing.room(card, "native"), (80 - pool) << 30
    sizing.require_fit(0.7 * outside, room, "a block", "lower it")
    with pytest.raises(ValueError, match="XLA_PYTHON_CLIENT_MEM_FRACTION leaves free"):
        sizing.require_fit(0.9 * outside, room, "a block", "lower it")
    assert room.for_block == pytest.approx(outside / 2)


def test_a_failed_import_keeps_the_remedy_of_cuda_core(tmp_path, monkeypatch):
    (tmp_path / "core.py").write_text("raise ImportError('upgrade cuda-bindings')")
    package = types.ModuleType("cuda")
    package.__path__ = [str(tmp_path)]
    monkeypatch.setitem(sys.modules, "cuda", package)
    monkeypatch.delitem(sys.modules, "cuda.core", raising=False)
    with pytest.raises(ImportError, match=r"'cuda12' or 'cuda13' extra.*upgrade cuda-bindings"):
        cuda._Card(0)


@pytest.mark.thorough
def test_the_gpu_check_needs_no_extra():
    absent = "arff dask distributed equinox nbclient nbformat pyarrow sklearn statsmodels"
    script = f"""
import sys, pytest
sys.modules |= dict.fromkeys({absent.split()})
sys.exit(pytest.main(["-m", "gpu", "--collect-only", "-q", "-p", "no:cacheprovider"]))
"""
    command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"[{cell}-{float64}-native]" in done.stdout for cell, float64 in QUICK)


def test_the_estimate_of_memory_counts_what_a_round_computes():
    """Each of 4,096 linear experts scores 10 arms, and only its best arm is kept."""
    policy = policies.EXP4DALE(classes.LinearExperts.random(4096, dim=10))
    assert traced(policy, envs.LinearBernoulli())[0].temporary == 4096 * 10 * 4


def test_a_card_older_than_turing_is_refused(monkeypatch):
    volta = types.SimpleNamespace(compute_capability=(7, 0))
    core = types.SimpleNamespace(Device=lambda ordinal: volta)
    monkeypatch.setitem(sys.modules, "cuda", types.SimpleNamespace(core=core))
    with pytest.raises(ValueError, match=r"Turing.*GPU 0 has 7\.0; use backend='jax'"):
        cuda._Card(0)
