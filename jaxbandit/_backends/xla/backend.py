"""Stages compiled by XLA for one device: as `jax.vmap` over seeds, or for one seed at a time."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from ..._core.component import full_precision
from ..._core.overlaps import guard_programs
from ..interface import Running, Stage
from .lapack import one_matrix_at_a_time, uses_lapack

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Keep optimisation barriers, and keep small kernels whole: each core has its own block.
    "xla_disable_hlo_passes": (
        "cse_barrier_expander,small-while-loop-hoisting,"
        "tree_reduction_rewriter,cpu-parallel-task-assigner"
    ),
}

# Without these, the host launches each kernel and waits for the test of every loop. The list
# replaces XLA's own, so it repeats that: a loop with any command not listed leaves the graph.
_GPU_OPTIONS = {
    "xla_gpu_enable_command_buffer": (
        "FUSION,DYNAMIC_SLICE_FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE"
    ),
    "xla_gpu_graph_min_graph_size": 1,
}

# For stages that run once per block, where compiling takes longer than running.
_QUICK_TO_COMPILE = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}


@functools.cache
def compiler_options(platform: str, repeated: bool) -> dict[str, Any]:
    """Return the tuning options that this JAX accepts. They are experimental."""
    options: dict[tuple[str, bool], dict[str, Any]] = {
        ("cpu", True): _CPU_OPTIONS,
        ("cpu", False): _QUICK_TO_COMPILE,
        ("gpu", True): _GPU_OPTIONS,
    }
    wanted = options.get((platform, repeated), {})
    trial = jax.jit(lambda x: x).lower(0.0)

    def accepts(options: dict[str, Any]) -> bool:
        try:
            trial.compile(options)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if accepts(wanted):
        return wanted
    return {name: value for name, value in wanted.items() if accepts({name: value})}


def _jitted(stage: Stage, device: Any, seeds: int | None) -> tuple[Any, list[jax.ShapeDtypeStruct]]:
    """Jit a stage for so many seeds, or for one without `vmap`, and list its arguments' shapes."""
    function: Any = jaxpr_as_fun(guard_programs(stage.program))
    if seeds is not None:
        axes = tuple(0 if own else None for own in stage.per_seed)
        function = jax.vmap(function, axes, axis_size=seeds)
    if device.platform == "cpu" and uses_lapack(stage.program.jaxpr):
        function = one_matrix_at_a_time(function)
    # JAX's versions disagree on how to name the sharding of a single device.
    sharding = jax.device_put(0, device).sharding
    avals: Any = stage.program.in_avals
    batch = () if seeds is None else (seeds,)
    shapes = [
        jax.ShapeDtypeStruct(batch * own + aval.shape, aval.dtype, sharding=sharding)
        for aval, own in zip(avals, stage.per_seed, strict=True)
    ]
    return jax.jit(function, donate_argnums=range(stage.updated)), shapes


def _compile(stages: Sequence[Stage], device: Any, seeds: int | None) -> list[Any]:
    """Compile each stage in the background while the next is being lowered."""
    with ThreadPoolExecutor(3) as pool, full_precision():
        started = []
        for stage in stages:
            function, shapes = _jitted(stage, device, seeds)
            # The options for rounds are tuned for batches.
            tuned = seeds is not None or not stage.hot
            options = compiler_options(device.platform, stage.hot) if tuned else {}
            started.append(pool.submit(function.lower(*shapes).compile, options))
        return [compiling.result() for compiling in started]


class Xla(NamedTuple):
    device: Any
    seeds: int

    def compile(self, stages: Sequence[Stage]) -> list[Any]:
        return _compile(stages, self.device, self.seeds)

    def place(self, array: Any, per_seed: bool) -> jax.Array:
        return jax.device_put(array, self.device)

    def fetch(self, arrays: Sequence[jax.Array], seeds: int) -> list[np.ndarray]:
        return jax.device_get(list(arrays))

    def call(self, compiled: Any, arguments: Sequence[Any]) -> list[jax.Array]:
        return list(compiled(*arguments))

    def advance(
        self, drawing: Running | None, playing: Sequence[Running], first: int, last: int, chunk: int
    ) -> None:
        if drawing is not None and not drawing.state:
            shapes = drawing.compiled.out_info
            drawing.state = [self.place(np.zeros(x.shape, x.dtype), True) for x in shapes]
        for start in range(first, last + 1, chunk):
            span, drawn = np.array([start, min(start + chunk - 1, last)], np.int32), []
            if drawing is not None:
                drawing.state = drawn = drawing.compiled(*drawing.state, *drawing.fixed, span)
            for one in playing:
                one.state = one.compiled(*one.state, *one.fixed, *drawn, span)


class SerialXla(NamedTuple):
    """Runs one seed at a time. An array that is per seed is a list, with one for each."""

    device: Any

    def compile(self, stages: Sequence[Stage]) -> list[Any]:
        return _compile(stages, self.device, None)

    def place(self, array: Any, per_seed: bool) -> jax.Array | list[jax.Array]:
        return jax.device_put(list(array) if per_seed else array, self.device)

    def fetch(self, arrays: Sequence[list[jax.Array]], seeds: int) -> list[np.ndarray]:
        return list(map(np.stack, jax.device_get(list(arrays))))

    def call(self, compiled: Any, arguments: Sequence[Any]) -> list[list[jax.Array]]:
        seeds = max(len(x) for x in arguments if isinstance(x, list))
        results = [compiled(*_of_seed(arguments, seed)) for seed in range(seeds)]
        return list(map(list, zip(*results, strict=True)))

    def advance(
        self, drawing: Running | None, playing: Sequence[Running], first: int, last: int, chunk: int
    ) -> None:
        for seed in range(len(playing[0].state[0])):
            draw = drawing and Running(drawing.compiled, [], _of_seed(drawing.fixed, seed))
            plays = [
                Running(one.compiled, _of_seed(one.state, seed), _of_seed(one.fixed, seed))
                for one in playing
            ]
            Xla(self.device, 1).advance(draw, plays, first, last, chunk)
            for one, played in zip(playing, plays, strict=True):
                for arrays, array in zip(one.state, played.state, strict=True):
                    arrays[seed] = array


def _of_seed(arrays: Sequence[Any], seed: int) -> list[jax.Array]:
    return [x[seed] if isinstance(x, list) else x for x in arrays]
