"""The standard problems, and the scoring of a policy on them."""

import hashlib
import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit import delays, policies
from jaxbandit._cli.main import app
from jaxbandit.suite._run import BUDGET, PROBLEMS, VERSION, arguments

from .small import counting_compiles
from .test_docs import ROOT, samples

# For each version: a hash of the problems' files, and what uniform play loses and waits on each.
PINNED = json.loads((ROOT / "tests/stored/suite.json").read_text())[str(VERSION)]


def test_no_problem_changes_within_a_version():
    files = sorted((Path(jb.suite.__file__).parent / "problems").glob("*.toml"))
    contents = {path.stem: tomllib.loads(path.read_text("utf-8")) for path in files}
    assert set(contents) == set(PROBLEMS)
    assert hashlib.sha256(json.dumps(contents).encode()).hexdigest() == PINNED["files"]
    for problem in PROBLEMS:
        assert max(map(len, arguments(problem)["policy"].values())) <= BUDGET


def uniform_play(problem):
    study = arguments(problem)
    cell = policies.Uniform(), study["env"], study["delay"]
    data = jb.simulate(*cell, horizon=study["horizon"], seeds=2, checkpoints=1, progress=False).data
    return [data[name].sum().item() for name in ("regret", "reward", "total_delay")]


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.thorough
def test_no_problem_draws_otherwise_within_a_version(problem):
    np.testing.assert_allclose(uniform_play(problem), PINNED[problem], 1e-3)


class Fixed(policies.Uniform):
    """It always plays one arm, and cannot play a slate."""

    arm: float

    def select(self, state, key, context, clock):
        return state, jb.Choice(self.arm.astype(int), 1.0)


class Quits(Fixed):
    def finished(self, state, clock):
        return clock.round >= 10


@pytest.mark.thorough
def test_a_family_is_tuned_and_scored_or_skipped_with_the_reason(tmp_path):
    options = {"quick": True, "out": tmp_path, "problems": "conversions", "progress": False}
    jb.suite.run(**options)
    with counting_compiles() as compiles:
        blocks = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npz")}
        jb.suite.run(**options)
    assert "native" not in compiles

    options["problems"] = ["conversions", "slates"]
    families = {
        "fixed": [Fixed(arm) for arm in (1, 3, 4)],
        "BetaTS": policies.TopK(policies.UCB1()),
    }
    scores = jb.suite.run(families, **options).set_index(["problem", "policy"])
    assert all(path.stat().st_mtime_ns == then for path, then in blocks.items())
    fixed = scores.loc["conversions", "fixed"]
    assert fixed["settings"] == "Fixed(arm=3)"
    assert fixed["ci_low"] < 0.03 / 0.046 < fixed["ci_high"] < fixed["ci_low"] + 0.01
    assert "wrong shape" in scores.loc["slates", "fixed"]["skipped"]
    assert "plays a slate" in scores.loc["conversions", "BetaTS"]["skipped"]
    written = pd.read_csv(tmp_path / "scores.csv")
    np.testing.assert_allclose(written["score"], scores["score"])
    assert "skipped" in (tmp_path / "scores.tex").read_text("utf-8")
    with pytest.raises(ValueError, match="Quits can play none of the problems: it stops early"):
        jb.suite.run(Quits(2), **options | {"problems": ["conversions"]})


class Avoids(Fixed):
    maximize = False


@pytest.mark.thorough
def test_a_fault_is_shown_as_a_failure_and_a_minimiser_gets_no_score(tmp_path):
    families = {"KLUCB": Fixed(2), "wild": [Fixed(1), Fixed(7)], "low": Avoids(4)}
    options = {"quick": True, "out": tmp_path, "problems": ["adversary", "by-arm"]}
    with pytest.raises(ValueError, match=r"wild can play none.*failed: 'wild: Fixed\(arm=7\)'"):
        jb.suite.run(families, **options, progress=False)
    yours = pd.read_csv(tmp_path / "scores.csv").query("not baseline").set_index("policy")
    assert yours.loc["KLUCB (yours)", "score"].notna().sum() == 2
    assert yours.loc["low", "skipped"].str.contains("maximize=False").all()
    table = (tmp_path / "scores.tex").read_text("utf-8")
    assert table.count("& failed & skipped") == 2
    assert "suite version 1, 32 seeds" in table


def test_two_policies_with_one_name_are_refused():
    ran = CliRunner().invoke(app, ["suite", "UCB1", "jaxbandit.policies:UCB1"])
    assert ran.exit_code == 1
    assert "two policies are named 'UCB1'" in ran.output


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"policy": [Fixed(arm) for arm in range(7)]}, "Fixed has 7 candidates"),
        ({"problems": ["drifts"]}, "did you mean 'drift'"),
        ({"horizon": 10}, "unknown option 'horizon'"),
    ],
)
def test_what_would_be_unfair_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        jb.suite.run(**given)


@pytest.mark.thorough
def test_the_manuals_policy_is_scored_on_problems_that_tell_policies_apart(tmp_path):
    source = "import jaxbandit as jb\n" + samples(ROOT / "docs/index.md", "python")[1]
    (tmp_path / "mine.py").write_text(source)
    command = ["suite", f"{tmp_path}/mine.py:Optimist", "--quick", "--out", str(tmp_path)]
    ran = CliRunner().invoke(app, command)
    assert ran.exit_code == 0, ran.output
    assert "Optimist skipped slates: " in ran.output
    assert b"/Type3" not in (tmp_path / "scores.pdf").read_bytes()
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert scores.query("policy == 'Optimist'")["score"].notna().sum() == len(PROBLEMS) - 1
    for problem, own in scores.query("baseline").groupby("problem"):
        best, study = own.loc[own["score"].idxmin()], arguments(problem)
        assert best["score"] < 0.8
        sizes = {"horizon": study["horizon"], "seeds": 64, "checkpoints": 1, "progress": False}
        laws = {"late": study["delay"][0].entry, "at once": delays.Constant(0)}
        both = jb.simulate(study["policy"][best["policy"]], study["env"], laws, **sizes)
        least = both.summary().groupby("delay")["mean"].min()  # the family, tuned for each
        assert least["at once"] < least["late"], problem
