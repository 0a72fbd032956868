"""Programs that one pass could get wrong, and the size of what the passes write."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.special import exp1, xlogy

import jaxbandit as jb
from jaxbandit._backends.interface import Stage
from jaxbandit._compiler import places

from ...small import slow
from .harness import WIDTHS, assert_agrees, traced

RNG = np.random.default_rng(0)


def kl_upper_bounds(x):
    def bisect(mean):
        def halve(bracket):
            low, high = bracket
            q = (low + high) / 2
            inside = xlogy(mean, mean / q) + xlogy(1 - mean, (1 - mean) / (1 - q)) < 0.1
            return jnp.where(inside, q, low), jnp.where(inside, high, q)

        return lax.while_loop(lambda b: b[1] - b[0] > 1e-3, halve, (mean, 1.0))[0]

    return jax.vmap(bisect)(x[0])


def doubled(x):
    """Each entry has its own number of trips, and carries a vector."""

    def grow(start):
        first = start, jnp.zeros(3)
        return lax.while_loop(lambda c: c[0] < 4, lambda c: (2 * c[0], c[1] + c[0]), first)

    return jax.vmap(jax.vmap(grow))(x), jax.vmap(grow)(x[0, :1]), jax.vmap(grow)(x[0, :0])


def betas(x):
    keys = jax.random.split(jax.random.key((100 * x[0, 0]).astype(int)), 4)
    return jax.vmap(jb.draws.beta)(keys, 5 * x[0], 5 * x[1])


@pytest.mark.parametrize(
    "function", [kl_upper_bounds, doubled, *slow(betas, lambda x: exp1(3 * x[0]))]
)
def test_a_while_loop_under_vmap(function):
    x = RNG.uniform(0.05, 0.9, (11, 2, 4)).astype(np.float32)
    assert_agrees(function, [x], tolerance=2e-5, hot=False)


def repeated(update):
    """As a loop's carry, which keeps one buffer throughout."""
    return lambda x, y, i: lax.fori_loop(0, 1 + i % 3, lambda _, c: update(*c, i), (x, y))


IN_PLACE = {
    "transposed": lambda x, y, i: (x.T + y, y),
    "reversed": lambda x, y, i: (x[::-1] * 3, y),
    "slid": lambda x, y, i: (x.at[1:].set(x[:-1] + 1), y),
    "swapped": lambda x, y, i: (y, x),
    "read after a write": lambda x, y, i: (x.at[i].add(1), y + x),
    "rows swapped": lambda x, y, i: (x.at[i].set(y[i]), y.at[i].set(x[i])),
    "rows crossed": lambda x, y, i: (x.at[i].set(y[i, ::-1]), y.at[i].set(x[i, ::-1])),
    "a written row read": lambda x, y, i: ((z := x.at[i].set(y[0])), y.at[i].set(z[i, ::-1])),
    "written twice": lambda x, y, i: (x.at[i].set(y[0]), x.at[i].set(y[1])),
    "centred": lambda x, y, i: (x - x.sum(0), y - y.max()),
    "changed by an inner loop": lambda x, y, i: (lax.fori_loop(0, i % 4, lambda _, z: z + 1, x), y),
    "read by an inner loop": lambda x, y, i: (lax.fori_loop(0, 2, lambda _, z: z + x.T, x), y),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_an_array_is_overwritten_only_when_nothing_needs_it(name):
    x, y = RNG.integers(-9, 9, (2, 11, 35, 35), np.int32)
    arguments = [x, y, np.arange(11, dtype=np.int32)]
    assert_agrees(repeated(IN_PLACE[name]), arguments, widths=["1", "8"], hot=False)


@pytest.mark.parametrize("shape", [(32, 7, 100), (3, 300, 7), (33, 5, 18), (2, 600, 1)], ids=str)
def test_matrix_products_in_every_layout(shape):
    def products(a, b, at, bt):
        stacked = jnp.einsum("nik,nkj->nij", jnp.stack([a, at.T]), jnp.stack([b, -b]))
        turned = (at.T @ bt.T).T, lax.dot_general(at, bt, (([0], [1]), ([], []))).T
        return a @ b, at.T @ b, a @ bt.T, turned, a[::-1] @ b[:, ::2], stacked

    rows, inner, columns = shape
    sizes = (rows, inner), (inner, columns), (inner, rows), (columns, inner)
    arguments = [RNG.integers(-9, 9, (2, *size)).astype(np.float32) for size in sizes]
    assert_agrees(products, arguments, widths=["1"])


def test_padded_rows_can_be_reshaped_gathered_and_overwritten():
    def uses(x):
        y, z, w = (jnp.cumsum(x, 0) * n for n in (1, 2, 3))
        spread = w - w.max(0)
        return y.reshape(70, 3).sum(1), z[x[0, :5] % 3].sum(0), spread @ spread.T + w[:, :3]

    assert_agrees(uses, [RNG.integers(1, 9, (2, 3, 70), np.int32)], widths=["1"])


def test_a_sum_counts_each_element_once_where_vectors_overlap():
    def sums(x):
        return [(x[:, :n].sum(1), x[0, :n] @ x[1, :n]) for n in (3, 7, 11, 23, 45)]

    assert_agrees(sums, [RNG.integers(1, 9, (2, 6, 45)).astype(np.float32)], widths=["1"])


@pytest.mark.parametrize("k", [0, 1, 5, 150])
def test_top_k_keeps_ties_in_order(k):
    limits = np.iinfo(np.int32)
    x = RNG.choice([limits.min, 0, 1, limits.max], (9, 2, 300), p=[0.98, 0.01, 0.005, 0.005])
    assert_agrees(lambda x: lax.top_k(x, k), [x.astype(np.int32)], hot=False)


ROWS, COLUMNS = RNG.integers(4, size=(2, 4, 4))
SWEEPS = {
    "gather": lambda v, r: r + 0.9 * v[ROWS, COLUMNS],
    "gather by value": lambda v, r: r + v[v.astype(int) % 4, COLUMNS],
    "gather twice": lambda v, r: jnp.maximum(v[ROWS, COLUMNS], v[COLUMNS, ROWS]) + r,
    "transpose": lambda v, r: v + v.T * r,
    "roll": lambda v, r: jnp.roll(v, 1, 0) + jnp.roll(v, 1, 1),
    "reshape": lambda v, r: v.T.reshape(2, 8).T.reshape(4, 4) + r,
    "permute": lambda v, r: v[ROWS[0]],
    "scatter": lambda v, r: v.at[ROWS[0], COLUMNS[0]].add(v[1]),
    "branch": lambda v, r: lax.cond(v[0, 0] > 0, lambda: v * r, lambda: v.T),
}


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.thorough
def test_compiling_grows_in_proportion_to_the_program(name, monkeypatch):
    """In the lines that it writes, and in the index formulas that it looks into."""
    looks, offsets_in = [], places.offsets_in
    monkeypatch.setattr(places, "offsets_in", lambda place: looks.append(1) or offsets_in(place))
    arguments = list(RNG.normal(size=(2, 3, 4, 4)).astype(np.float32))

    def sweeping(count):
        def sweeps(v, r):
            for _ in range(count):
                v = SWEEPS[name](v, r)
            return v

        return sweeps

    def effort(count):
        looks.clear()
        stage = Stage(traced(sweeping(count), arguments), [True, True], hot=True)
        return np.array([WIDTHS["8"].emit([stage])[0].body.count("\n"), len(looks)])

    assert (effort(14) < 3 * effort(7)).all()
    assert_agrees(sweeping(7), arguments, widths=["8"], tolerance=1e-5, hot=False)
