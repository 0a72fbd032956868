"""Best-arm identification, against SciPy's roots, plain loops and published stopping times."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.special import rel_entr

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._numerics.allocation import gaussian_shares, optimal_shares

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
    with pytest.warns(UserWarning, match="200 runs were cut off by the horizon"):
        result.compare("TrackAndStop", "SequentialHalving", "rounds")
    np.testing.assert_allclose(result.summary("recommended")["mean"], 0.5, atol=0.12)


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "time"), [("TrackAndStop", 4052), ("KLLUCB", 8437)])
def test_garivier_and_kaufmanns_stopping_times(name, time):
    cell = getattr(policies, name)(delta=0.1), envs.Bernoulli(PUBLISHED), delays.Constant(0)
    data = jb.simulate(*cell, horizon=100_000, seeds=1500, checkpoints=1, progress=False).data
    assert data["stopped"].all()
    assert data["rounds"].mean() == pytest.approx(time, rel=0.07)
    assert data["correct"].mean() > 0.9


SEARCHES = ["TrackAndStop", "KLLUCB"]
SOON, LATE = delays.Geometric(30), delays.Constant(300)
RATES = envs.Bernoulli([0.3, 0.24, 0.2])


class Hurried(jb.Delay):
    def draw(self, state, key, t, outcome):
        return state, jax.lax.cond(outcome.reward > 0, lambda: 0.0, lambda: 300.0)


BY_ARM = {"arm": delays.ByArm([LATE, SOON, SOON]), "other arms": delays.ByArm([SOON, LATE, LATE])}
BY_REWARD = {
    "successes first": delays.ByReward(SOON, LATE),
    "failures first": delays.ByReward(LATE, SOON),
    "both": delays.ByArm([delays.ByReward(LATE, SOON), *[delays.ByReward(SOON, LATE)] * 2]),
    "a user's": Hurried(),
}


@pytest.mark.parametrize("law", BY_REWARD)
@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_is_refused_under_delays_that_read_the_reward(name, law):
    with pytest.raises(ValueError, match=r"cannot keep to its delta.*Windowed"):
        study(getattr(policies, name)(), RATES, delays.Lossy(BY_REWARD[law], 0.1))


class Queue(jb.Environment):
    """Each customer's kind is drawn two rounds ahead, and foretells the reward."""

    def init(self, key, spec):
        return 0, 0

    def context(self, kinds, key, t):
        return jb.Context(arms=2, index=kinds[0])

    def respond(self, kinds, key, t, context, action):
        return (kinds[1], jax.random.randint(key, (), 0, 2)), jb.Feedback(kinds[0] * action)


@pytest.mark.parametrize("env", [Queue(), envs.Table(None, np.eye(50, 2), index=np.arange(50) % 2)])
def test_a_search_is_refused_wherever_the_context_that_delays_read_comes_from(env):
    def run(law):
        key = jax.random.key(0)
        return jax.eval_shape(lambda: jb.rollout(policies.KLLUCB(), env, law, key, horizon=50))

    assert run(delays.ByArm([SOON, LATE])).extras["stopped"].shape == ()
    with pytest.raises(ValueError, match="cannot keep to its delta"):
        run(delays.ByContext([SOON, LATE]))


def test_a_search_is_stopped_if_silence_makes_its_sd_untrue():
    search = policies.Windowed(policies.TrackAndStop(delta=0.05, sd=1), 60)
    sizes = {"env": envs.Gaussian([10.5, 10]), "horizon": 3000}
    assert study(search, delay=delays.Uniform(0, 60), **sizes).data["correct"].mean() >= 0.9
    with pytest.raises(jb.SimulationError, match="vary far more than sd allows"):
        study(search, delay=delays.Uniform(0, 70), **sizes)


@pytest.mark.thorough
def test_naive_runs_a_search_whose_sd_is_too_small():
    search, arms = policies.KLLUCB(delta=0.01, sd=0.1), envs.Gaussian([0.2, 0])
    with pytest.raises(jb.SimulationError, match="vary far more than sd allows"):
        study(search, arms, horizon=500, seeds=200)
    assert study(policies.Naive(search), arms, horizon=500, seeds=200).data["correct"].mean() < 0.9


