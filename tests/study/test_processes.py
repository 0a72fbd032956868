"""Real processes: killed runs, Dask workers, process pools and several devices."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from distributed import Client, LocalCluster
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit import envs, policies
from jaxbandit._backends.xla import backend as xla
from jaxbandit._cli.main import app

from ..small import STUDY_FILE, assert_same, study

MANY = 4000


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def blocks_in(folder):
    return list(folder.glob("blocks/*/*.npz"))


@pytest.mark.thorough
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_killed_run_resumes_to_the_same_numbers(tmp_path, how):
    (tmp_path / "study.toml").write_text(STUDY_FILE)
    out = tmp_path / "out"
    command = [
        sys.executable,
        "-m",
        "jaxbandit",
        "run",
        tmp_path / "study.toml",
        "--out",
        out,
        "--seeds",
        str(MANY),
    ]
    # A shell's background jobs inherit an ignored SIGINT.
    previous = (
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if threading.current_thread() is threading.main_thread()
        else None
    )
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: len(blocks_in(out)) >= 10)
            process.send_signal(how)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
            if previous is not None:
                signal.signal(signal.SIGINT, previous)
    assert how == signal.SIGKILL or (
        process.returncode == 130 and "the same command resumes" in errors
    )
    assert not jb.load(out).complete
    kept = {path: path.stat().st_mtime_ns for path in blocks_in(out)}
    assert_same(study(seeds=MANY, out=out), study(seeds=MANY))
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def notebook_policy():
    """A class that no worker can import."""

    class Leaning(policies.Uniform):
        bias: float = 0.0
        favourite: int = 0

        def select(self, state, key, context, clock):
            return state, jb.choose_random(
                key, jnp.ones(4).at[self.favourite].add(self.bias), context
            )

    return Leaning(bias=5, favourite=2)


@pytest.mark.thorough
def test_dask_survives_a_killed_worker(tmp_path):
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as background,
    ):
        victim = next(iter(client.run(os.getpid).values()))
        running = background.submit(
            study, notebook_policy(), seeds=MANY, executor=client, out=tmp_path / "a"
        )
        wait_for(lambda: running.done() or len(blocks_in(tmp_path / "a")) >= 10)
        assert not running.done()
        os.kill(victim, signal.SIGKILL)
        assert_same(running.result(), study(notebook_policy(), seeds=MANY))
        assert_same(
            study(notebook_policy(), executor=client.get_executor()), study(notebook_policy())
        )

        (tmp_path / "study.toml").write_text(STUDY_FILE)
        arguments = [
            "run",
            str(tmp_path / "study.toml"),
            "--out",
            str(tmp_path / "b"),
            "--scheduler",
            cluster.scheduler_address,
        ]
        assert CliRunner().invoke(app, arguments).exit_code == 0
        assert_same(jb.load(tmp_path / "b"), study())


@pytest.mark.thorough
def test_a_process_pool_is_sent_the_data_once():
    sent = []

    class Watched(ProcessPoolExecutor):
        def submit(self, function, token, payload, task):
            sent.append(payload)
            return super().submit(function, token, payload, task)

    env = envs.Table(None, np.random.default_rng(0).uniform(size=(50, 4)))
    with Watched(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(
            study(notebook_policy(), env, executor=pool, seeds=80),
            study(notebook_policy(), env, seeds=80),
        )
    assert sum(payload is not None for payload in sent) == 1


def test_a_forking_pool_is_refused():
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(ValueError, match="spawn"),
    ):
        study(executor=pool)


@pytest.mark.thorough
def test_blocks_spread_over_several_devices(tmp_path):
    code = f"""
import jax
jax.config.update("jax_num_cpu_devices", 3)
from jaxbandit import policies
from jaxbandit._backends.xla import backend as xla
from jaxbandit._backends import cache
from tests.small import study
xla._QUICK_TO_COMPILE = {xla._QUICK_TO_COMPILE}  # other options would round otherwise
study(policies.Uniform(), seeds=48, backend="jax").save({str(tmp_path / "result.nc")!r})
assert len({{key[0].device for key in cache.MEMORY._entries if isinstance(key[0], xla.Xla)}}) == 3
"""
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    subprocess.run(
        [sys.executable, "-c", code],
        check=True,
        cwd=root,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
    )
    assert_same(jb.load(tmp_path / "result.nc"), study(policies.Uniform(), seeds=48, backend="jax"))


@pytest.mark.thorough
def test_refits_on_every_core_at_once_do_not_deadlock():
    script = (
        "import jaxbandit as jb\n"
        "policy, env = jb.policies.GLMUCB('logistic'), jb.envs.GLM('logistic', dim=20)\n"
        "sizes = dict(horizon=500, seeds=512, backend='jax')\n"
        "print(jb.simulate(policy, env, jb.delays.Geometric(5), **sizes).complete)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert run.stdout.strip() == b"True"
