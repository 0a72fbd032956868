"""Calibrating a design, and the tables and plots of its trials."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._cli.main import app
from jaxbandit.trials import Design, calibrate, characteristics

from ..small import study
from ..test_docs import ROOT, samples

NULL, LAG = envs.Gaussian([0, 0]), delays.Constant(10)


def calibrated(design, null=NULL, **options):
    return calibrate(
        design, null, LAG, **{"horizon": 400, "seeds": 4000, "progress": False} | options
    )


def test_one_look_at_normal_outcomes_is_calibrated_to_the_z_test(capsys):
    design = calibrated(Design([400], outcome="normal"), progress=True)
    assert design.superiority == pytest.approx(0.975, abs=0.005)
    assert design.inferiority == pytest.approx(1 - design.superiority)
    assert capsys.readouterr().out.endswith("on other seeds\n")


def test_thresholds_by_look_keep_their_shape():
    """With equal shares and equal thresholds at two looks, Pocock's boundary is z = 2.178."""
    first = Design([200, 400], [0.99, 0.99], outcome="normal", exponent=0)
    np.testing.assert_allclose(calibrated(first).superiority, stats.norm.cdf(2.178), atol=0.004)
    rising = calibrated(Design([200, 400], [0.999, 0.99], outcome="normal", exponent=0))
    assert np.divide(*(1 - rising.superiority)) == pytest.approx(0.1)


def test_a_control_that_is_wrongly_replaced_is_a_type_one_error():
    """Few such trials end in superiority, since the new control must then beat the rest."""
    null = envs.Gaussian([0, 0, 0, 0])
    design = calibrated(Design([400], outcome="normal", control=0), null, seeds=2000)
    z, normal = stats.norm.ppf(design.superiority), np.random.default_rng(0).normal
    control, *rivals = normal(size=(4, 100_000))
    assert np.mean(np.max(rivals, 0) - control > z * 2**0.5) == pytest.approx(0.05, abs=0.015)


def test_a_stop_for_harm_is_no_false_positive():
    design = Design([400], inferiority=0.05, outcome="normal", control=0)
    assert calibrated(design, target=0.025).superiority == pytest.approx(0.975, abs=0.006)


@pytest.mark.thorough
def test_a_windowed_design_is_calibrated_as_under_a_fixed_lag():
    design, null = Design([100, 200]), envs.Bernoulli([0.3, 0.3])
    sizes = {"horizon": 200, "seeds": 1000, "progress": False}
    converting = delays.ByReward(delays.Uniform(0, 10))
    windowed = calibrate(policies.Windowed(design, 10), null, converting, **sizes)
    assert windowed.base.superiority == calibrate(design, null, LAG, **sizes).superiority


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [
        ({}, {"seeds": 200}, "200 seeds are too few.*at least 500"),
        ({}, {"target": 5}, "target must lie between"),
        ({}, {"null": envs.Gaussian([0, 0.1])}, "equal means"),
        ({}, {"null": [NULL, envs.Gaussian([1, 1])]}, "one null"),
        (
            {"inferiority": 0.2},
            {},
            "no threshold gives a type-I error of 0.05: the nearest is 0.[34]",
        ),
    ],
)
def test_calibrate_says_when_it_cannot(rules, options, message):
    with pytest.raises(ValueError, match=message):
        calibrated(Design([400], outcome="normal", **rules), **options)


def test_other_policies_and_smaller_scenarios_share_a_study():
    designs = {"$_a": Design([20, 40]), "equal": policies.Uniform()}
    scenarios = [envs.Bernoulli([0, 1]), envs.Bernoulli([0.5] * 3)]
    result = study(designs, scenarios, LAG)
    table = characteristics(result, level=None)
    assert table["policy"].tolist() == ["$_a"] * 2
    assert table.loc[0, ["size", "superiority", "chosen[1]", "bias"]].tolist() == [30, 1, 1, 0]
    assert table["share[2]"].isna().tolist() == [True, False]
    assert r"\$\_a" in result.to_latex(table)
    assert r"| \$\_a |" in result.to_markdown(table)
    certain, _ = jb.plots.endings(result)
    assert [(bar.get_center()[0], bar.get_height()) for bar in certain.patches] == [(20, 1)]
    with pytest.raises(ValueError, match="holds no trials"):
        characteristics(study())
    with pytest.raises(ValueError, match="holds no trials"):
        characteristics(result.select(policy="equal"))
    with pytest.raises(ValueError, match="level must lie between"):
        characteristics(result, level=0)


@pytest.mark.thorough
def test_a_stop_for_harm_is_not_drawn_as_superiority():
    design = jb.trials.Design([40], 0.99, inferiority=0.05, control=0)
    for means, shown in ([1, 0], "control superior"), ([0, 1], "superiority"):
        axes = jb.plots.endings(study(design, jb.envs.Bernoulli(means), jb.delays.Constant(0)))
        legend = axes.get_legend() or axes.figure.legends[0]
        assert [entry.get_text() for entry in legend.get_texts()] == [shown]


@pytest.mark.thorough
def test_the_bundled_example_leaves_the_table_and_the_plot(tmp_path):
    runner = CliRunner()
    (tmp_path / "trial.toml").write_text(runner.invoke(app, ["example", "trial"]).stdout, "utf-8")
    command = ["run", tmp_path / "trial.toml", "--out", tmp_path, "--seeds", "64", "--no-progress"]
    assert runner.invoke(app, list(map(str, command))).exit_code == 0
    power = pd.read_csv(tmp_path / "characteristics.csv").groupby("env")["superiority"].mean()
    assert power["effect"] > 0.5 > 0.2 > power["no effect"]
    assert {"characteristics.tex", "endings.png"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.thorough
def test_the_manuals_study_gives_its_table():
    names, page = {}, ROOT / "docs" / "trials.md"
    exec(samples(page, "python")[0], names)
    table = names["table"].set_index(["delay", "env"])
    for law in names["laws"]:
        (printed,) = re.findall(rf"^\| {law} \|(.*)\|$", page.read_text("utf-8"), re.MULTILINE)
        effect = table.loc[law, "effect"]
        found = table.loc[law, "null"]["superiority"], effect["chosen[1]"], effect["size"]
        np.testing.assert_allclose(found, np.float64(printed.split("|")), rtol=0.01, atol=0.004)
    exec(samples(page, "python")[1], names)
    errors = characteristics(names["result"])["superiority"]
    np.testing.assert_allclose(errors, [0.96, 0.058], atol=0.005)
