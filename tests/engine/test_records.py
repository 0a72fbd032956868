"""Vectors, each round's delay, and delays that follow the context."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxbandit as jb
from jaxbandit import delays, envs, policies

from ..small import study

KEY = jax.random.key(0)
BY_INDEX = delays.ByContext([delays.Constant(2), delays.Constant(7), delays.Constant(np.inf)])
INDEX = np.arange(50) ** 2 % 5 % 3 + (np.arange(50) % 7 == 0)


def played(snapshot):
    return jax.nn.one_hot(snapshot.decision.action, snapshot.context.arms)


def table(arms, index=INDEX):
    return envs.Table(None, np.tile(np.linspace(0, 1, arms), (50, 1)), index=index)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    out = tmp_path_factory.mktemp("vectors")
    record = {"plays": jb.Record(played, "sum"), "now": played, "wait": lambda s: s.delay}
    worlds = {"two": table(2), "three": table(3)}
    return study(policies.Uniform(), worlds, BY_INDEX, trace=True, record=record, out=out), out


def test_a_trace_keeps_the_delay_that_the_context_set(stored):
    data = stored[0].data
    assert (data["reward_delay"] == np.array([2, 7, np.inf])[INDEX]).all()
    assert (data["wait"] == data["reward_delay"]).all()


def test_vectors_count_plays_and_shorter_ones_are_padded(stored):
    data = stored[0].data
    expected = (data["action"].values[..., None] == np.arange(3)).astype(float)
    expected[:, 0, ..., 2] = np.nan
    assert data["plays"].dims[-2:] == ("t", "plays_index")
    np.testing.assert_array_equal(data["now"], expected)
    np.testing.assert_array_equal(data["plays"], expected.cumsum(axis=-2))
    alone = jb.rollout(
        policies.Uniform(), table(3), BY_INDEX, KEY, horizon=50, record={"now": played}
    )
    np.testing.assert_array_equal(alone.extras["now"], expected[0, 1, 0, 0, 0])


def test_vectors_reach_tables_plots_and_files(stored, tmp_path):
    result, out = stored
    means = result.data["plays"].isel(t=-1).mean("seed").values.ravel()
    np.testing.assert_allclose(result.summary("plays")["mean"], means, rtol=1e-6)
    np.testing.assert_allclose(result.summary("plays[1]")["mean"], means[1::3], rtol=1e-6)
    assert result.plot("plays[1]")[1].lines[0].get_ydata()[-1] == pytest.approx(means[4])
    with pytest.raises(ValueError, match=r"from 'plays\[0\]' to 'plays\[2\]'"):
        result.rank("plays")
    result.to_csv(tmp_path / "all.csv")
    rows = pd.read_csv(tmp_path / "all.csv")
    assert len(rows) == 2 * 20 * 50
    assert (rows[["plays[0]", "plays[1]", "plays[2]"]].sum(axis=1) == rows["t"]).all()
    xr.testing.assert_identical(jb.load(out).data, result.data)
    (out / "result.nc").unlink()
    xr.testing.assert_identical(jb.load(out).data, result.data)


@pytest.mark.parametrize(
    "name", ["policy_alpha", "settings", "identity", "seed", "plays_index", "backend"]
)
def test_a_record_cannot_take_the_name_of_a_coordinate(name, tmp_path):
    with pytest.raises(ValueError, match=f"'{name}' is taken"):
        study(record={name: lambda s: s.reward, "plays": played}, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_cell_knows_the_delays_that_contexts_set():
    cell = jb.Cell(50, table(2), BY_INDEX)
    cut = np.minimum(np.array([2, 7, np.inf])[INDEX], 49 - np.arange(50))
    assert cell.total_delay == cut.sum()
    with pytest.raises(ValueError, match="adaptive adversary"):
        _ = jb.Cell(50, envs.PunishFavourite(), BY_INDEX).total_delay


def test_a_group_without_a_law_is_reported():
    with pytest.raises(jb.SimulationError, match=r"round 4: .* a law for every group"):
        study(policies.Uniform(), table(2, np.arange(50)), BY_INDEX)
    with pytest.raises(ValueError, match="one integer or bool, not float32"):
        study(delay=delays.ByContext(BY_INDEX.laws, lambda context: jnp.sum(context.features)))


def test_a_sum_or_mean_of_a_value_that_is_sometimes_infinite_is_infinite():
    record = {how: jb.Record(lambda s: s.delay, how) for how in ("sum", "mean")}
    law = delays.Sequence(np.where(np.arange(100) == 9, np.inf, 2))
    data = study(policies.Uniform(), delay=law, horizon=100, record=record).data.isel(seed=0)
    rounds = np.arange(1, 101)
    np.testing.assert_array_equal(data["sum"].squeeze(), np.where(rounds < 10, 2 * rounds, np.inf))
    np.testing.assert_array_equal(data["mean"].squeeze(), np.where(rounds < 10, 2, np.inf))
