"""Best-arm identification, against SciPy's roots, plain loops and published stopping times."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import rel_entr

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._numerics.allocation import optimal_shares

from ..small import study

PUBLISHED = [0.5, 0.45, 0.43, 0.4]


def kl(p, q):
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


def bound(mean, count, level, end):
    if count * kl(mean, abs(end - 1e-12)) <= level:
        return end
    return brentq(lambda q: count * kl(mean, q) - level, mean, abs(end - 1e-12))


def exact_shares(means):
    top, *others = means

    def pooled(mean, x):
        return (top + x * mean) / (1 + x)

    def weights(y):
        return [
            brentq(lambda x, m=m: kl(top, pooled(m, x)) + x * kl(m, pooled(m, x)) - y, 0, 1e5)
            for m in others
        ]

    def excess(y):
        points = map(pooled, others, weights(y))
        return sum(kl(top, at) / kl(m, at) for m, at in zip(others, points, strict=True)) - 1

    most = min(kl(top, m) for m in others)
    x = np.array([1, *weights(brentq(excess, most * 1e-4, most * 0.99))])
    return x / x.sum()


@pytest.mark.parametrize(
    "means",
    [
        PUBLISHED,
        [0.9, 0.1, 0.09, 0.02],
        [0.03, 0.01, 0.005, 0.001],
        [0.5, 0.4995, 0.3, 0.2],
        [0.999, 0.9, 0.5, 0.1],
        [0.9999, 0.9992, 0.998],
    ],
    ids=str,
)
def test_optimal_shares(means):
    np.testing.assert_allclose(
        jax.jit(optimal_shares)(jnp.array(means)), exact_shares(means), atol=5e-3
    )


def test_optimal_shares_at_the_edges():
    shares = jax.jit(optimal_shares)
    np.testing.assert_allclose(shares(jnp.array(PUBLISHED)), [0.417, 0.39, 0.136, 0.057], atol=1e-3)
    assert shares(jnp.array([1.0, 0, 1, 0.5])).tolist() == [0.5, 0, 0.5, 0]
    assert (shares(jnp.array([1.0, 0, 0, 0])) > 0.1).all()


def is_sure(name, counts, sums):
    if not counts.all():
        return False
    means, level = sums / counts, np.log((np.log(counts.sum()) + 1) / 0.1)
    a = means.argmax()
    others = np.flatnonzero(np.arange(len(means)) != a)
    if name == "KLLUCB":
        highest = max(bound(means[b], counts[b], level, 1) for b in others)
        return highest < bound(means[a], counts[a], level, 0)
    pooled = (sums[a] + sums) / (counts[a] + counts)
    return (counts[a] * kl(means[a], pooled) + counts * kl(means, pooled))[others].min() > level


def runs(policy, means, delay, horizon, seeds=8):
    """Each seed's data, and its arms' counts and sums after each round's arrivals."""
    record = {"y": lambda s: s.reward}
    cell = policy, envs.Bernoulli(means), delay
    result = study(*cell, horizon=horizon, seeds=seeds, trace=True, record=record)
    for _, run in result.data.squeeze().groupby("seed"):
        run = run.squeeze()
        arrived = np.arange(horizon) + run["reward_delay"].values <= np.arange(horizon)[:, None]
        arms = np.eye(len(means))[run["action"].values.astype(int)]
        yield run, np.tril(arrived) @ arms, np.tril(arrived) @ (arms * run["y"].values[:, None])


@pytest.mark.parametrize("name", ["TrackAndStop", "KLLUCB"])
def test_a_search_stops_as_soon_as_the_rewards_received_allow(name):
    means, stopped = [0.35, 0.7, 0.5], []
    for run, counts, sums in runs(getattr(policies, name)(), means, delays.Geometric(5), 250):
        last = next((t for t in range(250) if is_sure(name, counts[t], sums[t])), None)
        assert (run["stopped"], run["rounds"]) == ((0, 250) if last is None else (1, last + 1))
        arm, final = int(run["recommended"]), (sums / np.maximum(counts, 1))[last or -1]
        assert final[arm] == final.max()
        assert run["correct"] == (arm == 1)
        assert run["simple_regret"] == pytest.approx(0.7 - means[arm], abs=1e-6)
        stopped.append(last is not None)
    assert 0 < sum(stopped) < 8


def test_klucb_plays_the_highest_bound():
    for run, counts, sums in runs(policies.KLUCB(), [0.05, 0.9, 0.97], delays.Constant(3), 60, 3):
        for arm, count, total in zip(
            run["action"].values[1:].astype(int), counts, sums, strict=False
        ):
            level = np.log(max(count.sum(), 1))
            upper = [
                bound(s / n, n, level, 1) if n else np.inf
                for n, s in zip(count, total, strict=True)
            ]
            assert upper[arm] >= max(upper) - 2e-5


def test_sequential_halving_keeps_the_better_half_in_each_stage():
    means = [0.5, 0.6, 0.4, 0.55, 0.3]
    for run, counts, sums in runs(policies.SequentialHalving(), means, delays.Constant(4), 100):
        actions, live, start = run["action"].values.astype(int), np.arange(5), 0
        for size, each in ((5, 6), (3, 11), (2, 16)):
            kept, plays = np.unique(actions[start : start + size * each], return_counts=True)
            assert plays.tolist() == [each] * size
            if start:
                seen = sums[start - 1] / counts[start - 1]
                assert seen[kept].min() >= seen[np.setdiff1d(live, kept)].max()
            live, start = kept, start + size * each
        assert run["rounds"] == start == 95
        final = np.bincount(actions[:95], run["y"][:95]) / np.bincount(actions[:95])
        assert final[int(run["recommended"])] == final[live].max()
    with pytest.raises(ValueError, match="5 arms need a horizon of at least 15"):
        study(policies.SequentialHalving(), envs.Bernoulli(means), horizon=14)


def test_seeds_that_never_stop_are_counted_and_favour_no_arm():
    searches = [policies.TrackAndStop(), policies.SequentialHalving()]
    result = study(searches, envs.Bernoulli([0, 0]), seeds=200)
    table = result.summary("rounds")
    assert table[["seeds", "mean", "not_stopped"]].to_numpy().tolist() == [
        [200, 50, 200],
        [200, 50, 0],
    ]
    np.testing.assert_allclose(result.summary("recommended")["mean"], 0.5, atol=0.12)


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "time"), [("TrackAndStop", 4052), ("KLLUCB", 8437)])
def test_garivier_and_kaufmanns_stopping_times(name, time):
    cell = getattr(policies, name)(delta=0.1), envs.Bernoulli(PUBLISHED), delays.Constant(0)
    data = jb.simulate(*cell, horizon=100_000, seeds=1500, checkpoints=1, progress=False).data
    assert data["stopped"].all()
    assert data["rounds"].mean() == pytest.approx(time, rel=0.07)
    assert data["correct"].mean() > 0.9
