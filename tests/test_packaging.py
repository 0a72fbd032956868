import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import jaxbandit as jb

ROOT = Path(__file__).parents[1]

# One process for both commands, so that JAX is imported once.
FIRST_USE = """
import contextlib, pathlib, re, sys
from importlib import metadata

(script,) = metadata.distribution("jaxbandit").entry_points.select(group="console_scripts")
app = script.load()
assert script.name == "jaxbandit"
assert pathlib.Path(sys.modules["jaxbandit"].__file__).is_relative_to(sys.argv[1])

study = pathlib.Path("study.toml")
with study.open("w") as file, contextlib.redirect_stdout(file):
    app(["example", "demo"], standalone_mode=False)

learners = r'\\[\\[policy]]\\nkind = "(?!Uniform")[^\\n]*\\n(?:[^\\n]+\\n)*'
text = re.sub(learners, "", study.read_text())
study.write_text(re.sub(r"horizon = .*", "horizon = 20", text))
app(["--version"], standalone_mode=False)
app(["run", "study.toml", "--out", "out", "--seeds", "4", "--no-progress"])
"""


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    wheels, target = tmp_path_factory.mktemp("wheels"), tmp_path_factory.mktemp("installed")
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", wheels, ROOT, cwd=wheels)
    (wheel,) = wheels.glob("*.whl")
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", target, wheel)
    return target


@pytest.mark.thorough
def test_the_wheel_ships_its_type_marker_and_every_example(installed):
    assert (installed / "jaxbandit/py.typed").is_file()
    shipped, source = (
        {path.name for path in (root / "jaxbandit").rglob("*.toml")} for root in (installed, ROOT)
    )
    assert shipped == source


@pytest.mark.thorough
def test_the_wheel_runs_an_example_from_an_empty_folder(installed, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(installed)}
    table = python("-c", FIRST_USE, installed, cwd=tmp_path, env=environment)
    assert "regret at the horizon" in table
    assert f"jaxbandit {jb.__version__}" in table
    assert "DUCB" not in table
    for name in ("result.nc", "summary.csv", "regret.png"):
        assert (tmp_path / "out" / name).stat().st_size


@pytest.mark.parametrize("major", [12, 13])
def test_each_cuda_extra_keeps_to_its_own_major_version(major):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    wanted = [one.partition(">")[0] for one in project["optional-dependencies"][f"cuda{major}"]]
    assert wanted == [f"cuda-core[cu{major}]", f"jax[cuda{major}]"]


@pytest.mark.parametrize(
    ("name", "faulty"), [("jax", "0.11.1"), ("jaxlib", "0.11.1"), ("cuda-core", "1.1.1")]
)
def test_a_release_with_a_known_fault_is_not_installed(name, faulty):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for extra in ("cuda12", "cuda13"):
        wanted = map(Requirement, project["dependencies"] + project["optional-dependencies"][extra])
        assert any(one.name == name and faulty not in one.specifier for one in wanted)
