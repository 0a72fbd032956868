"""Where a log ends, and how long a window it can support."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandit as jb
from docs.log_worlds import LATE, censored, clicks
from jaxbandit import delays

from .small import assert_covers, read, shop

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TRUTH = 0.1 * stats.expon.cdf(7 / 2)
EVEN = [0.5, 0.5]


def fortnight(rows=40_000, days=14, end=None, seed=0):
    rng = np.random.default_rng(seed)
    frame = clicks(rng, (0.1, 0.1), rows).frame
    return censored(frame, rng.uniform(0, days, rows), rng.exponential(2, rows), end or days)


def log_of(frame, **options):
    return jb.Log.from_frame(frame, **LATE | {"until": None} | options)


def assert_right(log):
    assert_covers(jb.evaluate(log, EVEN, window=7), TRUTH, within=0.009)


def remedied(frame, until):
    """The log, after doing as its error says."""
    with pytest.raises(ValueError, match=r"end is unclear.*take out what is later") as refusal:
        log_of(frame, until=until)
    until = float(re.search(r"until=(\S+)", str(refusal.value))[1])
    frame, late = frame[frame.shown <= until], frame.bought > until
    return log_of(
        frame.assign(bought=frame.bought.mask(late), reward=frame.reward * ~late), until=until
    )


def test_one_time_a_year_late_does_not_age_the_other_rows():
    frame = fortnight()
    frame.loc[frame.bought.isna().idxmax(), "shown"] += 365
    assert_right(remedied(frame, None))


@pytest.mark.parametrize("until", [None, 14, 20])
@pytest.mark.parametrize("stragglers", [0, 3])
def test_rewards_that_stop_early_are_refused_with_the_remedy(until, stragglers):
    frame, whole = fortnight(end=12), fortnight()
    late = whole.index[whole.bought > 12][:stragglers]
    frame.loc[late] = whole.loc[late]
    assert_right(remedied(frame, until))
    with pytest.raises(ValueError, match=r"give until=11\.9"):
        delays.Empirical.from_times(
            frame, "shown", "bought", window=7, time_per_round=1, until=until
        )


def test_the_remedy_names_a_date_that_until_takes():
    frame, zone = shop(6000), {"timezone": "Europe/Paris"}
    frame["bought"] = frame.bought.dt.floor("s").where(frame.bought < "2026-01-12")
    with pytest.raises(ValueError, match="end is unclear") as refusal:
        read(frame, until="2026-01-15", **zone)
    until = re.search(r"until='(.*?)'", str(refusal.value))[1]
    read(frame[frame.shown <= frame.bought.max()], until=until, **zone)


@pytest.mark.parametrize(
    ("written", "rows"),
    [("2099-12-31", slice(None)), ("2099-12-31", slice(50)), ("2026-01-15", slice(None))],
)
def test_a_date_that_stands_for_no_reward_is_refused(written, rows):
    frame = shop(3000)
    frame.loc[frame.index[frame.bought.isna()][rows], "bought"] = pd.Timestamp(written)
    with pytest.raises(ValueError, match=f"'bought', data row .*{written}.*leave the cell empty"):
        read(frame, until=None)


def test_one_reward_a_year_late_is_refused_with_its_row():
    frame = fortnight(1000)
    row = frame.bought.first_valid_index()
    frame.loc[row, "bought"] += 365
    with pytest.raises(ValueError, match=f"data row {row + 1}: .*end is unclear"):
        log_of(frame)


def test_a_last_day_that_is_empty_or_cut_short_is_refused():
    for days, until in ((14, 14), (13.25, None)):
        frame = fortnight(days=days)
        log = remedied(frame.assign(shown=frame.shown // 1, bought=frame.bought // 1), until)
        assert log.to_frame().time.max() == days // 1 - 1
        assert_right(log)


def test_rewards_that_have_only_just_resumed_do_not_count_as_all():
    frame = fortnight()
    held = frame.bought.between(12, 13.8)
    frame = frame.assign(bought=frame.bought.mask(held), reward=frame.reward * ~held)
    assert_right(remedied(frame, None))


def after_weekends(times):
    """Day 0 is a Monday. What would be ordered at a weekend is ordered on the Monday after it."""
    return np.where(times % 7 >= 5, np.ceil(times / 7) * 7 + (times % 7 - 5) / 2, times)


ORDINARY = {  # the days over which rows are shown, when an order is entered, and the log's end
    "an e-mail sent all at once": (0, lambda times: times, 14),
    "a campaign that has ended": (14, lambda times: times, 90),
    "orders entered nightly": (27.9, np.ceil, 27.9),
    "orders billed monthly": (175, lambda times: np.ceil(times / 30) * 30, 175),
    "an ended campaign, billed once": (14, lambda times: np.full_like(times, 45), 90),
    "no orders at weekends, exported on a Monday": (28, after_weekends, 28),
}


@pytest.mark.parametrize("until_given", [True, False])
@pytest.mark.parametrize("kind", ORDINARY)
def test_an_ordinary_log_is_read_whole(kind, until_given):
    days, entered, end = ORDINARY[kind]
    for seed, rows in enumerate((300, 3000, 30_000)):
        rng = np.random.default_rng(seed)
        frame, shown = clicks(rng, (0.1, 0.1), rows).frame, rng.uniform(0, days, rows)
        frame = censored(frame, shown, entered(shown + rng.exponential(2, rows)) - shown, end)
        frame["bought"] = frame.bought.round(9)
        log = log_of(frame, until=end if until_given else None)
        last = end if until_given else frame[["shown", "bought"]].max(axis=None)
        assert f"until {float(last)}" in repr(log)
        old = frame[frame.shown <= last - 7]
        table = jb.evaluate(log, "logged", window=7)
        assert table.effective_rows[0] == pytest.approx(len(old))
        assert table.value[0] == pytest.approx(np.mean(old.bought - old.shown <= 7))


@pytest.mark.parametrize("start", [3, 8])
def test_rewards_that_start_after_the_rows_are_refused(start):
    frame = fortnight(6000)
    lost = frame.bought < start
    frame = frame.assign(bought=frame.bought.mask(lost), reward=frame.reward * ~lost)
    with pytest.raises(ValueError, match=f"'{start}.* is the first reward, though about .* due"):
        log_of(frame)
    log_of(frame[frame.shown > start])


@pytest.mark.thorough
def test_sound_logs_keep_their_end():
    frame = fortnight(6000)
    by_day = np.ceil(frame.bought) + stats.beta(5, 5).rvs(6000, 0) - 0.15  # rare at night
    by_day = by_day.where((by_day <= 14) & (by_day > frame.shown))
    campaign = frame.assign(
        shown=frame.shown / 14, bought=frame.shown / 14 + np.exp(frame.bought / 3)
    )
    sound = [
        (frame.assign(bought=frame.shown + 30), 200),  # every reward is in
        (frame.assign(bought=frame.bought * 0 + 60), 60),  # all at once, long after
        (frame.assign(bought=frame.bought.fillna(14)), 14),  # a reward of 0 at the end
        (campaign, None),
        (frame.assign(bought=by_day, reward=frame.reward * by_day.notna()), 14),
        *((fortnight(rows, seed=seed), 14) for rows in (60, 600, 3000) for seed in range(15)),
    ]
    for table, until in sound:
        assert log_of(table, until=until)._times.until == (until or table.bought.max())


@pytest.mark.parametrize("stray", [0, 365])
def test_a_window_longer_than_the_log_is_refused(stray):
    frame = fortnight(6000, days=5)
    frame.loc[frame.bought.isna().idxmax(), "shown"] -= stray
    log = log_of(frame)
    for call in (
        lambda: jb.evaluate(log, EVEN, window=30),
        lambda: log.delays(window=30),
        lambda: log.environment(window=30),
        lambda: delays.Empirical.from_times(frame, "shown", "bought", window=30, time_per_round=1),
    ):
        with pytest.raises(ValueError, match="cannot support a window of 30"):
            call()


@pytest.mark.thorough
def test_few_rows_as_old_as_the_window_give_a_wide_interval():
    """Half of all rewards come on day 13, and so only the oldest rows can show them."""
    covered = 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        frame = clicks(rng, (0.05, 0.05), 2000).frame
        frame = censored(frame, rng.uniform(0, 14, 2000), rng.choice([0.1, 13.6], 2000))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ips = jb.evaluate(log_of(frame, until=14), EVEN, window=13.6).iloc[0]
        covered += ips.ci_low <= 0.05 <= ips.ci_high
    assert covered >= 24


@pytest.mark.parametrize(("days", "until"), [(14, "2026-03-15"), (14, None), (13.3, None)])
def test_orders_with_dates_only_are_timed_in_whole_days(days, until):
    rng, rows = np.random.default_rng(0), 60_000
    shown, delay = rng.uniform(0, days, rows), rng.exponential(2, rows)
    frame = clicks(rng, (0.5, 0.5), rows).frame
    within = frame.reward & ((shown + delay) // 1 - shown // 1 <= 3)
    frame = censored(frame, shown, delay, days)
    start = pd.Timestamp("2026-03-01")  # New York's clocks change on the 8th
    frame["shown"] = start + pd.to_timedelta(frame.shown, "D")
    frame["bought"] = start + pd.to_timedelta(frame.bought // 1, "D")
    frame = frame[frame.shown.dt.floor("h") != "2026-03-08 02:00"]
    if days % 1:
        with pytest.raises(ValueError, match=r"ends at 07:1.*until='2026-03-14' and take out"):
            log_of(frame, timezone="America/New_York")
        until = "2026-03-14"
        frame = frame.assign(bought=frame.bought.where(frame.bought < until))[frame.shown < until]
        frame = frame.assign(reward=frame.bought.notna())
    with pytest.warns(UserWarning, match="'bought' has dates only"):
        log = log_of(frame, until=until, timezone="America/New_York")
    assert_covers(jb.evaluate(log, EVEN, window="3D"), within.mean(), within=0.02)


def test_an_order_dated_before_its_rows_day_is_refused():
    frame = shop(600).assign(bought=lambda frame: frame.bought.dt.floor("D"))
    with pytest.raises(ValueError, match="before its row's time"):
        read(frame.assign(bought=frame.bought - pd.Timedelta("1D")), until="2026-01-15")


@pytest.mark.parametrize("end", [28, 28.4])
def test_a_shop_that_loses_its_weekend_orders_is_read_whole_on_a_monday(end):
    frame = fortnight(30_000, days=end)
    lost = frame.bought % 7 >= 5
    frame = frame.assign(bought=frame.bought.mask(lost), reward=frame.reward * ~lost)
    assert len(log_of(frame, until=end)) == len(log_of(frame)) == 30_000


@pytest.mark.parametrize(("cycle", "end"), [(7, 39), (30, 140)])
def test_a_log_that_lacks_its_last_batch_is_refused_with_the_remedy(cycle, end):
    rng = np.random.default_rng(0)
    frame, shown = clicks(rng, (0.1, 0.1), 20_000).frame, rng.uniform(0, end, 20_000)
    entered = np.ceil((shown + rng.exponential(1, 20_000)) / cycle) * cycle
    complete = end // cycle * cycle - cycle
    frame = censored(frame, shown, np.where(entered <= complete, entered - shown, np.inf), end)
    log = remedied(frame.assign(bought=frame.bought.round(9)), end)
    assert f"until {float(complete)}" in repr(log)


def test_a_holiday_after_a_weekend_is_no_missing_batch():
    rng = np.random.default_rng(0)
    frame, shown = clicks(rng, (0.1, 0.1), 20_000).frame, rng.uniform(0, 36, 20_000)
    entered = np.ceil(shown + rng.exponential(1, 20_000))
    entered = np.where(entered % 7 >= 5, np.ceil(entered / 7) * 7, entered)
    frame = censored(frame, shown, np.where(entered < 35, entered - shown, np.inf), 36)
    assert "until 36" in repr(log_of(frame.assign(bought=frame.bought.round(9)), until=36))
