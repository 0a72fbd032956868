"""A log's table is read right, or refused with the row and the cause."""

import datetime

import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb

from .small import DELAYED, by_hand, read

DAY = 86400


def changed(column, row, value):
    frame = by_hand().astype({column: object})
    frame.loc[row, column] = value
    return frame


def rewritten(pattern, frame=None):
    frame = by_hand() if frame is None else frame
    times = {name: pd.to_datetime(frame[name]).dt.strftime(pattern) for name in ("shown", "bought")}
    return frame.assign(**times)


def assert_as_by_hand(log):
    table = log.to_frame()
    assert table.action.tolist() == by_hand()["item"].tolist()
    assert table.reward.tolist() == [1, 1, 0, 1, 1, 0]
    np.testing.assert_array_equal(log._times.ages / DAY, [10, 8, 6, 4, 2, 1])
    np.testing.assert_array_equal(log._times.delays / DAY, [5, 7, np.nan, 3, 1, np.nan])


def test_it_prints_its_rows_arms_rewards_and_young_share():
    log = read(by_hand())
    assert log.arms == ["bag", "hat"]
    assert log.actions.tolist() == [1, 0, 0, 1, 0, 1]
    for part in ("6 rows", "'bag', 'hat'", "in 4 rows", "too young to judge: 33.3%"):
        assert part in repr(log)


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%dT%H:%M:%S.%f", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%Y-%m-%d %H:%M UTC"]
)
def test_dates_that_can_mean_only_one_thing_are_read(pattern):
    assert_as_by_hand(read(rewritten(pattern)))


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%Y %H:%M", "%d.%m.%Y", "%Y%m%d"])
def test_an_ambiguous_date_is_refused_until_its_form_is_given(pattern):
    with pytest.raises(ValueError, match=r"'shown', data row \d.*time_format="):
        read(rewritten(pattern))
    assert_as_by_hand(read(rewritten(pattern), time_format=pattern))


def test_one_cell_can_settle_the_order_of_day_and_month_for_both_columns():
    frame = rewritten("%d/%m/%Y", changed("bought", 0, "2026-01-13"))
    log = read(frame, until="2026-01-14")
    np.testing.assert_array_equal(log._times.delays / DAY, [12, 7, np.nan, 3, 1, np.nan])
    frame.loc[1, "bought"] = "01/13/2026"
    with pytest.raises(ValueError, match=r"'bought', data row \d.*not a date like the others"):
        read(frame, until="2026-01-14")


def test_times_in_different_zones_are_put_on_one_clock():
    frame = by_hand()
    shown, bought = (pd.to_datetime(frame[name], utc=True) for name in ("shown", "bought"))
    zoned = frame.assign(
        shown=shown.dt.tz_convert("Asia/Kolkata"), bought=bought.dt.tz_convert("America/Denver")
    )
    as_text = zoned.assign(shown=zoned.shown.map(str), bought=zoned.bought.map(str))
    for table in (zoned, as_text):
        assert_as_by_hand(read(table, until="2026-01-11 01:00+01:00"))
        with pytest.raises(ValueError, match="has no time zone, and the times have several"):
            read(table)
    mixed = as_text.assign(shown=frame.shown)
    with pytest.raises(ValueError, match=r"'shown', data row 1 .*has no time zone"):
        read(mixed)
    assert_as_by_hand(read(mixed, timezone="UTC"))


