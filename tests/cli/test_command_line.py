import contextlib
import io
import itertools
from importlib import resources

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit import classes, delays, envs, oracles, policies
from jaxbandit._cli.main import app
from jaxbandit._study_files.study_file import StudyFile

from ..small import STUDY_FILE, assert_same, study


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def write(tmp_path):
    def write(text, name="study.toml"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def test_run_merge_and_report(write, tmp_path):
    path = write(
        "\ufeff"
        + STUDY_FILE.replace("\n", "\r\n").replace("kind", "Kind").replace("LinUCB", "linucb")
    )
    for name, seeds in {"a": "0:7", "b": "7:20"}.items():
        ran = invoke("run", path, "--out", tmp_path / name, "--seeds", seeds)
        assert "LinUCB(alpha=0.1)" in ran.stdout
        assert "100%" in ran.stderr
    assert {"result.nc", "summary.csv", "regret.png"} <= {
        item.name for item in (tmp_path / "a").iterdir()
    }
    assert (
        "merge into a new place"
        in invoke("merge", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "a").stderr
    )
    assert invoke("merge", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "all").exit_code == 0
    assert_same(jb.load(tmp_path / "all" / "result.nc"), study())

    options = ["--metric", "reward", "--at", 10, "--format", "svg", "--csv", tmp_path / "tidy.csv"]
    invoke("report", tmp_path / "all", *options)
    linear = (tmp_path / "all" / "regret.png").read_bytes()
    invoke("report", tmp_path / "all", "--log", "y")
    assert (tmp_path / "all" / "regret.png").read_bytes() != linear
    assert "log 'z'" in invoke("run", path, "--out", tmp_path / "c", "--log", "z").stderr
    assert (tmp_path / "all" / "reward.svg").exists()
    assert len(pd.read_csv(tmp_path / "tidy.csv")) == 2 * 20 * 50
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "all" / "summary-reward.csv")["mean"],
        study().summary("reward", 10)["mean"],
    )


