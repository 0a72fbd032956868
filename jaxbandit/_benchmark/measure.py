"""Checking and timing jobs on each back end and device of this machine."""

import contextlib
import importlib.util
import multiprocessing
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np
import psutil
import xarray as xr

from .._backends.interface import BackendName
from .._study import agreement
from .._study.plan import UnsupportedCellError
from .._study.simulate import simulate
from .jobs import Job

_SEEDS = {"cpu": (64, 256, 1024, 4096), "gpu": (1024, 4096, 16_384, 65_536, 262_144)}
_CHECKED = {"horizon": 100, "seeds": 32, "block_size": 32, "checkpoints": 100}


class Contender(NamedTuple):
    backend: BackendName
    platform: str

    def __str__(self) -> str:
        return f"{self.backend} on {self.platform}"


class Effort(NamedTuple):
    horizon: int  # a longer one is cut to this
    turns: int
    seconds: float  # after two counts, seeds stop growing before one run would take longer


QUICK, FULL = Effort(2000, 3, 1.5), Effort(10_000, 5, 5)


def spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}


def devices() -> dict[str, list[Any]]:
    found = {}
    for platform in _SEEDS:
        with contextlib.suppress(RuntimeError):  # JAX has no other way to say that it lacks one
            found[platform] = jax.local_devices(backend=platform)
    return found


def contenders() -> list[Contender]:
    """List this machine's back ends and devices. The first defines what is right."""
    has_cuda = importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.core")
    return [Contender("jax", platform) for platform in devices()] + [
        Contender("native", platform) for platform in devices() if platform == "cpu" or has_cuda
    ]


def check(name: str, job: Job, among: Sequence[Contender]) -> Iterator[dict[str, Any]]:
    """Raise `ValueError` unless all play a short run as the first does. Some may decline it."""
    expected = _run(job, among[0], **_CHECKED | agreement.WATCHED)
    for contender in among[1:]:
        row = {"job": name, **contender._asdict()}
        try:
            found = _run(job, contender, **_CHECKED | agreement.WATCHED)
        except UnsupportedCellError as error:
            yield row | {"declined": str(error)}
            continue
        parted, unexplained = agreement.compare(expected, found, tolerance=1e-2)
        if parted > 0.5 or unexplained > 0.125:
            raise ValueError(
                f"{name}: {contender} does not agree with {among[0]}. They play different arms in "
                f"{parted:.0%} of the runs, and differ beyond rounding in {unexplained:.0%}"
            )
        yield row | {"parted": parted, "unexplained": unexplained}


def measure(job: Job, contender: Contender, effort: Effort) -> dict[str, Any]:
    """Time a job in a new process, so that its first call and its memory are its own."""
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process, peak = pool.submit(os.getpid).result(), 0
        timing = pool.submit(_time, cloudpickle.dumps(job), contender, effort)
        while futures.wait([timing], timeout=0.05).not_done:
            peak = max(peak, psutil.Process(process).memory_info().rss)
        return timing.result() | {"peak_host_mib": peak / 2**20}


def _time(pickled: bytes, contender: Contender, effort: Effort) -> dict[str, Any]:
    os.environ["JAXBANDIT_CACHE"] = ""  # so that the first call compiles
    job = cloudpickle.loads(pickled)
    if np.max(job["horizon"]) > effort.horizon:
        horizons = np.unique(np.minimum(job["horizon"], effort.horizon)).tolist()
        job |= {"horizon": horizons, "checkpoints": 200}
    rates, compiling = [], []
    for seeds in _SEEDS[contender.platform]:
        seconds = []
        for _ in range(1 + effort.turns):  # the first may compile
            began = time.perf_counter()
            data = _run(job, contender, seeds=seeds)
            seconds.append(time.perf_counter() - began)
        first, *later = seconds
        decisions = seeds * int(data["horizon"].broadcast_like(data["settings"]).sum())
        rates.append({"seeds": seeds, "rate": spread([decisions / one for one in later])})
        compiling.append(max(first - statistics.median(later), 0))
        if len(rates) > 1 and 4 * min(later) > effort.seconds:
            break
    # JAX counts only its own pool, beside which native kernels allocate.
    pool = devices()[contender.platform][0].memory_stats() if contender.backend == "jax" else None
    return {
        "horizon": data["horizon"].values.tolist(),
        "rates": rates,
        "compile_seconds": compiling[0],
        "peak_device_mib": pool["peak_bytes_in_use"] / 2**20 if pool else None,
    }


def _run(job: Job, contender: Contender, **changes: Any) -> xr.Dataset:
    arguments: Job = job | {"backend": contender.backend, "progress": False} | changes
    with jax.enable_x64(arguments.pop("float64", False)), jax.default_device(contender.platform):
        return simulate(**arguments).data