def test_a_change_of_the_clocks_is_allowed_for():
    frame = by_hand()[:2].assign(shown="2026-03-28 12:00", bought=["2026-03-29 12:00", None])
    log = read(frame, timezone="Europe/Paris", until="2026-10-26")
    assert log._times.delays[0] == 23 * 3600
    frame.loc[1, "bought"] = "2026-10-25 02:30"
    with pytest.raises(ValueError, match=r"data row 2: .*ambiguous or does not exist"):
        read(frame, timezone="Europe/Paris", until="2026-10-26")


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("p", 0, r"must lie in \(0, 1\]"),
        ("p", 25, r"must lie in \(0, 1\]"),
        ("p", None, "every row needs its propensity"),
        ("p", "25%", "not a finite number"),
        ("item", None, "missing action"),
        ("item", "bag\x00", "invisible characters"),
        ("item", "\x1b[32mbag\x1b[0m", "invisible characters"),
        ("shown", None, "missing time"),
        ("shown", "yesterday", "not a date"),
        ("shown", "2026-02-30", "not a date"),
        ("shown", "2026-01-12", "after the log's end"),
        ("bought", "2026-01-04", "reward before its row's time"),
        ("bought", "2026-01-11 00:01", "after the log's end"),
        ("age", None, "missing number"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row(column, value, cause):
    with pytest.raises(ValueError, match=f"column '{column}', data row 3: .*{cause}"):
        read(changed(column, 2, value), covariates=["age"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"propensity": None}, "a log needs propensities"),
        ({"propensity": 1.5}, r"must lie in \(0, 1\]"),
        ({"reward_time": None}, "a log needs rewards"),
        ({"time": None}, "in time="),
        ({"covariates": ["bought"]}, "not known before"),
        ({"action": "items"}, "item"),
        ({"until": 14}, "until must be a date"),
        ({"until": "01/02/2026"}, "until must be a date"),
        ({"until": "2026-01-11 00:00Z"}, "set timezone="),
        ({"timezone": "Paris"}, "unknown timezone"),
    ],
)
def test_bad_arguments_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        read(by_hand(), **options)


def test_an_empty_frame_is_refused():
    with pytest.raises(ValueError, match="has no rows"):
        read(by_hand()[:0])


def test_a_reward_needs_its_time_and_a_time_its_reward():
    frame = by_hand().assign(price=[20, 0, None, 35, 5, 0])
    assert read(frame, reward="price").rewards.tolist() == [20, 0, 0, 35, 5, 0]
    with pytest.raises(ValueError, match=r"data row 3: .*reward with no reward time"):
        read(frame.fillna({"price": 9}), reward="price")
    with pytest.raises(ValueError, match=r"data row 1: .*so it needs a reward"):
        read(frame.replace({"price": {20: np.nan}}), reward="price")


def test_numbers_that_cannot_be_read_are_not_taken_for_dates():
    frame = by_hand().assign(shown=["900", *(f"{n},000.5" for n in range(1, 6))], bought=None)
    with pytest.raises(ValueError, match=r"data row 2 .*not a finite number"):
        read(frame, until=9000)


def test_without_until_the_log_ends_at_its_latest_time():
    assert read(by_hand(), until=None)._times.until == pd.Timestamp("2026-01-10")
    assert_as_by_hand(read(by_hand(), until=datetime.date(2026, 1, 11)))


