"""Logs in which users return, and logs that were joined to their orders."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import jaxbandit as jb
from docs.log_worlds import COLUMNS, joined_orders, returning_users
from jaxbandit import policies

from .small import assert_covers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

USERS = returning_users(np.random.default_rng(0))
JOINED = joined_orders(np.random.default_rng(0), rows=20_000)


def test_intervals_are_close_to_statsmodels_clustered_ones():
    frame = USERS.frame
    log = jb.Log.from_frame(frame.assign(user="u" + frame.user.astype(str)), **USERS.columns)
    ips = jb.evaluate(log, {"a": [1, 0], "b": [0, 1]}, baseline="a").iloc[4]
    for limits, terms in (
        (["ci_low", "ci_high"], 2.0 * frame.reward * frame.arm),
        (["difference_low", "difference_high"], 2.0 * frame.reward * (2 * frame.arm - 1)),
    ):
        fit = sm.OLS(terms, np.ones(len(frame))).fit(
            cov_type="cluster", cov_kwds={"groups": frame.user}
        )
        np.testing.assert_allclose(
            ips[limits].tolist(), fit.conf_int().iloc[0], atol=0.6 * fit.bse.item()
        )
        assert fit.bse.item() > 1.5 * terms.sem()


def test_users_who_come_once_change_nothing_much():
    frame = USERS.frame.assign(user=USERS.frame.index)
    with_users, without = (
        jb.evaluate(jb.Log.from_frame(frame, **x), [1, 0]) for x in (USERS.columns, COLUMNS)
    )
    pd.testing.assert_frame_equal(with_users, without, rtol=1e-3)


def test_a_handful_of_users_gives_no_interval():
    log = jb.Log.from_frame(USERS.frame.assign(user=USERS.frame.index % 4), **USERS.columns)
    with pytest.warns(UserWarning, match="only 4.0 effective users"):
        assert jb.evaluate(log, [1, 0]).ci_low.isna().all()


def test_a_users_rows_share_a_fold():
    log = jb.Log.from_frame(USERS.frame, **USERS.columns)
    assert (pd.Series(log._folds).groupby(USERS.frame.user).nunique() == 1).all()
    assert set(log._folds) == set(range(5))


def by_hand():
    """It ends at 10, so the decisions' ages are 10, 8, 4 and 2."""
    rows = [
        ("k", 0, 0, 1, 5.0), ("m", 1, 2, None, None), ("k", 0, 0, 6, 7.0), ("z", 0, 8, 9, 2.0),
        ("n", 1, 6, 9, 4.0), ("k", 0, 0, 9, 100.0), ("n", 1, 6, 7, -1.0),
    ]  # fmt: skip
    return pd.DataFrame(rows, columns=["id", "arm", "shown", "bought", "reward"]).assign(p=0.5)


def orders(frame, **options):
    return jb.Log.from_frame(frame, **JOINED.columns | {"until": 10} | options)


def test_each_order_counts_with_its_own_delay_and_amount():
    log = orders(by_hand())
    assert log.rewards.tolist() == [112, 0, 2, 3]
    table = jb.evaluate(log, {"even": [0.5, 0.5], "logged": "logged"}, window=7)
    assert table.value[0] == pytest.approx((5 + 7 / 0.5 + 2 + 4 / 0.75 - 1) / 4)
    assert table.value[4] == pytest.approx((5 + 7 + 0) / 2)
    # Arm 0 has ages 10 and 2, and delays 1, 6 and 1. Arm 1 has 8 and 4, and delays 3 and 1.
    assert log.delays(1, window=7).mean == pytest.approx((1 + 6 * 2 + 1 + 3 + 1) / 6)
    assert orders(by_hand(), reward=None).rewards.tolist() == [3, 0, 1, 2]
    undated = jb.Log.from_frame(by_hand(), **COLUMNS, decision="id")
    assert undated.rewards.tolist() == [112, 0, 2, 3]
    agent = log.train(policies.UCB1(), window=7)
    assert agent.estimate.tolist() == [12, 0]


