"""The command that evaluates a log."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from typer import Argument, Option

from .._core import checks
from .._logs.estimators import ESTIMATORS
from .._logs.evaluate import evaluate as estimate
from .._logs.log import Log
from .._logs.reading import arm_numbers
from .._results import export
from .._tables.reading import read_table
from .._tables.table import Table, factorize
from ..plots._forest import MAX_TARGETS, forest
from .report import FORMATS, save_plot

_LOGGED = "logged"


def evaluate(
    log: Annotated[Path, Argument(help="A table of decisions, such as a CSV or Excel file.")],
    action: Annotated[str, Option(help="The column of what was chosen.")],
    propensity: Annotated[
        str | None, Option(help="The column of its probability, or that number if it is constant.")
    ] = None,
    reward: Annotated[str | None, Option(help="The column of what it earned.")] = None,
    time: Annotated[str | None, Option(help="The column of when it was chosen.")] = None,
    reward_time: Annotated[str | None, Option(help="The column of when its reward came.")] = None,
    user: Annotated[
        str | None, Option(help="The column of who it was for, if they return.")
    ] = None,
    decision: Annotated[
        str | None, Option(help="The column of its ID, if it has a row for each order.")
    ] = None,
    until: Annotated[str | None, Option(help="When the log ends.")] = None,
    window: Annotated[str | None, Option(help="The longest delay that counts, as in 7D.")] = None,
    covariate: Annotated[list[str] | None, Option(help="A column for the reward model.")] = None,
    target: Annotated[
        list[str] | None, Option(help="A column of the arms that another policy would choose.")
    ] = None,
    target_file: Annotated[
        list[Path] | None, Option(help="Probabilities: a column for each arm, and the log's rows.")
    ] = None,
    baseline: Annotated[
        str, Option(help="What to compare with: logged, an arm, or a target's column or file name.")
    ] = _LOGGED,
    estimator: Annotated[str, Option(help="The one to print: ips, snips, dm or dr.")] = "dr",
    level: Annotated[float, Option(help="The confidence of the intervals.")] = 0.95,
    out: Annotated[Path | None, Option(help="A folder for values.csv and a forest plot.")] = None,
    plot_format: Annotated[str, Option("--format", help="png, pdf or svg.")] = "png",
    categorical: Annotated[list[str] | None, Option(help="A column of categories.")] = None,
    numeric: Annotated[list[str] | None, Option(help="A column of numbers.")] = None,
    timezone: Annotated[str | None, Option(help="That of times which name none.")] = None,
    time_format: Annotated[str | None, Option(help="As in '%d/%m/%Y %H:%M'.")] = None,
    sep: Annotated[str | None, Option(help="If not a comma, semicolon, tab or bar.")] = None,
    decimal: Annotated[str, Option(help="The decimal mark.")] = ".",
    skip_rows: Annotated[int, Option(help="Lines to skip at the top.")] = 0,
    encoding: Annotated[str, Option(help="As in cp1252.")] = "utf-8",
    sheet: Annotated[str | None, Option(help="A workbook's sheet, if it has several.")] = None,
) -> None:
    """Estimate from a log what other policies would have earned.

    Each is compared with the baseline. With no target, they are the policies that always
    choose one arm. Options that name a target, a covariate or a type may be repeated. In messages,
    time_format= stands for --time-format, and so on.
    """
    checks.one_of("estimator", estimator, ESTIMATORS)
    checks.one_of("format", plot_format, FORMATS)
    table = read_table(log, True, sep, decimal, skip_rows, encoding, sheet)
    rows = Log.from_frame(
        table,
        action=action,
        propensity=_number_or_text(propensity),
        reward=reward,
        covariates=covariate or (),
        time=time,
        reward_time=reward_time,
        user=user,
        decision=decision,
        until=until if time_format else _number_or_text(until),
        timezone=timezone,
        time_format=time_format,
        categorical=categorical or (),
        numeric=numeric or (),
    )
    named: list[Any] = [(column, _chosen(table, column, rows)) for column in target or ()]
    named += [
        (path.name, _probabilities(read_table(path, True, sep, decimal, 0, encoding), rows))
        for path in target_file or ()
    ]
    del table  # a large file's cells outweigh all the rest
    named = named or [_always(rows, arm) for arm in range(len(rows.arms))]
    if len(targets := dict([(_LOGGED, _LOGGED), *named])) <= len(named):
        raise ValueError(f"targets need different names, and none may be {_LOGGED!r}")
    if baseline not in targets:
        (arm,) = arm_numbers(rows.arms, [baseline.removeprefix("always ")])
        if arm < 0:
            checks.one_of("baseline", baseline, [*targets, *map(str, rows.arms)])
        baseline, only = _always(rows, arm)
        targets.setdefault(baseline, only)
    print(rows)
    values = estimate(rows, targets, None, _number_or_text(window), level, baseline=baseline)
    print(f"\nmean reward by {estimator}, and its difference from {baseline!r}")
    shown = values[values["estimator"] == estimator]
    print(export.to_text(shown.drop(columns=["estimator", "note"], errors="ignore")))
    if "note" in shown:
        notes = export.to_text(shown.loc[shown["note"] != "", ["target", "note"]])
        print("", *map(str.rstrip, notes.splitlines()), sep="\n")
    if out is not None:
        export.write_csv([values], out / "values.csv")
        if len(targets) <= MAX_TARGETS:
            save_plot(forest(values), out / f"values.{plot_format}")
        else:
            print(f"no plot, since there are more than {MAX_TARGETS} targets")


def _number_or_text(text: str | None) -> Any:
    try:
        return text and float(text)
    except ValueError:
        return text


def _always(log: Log, arm: int) -> tuple[str, np.ndarray]:
    return f"always {log.arms[arm]}", np.arange(len(log.arms)) == arm


def _chosen(table: Table, column: str, log: Log) -> np.ndarray:
    at = table.find(column)
    codes, names = factorize(table.text(at))
    numbers = np.array(arm_numbers(log.arms, names))[codes]
    if (numbers < 0).any():
        raise table.error(at, numbers < 0, "is not an action that the log has tried")
    return numbers[:, None] == np.arange(len(log.arms))


def _probabilities(table: Table, log: Log) -> pd.DataFrame:
    if len(table.cells) not in (len(log), len(log if log._joined is None else log._joined)):
        raise ValueError(f"{table.source} has {len(table.cells):,} rows, and the log {len(log):,}")
    columns = np.column_stack([table.finite_numbers(at) for at in table.cells.columns])
    return pd.DataFrame(columns, columns=table.names)
