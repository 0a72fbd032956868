"""A design's operating characteristics, from its simulated trials."""

import math

import pandas as pd
import xarray as xr

from .._results import statistics
from .._results.dims import ENDINGS, index_dim
from .._study.result import Result

_QUANTILES = {"size_q25": 0.25, "size_median": 0.5, "size_q75": 0.75}


def characteristics(result: Result, level: float | None = 0.95) -> pd.DataFrame:
    """A row for each design and scenario: the size of its trials, their endings and their arms.

    The chosen arm is the superior one, or else the control in force at the end. Without a control,
    a trial that does not end in superiority chooses none.

    Args:
        result: of a study with a `Design`. Other policies are left out.
        level: the confidence of the Monte Carlo intervals, which add the columns `*_low` and
            `*_high`. None leaves them out.

    Returns:
        A DataFrame, which `Result.to_latex` and `to_markdown` take. It has the number of `trials`;
        their mean `size` and its quartiles; the shares that end in `superiority`, `equivalence` or
        `futility`, or are `inconclusive`; with a control, the share in which another arm
        `replaced` it, which is the type-I error or the power; the mean of a trial's total
        `outcomes`, and of its `outcome_rate` for each patient; the `bias` and `rmse` of the chosen
        arm's mean outcome; and for each arm k, its mean `share[k]` of patients, and `chosen[k]`.
    """
    data = statistics.trials(result.data)
    size, recommended = (statistics.values_at(data, "rounds", None), data["recommended"])
    total = statistics.values_at(data, "reward", None)
    patients, estimates = (
        data[name].rename({index_dim(name): "arm"}) for name in ("patients", "estimates")
    )
    chosen = (recommended == patients["arm"]).where(patients.notnull())
    truth = data.get("recommended_mean", math.nan)  # an environment may give no means
    error = estimates.where(chosen == 1).sum("arm", min_count=1) - truth
    of_trials = {
        "size": size,
        **{name: data[name] for name in (*ENDINGS, "replaced") if name in data},
    }
    of_trials |= {"outcomes": total, "outcome_rate": total / size, "bias": error, "rmse": error**2}
    for name, values in (("share", patients / size), ("chosen", chosen)):
        of_trials |= {f"{name}[{arm}]": values.sel(arm=arm) for arm in patients["arm"].values}

    columns: dict[str, xr.DataArray] = {}
    shown = {"": "mean", "_low": "ci_low", "_high": "ci_high"}
    if level is None:
        shown, level = {"": "mean"}, 0.95
    for name, values in of_trials.items():
        found = statistics.estimate(values.reset_coords(drop=True).astype(float), level)
        for suffix, column in shown.items():
            columns[name + suffix] = (
                found[column].clip(0) ** 0.5 if name == "rmse" else found[column]
            )
        if name == "size":
            columns |= {key: statistics.quantile(size, share) for key, share in _QUANTILES.items()}
    trials = data["superiority"].count("seed").reset_coords(drop=True)
    table = statistics.as_table(xr.Dataset({"trials": trials} | columns))
    return table[table["trials"] > 0].reset_index(drop=True)