@pytest.mark.thorough
def test_a_study_file_tunes_its_sweeps(write, tmp_path):
    path = write('tuning_seeds = 8\nmetric = "reward"' + STUDY_FILE)
    ran = invoke("run", path, "--out", tmp_path, "--format", "svg")
    assert "warning: LinUCB: the best alpha is at the edge" in ran.stderr
    tried, result = pd.read_csv(tmp_path / "tuning.csv"), jb.load(tmp_path)
    expected = study(seeds=range(2**30, 2**30 + 8)).summary("reward")["mean"]
    np.testing.assert_allclose(tried["mean"], expected)
    assert result.settings()["policy"]["alpha"] == [0.1, 1][expected.argmax()]
    assert (tmp_path / "table-reward.tex").read_text() == result.to_latex(result.table("reward"))
    assert {"reward.svg", "tuning.svg"} <= {item.name for item in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds = 20", "seeds = 20\nper_cell = false", "add tuning_seeds"),
        ("[[policy]]", 'tuning_seeds = 1\n[[policy]]\nkind = "LinUCB"\n[[policy]]', "its own name"),
        ("horizon", "horizen", "did you mean 'horizon'"),
        ("alpha", "alhpa", "[[policy]] 1: unknown key of LinUCB 'alhpa'; did you mean 'alpha'"),
        ('"Geometric"', '"Geometrc"', "did you mean 'Geometric'"),
        ("mean = 5", "mean = -5", "[[delay]] 1: Geometric: mean must be"),
        ("mean = 5", "", "Geometric needs mean"),
        ("mean = 5", "mean = 5,5", "line 17"),
        ("mean = 5", "mean = 5\ntrace = true", "trace belongs at the top"),
        ("seeds = 20", "", "there is no seeds"),
        ("seeds = 20", 'seeds = 1\ndefine.a.use = "a"\ncomparator.use = "a"', "uses itself"),
        ("[0.1, 1.0]", "0.1", "sweep.alpha must be a list"),
        ("dim = 3", 'dim = "three"', "dim must be of type int"),
        ("dim = 3", 'theta = { file = "absent.csv" }', "absent.csv"),
        ("[0.1, 1.0]", f"{list(range(1000))}, ridge = {list(range(1000))}", "1,000,000 cells"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_study_gets_a_short_error(write, tmp_path, old, new, message):
    ran = invoke("run", write(STUDY_FILE.replace(old, new)), "--out", tmp_path / "out")
    assert ran.exit_code == 1
    assert message in ran.stderr
    assert not (tmp_path / "out").exists()


def test_nesting_files_definitions_and_the_users_own_code(write):
    write("x,y\n1,a\n2,b\n", "rows.csv")
    write("u,v\n1,0\n0,2\n", "arms.csv")
    write(
        "from jaxbandit import policies\nclass Mine(policies.LinUCB): ...\ndef t(s): return s.t\n",
        "mine.py",
    )
    arguments = StudyFile(
        write("""
horizon = 10
seeds = 1
comparator = { use = "experts" }
record = { last = { function = "mine.py:t", reduce = "max" } }
define.experts = { kind = "TabularExperts.every", contexts = 2, arms = 2 }
policy = [
  { kind = "mine.py:Mine", name = "M", sweep = { alpha = [2] } },
  { kind = "EXP4DALE", experts = { use = "experts" }, total_delay = { cell = "horizon" } },
  { kind = "DAFA", oracle = { kind = "Measured", oracle = { kind = "Linear" } } },
  { kind = "DUCB", refit = "none" },
]
env = [
  { kind = "Classification", path = "rows.csv", label = "y" },
  { kind = "Sleeping", env = { kind = "GLM", features = { file = "arms.csv" } } },
]
[delay]
kind = "Mixture"
laws = [{ kind = "Uniform", mean = 2 }, { kind = "Constant", rounds = inf }]
""")
    ).arguments()
    mine, exp4, dafa, ducb = (named.entry for named in arguments["policy"])
    assert (arguments["policy"][0].label, type(mine).__name__, mine.alpha) == (
        "M(alpha=2)",
        "Mine",
        2,
    )
    assert exp4(jb.Cell(77)).total_delay == 77
    assert exp4(jb.Cell(77)).experts is arguments["comparator"]
    assert isinstance(dafa.oracle.oracle, oracles.Linear)
    assert ducb.refit is None
    assert arguments["env"][0].entry.classes == ["a", "b"]
    assert arguments["env"][1].entry.env.features.tolist() == [[1, 0], [0, 2]]
    assert isinstance(arguments["delay"][0].entry.laws[0], delays.Uniform)
    assert arguments["record"]["last"].reduce == "max"


def test_list_shows_every_component():
    listed = invoke("list").stdout
    for module in (policies, envs, delays, oracles, classes):
        assert all(f"  {name}(" in listed for name in module.__all__ if name[0].isupper())
    assert "LinUCB(ridge=1.0, alpha=1.0)" in listed


def test_list_explains_one_component():
    helped = invoke("list", "ducb").stdout
    assert helped.startswith("[policy] DUCB(link='linear', ")
    assert "warmup: τ" in helped
    assert {"[policy]", "[delay]"} <= set(invoke("list", "Uniform").stdout.split())
    assert "did you mean 'DUCB'?" in CliRunner().invoke(app, ["list", "DUBC"]).stderr


@pytest.mark.thorough
def test_every_bundled_example_is_a_valid_study(write):
    from jaxbandit._study.grid import Grid

    names = [line.split()[0] for line in invoke("example").stdout.splitlines()]
    assert "demo" in names
    for name in names:
        arguments = StudyFile(write(invoke("example", name).stdout)).arguments()
        assert arguments["seeds"] >= 1000
        tuned = "tuning_seeds" in arguments
        listed = [*itertools.chain(*arguments["policy"].values())] if tuned else arguments["policy"]
        assert Grid(listed, arguments["env"], arguments["delay"], 20).resolve()


def test_output_to_a_windows_pipe_is_utf_8(tmp_path):
    def printed(*arguments):
        pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
        with contextlib.redirect_stdout(pipe):
            app(list(map(str, arguments)), standalone_mode=False)
        return pipe.buffer.getvalue().decode()

    bundled = resources.files("jaxbandit") / "examples" / "ducb-bound.toml"
    assert printed("example", "ducb-bound") == bundled.read_text("utf-8")
    assert printed("list") == invoke("list").stdout
    study({"ε-greedy": policies.LinUCB()}).save(tmp_path / "result.nc")
    assert "ε-greedy" in printed("report", tmp_path / "result.nc", "--format", "svg")


@pytest.mark.parametrize("command", ["run", "report", "merge", "list", "example"])
def test_every_command_has_help(command):
    assert "Usage" in invoke(command, "--help").stdout
