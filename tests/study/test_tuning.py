import warnings
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxbandit as jb
from jaxbandit import delays, envs, plots, policies
from jaxbandit._study import edges
from jaxbandit._study.blocks import Runner

from ..small import DELAY, ENV, assert_same, study

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.usefixtures("traced_once"),
]
SMALL = {"horizon": 50, "seeds": 8, "tuning_seeds": 8, "block_size": 8, "progress": False}


class Switcher(jb.Policy):
    """Plays arm 0 for `rounds` rounds, and then arm 1."""

    rounds: float
    unused: float = 0

    def validate(self):
        if self.rounds < 0:
            raise ValueError("rounds is negative")

    def init(self, key, spec):
        return ()

    def select(self, state, key, context, clock):
        scores = jnp.array([self.rounds + 0.5, clock.round])
        return state, jb.choose_best(key, scores, context)

    def observe(self, state, decision, reward, clock):
        return state


def switching_at(*rounds):
    """`Switcher(r)` has a regret of |r - s| on the one that switches at s."""
    return {f"at {s}": envs.Table(None, np.eye(2)[1 * (np.arange(50) >= s)]) for s in rounds}


def tuned(grid, *rounds, **options):
    family = {"mine": [Switcher(*np.ravel(x)) for x in grid]}
    return jb.tune(family, switching_at(*rounds), DELAY, **SMALL | options)


def test_each_cell_gets_its_own_winner():
    result = tuned([0, 10, 20, 30, 50], 12, 33)
    table = result.tuning()
    assert table["mean"].tolist() == [12, 2, 8, 18, 38, 33, 23, 13, 3, 17]
    assert table.query("chosen")["candidate"].tolist() == [
        "Switcher(rounds=10)",
        "Switcher(rounds=30)",
    ]
    assert result.summary()["mean"].tolist() == [2, 3]
    assert result.settings(env="at 33")["policy"]["rounds"] == 30
    assert result.select(env="at 33").tuning()["policy_rounds"].tolist() == [0, 10, 20, 30, 50]
    first, ax, *_ = plots.tuning(result)
    tried, winner = ax.lines[:2]
    labels = [label.get_text() for label in first.get_yticklabels()]
    assert labels[int(winner.get_ydata()[0])].endswith(": rounds=30")
    assert (list(tried.get_xdata()), list(winner.get_xdata())) == ([33, 23, 13, 3, 17], [3])


def test_one_winner_for_all_cells_and_other_metrics():
    grid = [0, 10, 20, 30, 50]
    assert tuned(grid, 8, 21, 33, per_cell=False).summary()["mean"].tolist() == [12, 1, 13]
    assert tuned(grid, 12, metric="reward").summary("reward")["mean"].item() == 48
    with pytest.warns(UserWarning, match="highest"):
        assert tuned(grid, 12, maximize=True).summary()["mean"].item() == 38


@pytest.mark.filterwarnings("ignore:.*edge of its grid")
def test_winners_are_chosen_on_the_tuning_seeds_and_measured_on_the_others():
    grid = [policies.LinUCB(alpha=alpha) for alpha in (0.1, 0.2, 0.3, 0.4)]
    laws, tuning = [DELAY, delays.Geometric(0)], range(16, 24)
    result = jb.tune(grid, ENV, laws, **SMALL | {"tuning_seeds": tuning})
    on_tuning, on_others = (
        study(grid, delay=laws, seeds=seeds).data["regret"].values[:, 0, :, 0]
        for seeds in (tuning, 8)
    )
    means = on_tuning[..., -1].mean(axis=-1)
    assert (means.argmin(0) != on_others[..., -1].mean(axis=-1).argmin(0)).any()
    np.testing.assert_allclose(result.tuning()["mean"], means.T.ravel(), rtol=1e-6)
    np.testing.assert_array_equal(
        result.data["regret"].sel(policy="LinUCB").squeeze(), on_others[means.argmin(0), [0, 1]]
    )


def test_a_winner_at_an_edge_is_announced():
    with pytest.warns(UserWarning, match="edge") as caught:
        result = tuned([20, 10, 30], 2, 21, 40, 45)
    assert [str(one.message).partition("rounds is at the edge")[2] for one in caught] == [
        " of its grid in 1 of 4 cells (the lowest tried, 10); widen it",
        " of its grid in 2 of 4 cells (the highest tried, 30); widen it",
    ]
    assert result.tuning().query("chosen")["edge"].tolist() == ["rounds", "", "rounds", "rounds"]
    tuned([0, 10], 2)  # it can go no lower
    tuned([(rounds, unused) for rounds in (5, 10, 20) for unused in (1, 2)], 11)


