"""The samples and links of the README and the manual."""

import functools
import itertools
import re
import tomllib
from pathlib import Path

import distributed
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._results.dims import CELL_DIMS
from jaxbandit._study.grid import Grid
from jaxbandit._study_files.study_file import StudyFile

from .logs.small import shop

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SMALL = {"horizon": 50, "seeds": 8, "block_size": 8, "progress": False}
FILES = {
    "visits.csv": "visit_id,age,device,bought\n1,31,phone,yes\n2,45,laptop,no\n3,27,phone,no\n",
    "delays.csv": "seconds\n30\n600\n-1\n4000\n",
}


def samples(page, language):
    """Each is padded to its place in the page, so that a traceback names the right line."""
    text = page.read_text("utf-8")
    return [
        "\n" * text.count("\n", 0, fence.start(2)) + fence[2]
        for fence in FENCE.finditer(text)
        if fence[1] == language
    ]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def each_page(language=None):
    pages = [page for page in PAGES if language is None or samples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    shop(3000).to_csv(tmp_path / "log.csv", index=False)
    for name in ("past.npy", "new.npy"):
        np.save(tmp_path / name, np.random.default_rng(0).random((4, 5, 3)))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@each_page("python")
@pytest.mark.thorough
def test_python_samples_run(page, folder, monkeypatch):
    simulate, tune = jb.simulate, jb.tune
    small = {name: x for name, x in SMALL.items() if (page.name, name) != ("trials.md", "horizon")}
    monkeypatch.setattr(jb, "simulate", lambda *args, **given: simulate(*args, **given | small))
    monkeypatch.setattr(
        jb, "tune", lambda *args, **given: tune(*args, **given | SMALL | {"tuning_seeds": 8})
    )
    # Workers in this process share its compiled programs. test_processes.py starts real ones.
    in_process = functools.partial(
        distributed.LocalCluster, processes=False, protocol="tcp://", host="127.0.0.1"
    )
    monkeypatch.setattr(distributed, "LocalCluster", in_process)
    namespace = {"__name__": "__main__"}
    for sample in samples(page, "python"):
        exec(compile(sample, page, "exec"), namespace)


@each_page("toml")
def test_study_files_are_accepted(page, folder):
    for sample in samples(page, "toml"):
        if "horizon" in tomllib.loads(sample):  # anything else is a fragment
            (folder / "study.toml").write_text(sample, "utf-8")
            arguments = StudyFile(folder / "study.toml").arguments()
            if "tuning_seeds" in arguments:
                arguments["policy"] = [*itertools.chain(*arguments["policy"].values())]
            assert Grid(*(arguments[dim] for dim in CELL_DIMS)).resolve()


@each_page()
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (
            anchor and target.suffix == ".md" and anchor not in anchors(target)
        ):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize("family", ["policies", "envs", "delays", "oracles", "classes"])
def test_every_component_is_listed(family):
    listed = re.findall(rf"`{family}\.(\w+)`", prose(ROOT / "docs" / "components.md"))
    assert set(listed) == set(getattr(jb, family).__all__)