@pytest.mark.parametrize(
    ("written", "arms"),
    [
        (["10", "2"], [2, 10]),
        (["10.5", "9.99"], [9.99, 10.5]),
        (["007", "12"], ["007", "12"]),
        (["1E5", "2"], ["1E5", "2"]),
        (["9007199254740993", "9007199254740992"], [2**53, 2**53 + 1]),
    ],
)
def test_a_files_actions_are_numbers_only_if_nothing_is_lost(written, arms, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("item,click\n" + "".join(f"{name},yes\n" for name in written))
    log = jb.Log.from_csv(path, action="item", reward="click", propensity=0.5)
    assert log.arms == arms
    assert [str(log.arms[number]) for number in log.actions] == written


def test_files_give_what_the_frame_does(tmp_path):
    frame, columns = by_hand(), DELAYED | {"until": "2026-01-11", "covariates": ["age"]}
    frame.to_csv(tmp_path / "log.csv.gz", sep=";", decimal=",", index=False)
    frame.astype({"shown": "M8[s]", "bought": "M8[s]"}).to_parquet(tmp_path / "log.parquet")
    expected = read(frame, covariates=["age"]).to_frame()
    for log in (
        jb.Log.from_csv(tmp_path / "log.csv.gz", sep=";", decimal=",", **columns),
        jb.Log.from_csv(tmp_path / "log.parquet", **columns),
    ):
        assert_as_by_hand(log)
        pd.testing.assert_frame_equal(log.to_frame(), expected)


def test_rows_can_be_taken():
    log = read(by_hand(), covariates=["age"])
    for rows in (slice(1, None, 2), [1, 3, 5], np.arange(6) % 2 == 1):
        pd.testing.assert_frame_equal(log[rows].to_frame(), log.to_frame()[1::2])
    with pytest.raises(ValueError, match="one or more rows"):
        list(log)


@pytest.mark.parametrize("window", ["7", "P1M", "1 month", "1,5D", "-1 days", 7])
def test_a_window_that_is_not_a_duration_is_refused(window):
    with pytest.raises((ValueError, TypeError), match=r"duration|negative"):
        read(by_hand()).delays("1D", window=window)


@pytest.mark.parametrize(
    ("written", "time_format"),
    [
        ("Sun Mar 01 12:00:00 +0100 2026", "%a %b %d %H:%M:%S %z %Y"),
        ("Sun Mar 01 11:00:00 +0000 2026", "%a %b %d %H:%M:%S +0000 %Y"),
        ("Sun Mar 01 12:00:00 +0100 2026", None),
        ("Sun Mar 01 11:00:00 UTC 2026", None),
        ("2026-03-01T11:00:00z", None),
        ("2026-03-01T11:00:00z", "%Y-%m-%dT%H:%M:%Sz"),
        ("20260301T110000Z", "%Y%m%dT%H%M%SZ"),
        ("20260301T120000+01", None),
        ("2026-03-01 11:00:00.000 utc", None),
        ("Sun Mar 01 2026 12:00:00 GMT+0100", None),
        ("01/Mar/2026:12:00:00 +0100", "%d/%b/%Y:%H:%M:%S %z"),
        ("01/03/2026 12:00+01", "%d/%m/%Y %H:%M"),
        ("2026-03-01 12:00 Europe/Paris", "%Y-%m-%d %H:%M %Z"),
        ("+0100 2026-03-01 12:00", "%z %Y-%m-%d %H:%M"),
        ("2026-03-01 06:00", None),
    ],
)
def test_a_zone_is_applied_once_however_it_is_written(written, time_format):
    frame = by_hand().assign(shown=written, bought=None)
    log = read(frame, time_format=time_format, timezone="America/New_York", until="2026-03-02")
    assert (log.to_frame().time == pd.Timestamp("2026-03-01 11:00", tz="UTC")).all()


def test_one_column_may_mix_offsets_and_local_times():
    shown = ["2026-03-01 12:00+01:00", "2026-03-01 06:00", "2026-03-01 13:00+02:00"] * 2
    log = read(by_hand().assign(shown=shown, bought=None), timezone="America/New_York", until=None)
    assert (log.to_frame().time == pd.Timestamp("2026-03-01 11:00", tz="UTC")).all()


@pytest.mark.parametrize("none", [-1, 0, "1970-01-01"])
def test_a_value_that_stands_for_no_reward_is_not_blamed_on_time_zones(none):
    numbers = by_hand().assign(shown=range(6), bought=[5, 9, None, 6, 5, None])
    for frame in (by_hand(), numbers)[: 1 if isinstance(none, str) else 2]:
        with pytest.raises(ValueError, match=r"data row 3 (?!.*zone).*leave the cell empty"):
            read(frame.assign(bought=frame.bought.astype(object).fillna(none)), until=None)


@pytest.mark.parametrize("pattern", ["%Y-%m-%d %I:%M:%S %p", "%d %b %Y %I:%M%p"])
@pytest.mark.parametrize("hour", [0, 5, 12, 17])
def test_a_clock_of_twelve_hours_is_read(pattern, hour):
    frame, later = by_hand(), pd.Timedelta(hours=hour)
    frame = frame.assign(**{x: pd.to_datetime(frame[x]) + later for x in ("shown", "bought")})
    assert_as_by_hand(read(rewritten(pattern, frame), until=pd.Timestamp("2026-01-11") + later))


def test_seconds_and_milliseconds_do_not_give_a_value_of_zero():
    frame = by_hand()
    shown, bought = ((pd.to_datetime(frame[x]) - pd.Timestamp(0)) for x in ("shown", "bought"))
    frame = frame.assign(shown=shown / pd.Timedelta("1s"), bought=bought / pd.Timedelta("1ms"))
    with pytest.raises(ValueError, match="both columns of times in one unit"):
        jb.evaluate(read(frame, until=None), [1, 0], window=7 * DAY)
