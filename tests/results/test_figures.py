"""What a paper needs of a figure."""

import matplotlib
import numpy as np
import pytest

from jaxbandit import delays, envs, plots, policies

from ..small import study

LABEL = r"$\alpha = 1$"


@pytest.fixture(scope="module")
def result():
    worlds = [envs.GLM(dim=3, arms=4, theta_norm=norm) for norm in (1, 100)]
    entries = {LABEL: policies.LinUCB(), "plain": policies.LinUCB(alpha=0.1)}
    return study(entries, worlds, [delays.Geometric(mean) for mean in (1, 5)])


@pytest.mark.parametrize("math", [False, True])
def test_labels_are_mathematics_only_if_asked(result, math):
    expected = LABEL if math else LABEL.replace("$", r"\$")
    (legend,) = plots.curves(result, math=math)[0].figure.legends
    assert legend.get_texts()[0].get_text() == expected
    assert plots.distribution(result, math=math)[0].get_yticklabels()[0].get_text() == expected


def test_only_panels_of_one_environment_share_a_y_axis(result):
    small, same, large, _ = (ax.get_ylim() for ax in plots.curves(result))
    assert small == same != large
    small, large = plots.curves(result.select(delay=result.data["delay"].values[0]))
    assert large.get_ylim()[1] > 10 * small.get_ylim()[1]
    assert large.get_yticklabels()


def test_a_pdf_has_no_type_3_fonts_and_no_global_setting_changes(result, tmp_path):
    np.ravel(plots.curves(result, math=True))[0].figure.savefig(tmp_path / "regret.pdf")
    content = (tmp_path / "regret.pdf").read_bytes()
    assert b"/FontFile2" in content
    assert b"/Type3" not in content
    assert matplotlib.rcParams["pdf.fonttype"] == 3
