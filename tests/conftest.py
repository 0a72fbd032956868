import gc
import os
import threading

import jax
import matplotlib
import pytest

from jaxbandit._backends import cache
from jaxbandit._backends.xla import backend as xla
from jaxbandit._core.retracing import built_in_version

os.environ["JAXBANDIT_CACHE"] = ""  # tests change the compiler, and count what it compiles
matplotlib.use("Agg")
gc.set_threshold(100_000)  # JAX keeps so many objects that collecting takes a tenth of the time


def pytest_addoption(parser):
    parser.addoption("--quick-compile", action="store_true", help="trade XLA's optimising for time")
    parser.addoption("--thorough", action="store_true", help="also run the slow checks")
    parser.addoption("--programs", type=int, help="how many new random programs to try")
    parser.addoption("--first-program", type=int, default=1000, help="the seed of the first")


def pytest_configure(config):
    """Nearly all of the suite's time is compiling. The environment reaches child processes too."""
    if config.getoption("--quick-compile"):
        older = " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))
        flags = f" --xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes{older}"
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + flags
        xla._QUICK_TO_COMPILE = {}  # it would turn the optimiser up again
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and hasattr(os, "sched_setaffinity") and not config.getoption("--thorough"):
        # Otherwise each worker starts threads for every core, which get in the others' way.
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports only its own file, since others need the development extras."""
    if config.getoption("markexpr") == "gpu" and collection_path.match("test_*.py"):
        return collection_path.name != "test_gpu.py"
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not item.config.getoption("--thorough"):
        pytest.skip("needs --thorough")


@pytest.fixture
def nothing_compiled(monkeypatch):
    """For a test that breaks the compiler: it finds no earlier work, and leaves none."""
    monkeypatch.setattr(cache, "MEMORY", cache.Cache())


@pytest.fixture
def traced_once(monkeypatch):
    """For tests whose own components never change: studies reuse their traces, as if built in."""
    monkeypatch.setattr("jaxbandit._study.traces.is_built_in", lambda structure: True)


@pytest.fixture(autouse=True, scope="session")
def built_in_code_stays_as_imported():
    """Any lasting change to the package's namespaces has every later study traced again."""
    yield
    assert built_in_version() is built_in_version()


@pytest.fixture(autouse=True)
def join_workers(monkeypatch):
    """A failed study does not wait for its threads, which would compile into the next test.

    Asking for `monkeypatch` keeps a test's patches in place until they have ended.
    """
    yield
    for thread in threading.enumerate():
        if thread.name.startswith("jaxbandit"):
            thread.join(timeout=120)
            assert not thread.is_alive(), "a study has left a thread running"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