def test_orders_outlast_slicing_and_a_frame():
    log = orders(by_hand())[[3, 0, 0]]
    frame = log.to_frame()
    assert frame.reward.tolist() == [4, -1, 5, 7, 100, 5, 7, 100]
    names = "action", "propensity", "reward", "time", "reward_time", "decision"
    again = jb.Log.from_frame(frame, **{name: name for name in names}, until=10)
    pd.testing.assert_frame_equal(again.to_frame(), frame)


def test_a_join_gives_the_value_of_a_decision():
    log = jb.Log.from_frame(JOINED.frame, **JOINED.columns)
    assert len(log) == 20_000
    assert_covers(jb.evaluate(log, [0, 1], window=7), JOINED.truth[1], within=0.25)


def test_a_target_may_have_a_row_for_each_order():
    frame = by_hand()
    log, chosen = orders(frame), pd.get_dummies(frame.id.isin(["k", "n"]) * 1)
    expected = jb.evaluate(log, np.eye(2)[[1, 0, 0, 1]], window=7)
    for target in (chosen, chosen.to_numpy(), chosen[~frame.id.duplicated()]):
        pd.testing.assert_frame_equal(jb.evaluate(log, target, window=7), expected)
    with pytest.raises(ValueError, match="differs between the rows of one decision, in data row 3"):
        jb.evaluate(log, np.eye(2)[[0, 0, 1, 0, 0, 0, 0]], window=7)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("arm", 1, "differs from data row 1"),
        ("p", 0.4, "differs from data row 1"),
        ("shown", 1, "differs from data row 1"),
        ("id", None, "missing decision"),
    ],
)
def test_the_rows_of_a_decision_must_agree(column, value, cause):
    frame = by_hand()
    frame.loc[2, column] = value
    with pytest.raises(ValueError, match=f"'{column}', data row 3: .*{cause}"):
        orders(frame)


def test_a_join_that_is_not_declared_is_refused_but_rows_that_share_a_time_are_not():
    columns = JOINED.columns | {"decision": None}
    with pytest.raises(ValueError, match="looks joined to orders"):
        jb.Log.from_frame(JOINED.frame, **columns)
    once = JOINED.frame.drop_duplicates("id")
    for unit in (1e-4, 1e-3, 1):
        times = {name: once[name] // unit * unit for name in ("shown", "bought")}
        assert len(jb.Log.from_frame(once.assign(**times), **columns | {"until": None})) == 20_000


def test_a_join_is_known_by_its_ids_where_times_cannot_tell():
    frame = JOINED.frame.fillna({"reward": 0})
    days = frame.assign(shown=frame.shown // 1, bought=frame.bought // 1)
    for table, columns in ((frame, COLUMNS), (days, JOINED.columns | {"decision": None})):
        with pytest.raises(ValueError, match=r"earlier row's 'id' and action.*joined to orders"):
            jb.Log.from_frame(table, **columns | ({"until": 13} if table is days else {}))
    once = frame.drop_duplicates("id")
    # Neither people who return nor what was bought is a decision's ID.
    others = {
        "who": once.id // 3,
        "sku": (once.id % 500).where(once.reward > 0),
        "tags": [[]] * 20_000,
    }
    assert len(jb.Log.from_frame(once.assign(**others), **COLUMNS)) == 20_000


def test_arms_that_were_assigned_by_user_are_told_to_name_the_users():
    user = np.arange(20_000) % 100
    frame = pd.DataFrame({"user": user, "arm": user < 56, "p": 0.5, "reward": user % 3 == 0})
    with pytest.warns(UserWarning, match="weights average 1.12.*in user="):
        assert jb.evaluate(jb.Log.from_frame(frame, **COLUMNS), [0, 1]).value.isna().all()
    table = jb.evaluate(jb.Log.from_frame(frame, **USERS.columns), [0, 1])
    assert table.value[1] == pytest.approx(frame.reward[frame.arm].mean())
