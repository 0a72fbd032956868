"""What `jaxbandit benchmark` reports and refuses. How fast anything is, is not tested."""

import json

import jax
import pytest

from jaxbandit._benchmark import measure, report
from jaxbandit._benchmark.jobs import QUICK, standard_jobs
from jaxbandit._compiler.flatten import RULES
from jaxbandit._study.grid import Grid

from .test_command_line import invoke

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU adds rows")

STUDY = """
horizon = 1_000_000_000
seeds = 1
tuning_seeds = 4
policy = { kind = "mine.py:Mine", sweep = { bias = [1, 2] } }
env = { kind = "Bernoulli", means = [0.2, 0.5, 0.9] }
delay = { kind = "Constant", rounds = 2 }
"""
POLICY = """
import jax
import jax.numpy as jnp
import jaxbandit as jb

class Mine(jb.policies.Uniform):
    bias: float

    def select(self, state, key, context, clock):
        weights = self.bias + jnp.arange(3) * clock.round / 70
        return state, jb.choose_random(key, {}, context)
"""


def benchmark(folder, weights):
    (folder / "mine.py").write_text(POLICY.format(weights))
    (folder / "$my_study$.toml").write_text(STUDY)
    return invoke("benchmark", folder / "$my_study$.toml", "--quick", "--out", folder / "out")


@pytest.mark.thorough
def test_a_study_is_timed_on_the_back_ends_that_can_run_it(tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "QUICK", measure.Effort(horizon=30, turns=1, seconds=0))
    ran = benchmark(tmp_path, "jax.scipy.special.betainc(2.0, 3.0, weights / 9)")
    assert "leaving out native on cpu" in ran.stderr
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results["versions"]["jax"] == jax.__version__
    assert "incomplete_beta" in results["agreement"][0]["declined"]
    (timing,) = results["timings"]
    assert (timing["job"], timing["backend"], timing["horizon"]) == ("$my_study$", "jax", [30])
    assert [row["seeds"] for row in timing["rates"]] == [64, 256]
    assert 50 < timing["peak_host_mib"] < 5000
    assert ran.stdout.endswith((tmp_path / "out/table.txt").read_text())
    assert ran.stdout.endswith('For jax on cpu, pass backend="jax" or --backend jax.\n')
    assert (tmp_path / "out/rates.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.thorough
def test_nothing_is_timed_if_the_back_ends_disagree(tmp_path, monkeypatch, nothing_compiled):
    monkeypatch.setitem(RULES, "ceil", RULES["floor"])
    ran = benchmark(tmp_path, "jnp.ceil(weights)")
    assert ran.exit_code == 1
    assert "native on cpu does not agree with jax on cpu" in ran.stderr
    assert not list((tmp_path / "out").iterdir())


def test_the_standard_jobs_are_studies():
    cells = {name: len(Grid(**job).resolve()) for name, job in standard_jobs().items()}
    assert cells.pop("sweep of 8") == 8
    assert set(cells.values()) == {1}
    assert set(QUICK) <= set(cells)


def test_the_fastest_choice_is_named_for_each_number_of_seeds(tmp_path, monkeypatch):
    """Only the GPU's native back end declines the job, as it does one that calls LAPACK."""
    rates = {
        ("jax", "cpu"): {64: 1, 256: 1},
        ("jax", "gpu"): {1024: 2, 4096: 8, 16_384: 30},
        ("native", "cpu"): {64: 5, 256: 9, 1024: 10},
    }
    declined = {"job": "mine", "backend": "native", "platform": "gpu", "declined": "eigh"}

    def timed(job, contender, effort):
        rows = [{"seeds": n, "rate": measure.spread([x])} for n, x in rates[contender].items()]
        return {"rates": rows, "compile_seconds": 1, "peak_host_mib": 1, "peak_device_mib": None}

    everyone = [measure.Contender(*one) for one in (*rates, ("native", "gpu"))]
    monkeypatch.setattr(measure, "contenders", lambda: everyone)
    monkeypatch.setattr(measure, "check", lambda *_: [declined])
    monkeypatch.setattr(measure, "measure", timed)
    assert report.run({"mine": {}}, measure.QUICK, tmp_path, print).splitlines()[-3:] == [
        "  mine: native on cpu; from 16,384 seeds, jax on gpu",
        'For jax on gpu, pass backend="jax" or --backend jax.',
        'For native on cpu, pass backend="native" or --backend native, and set JAX_PLATFORMS=cpu.',
    ]
