"""Identities that hold exactly however a program is fused, and sums that do not drift."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxbandit as jb
from jaxbandit._compiler import fuse

from ...small import PRECISIONS
from .harness import natively, traced

VALUES = {
    "product": lambda a, b: a * b,
    "product and sum": lambda a, b: a * b + a,
    "difference of products": lambda a, b: a * a - b * b,
    "function": lambda a, b: jnp.exp(a) * jnp.sqrt(abs(b)),
    "matrix product": lambda a, b: jnp.outer(a, b) @ b,
}


def in_a_loop(function, trips):
    return lax.while_loop(lambda c: c[0] < trips, lambda c: (c[0] + 1, function()), (0, False))[1]


def identities(value, a, b):
    x, trips = value(a, b), 1 + (a[0] > 0)
    top, symmetric = x.max(), jnp.outer(x, b) + jnp.outer(b, x)
    equal_rows = jnp.tile(x, (7, 1)) @ b
    return {
        "the maximum is an entry": (top - x == 0).any(),
        "no entry is above it": (top - x >= 0).all(),
        "a negated entry cancels it": (-x + top == 0).any(),
        "argmax finds it": x[x.argmax()] == top,
        "sorting finds it": jnp.sort(x)[-1] - top == 0,
        "x - x is zero": (x - x == 0).all(),
        "so it is when read backwards": (x[::-1] - value(a, b)[::-1] == 0).all(),
        "a loop computes the same": in_a_loop(lambda: (value(a, b) - x == 0).all(), trips),
        "a branch finds the maximum": lax.cond(
            a[1] > 0, lambda: (top - value(a, b) == 0).any(), lambda: True
        ),
        "a symmetric sum is symmetric": (symmetric == symmetric.T).all(),
        "equal rows have equal sums": (equal_rows == equal_rows[0]).all(),
    }


FUSING = {
    "as usual": {},
    "as for large arrays": {"_LARGE": 0},
    "storing everything": {"_Fusion._can_inline": lambda self, op: False},
    "computing everything again": {"_Fusion._is_free": lambda self, op: True},
}


@pytest.mark.parametrize("way", FUSING)
@pytest.mark.parametrize(
    ("width", "length", "float64"),
    [
        ("8", 4, False),
        *(
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in (("1", 21, False), ("1", 4, True), ("16", 21, True), ("thread", 21, False))
        ),
    ],
)
def test_every_use_of_a_value_sees_the_same_bits(way, width, length, float64, monkeypatch):
    def every_identity(a, b):
        return {name: identities(value, a, b) for name, value in VALUES.items()}

    for name, change in FUSING[way].items():
        monkeypatch.setattr(f"{fuse.__name__}.{name}", change)
    with jax.enable_x64(float64):
        pair = list(np.random.default_rng(0).normal(size=(2, 19, length)).astype("fd"[float64]))
        held = natively(traced(every_identity, pair), pair, width=width)
        names = jax.tree.leaves_with_path(jax.eval_shape(every_identity, pair[0][0], pair[1][0]))
    assert [path for (path, _), seeds in zip(names, held, strict=True) if not seeds.all()] == []


class Seller(jb.Policy):
    """ε-greedy on revenue, which finds the best arms by their gaps."""

    def init(self, key, spec):
        return jnp.full(4, 1.1), jnp.full(4, 0.5), jnp.ones(4)

    def select(self, state, key, context, clock):
        price, mean, _ = state
        value = price * mean
        best = value.max() - value == 0
        return state, jb.choose_random(
            key, 0.0125 + 0.95 * best / jnp.maximum(best.sum(), 1), context
        )

    def observe(self, state, decision, reward, clock):
        (price, mean, count), arm = state, decision.action
        count = count.at[arm].add(1)
        return price, mean.at[arm].add((reward - mean[arm]) / count[arm]), count


@pytest.mark.optimised
@pytest.mark.parametrize("backend", ["native", "jax"])
@pytest.mark.thorough
def test_a_policy_that_plays_where_the_gap_is_zero(backend):
    cell = Seller(), jb.envs.Bernoulli(np.linspace(0.1, 0.9, 4)), jb.delays.Geometric(10)
    result = jb.simulate(*cell, horizon=3000, seeds=16, backend=backend, progress=False)
    assert 60 < result.summary()["mean"].item() < 120  # exploring costs 60, and uniform play 1,200


LONG = {
    "sum": lambda x: x.sum(),
    "sum of rows": lambda x: x.reshape(-1, 10).sum(0),
    "sum of a matrix": lambda x: x.reshape(1000, -1)[:, 1:].sum(),
    "dot": lambda x: x @ (x + 1),
    "product of matrices": lambda x: x.reshape(4, -1) @ (x.reshape(-1, 4) + 1),
    "cumsum": lambda x: x.cumsum()[999::1000],
    "cumsum down columns": lambda x: x.reshape(-1, 2).cumsum(0)[-1],
}


def long_sums(x):
    return [function(x) for function in LONG.values()]


@pytest.mark.parametrize("width", ["1", "8"])
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_long_sums_do_not_drift(width, dtype):
    x = np.full((1, 10**6), 1e-6, dtype)
    with jax.enable_x64(dtype == np.float64):
        found = natively(traced(long_sums, [x]), [x], width=width)
    for name, ours, exact in zip(LONG, found, long_sums(x[0].astype(np.longdouble)), strict=True):
        np.testing.assert_allclose(
            ours[0], exact, 2e-6 if dtype == np.float32 else 1e-12, err_msg=name
        )


def test_running_totals_keep_their_digits_and_their_infinities():
    def totals(x):
        return lax.cumlogsumexp(x), jnp.cumprod(1 + x), x.at[50].set(jnp.inf).cumsum()

    x = np.full((1, 10**5), 2.0**-20, np.float32)
    logs, products, sums = (one[0] for one in natively(traced(totals, [x]), [x]))
    assert logs[-1] == pytest.approx(np.log(10**5) + 2.0**-20, rel=1e-6)
    assert products[-1] == pytest.approx((1 + 2.0**-20) ** 10**5, rel=1e-6)
    assert (sums[49], sums[50], sums[-1]) == (50 * 2.0**-20, np.inf, np.inf)


class Summing(jb.policies.Uniform):
    def init(self, key, spec):
        return jnp.full(10**6, 1e-6)


@pytest.mark.optimised
@pytest.mark.parametrize("serial", [True, False])
@pytest.mark.thorough
def test_long_sums_do_not_drift_on_the_jax_back_end(serial, monkeypatch):
    monkeypatch.setattr("jaxbandit._study.placement._LARGE_ARRAY", 0 if serial else 2**40)
    record = {"sum": lambda s: s.policy_state.sum(), "last": lambda s: s.policy_state.cumsum()[-1]}
    cell = Summing(), jb.envs.Bernoulli([0.5, 0.5]), jb.delays.Constant(0)
    options = {"horizon": 1, "seeds": 2, "block_size": 2, "backend": "jax", "progress": False}
    data = jb.simulate(*cell, record=record, **options).data
    np.testing.assert_allclose([data["sum"], data["last"]], 1, 2e-6)