@pytest.mark.parametrize(
    ("winner", "other", "expected"),
    [
        (policies.DiscountedLinUCB(discount=1), policies.DiscountedLinUCB(), []),
        (policies.DiscountedLinUCB(), policies.DiscountedLinUCB(discount=0.9), ["discount"]),
        (policies.OTFLinUCB(window=5), policies.OTFLinUCB(), ["window"]),
        (policies.OTFLinUCB(window=1), policies.OTFLinUCB(), []),
        (policies.QPMD(policies.UCB1(alpha=2)), policies.QPMD(policies.UCB1()), ["base.alpha"]),
        (policies.QPMD(policies.UCB1(alpha=0)), policies.QPMD(policies.UCB1()), []),
        (policies.UCB1(alpha=2), policies.LinUCB(), []),
    ],
)
def test_edges_of_whole_nested_and_bounded_settings(winner, other, expected):
    found = edges.find(np.array([[winner], [other]]), np.array([[True], [False]]))
    assert [edge.name for edge in found[0,]] == expected


def test_functions_of_the_cell_know_its_labels_and_are_asked_once():
    asked = []

    def informed(cell):
        asked.append((cell.env_label, cell.delay_label))
        return Switcher(int(cell.env_label[3:]))

    laws = [delays.Geometric(1), delays.Geometric(2)]
    family = {"mine": {"blind": Switcher(0), "informed": informed, "late": Switcher(50)}}
    result = jb.tune(family, switching_at(7, 9), laws, **SMALL)
    assert asked == [(f"at {s}", f"Geometric(mean={m})") for s in (7, 9) for m in (1, 2)]
    assert set(result.tuning().query("chosen")["candidate"]) == {"informed"}
    assert not result.data["regret"].any()


def test_it_is_stored_resumed_and_run_on_an_executor(tmp_path, monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        first = tuned([0, 10, 20], 12, out=tmp_path, executor=pool)
    monkeypatch.setattr(Runner, "run", None)
    assert_same(tuned([0, 10, 20], 12, out=tmp_path), first)
    pd.testing.assert_frame_equal(jb.load(tmp_path / "result.nc").tuning(), first.tuning())
    (tmp_path / "result.nc").unlink()
    pd.testing.assert_frame_equal(jb.load(tmp_path).tuning(), first.tuning())
    assert jb.load(tmp_path / "tuning").summary()["mean"].tolist() == [12, 2, 8]


def test_tuned_results_merge(tmp_path):
    def shard(seeds, **options):
        return tuned([0, 10, 20], 12, seeds=seeds, **options)

    xr.testing.assert_identical(jb.merge(shard(3), shard(range(3, 8))).data, shard(8).data)
    with pytest.raises(ValueError, match="both hold seed 4"):
        jb.merge(shard(3, tuning_seeds=range(4, 6)), shard(range(3, 8)))
    jb.merge(study(Switcher(5), switching_at(12), seeds=8), shard(8)).save(tmp_path / "both.nc")
    both = jb.load(tmp_path / "both.nc")
    assert both.summary()["mean"].tolist() == [7, 2]
    pd.testing.assert_frame_equal(both.tuning(), shard(8).tuning())
    with pytest.raises(ValueError, match="not tuned"):
        both.select(policy="Switcher").tuning()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tuning_seeds": range(7, 20)}, "overlap: both hold seed 7"),
        ({"seeds": range(2**30 + 5, 2**30 + 99)}, "overlap"),
        ({"tuning_seeds": 0}, "tuning_seeds must be a whole number"),
        ({"metric": "pending"}, "whether a higher pending is better"),
        ({"metric": "comparator_regret"}, "unknown metric"),
        ({"checkpoints": "lin"}, "checkpoints must be"),
        ({"record": {"tuning": lambda s: s.t}}, "'tuning' is taken"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(options, message, monkeypatch):
    monkeypatch.setattr(Runner, "run", None)
    with pytest.raises(ValueError, match=message):
        tuned([0, 10], 5, **options)


def test_a_candidate_whose_metric_is_nan_never_wins():
    record = {"x": lambda s: jnp.log(s.policy.rounds - 5)}
    options = {"record": record, "metric": "x", "maximize": False}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*edge of its grid")
        assert tuned([0, 10, 20], 1, **options).settings()["policy"]["rounds"] == 10
    with pytest.raises(ValueError, match="NaN for all of its candidates"):
        tuned([0, 1], 1, **options)
