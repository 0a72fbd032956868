"""Trials against a plain NumPy analysis of the same patients, and against published figures."""

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import delays, envs
from jaxbandit._study import agreement
from jaxbandit.trials import Design, characteristics

from ..reference.trials import Trial
from ..small import assert_agree, counting_compiles, study

LOOKS = [60, 120, 180, 240]
BINARY, NORMAL = (
    envs.Bernoulli([0.3, 0.25, 0.4, 0.33]),
    envs.Gaussian([500, 500.4, 500.6], [1, 2, 1]),
)
DESIGNS = {
    "no control": (
        {"superiority": [0.97, 0.95, 0.9, 0.8], "inferiority": 0.05, "maximize": False}
        | {"exponent": 0.7, "least_share": 0.2, "equivalence": (0.12, [1, 0.7, 0.6, 0.6])},
        BINARY,
        delays.Lossy(delays.Geometric(15), probability=0.1),
    ),
    "a control": (
        {"superiority": 0.93, "control": 3, "least_share": 0.1, "control_share": "sqrt"}
        | {"equivalence": (0.12, 0.7), "futility": (0.05, 0.8)},
        BINARY,
        delays.Batched(25),
    ),
    "normal": (
        {"superiority": 0.95, "outcome": "normal", "equivalence": (0.4, 0.8)}
        | {"least_share": 0.15, "most_share": 0.55, "start_shares": [2, 1, 1]},
        NORMAL,
        delays.Constant(70),
    ),
    "normal, with a control": (
        {"superiority": 0.97, "outcome": "normal", "control": 1, "maximize": False}
        | {"control_share": 0.4, "exponent": 0, "futility": (0.6, 0.8)},
        NORMAL,
        delays.Geometric(10),
    ),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_each_trial_takes_the_decisions_of_a_plain_analysis(name):
    rules, env, delay = DESIGNS[name]
    options = {"horizon": 240, "seeds": 24, "trace": True, "record": {"y": lambda s: s.reward}}
    result = study(Design(LOOKS, **rules), env, delay, **options)
    endings, errors = [], []
    for _, run in result.data.squeeze().groupby("seed"):
        run, trial = run.squeeze(), Trial(len(env.means), LOOKS, **rules)
        arms, outcomes = run["action"].values.astype(int), run["y"].values.astype(float)
        due, propensities = np.arange(240) + run["reward_delay"].values, run["propensity"].values
        for t in range(240):
            assert propensities[t] == pytest.approx(trial.shares[arms[t]], abs=1e-3)
            for patient in np.flatnonzero(due == t):
                trial.observe(arms[patient], outcomes[patient])
            if trial.ending:
                break
        for patient in np.argsort(due[: t + 1], stable=True):
            if t < due[patient] < np.inf:
                trial.observe(arms[patient], outcomes[patient])
        chosen, means = trial.close(), list(map(np.mean, trial.outcomes))
        assert (run["rounds"], run[trial.ending], run["last_look"]) == (t + 1, 1, trial.last_look)
        np.testing.assert_equal(run["recommended"].item(), chosen)
        np.testing.assert_allclose(run["estimates"], means, 1e-6)
        np.testing.assert_equal(run["patients"].values, np.bincount(arms[: t + 1]))
        endings.append(trial.ending)
        if not np.isnan(chosen):
            good = np.array(env.means) * (1 if rules.get("maximize", True) else -1)
            assert run["correct"] == (good[chosen] == good.max())
            assert run["simple_regret"] == pytest.approx(good.max() - good[chosen], abs=1e-4)
        if "control" in rules:
            assert run["replaced"] == (chosen != rules["control"])
        errors += [] if np.isnan(chosen) else [means[chosen] - env.means[chosen]]

    assert len(set(endings)) > 1
    (row,) = characteristics(result).to_dict("records")
    assert row["superiority"] == pytest.approx(endings.count("superiority") / 24)
    assert row.get("replaced") == (result.data["replaced"].mean() if "control" in rules else None)
    assert row["bias"] == pytest.approx(np.mean(errors), abs=1e-4)
    assert row["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), abs=1e-4)
    assert sum(row[f"chosen[{arm}]"] for arm in range(len(means))) == pytest.approx(
        len(errors) / 24
    )
    assert sum(row[f"share[{arm}]"] for arm in range(len(means))) == pytest.approx(1)
    assert row["size_low"] < row["size"] < row["size_high"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "float64"), [("no control", False), ("normal, with a control", True)]
)
def test_both_back_ends_run_the_same_trials(name, float64):
    rules, env, delay = DESIGNS[name]
    cell = Design(LOOKS, **rules), envs.Sleeping(env, probability=0.9), delay
    with jax.enable_x64(float64):
        native, plain = (
            study(*cell, horizon=240, seeds=8, backend=backend, **agreement.WATCHED).data
            for backend in ("native", "jax")
        )
    assert_agree(native, plain)
    np.testing.assert_array_equal(native["rounds"], plain["rounds"])


@pytest.mark.thorough
def test_a_design_keeps_the_contract_of_a_policy():
    jb.testing.check_policy(Design([12, 24], 0.999, least_share=0.1), BINARY)


def test_the_design_in_adaptrs_readme():
    """Its figures come from 1,000 trials, whose standard errors are beside them."""
    design = Design(
        range(300, 2001, 100), 0.9814318, maximize=False, least_share=0.2, equivalence=(0.05, 0.9)
    )
    scenarios = envs.Bernoulli([0.25, 0.2, 0.3]), envs.Bernoulli([0.25] * 3)
    result = study(
        design, list(scenarios), delays.Constant(100), horizon=2000, seeds=10_000, block_size=None
    )
    found = characteristics(result)[["size", "superiority", "equivalence"]].to_numpy()
    published = np.array([[1242, 0.731, 0.146], [1750, 0.048, 0.381]])
    errors = np.array([[17, 0.014, 0.011], [11, 0.0068, 0.015]]) * np.sqrt(1.1)
    assert (abs(found - published) < 2.5 * errors).all(), found


@pytest.mark.thorough
def test_a_threshold_of_one_switches_a_look_off():
    """With arms this far apart, a rounded probability lies on either side of 0 or 1."""
    off = [1, 1, 1, 0.9]
    design = Design(LOOKS, off, control=3, equivalence=(0.12, off), futility=(0.05, off))
    arms = [envs.Bernoulli([0.9, 0.8, 0.7, 0.1]), envs.Bernoulli([0.1, 0.2, 0.3, 0.9])]
    assert (study(design, arms, horizon=240).data["last_look"] == 240).all()


def test_nobody_is_enrolled_after_the_last_look():
    data = study(Design([20, 40], 1), BINARY, delays.Geometric(0)).data
    assert (data["rounds"] == 40).all()
    assert data["inconclusive"].all()


@pytest.mark.thorough
@pytest.mark.parametrize("arms", [envs.Gaussian([1e7, 1e7 + 2]), envs.Gaussian([0, 0], 1e-16)])
def test_outcomes_that_rounding_would_decide_are_refused(arms):
    with pytest.raises(ValueError, match="vary too little"):
        study(Design([20, 40], outcome="normal"), arms)


def test_an_arm_with_one_normal_outcome_is_neither_dropped_nor_chosen():
    design = Design([1, 2, 3], 0.99, outcome="normal", equivalence=(0.1, 0.9))
    data = study(design, envs.Gaussian([0, 0, 0]), delays.Constant(0), horizon=3).data
    assert data["inconclusive"].mean() > 0.9


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"looks": [100, 50]}, "looks must rise"),
        ({"looks": [0.5, 1]}, "whole numbers"),
        ({"looks": []}, "whole numbers"),
        ({"superiority": 98}, "superiority must lie between 0.5 and 1"),
        ({"inferiority": [0.1, 0.2, 0.3]}, "one for each of the 2 looks"),
        ({"equivalence": 0.05}, r"\(margin, threshold\)"),
        ({"equivalence": (-0.05, 0.9)}, "margin of equivalence"),
        ({"futility": (0.05, 0.9)}, "give control="),
        ({"looks": [20, 51]}, "needs 51 outcomes, but the horizon allows only 50"),
        ({"control": 4}, "control=4 is no arm"),
        ({"least_share": 0.3}, "cannot add up to 1"),
        ({"inferiority": 0.25}, "could drop all 4 arms"),
        ({"most_share": 0.2}, "cannot add up to 1"),
        ({"control_share": 0.5}, "needs a control"),
        ({"control": 0, "control_share": "root"}, "or 'sqrt'"),
        ({"start_shares": [1, 1]}, "for each of 4 arms"),
        ({"start_shares": [9, 1, 1, 1], "least_share": 0.1}, "within least_share and most_share"),
        ({"start_shares": [1] * 4, "control": 0, "control_share": 0.4}, "its control_share"),
        ({"env": NORMAL}, r"needs rewards in \[0, 1\]"),
        ({"env": envs.Gaussian([0.2, 0.4], 0)}, "neither 0 nor 1"),
    ],
)
def test_a_design_that_cannot_work_is_refused_with_the_cause(rules, message):
    rules = {"looks": [20, 40], "env": BINARY} | rules
    env = rules.pop("env")
    with counting_compiles() as compiles, pytest.raises(ValueError, match=message):
        study(Design(**rules), env)
    assert "native" not in compiles or message == "neither 0 nor 1"


def test_looks_may_be_computed_as_fractions():
    assert Design(np.linspace(0.2, 1, 5) * 500).looks == (100, 200, 300, 400, 500)


@pytest.mark.parametrize("control", [None, 0])
def test_a_superiority_of_one_goes_on_with_a_lone_arm(control):
    design = Design([20, 40], 1, 0.05, control=control)
    data = study(design, envs.Bernoulli([0.9, 0.1]), delays.Constant(0)).data
    assert (data["rounds"] == 40).all()
    assert not data["superiority"].any()


@pytest.mark.parametrize("lag", [0, 30])
def test_an_arm_with_no_purchase_yet_is_not_taken_as_known(lag):
    shops = envs.Traces([[[40.0]] * buyers + [[0.0]] * (100 - buyers) for buyers in (2, 4)])
    design = Design(range(50, 501, 50), 0.99, outcome="normal", equivalence=(0.1, 0.9))
    data = study(design, shops, delays.Constant(lag), horizon=500, seeds=400).data
    assert not data["equivalence"].any()
