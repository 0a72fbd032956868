"""Simulated logs whose truth is known, for the coverage table of logs.md and for the tests."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, softmax

from jaxbandit import policies

DAYS = 14
COLUMNS = {"action": "arm", "propensity": "p", "reward": "reward"}
LATE = COLUMNS | {"time": "shown", "reward_time": "bought", "until": DAYS}
NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


class World(NamedTuple):
    """A log, with its targets and their true values. The first target is the baseline."""

    frame: pd.DataFrame
    columns: dict
    targets: dict
    truth: dict
    window: float | None = None


def each_arm(frame, means, columns=COLUMNS, window=None):
    targets = dict(enumerate(np.eye(len(means))))
    return World(frame, columns, targets, dict(enumerate(means)), window)


def draw_arms(rng, probabilities):
    arm = (rng.uniform(size=(len(probabilities), 1)) > probabilities.cumsum(1)[:, :-1]).sum(1)
    return pd.DataFrame({"arm": arm, "p": probabilities[np.arange(len(arm)), arm]})


def even_trial(rng, rows, arms):
    return pd.DataFrame({"arm": rng.integers(arms, size=rows), "p": 1 / arms})


def censored(frame, shown, delays, end=DAYS):
    seen = (frame.reward != 0) & (shown + delays <= end)
    bought = np.where(seen, shown + delays, np.nan)
    return frame.assign(shown=shown, bought=bought, reward=frame.reward * seen)


def clicks(rng, rates=(0.1, 0.12, 0.15), rows=3000):
    frame = even_trial(rng, rows, len(rates))
    return each_arm(frame.assign(reward=rng.uniform(size=rows) < np.take(rates, frame.arm)), rates)


def small_gaussian(rng, rows=60):
    frame, means = even_trial(rng, rows, 3), np.array([-1.0, 0.0, 0.5])
    return each_arm(frame.assign(reward=rng.normal(means[frame.arm], 1 + frame.arm / 2)), means)


def heavy_tails(rng, law, rows=6000):
    frame, rates = even_trial(rng, rows, 3), np.array([0.04, 0.05, 0.06])
    reward = (rng.uniform(size=rows) < rates[frame.arm]) * law.rvs(rows, random_state=rng)
    return each_arm(frame.assign(reward=reward), rates * law.mean())


def refunds(rng, rows=4000):
    """Each offer has a cost, and a few cause a large loss."""
    frame, losses = even_trial(rng, rows, 3), np.array([0.004, 0.01, 0.02])
    loss = (rng.uniform(size=rows) < losses[frame.arm]) * rng.lognormal(3.5, 1, rows)
    sale = (rng.uniform(size=rows) < 0.1) * rng.exponential(10, rows)
    return each_arm(frame.assign(reward=sale - loss - 0.2), 0.8 - losses * np.exp(4))


def thompson(rng, floor, rows=5000, batch=100):
    """It learns who buys, a batch at a time. What they spend is log-normal."""
    rates, counts, batches = np.array([0.16, 0.13, 0.1, 0.08, 0.05]), np.ones((2, 5)), []
    for _ in range(rows // batch):
        shares = np.bincount(rng.beta(*counts, (500, 5)).argmax(1), minlength=5) / 500
        probabilities = floor + (1 - 5 * floor) * shares
        arm = rng.choice(5, batch, p=probabilities)
        buys = rng.uniform(size=batch) < rates[arm]
        np.add.at(counts, (1 - buys, arm), 1)
        batches.append((arm, probabilities[arm], buys * rng.lognormal(3, 1, batch)))
    frame = pd.DataFrame(dict(zip(("arm", "p", "reward"), np.hstack(batches), strict=True)))
    return each_arm(frame.astype({"arm": int}), rates * np.exp(3.5))


def returning_users(rng, users=500):
    """Each has about 8 visits, and a taste of their own for each arm."""
    user, means = np.repeat(np.arange(users), rng.geometric(1 / 8, users)), np.array([0.2, 0.3])
    user = rng.permutation(user)
    frame, tastes = even_trial(rng, len(user), 2), rng.beta(means / 2, (1 - means) / 2, (users, 2))
    frame = frame.assign(user=user, reward=rng.uniform(size=len(user)) < tastes[user, frame.arm])
    return each_arm(frame, means, COLUMNS | {"user": "user"})


def joined_orders(rng, rows=4000):
    frame, rates = even_trial(rng, rows, 2), np.array([0.3, 0.5])
    frame = frame.assign(id=np.arange(rows), shown=rng.uniform(0, DAYS, rows))
    orders = frame.loc[frame.index.repeat(rng.poisson(rates[frame.arm])), ["id", "shown"]]
    orders["reward"] = rng.gamma(2, 2.5, len(orders))
    orders["bought"] = orders.pop("shown") + rng.exponential(2, len(orders))
    frame = frame.merge(orders[orders.bought <= DAYS], how="left", on="id")
    return each_arm(frame, 5 * rates * stats.expon.cdf(7 / 2), LATE | {"decision": "id"}, 7)


def late_rewards(rng, rows=10_000):
    """Delays depend on the arm and the context, and the logging policy changes half way."""
    base, slope = np.array([-2.4, -2.0, -1.7, -1.9]), np.array([0.2, -0.5, 0.6, 0.0])

    def converts(x):  # not quite what the default model can fit
        return expit(base + slope * x[:, None] + [0, 0.3, -0.3, 0] * (x[:, None] ** 2 - 1))

    def delay(x, arms):
        return stats.lognorm(1.5, scale=np.array([0.1, 0.5, 3.0, 1.0])[arms] * np.exp(0.7 * x))

    def targets(x):
        return {"even": np.full(4, 0.25), "new": softmax(4 * slope * x[:, None], axis=1)}

    x, shown = rng.normal(size=rows), rng.uniform(0, DAYS, rows)
    later = 0.1 + 0.6 * softmax([0, 0, 1, 0.5] + slope * x[:, None], axis=1)
    frame = draw_arms(rng, np.where(shown[:, None] < DAYS / 2, [0.4, 0.3, 0.15, 0.15], later))
    frame = frame.assign(x=x, reward=rng.uniform(size=rows) < converts(x)[frame.index, frame.arm])
    frame = censored(frame, shown, delay(x, frame.arm).rvs(random_state=rng))
    means = converts(NODES) * delay(NODES[:, None], np.arange(4)).cdf(10)
    truth = {
        name: np.average((target * means).sum(1), weights=NODE_WEIGHTS)
        for name, target in targets(NODES).items()
    }
    return World(frame, LATE | {"covariates": ["x"]}, targets(x), truth, 10)


def added_and_retired(rng, rows=6000, window=3):
    """Arm 1 is retired on day 6, and arm 2 added on day 10."""
    shown, rates = rng.uniform(0, DAYS, rows), np.array([0.1, 0.15, 0.3])
    offered = np.column_stack([np.ones(rows), shown < 6, shown >= 10])
    frame = draw_arms(rng, offered / offered.sum(1, keepdims=True))
    frame["reward"] = rng.uniform(size=rows) < rates[frame.arm]
    means = rates * stats.expon.cdf(window / 2)
    world = each_arm(censored(frame, shown, rng.exponential(2, rows)), means, LATE, window)
    world.targets["newest"] = np.eye(3)[2 * (shown >= 10)]
    world.truth["newest"] = (10 * means[0] + 4 * means[2]) / DAYS
    return world


def stale_rewards(rng, rows=6000, end=12):
    """The rewards were exported on day `end`, so later rows are cut, as the error asks."""
    frame, rates = even_trial(rng, rows, 2), np.array([0.1, 0.13])
    frame["reward"] = rng.uniform(size=rows) < rates[frame.arm]
    frame = censored(frame, rng.uniform(0, DAYS, rows), rng.exponential(2, rows), end)
    until = frame.bought.max()
    frame = frame[frame.shown <= until]
    return each_arm(frame, rates * stats.expon.cdf(7 / 2), LATE | {"until": until}, 7)


def rising_rewards(rng, rows=20_000):
    """They double over the log, so the old rows understate what the young ones will earn."""
    frame, rates = even_trial(rng, rows, 2), np.array([0.1, 0.15])
    shown = rng.uniform(0, DAYS, rows)
    frame["reward"] = rng.uniform(size=rows) < rates[frame.arm] * (1 + shown / DAYS)
    frame = censored(frame, shown, rng.exponential(2, rows))
    return each_arm(frame, 1.5 * rates * stats.expon.cdf(7 / 2), LATE, 7)


def changing_delays(rng, factor, rows=6000):
    """In the second week purchases take `factor` times as long. All come within the window."""
    frame, rates = even_trial(rng, rows, 2), np.array([0.1, 0.15])
    shown = rng.uniform(0, DAYS, rows)
    frame["reward"] = rng.uniform(size=rows) < rates[frame.arm]
    delays = 7 * rng.beta(1, 2, rows) * np.where(shown < 7, 1, factor) / max(factor, 1)
    return each_arm(censored(frame, shown, delays), rates, LATE, 7)


def identical_arms(rng, rows=2000):
    """A greedy policy is cross-fitted to ten arms that are alike, with covariates of pure noise."""
    noise = pd.DataFrame(rng.normal(size=(rows, 5))).add_prefix("x")
    frame = even_trial(rng, rows, 10).assign(reward=rng.uniform(size=rows) < 0.1, **noise)
    targets = {"even": np.full(10, 0.1), "greedy": policies.Greedy()}
    return World(frame, COLUMNS | {"covariates": list(noise)}, targets, dict.fromkeys(targets, 0.1))


WORLDS = {
    "easy": clicks,
    "rare clicks": partial(clicks, rates=(0.0005, 0.002, 0.005)),
    "rates near 1": partial(clicks, rates=(0.9, 0.97, 0.995), rows=150),
    "small Gaussian": small_gaussian,
    "log-normal amounts": partial(heavy_tails, law=stats.lognorm(1.5)),
    "Pareto amounts": partial(heavy_tails, law=stats.pareto(2.2)),
    "rare losses": refunds,
    "Thompson, floor 0.02": partial(thompson, floor=0.02),
    "Thompson, floor 0.0001": partial(thompson, floor=0.0001),
    "returning users": returning_users,
    "joined to orders": joined_orders,
    "late rewards": late_rewards,
    "arms added and retired": added_and_retired,
    "rewards stop early": stale_rewards,
    "rising rewards": rising_rewards,
    "delays double": partial(changing_delays, factor=2),
    "delays halve": partial(changing_delays, factor=0.5),
    "cross-fitted": identical_arms,
}
