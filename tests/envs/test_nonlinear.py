"""The wheel, the even functions, and tables with payoffs."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit import delays, envs, oracles, policies
from jaxbandit._study_files.study_file import StudyFile

ROWS, LABELS = np.arange(4.0)[:, None], ["p", "e", "e", "p"]
MUSHROOM = [[5, 0], [[5, -35], 0]]


def draw(env, count=20_000):
    state, keys = env.init(jax.random.key(0), None), jax.random.split(jax.random.key(1), count)
    drawn = jax.jit(jax.vmap(lambda key: env.draw(state, key, 1)))(keys)
    return state, *jax.tree.map(np.asarray, drawn)


def test_the_wheel():
    _, context, means, rewards = draw(envs.Wheel(delta=0.8))
    x, y = context.covariates.T
    assert stats.kstest(x**2 + y**2, "uniform").pvalue > 1e-3
    assert stats.kstest(np.arctan2(y, x), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-3
    quadrants = np.c_[(x > 0) & (y > 0), (x > 0) & (y < 0), (x < 0) & (y > 0), (x < 0) & (y < 0)]
    large = quadrants & (np.hypot(x, y) >= 0.8)[:, None]
    np.testing.assert_allclose(means, np.c_[np.full(len(x), 1.2), np.where(large, 50, 1)], 1e-6)
    noise = rewards - means
    np.testing.assert_allclose(
        [noise[means < 50].std(), noise[means == 50].std()], [0.05, 0.01], 0.03
    )
    uniform = np.mean(means.max(axis=1) - means.mean(axis=1))
    assert uniform == pytest.approx(0.16 * 0.64 + 39.16 * 0.36, rel=0.03)


@pytest.mark.parametrize(
    ("shape", "h"), [("quadratic", lambda v: 10 * v**2), ("cosine", lambda v: np.cos(3 * v))]
)
def test_even_functions(shape, h):
    theta, context, means, rewards = draw(envs.Nonlinear(shape, dim=3, arms=2, noise=0.3))
    np.testing.assert_allclose(np.linalg.norm([theta, *context.features[:, 0]], axis=1), 1, 1e-5)
    np.testing.assert_allclose(means, h(context.features @ np.asarray(theta)), atol=1e-5)
    assert (rewards - means).std() == pytest.approx(0.3, rel=0.03)


def test_poison_is_random_and_regret_is_in_the_means():
    env = envs.Classification(ROWS, LABELS, payoffs=MUSHROOM)
    _, context, means, rewards = draw(env)
    poisonous = np.isin(context.index, [0, 3])
    assert (means == np.where(poisonous[:, None], [-15, 0], [5, 0])).all()
    assert (rewards[~poisonous] == [5, 0]).all()
    assert set(rewards[poisonous, 0]) == {5, -35}
    for row in (0, 3):
        assert np.mean(rewards[context.index == row, 0] == 5) == pytest.approx(0.5, abs=0.03)
    with pytest.raises(ValueError, match=r"gives rewards in \[-35, 5\]"):
        jb.simulate(policies.DAFA(oracles.Ridge()), env, delays.Constant(0), horizon=5, seeds=1)


def test_payoffs_by_class_for_more_arms_than_classes():
    payoffs = {"p": [[0, 1, 5], [2, 4], 7], "e": [1, 2, 3]}
    _, context, means, _ = draw(envs.Classification(ROWS, LABELS, payoffs=payoffs), 50)
    assert context.arms == 3
    expected = np.array([[2, 3, 7], [1, 2, 3], [1, 2, 3], [2, 3, 7]])[context.index]
    np.testing.assert_allclose(means, expected, 1e-6)


@pytest.mark.parametrize(
    ("payoffs", "message"),
    [
        ([[1, 0]], r"a row for each of the classes \['e', 'p'\]"),
        ([[1, 0], [1]], r"rows have \[2, 1\] entries"),
        ([1, 0], r"must be \[classes, arms\]"),
        ([[1, 0], [np.nan, 0]], "arm 0 on class 'p'"),
        ([[1, []], [1, 0]], "arm 1 on class 'e'"),
        ({"edible": [1], "p": [0]}, "names the classes"),
    ],
)
def test_bad_payoffs_are_named(payoffs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        envs.Classification(ROWS, LABELS, payoffs=payoffs)


def test_a_study_file_names_them_all(tmp_path):
    (tmp_path / "caps.csv").write_text("class,cap\ne,flat\np,bell\n")
    (tmp_path / "study.toml").write_text("""
        horizon = 5
        seeds = 2
        policy = [
            { kind = "NeuralLinear", hidden = [8, 4] },
            { kind = "DAFA", gamma = 30, oracle = { kind = "Neural", hidden = 8 } },
        ]
        env = [
            { kind = "Wheel", delta = 0.5 },
            { kind = "Nonlinear", shape = "cosine" },
            { kind = "Classification", path = "caps.csv", label = "class", payoffs = [[5, 0], [[5, -35], 0]] },
        ]
        delay = { kind = "Constant", rounds = 1 }
    """)  # noqa: E501
    arguments = StudyFile(tmp_path / "study.toml").arguments()
    linear, dafa, wheel, even, table = (one[1] for one in arguments["policy"] + arguments["env"])
    assert (linear.hidden, dafa.oracle.hidden, wheel.delta, even.shape) == (
        (8, 4),
        8,
        0.5,
        "cosine",
    )
    assert table.payoffs.mean(axis=2).tolist() == [[5, 0], [-15, 0]]
