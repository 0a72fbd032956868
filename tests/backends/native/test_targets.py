"""Processors and GPUs other than this machine's own."""

import gc
import importlib.util
import re
import subprocess
import weakref
from pathlib import Path

import jax
import pytest

from jaxbandit._backends.native import cpu, gpu
from jaxbandit._backends.native.backend import Native
from jaxbandit._compiler import toolchain
from jaxbandit._compiler.toolchain import Chip
from jaxbandit._study import agreement, blocks, placement

from ...components import DELAYS, ENVS, POLICIES
from ...small import assert_agree, assert_same, study
from ..stages import hot_stages
from .emulator import GPU
from .symbols import undefined

# With the registers that hold a vector of seeds.
CHIPS = {
    Chip("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx2"): "%zmm",
    Chip("x86_64-pc-windows-msvc", "haswell", "+avx2"): "%ymm",
    Chip("aarch64-unknown-linux-gnu", "neoverse-n1"): ".4s",
    Chip("arm64-apple-darwin", "apple-m1"): ".4s",
}
# Every C runtime has these. On Windows, `_fltused` only marks code that uses floats.
RUNTIME = {"memcpy", "memmove", "memset", "bzero", "__chkstk", "_fltused"}
NVIDIA = importlib.util.find_spec("nvidia")
# CUDA 12's wheels and CUDA 13's keep it in different folders, and may lack it.
PTXAS = [
    path
    for folder in (NVIDIA.submodule_search_locations if NVIDIA else ())
    for path in Path(folder).glob("*/bin/ptxas*")
]


@pytest.fixture(scope="module")
def stages():
    return hot_stages(POLICIES["LinUCB"])


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.name)
@pytest.mark.thorough
def test_a_study_assembles_for_each_processor(chip, stages):
    processor = cpu.processor(chip)
    for emitted in Native(False, processor).emit(stages):
        with toolchain._optimised(processor.module(emitted), chip, hot=True) as (module, machine):
            assert undefined(machine.emit_object(module.clone())) <= RUNTIME
            assert CHIPS[chip] in machine.emit_assembly(module)
    assert re.search("mxcsr|FPCR", toolchain.assembly(cpu.driver_text(chip), chip, hot=False))


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.name)
def test_a_planted_call_to_libm_is_found(chip):
    planted = """define float @run(float %x) {
        %sine = call float @llvm.sin.f32(float %x)
        %whole = call float @nextafterf(float %sine, float %x)
        ret float %whole
    }
    declare float @nextafterf(float, float)"""
    assert undefined(toolchain.object_code(planted, chip, True)) - RUNTIME == {"sinf", "nextafterf"}


def test_the_garbage_collector_can_free_a_kernel():
    for _ in range(20):
        code = toolchain.object_code("define void @run() {ret void}", cpu.host().chip, hot=False)
        cycle = [toolchain.load(code, {})]
        cycle.append(cycle)
        engine = weakref.ref(cycle[0].engine)
        del cycle
        gc.collect(0)
    gc.collect()
    assert engine() is None


@pytest.mark.thorough
def test_a_thread_keeps_a_driver_that_lost_the_race_to_be_cached(monkeypatch):
    expected = study(backend="native")
    monkeypatch.setattr(cpu, "_driver", cpu._driver.__wrapped__)
    assert_same(study(backend="native"), expected)


def on(machine, monkeypatch, **options):
    monkeypatch.setattr(blocks, "open_backend", lambda *_: Native(False, machine))
    with jax.default_device(jax.devices("cpu")[0]):
        return sweep(backend="native", **options)


def sweep(**options):
    laws = [DELAYS["Geometric"], type(DELAYS["Geometric"])(0)]
    sizes = {"seeds": 70, "block_size": 50} | agreement.WATCHED | options
    return study(POLICIES["DUCB"], ENVS["LinearBernoulli"], laws, **sizes)


@pytest.fixture(scope="module")
def expected():
    return sweep(backend="jax").data


@pytest.mark.skipif("+avx2" not in cpu.host().chip.features, reason="this processor lacks AVX2")
@pytest.mark.thorough
def test_avx2_code_agrees_with_jax(monkeypatch, expected):
    haswell = cpu.processor(Chip(cpu.host().chip.triple, "haswell", "+avx2"))
    assert_agree(on(haswell, monkeypatch).data, expected)


@pytest.mark.thorough
def test_a_gpu_kernel_run_thread_by_thread_agrees_with_jax(monkeypatch, expected):
    monkeypatch.setattr(placement, "pack_size", lambda *sizes: 2)
    found = on(GPU, monkeypatch)
    assert_agree(found.data, expected)
    monkeypatch.setattr(gpu, "_FEW_WARPS", 0)  # blocks of four warps, the last of them idle
    assert_same(on(GPU, monkeypatch, block_size=40), found)


@pytest.mark.skipif(not PTXAS, reason="no wheel here holds ptxas")
@pytest.mark.parametrize(("name", "card"), [("LinUCB", "sm_80"), ("DUCB", "sm_90")])
@pytest.mark.thorough
def test_ptxas_accepts_a_kernel(name, card, tmp_path):
    backend = Native(False, GPU)
    text = gpu.ptx(gpu.module(*backend.emit(hot_stages(POLICIES[name]))), hot=True)
    assert ".extern" not in text  # the driver would have nothing to link it with
    (tmp_path / "run.ptx").write_text(text)
    command = [PTXAS[0], "-v", "-O1", f"-arch={card}", "run.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Compiling entry function 'run'" in done.stderr
