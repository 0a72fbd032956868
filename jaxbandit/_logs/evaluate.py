"""What other policies would have earned on a log."""

import warnings
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._agent.agent import Agent
from .._censoring.delays import Length
from .._core import checks
from .._core.protocols import Policy
from . import agents, availability
from .estimators import Estimators, Resolved
from .log import Log
from .model import TEACHERS
from .report import Judged, Report
from .targets import per_row_and_arm, probabilities

Target = ArrayLike | Agent | Policy | Literal["logged"]


def evaluate(
    log: Log,
    targets: Mapping[str, Target] | Target,
    reward_model: ArrayLike | None = None,
    window: Length | None = None,
    level: float = 0.95,
    *,
    baseline: str | None = None,
) -> pd.DataFrame:
    """Estimate the mean reward of other policies from a log, allowing for rewards not yet come.

    With weights w = (the target's probability of the logged arm)/propensity, the estimators are
    "ips", the mean of w·reward; "snips", that over the mean of w; "dm", the reward model's mean
    under the target; and "dr", dm plus the mean of w·(reward - prediction) (Dudík, Langford and Li,
    2011). A reward that took d to come counts 1/(the share of rows at least d old).

    A target is judged on the rows in which its arms could be played, less any that trained it. A
    number that the log cannot give is NaN, and a warning says why.

    Args:
        log: the log.
        targets: names to policies. Each is a `[rows, arms]` array of probabilities, in the order of
            the log's rows and of `log.arms`; `[arms]`, for the same in every row; a DataFrame or
            Series labelled by arm; an `Agent`, such as `log.train` gives; a `Policy`, which is
            trained and judged on different folds of the log; or "logged", for what the logging
            policy earned in the rows at least `window` old.
        reward_model: `[rows, arms]` predictions of the reward within the window, made without the
            row's own reward. By default, a GLM of the covariates, cross-fitted in five folds.
        window: the longest delay that counts, which a log with reward times needs: a duration such
            as "7D", or a number if the times are numbers.
        level: the confidence of the intervals.
        baseline: the name of a target to compare the others with, on the rows that judge both.

    Returns:
        A row for each `target` and `estimator`, with `value`, `ci_low`, `ci_high` and
        `effective_rows`, (Σw)²/Σw². With a baseline, also `difference`, `difference_low` and
        `difference_high`. If some target was judged on only a part of the rows, lacks a number or
        has a widened interval, a last column, `note`, says why.

    Raises:
        ValueError: if the log is too short for the window, or an agent was trained on all of it.

    Examples:
        >>> import jaxbandit as jb
        >>> from jaxbandit import delays, envs, policies
        >>> world = envs.Bernoulli([0.2, 0.5]), delays.Geometric(mean=500)
        >>> log = jb.Log.from_run(policies.Uniform(), *world, horizon=4000)
        >>> table = jb.evaluate(log, {"second": [0, 1]}, window=3000)
        >>> table.value.round(1).tolist()
        [0.5, 0.5, 0.5, 0.5]
    """
    if not isinstance(log, Log):
        raise TypeError(f"log must be a jaxbandit.Log, not {type(log).__name__}")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}")
    named = dict(targets) if isinstance(targets, Mapping) else {"target": targets}
    if not named or len(log) < 2:
        raise ValueError("an estimate needs at least one target and two rows")
    if baseline is not None:
        checks.one_of("baseline", baseline, named)
    length = log._window(window)
    if length is not None:
        log._delayed()[0].require_support(length, "the log's rows")
    if reward_model is not None:
        reward_model = per_row_and_arm(log._layout, reward_model, "reward_model")
    estimators = Estimators(log, length, reward_model)

    # The baseline comes first, so that only its terms and one other target's are held at a time.
    tables, base = {}, None
    for name in sorted(named, key=lambda name: name != baseline):
        report = Report(estimators, level)
        judged = report.value(_resolve(log, length, estimators, name, named[name]))
        base = judged if name == baseline else base
        if base is not None:
            report.difference(judged, base)
        if report.problems:
            warnings.warn(f"target {name!r} {'; '.join(report.problems)}", stacklevel=2)
        tables[name] = report.rows(name, base is not None)
    table = pd.DataFrame([row for name in named for row in tables[name]])
    return table if table["note"].ne("").any() else table.drop(columns="note")


def _resolve(
    log: Log, window: float | None, estimators: Estimators, name: str, target: Target
) -> Judged:
    rows = np.ones(len(log), bool)
    if isinstance(target, str):
        checks.one_of("target", target, ["logged"])
        # Weights would assume that the logging policy has not changed.
        return Judged(Resolved(None), estimators.final, [])
    left_out, predictions = [], None
    if isinstance(target, Agent):
        chances, trained = agents.of_agent(target, log)
        if trained.any():
            if (estimators.final & ~trained).sum() < 2:
                raise ValueError(
                    f"target {name!r} was trained on this log's rows, or their users, where it "
                    "would look too good. Evaluate it on other rows; or give its policy as the "
                    "target, as in {'greedy': policies.Greedy()}, which is then cross-fitted"
                )
            rows, predictions = rows & ~trained, estimators.predictions(trained)
            left_out.append("that trained it")
    elif isinstance(target, Policy):
        chances = agents.cross_fitted(target, log, window)
        predictions = estimators.predictions(np.zeros(len(log), bool), TEACHERS)
    else:
        chances = probabilities(log._layout, target, f"target {name!r}")
    absences = availability.conflicts(log._absences, chances)
    for absence in absences:
        rows[absence.rows] = False
    if arms := list(dict.fromkeys(log.arms[absence.arm] for absence in absences)):
        listed = " or ".join(map(repr, arms[:5])) + " or another" * (len(arms) > 5)
        left_out.append(f"in which arm {listed} could not be played")
    return Judged(Resolved(chances, predictions), rows, left_out)
