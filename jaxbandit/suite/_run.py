"""Tuning each family on each problem, and scoring it against uniform play."""

import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from .._backends.digest import digest
from .._core import checks
from .._engine.metrics import ROUNDS
from .._results import files
from .._study.result import Result
from .._study.simulate import simulate
from .._study.tuning import by_family, tune
from .._study_files.study_file import StudyFile
from ..policies import Uniform
from . import _report

VERSION = 1  # raise it with any change to a problem, its baselines or its seeds
BUDGET = 6  # candidates for each family
PROBLEMS = (
    "long-delays", "heavy-tails", "lost-rewards", "conversions", "by-arm", "by-reward", "batches",
    "drift", "adversary", "signals", "catalogue", "slates",
)  # fmt: skip
_QUICK = {"seeds": 32, "tuning_seeds": 16, "block_size": 16}
_COLUMNS = [
    "problem",
    "policy",
    "score",
    "ci_low",
    "ci_high",
    "regret",
    "baseline",
    "settings",
    "at_edge",
    "skipped",
]


def run(
    policy: Any = None,
    *,
    quick: bool = False,
    out: files.StrPath | None = None,
    problems: Sequence[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Score policies beside the baselines. A score is mean regret over that of uniform play.

    Each family is tuned for each problem, on the same tuning seeds and among at most six
    candidates, and is then measured on other seeds. A problem that it cannot play is skipped.

    Args:
        policy: a policy, or families of candidates as in `tune`. With None only the baselines run.
        quick: use 16 tuning seeds and 32 final ones, in place of 128 and 512.
        out: a folder. It gets `scores.csv`, `scores.tex` and `scores.pdf`, and the blocks from
            which a run resumes and another policy's run takes the baselines.
        problems: the names of some of the problems; by default, all.
        progress: show a progress bar.
        options: `backend` or `executor`, as in `simulate`.

    Returns:
        A row for each `problem` and `policy`: its `score`, with a paired 95% interval, its mean
        `regret`, whether it is a `baseline`, the `settings` chosen, any that are `at_edge` of
        their grid, and the reason if it was `skipped`, which for a fault starts with "failed".

    Raises:
        ValueError: if a family has too many candidates, or can play none of the problems.
    """
    names = list(dict.fromkeys(PROBLEMS if problems is None else np.ravel(problems).tolist()))
    for name in names:
        checks.one_of("problem", name, PROBLEMS)
    for option in options:
        checks.one_of("option", option, ("backend", "executor"))
    families = {} if policy in (None, {}) else by_family(policy)
    for family, candidates in families.items():
        if len(candidates) > BUDGET:
            raise ValueError(
                f"{family} has {len(candidates)} candidates, and every family may have {BUDGET}"
            )
    rows: list[dict[str, Any]] = []
    studies: dict[str, Any] = {name: arguments(name) | (_QUICK if quick else {}) for name in names}
    taken = {baseline for study in studies.values() for baseline in study["policy"]}
    families = {f"{name} (yours)" if name in taken else name: x for name, x in families.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(out or scratch) / f"v{VERSION}{'-quick' * quick}"
        for name in (bar := tqdm(names, unit=" problems", disable=not progress)):
            bar.set_postfix_str(name)
            study = studies[name] | options | {"progress": False}
            blank = {"problem": name, "settings": "", "at_edge": "", "skipped": ""}
            rows += (blank | row for row in _rows(study, families, folder / name))
    scores = pd.DataFrame(rows, columns=_COLUMNS)
    scores = scores.assign(suite=VERSION, seeds=study["seeds"])
    if out is not None:
        _report.write(scores, Path(out))
    for family, own in scores.groupby("policy", sort=False):
        if own["score"].isna().all():
            raise ValueError(f"{family} can play none of the problems: {own['skipped'].iloc[0]}")
    return scores


def arguments(problem: str) -> dict[str, Any]:
    """Read a problem as the arguments of `tune`."""
    return StudyFile(Path(__file__).parent / "problems" / f"{problem}.toml").arguments()


def _rows(study: dict[str, Any], families: Mapping[str, Any], folder: Path) -> Iterator[Any]:
    baselines = study.pop("policy")
    plain = {key: x for key, x in study.items() if key not in ("tuning_seeds", "metric")}
    uniform = simulate(Uniform(), **plain, out=folder / "uniform").data["regret"].values
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*at the edge of its grid")  # the table says so
        tuned = tune(baselines, **study, out=folder / "baselines")
    for name in baselines:
        yield _scored(tuned.select(policy=name), uniform) | {"policy": name, "baseline": True}
    for name, candidates in families.items():
        row = {"policy": name, "baseline": False}
        try:
            own = tune({name: candidates}, **study, out=folder / digest(name)[:12])
        except (OSError, MemoryError):
            raise
        except Exception as error:  # a policy's own code may fail in any way on a context
            yield row | {"skipped": _reason(error)}
        else:
            if ROUNDS in own.data and (own.data[ROUNDS] < study["horizon"]).any():
                yield row | {"skipped": "it stops early, so its regret counts fewer rounds"}
            elif own.settings()["policy"].get("maximize") is False:
                yield row | {"skipped": "it has maximize=False, but high rewards are good here"}
            else:
                yield row | _scored(own, uniform)


def _scored(result: Result, uniform: np.ndarray) -> dict[str, Any]:
    """Divide mean regrets, with an interval from the seeds' paired residuals."""
    from scipy import stats

    regret, uniform = (x.ravel().astype(float) for x in (result.data["regret"].values, uniform))
    score = regret.mean() / uniform.mean()
    error = stats.sem(regret - score * uniform) / uniform.mean()
    margin, tried = stats.t.ppf(0.975, len(regret) - 1) * error, result.tuning()
    (chosen,) = tried[tried["chosen"]].itertuples()
    return {
        "score": score,
        "ci_low": max(score - margin, 0),
        "ci_high": score + margin,
        "regret": regret.mean(),
        "settings": chosen.candidate,
        "at_edge": chosen.edge,
    }


def _reason(error: Exception) -> str:
    message = str(error).partition("\n")[0]
    if failed := re.match(r"policy (.*?), env .*?, horizon \d+(, seed .*)", message):
        return f"{_report.FAILED}: {failed[1]}{failed[2]}"
    kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
    # A study's message starts with its cell, which the row names already.
    return kind + re.sub(r"^policy .*?, horizon \d+: ", "", message)