def test_a_search_is_refused_on_a_log_whose_failures_come_last():
    log = jb.Log.from_run(policies.Uniform(), RATES, delays.Geometric(5), horizon=400)
    with pytest.raises(ValueError, match="cannot keep to its delta"):
        jb.replay(policies.KLLUCB(), log, window=20, progress=False)


@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.thorough
def test_wrong_stops_stay_within_delta(name):
    search = getattr(policies, name)(delta=0.05)

    def wrong_stops(policy, laws):
        sizes = {"horizon": 60_000, "seeds": 200, "block_size": None, "checkpoints": 1}
        data = study(policy, RATES, laws, **sizes).data
        assert data["stopped"].mean() > 0.95
        return (data["stopped"] * (1 - data["correct"])).mean("seed").values

    assert (wrong_stops(search, BY_ARM) <= 0.05).all()
    assert (wrong_stops(policies.Windowed(search, 300), BY_REWARD) <= 0.05).all()
    assert wrong_stops(policies.Naive(search), BY_REWARD["successes first"]) > 0.3


def test_gaussian_shares_tell_the_best_arm_soonest():
    means, variances = np.array([1.0, 0.7, 0.9, -2.0]), np.array([1.0, 4.0, 0.5, 2.0])

    def evidence(x):
        return (means[0] - means[1:]) ** 2 / (variances[0] / x[0] + variances[1:] / x[1:])

    enough = {"type": "ineq", "fun": lambda x: evidence(np.exp(x)) - 1}
    plays = np.exp(
        minimize(lambda x: np.log(np.exp(x).sum()), np.full(4, 7.0), constraints=enough).x
    )
    found = jax.jit(gaussian_shares)(means, variances, np.ones(4, bool))
    np.testing.assert_allclose(found, plays / plays.sum(), atol=2e-3)


def is_sure_within(name, counts, sums, sd, epsilon):
    if not counts.all():
        return False
    means, level = sums / counts, np.log((np.log(counts.sum()) + 1) / 0.1)
    a = means.argmax()

    def beaten(b):
        if name == "KLLUCB":
            widths = sd * np.sqrt(2 * level / counts)
            return means[b] + widths[b] < means[a] - widths[a] + epsilon

        def evidence(q):
            if sd is None:
                return counts[a] * kl(means[a], q) + counts[b] * kl(means[b], q + epsilon)
            return sum(counts[[a, b]] * (means[[a, b]] - [q, q + epsilon]) ** 2) / (2 * sd**2)

        return minimize_scalar(evidence, bounds=(-9, 9) if sd else (0, 1 - epsilon)).fun > level

    return all(beaten(b) for b in range(len(means)) if b != a)


@pytest.mark.parametrize(
    ("name", "sd"),
    [
        ("TrackAndStop", None),
        ("KLLUCB", 0.5),
        pytest.param("TrackAndStop", 0.5, marks=pytest.mark.thorough),
    ],
)
def test_a_tolerance_stops_a_search_among_tied_arms(name, sd):
    policy, means = getattr(policies, name)(sd=sd, epsilon=0.35), [0.6, 0.6, 0.5]
    for run, counts, sums in runs(policy, means, delays.Geometric(5), 500, seeds=4):
        last = next(t for t in range(500) if is_sure_within(name, counts[t], sums[t], sd, 0.35))
        assert (run["stopped"], run["rounds"], run["correct"]) == (1, last + 1, 1)


@pytest.mark.parametrize("name", SEARCHES)
def test_an_arm_that_is_never_available_does_not_hold_up_a_search(name):
    class Closed(jb.Environment):
        def draw(self, state, key, t):
            means = jnp.array([5.0, 9.0, 6.0])
            return jb.Context(available=[1, 0, 1]), means, means + jax.random.normal(key)

    result = study(getattr(policies, name)(sd=1), Closed(), horizon=2000)
    assert result.summary("correct")["missed_an_arm"].item() == 20
    with pytest.warns(UserWarning, match="20 runs are judged without an arm"):
        result.table("correct")
    data = result.data
    assert data["stopped"].all()
    assert data["correct"].all()
    assert (data["recommended"] == 2).all()
