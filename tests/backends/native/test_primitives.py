"""Every primitive on the allow-list against JAX, at its edges."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax import random as jr
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import jaxprs_in_params

from jaxbandit._backends.interface import Stage
from jaxbandit._backends.native.backend import unsupported
from jaxbandit._compiler.control import CONTROL
from jaxbandit._compiler.flatten import RULES
from jaxbandit._compiler.rewrites import REWRITES
from jaxbandit._core.control_flow import repeat_while, when
from jaxbandit._jaxtools.jaxprs import CALLS

from ...small import slow
from .harness import assert_agrees, natively, traced
from .test_functions import FUNCTIONS

NAN, INF = np.nan, np.inf
FLOATS = [NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, -1.5, 2.5, 7, 255.5, -129, 2.0**31, -3e9, 1e20]
COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min]
TYPES = [np.dtype(code) for code in "?bhiqBHIQfd"]


def edges(dtype):
    if dtype.kind in "fb":
        return np.array(FLOATS if dtype.kind == "f" else [False, True], dtype)
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
    values = [0, 1, 2, 7, bits - 1, bits, bits + 1, high - 1, high, low, low + 1, -1, -3]
    return np.array([value for value in values if value >= low], dtype)


def elementwise(a, b):
    results = [f(a, b) for f in COMPARISONS] + [a.astype(to) for to in TYPES]
    results += [lax.select(a < b, a, b), lax.reduce_max(a, [0]), lax.reduce_min(a, [0])]
    if a.dtype.kind != "f":
        results += [a & b, a | b, a ^ b, ~a]
        results += [f(a[1:], [0]) for f in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)]
    if a.dtype.kind == "b":
        return results
    results += [f(a, b) for f in (lax.add, lax.sub, lax.mul, lax.div, lax.rem)]
    results += [lax.neg(a), lax.sign(a), lax.square(a), a**0, a**3, lax.clamp(a, b, a[::-1])]
    results += [lax.abs(a)] if a.dtype.kind != "u" else []
    results += [lax.bitcast_convert_type(a, f"u{a.dtype.itemsize}"), a.argmax(), a.argmin()]
    if a.dtype.kind == "f":
        totals = (lax.eq_to_p, lax.le_to_p, lax.lt_to_p)
        results += [
            f(a) for f in (lax.floor, lax.ceil, lax.sqrt, lax.round, jnp.round, lax.is_finite)
        ]
        return [*results, a**-2, lax.nextafter(a, b), *(p.bind(a, b) for p in totals)]
    shifts = (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
    return [*results, *(f(a, b) for f in shifts), lax.clz(a), lax.population_count(a)]


@pytest.mark.parametrize(
    "dtype", [*map(np.dtype, "?biIQf"), *slow(*map(np.dtype, "hqBHd"))], ids=str
)
def test_elementwise_on_every_pair_of_edges(dtype):
    with jax.enable_x64(True):
        assert_agrees(elementwise, np.meshgrid(edges(dtype), edges(dtype)), hot=False)


def test_zeros_keep_their_signs():
    def signs(a, b):
        exact = [lax.max(a, b), lax.min(a, b), -a, abs(a), a * b, a + b, a - b, lax.sign(a)]
        return [jnp.signbit(x) for x in (*exact, lax.ceil(a - 0.5), lax.sqrt(a), lax.round(a))]

    assert_agrees(signs, np.meshgrid(*[np.float32([0.0, -0.0])] * 2))


MODES = ("clip", "fill")


def gathers(x, i, w):
    rows = jnp.stack([i, 1 - i, i * 2])
    return [
        [table.at[at].get(mode=mode) for mode in MODES for table in (x, w)]
        for at in (
            i,
            (i, -i),
            (slice(None), i),
            rows,
            (rows, rows[::-1]),
            (slice(1, 3), rows[:, None]),
        )
    ] + [
        jnp.take_along_axis(x, jnp.tile(rows, (4, 1)), 1),
        jnp.take(x, rows.astype(jnp.uint8), 1, fill_value=7),
        jnp.take(jnp.arange(300), rows.astype(jnp.int8)),
        jnp.take(x[:1], rows, 0),
        x[rows[:0]],
        jax.vmap(lambda row, at: lax.dynamic_slice(row, [at], [2]))(x[:3], rows),
        lax.dynamic_slice(x, [i, -i], [2, 3], allow_negative_indices=False),
        lax.dynamic_slice(w, [i.astype(jnp.uint32)] * 2, [1, 5]),
        lax.dynamic_slice(x, [i, i], [0, 2]),
        (w * 2).T[rows],
    ]


def scatters(x, i, w):
    rows = jnp.stack([i, 1 - i, i * 2])
    windows = lax.ScatterDimensionNumbers((1, 2), (), (1, 0))
    return [
        [
            x.at[i].set(w[0], mode=mode),
            w.at[:, i].set(x[:, 0], mode=mode),
            x.at[i, -i].set(9, mode=mode),
            lax.scatter_add(
                x, jnp.stack([rows, rows], 1), w[:3, None, :2] * w[:2, :1], windows, mode=mode
            ),
        ]
        for mode in MODES
    ] + [
        x.at[rows].add(w[:3]),
        x.at[rows, 1].subtract(1),
        x.at[:, rows].multiply(2),
        x.at[rows].min(0),
        w.at[rows[:, None], rows].max(x[:3, :3]),
        x.at[rows[:0]].set(1),
        x[:1].at[i].set(1),
        x[:0].at[:, i].set(1),
        jnp.zeros(300).at[rows.astype(jnp.uint8)].add(1),
        jnp.zeros(3, bool).at[i].max(True),
        jax.vmap(lambda row, at: row.at[at].set(0))(x[:3], rows),
        lax.dynamic_update_slice(x, w[:2, :2], [i, -i], allow_negative_indices=False),
        lax.dynamic_update_slice(w, x[:0], [i, i]),
        lax.dynamic_update_slice(x, x[::-1, 1:], [i, i]),
    ]


def shapes(x, i, w):
    return (
        [
            x.T,
            x.T.reshape(2, 10),
            lax.reshape(x, (10, 2), (1, 0)),
            x.reshape(2, 2, 5).transpose(2, 0, 1),
        ],
        [
            x[None, ::-1, 1::2],
            x[3:1],
            x[2, 3],
            x[:, :1] * w[:1],
            x[:1, :1] + w,
            jnp.tile(x[:2], (2, 1)),
        ],
        [jnp.stack([x, w], 1), jnp.concatenate([w, x[:0], x[:1]]), *jnp.split(x, [0, 1, 4], 1)],
        [*x, *jnp.unstack(x, axis=1)],
        [lax.pad(x, w[0, 0], pads) for pads in ([(1, 2, 1), (0, 0, 0)], [(-1, 1, 0), (2, -3, 2)])],
        [
            jnp.pad(x[:0], 1),
            jnp.eye(3, 1, dtype=int) * i,
            jnp.full((2, 0), i),
            lax.empty((2,), np.float32) * 0 > 1,
        ],
        [jnp.array(x), lax.stop_gradient(x), lax.optimization_barrier((x, i)), jax.device_put(x)],
        [checkpoint_name(x, "x"), jnp.diagonal(x), lax.select_n(i % 3, x, w, -x)],
        [lax.platform_dependent(x, cuda=jnp.negative, default=jnp.abs), jnp.ldexp(w, i % 3)],
    )


def reductions(x, i, w):
    every = [(), (0,), (1,), (0, 1)]
    return (
        [f(x, axes) for axes in every for f in (jnp.sum, jnp.max, jnp.prod)],
        [
            x[:0].sum(0),
            x[:, :0].prod(1),
            lax.reduce_min(x[:0], [0]),
            (x[:0] > 0).all(0),
            x[:1].sum(0),
        ],
        [
            x.argmax(0),
            x.argmin(1),
            x[:1].argmax(0),
            x[:0].argmax(1),
            (x > 0).any(1),
            jnp.tile(w, (9, 7)).sum(1),
        ],
        [f(x, 1, reverse) for f in (lax.cumsum, lax.cummax) for reverse in (False, True)],
        [
            lax.cumprod(x, 0),
            lax.cummin(x, 0),
            lax.cumlogsumexp(w * i / 2.0**31, 1),
            x[:0].cumsum(0),
            x[:1].cumsum(0),
        ],
    )


def products(x, i, w):
    cube, whole = x[:3, None] * w[:2], (w * 3).astype(jnp.int8)
    return (
        [
            x @ w.T,
            x.T @ w,
            x[0] @ w.T,
            x @ w[0],
            x[0] @ x[1],
            jnp.outer(x[0], w[1]),
            x[:, :0] @ w[:0],
        ],
        [
            jnp.einsum("abc,adc->dba", cube, cube),
            jnp.einsum("abc,ba->ac", cube, x[:2, :3]),
            x[:, :1] @ w[:1],
        ],
        [
            lax.dot(whole, whole.T * i.astype(jnp.int8), preferred_element_type=jnp.int32),
            (x > 0) @ (w > 0).T,
        ],
    )


def sorts(x, i, w):
    ties, long = jnp.round(x), jnp.round(jnp.tile(x.ravel(), 2)[:37] * 2)
    return (
        [jnp.sort(x, 0), jnp.argsort(ties), jnp.argsort(long, descending=True), jnp.sort(x > 0)],
        [
            jnp.lexsort(ties[:3]),
            jnp.sort(x[:0], 0),
            jnp.sort(x[:1], 0),
            jnp.sort(x[:0]),
            jnp.median(x),
        ],
        [
            lax.top_k(x, 2),
            lax.top_k(abs(long), 9),
            lax.top_k(x, 0),
            lax.top_k(jnp.arange(4) * i, 4),
        ],
        [jnp.searchsorted(jnp.sort(w[0]), x[0]), jnp.unique(ties, size=4)],
    )


def control(x, i, w):
    trips = i % 5

    def rotate(carry):
        count, a, b = carry
        return count + 1, b + 1, a.at[count].set(b[0])

    @jax.custom_vjp
    def own(v):
        return 2 * v

    own.defvjp(lambda v: (2 * v, None), lambda _, g: (g,))
    return (
        [f(lambda c: c[0] < trips, rotate, (0, x, w)) for f in (lax.while_loop, repeat_while)],
        [
            lax.scan(lambda c, row: (c + row, (c, c[0])), w[0], x, reverse=flag)
            for flag in (False, True)
        ],
        [lax.scan(lambda c, row: (c + 1, row), i, x[:length]) for length in (0, 1)],
        lax.switch(i, [lambda v: (v, 1), lambda v: (v.at[i].set(0), 2), lambda v: (w, i)], x),
        [
            lax.cond(flag > 0, lambda a, b: (b, a), lambda a, b: (a, -a), x, w)
            for flag in (i, w[0, 0])
        ],
        [when(i == 2, jnp.negative, w), jax.checkpoint(jnp.abs)(x), own(x), jax.nn.relu(x)],
        # A loop that would never end, in a branch that such seeds do not take.
        lax.cond(
            i % 2 == 0, lambda: lax.while_loop(lambda n: n != 0, lambda n: n - 2, i % 8), lambda: i
        ),
    )


def algebra(x, i, w):
    a = jnp.nan_to_num(x[:, :4], posinf=0, neginf=0) + w[:, :4] / 4
    spd, dominant = a @ a.T + jnp.eye(4), a + 5 * jnp.eye(4)
    options = ("left_side", "lower", "transpose_a", "unit_diagonal")
    return (
        [
            jnp.linalg.cholesky(m)
            for m in (spd, spd - 2 * jnp.eye(4), spd[:1, :1], jnp.stack([spd, spd * 2]))
        ],
        [
            jnp.linalg.solve(spd[::-1], w[:, :2]),
            jnp.linalg.inv(spd),
            jnp.linalg.slogdet(dominant[::-1]),
        ],
        [lax.linalg.lu(m) for m in (a[:3], a[:, :3], a[:1, :1], a[:0, :0])],
        [
            jnp.linalg.slogdet(a.at[:, 1].set(0)),
            jnp.linalg.cholesky(spd[:0, :0]),
            jnp.isnan(jnp.linalg.cholesky(spd * x[0, 0]))[3, 3],
        ],
        [
            lax.linalg.triangular_solve(
                dominant, w[:, :4], **dict(zip(options, flags, strict=True))
            )
            for flags in itertools.product((False, True), repeat=4)
        ],
        jax.scipy.sparse.linalg.cg(spd, w[:, 0], maxiter=2)[0],
    )


def training(x, i, w):
    def loss(weights):
        hidden = jax.nn.gelu(jnp.nan_to_num(x, posinf=0, neginf=0) @ weights["in"])
        logits = jnp.tanh(hidden) @ weights["out"]
        return optax.softmax_cross_entropy_with_integer_labels(
            logits, jnp.arange(4) * (i % 2)
        ).mean()

    weights, optimizer = (
        {"in": w.T, "out": w},
        optax.chain(optax.clip_by_global_norm(1), optax.adamw(0.1)),
    )
    value, gradient = jax.value_and_grad(lambda v: loss(v) + (v["in"] ** 2).sum())(weights)
    return value, gradient, optimizer.update(gradient, optimizer.init(weights), weights)


def key_of(i):
    return jr.fold_in(jr.key(i), 3)


def keys(x, i, w):
    key = key_of(i)
    several = jr.split(jr.clone(key), (2, 2))
    return (
        [
            several,
            several[i % 2, ::-1],
            several.at[0, i].set(key),
            jr.key_data(several),
            several == key,
        ],
        [
            jr.PRNGKey(i),
            jr.split(key, 0),
            jr.wrap_key_data(jr.PRNGKey(i)),
            jr.fold_in(CONSTANT_KEY, i),
        ],
        [jr.bits(key, (3,), dtype) for dtype in (jnp.uint8, jnp.uint32)],
        [
            jr.uniform(key, (2, 1)),
            jr.normal(key, (9,)),
            jr.randint(key, (3,), -2, i),
            jr.bernoulli(key),
        ],
        [jr.categorical(key, w), jr.permutation(key, 7), jr.choice(key, 5, (2,), False, abs(w[0]))],
        [
            jr.multivariate_normal(key, w[:, 0], w @ w.T),
            jr.truncated_normal(key, 0.0, 1.0),
            jr.laplace(key),
        ],
    )


def samplers(x, i, w):
    key = key_of(i)
    return (
        jr.beta(key, abs(w[0, :2]), 3.0),
        jr.gamma(key, 0.5),
        [jr.poisson(key, jnp.array(means)) for means in ([0, 2.0], 40.0)],
    )


CONSTANT_KEY = jr.key(5)
EXACT = [gathers, shapes, sorts, control]
ROUNDED = [scatters, reductions, products, algebra, training, keys, samplers]


def arguments():
    """x and i differ between seeds, and w is shared. There are more seeds than one vector holds."""
    rng = np.random.default_rng(0)
    i = np.int32([0, 1, 2, 3, 4, 5, -1, -4, -5, -6, 2**31 - 1, -(2**31), 200])
    x = rng.normal(size=(len(i), 4, 5)).astype(np.float32)
    x[1, 0, 0], x[2, 1, 1:3], x[3, :, 2], x[4, 3], x[5, 0] = NAN, (INF, -INF), NAN, -INF, 1
    return (x, i), (rng.normal(size=(4, 5)).astype(np.float32),)


@pytest.mark.parametrize("function", [*EXACT, *ROUNDED[:-2], *slow(keys, samplers)])
def test_agrees_with_jax(function):
    tolerance = 0 if function in EXACT else 1e-4 if function is algebra else 1e-5
    assert_agrees(
        function, *arguments(), tolerance=tolerance, hot=function in (reductions, products)
    )


@pytest.mark.parametrize("function", [gathers, reductions, products, control])
def test_agrees_with_jax_at_sixteen_lanes(function):
    assert_agrees(function, *arguments(), widths=["16"], tolerance=1e-5, hot=False)


def test_the_older_random_bits_are_drawn_too():
    with jax.threefry_partitionable(False):
        assert_agrees(
            lambda x, i, w: jr.bits(jr.split(key_of(i))[1], (5,)), *arguments(), hot=False
        )


def test_a_broken_promise_stays_inside_its_array():
    def reckless(x, i, w):
        at, promise = (
            jnp.stack([i, i]),
            {"mode": "promise_in_bounds", "wrap_negative_indices": False},
        )
        return w.at[at].get(**promise), jnp.zeros(3).at[at].set(1, **promise)

    (x, i), (w,) = arguments()
    for width in ("1", "8"):
        read, written = natively(traced(reckless, (x, i), (w,)), (x, i), (w,), width)
        np.testing.assert_array_equal(read[:, 0], w[np.clip(i, 0, 3)])
        np.testing.assert_array_equal(written, np.eye(3)[np.clip(i, 0, 2)])


def primitives_in(jaxpr):
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jaxprs_in_params(equation.params):
            yield from primitives_in(inner)


def test_nothing_on_the_allow_list_goes_untested():
    programs = [traced(function, *arguments()) for function in EXACT + ROUNDED]
    with jax.enable_x64(True):
        programs += [jax.make_jaxpr(elementwise)(edges(x), edges(x)) for x in map(np.dtype, "if")]
    tested = {name for program in programs for name in primitives_in(program.jaxpr)} | {*FUNCTIONS}
    in_rewrites = {"threefry2x32", "iota_2x32_shape", "lapack_call"}
    in_some_versions = {"call_hi_primitive", "closed_call", "eval_jaxpr", "random_poisson", "name"}
    in_some_versions |= {
        "remat2",
        "custom_jvp_call",
        "custom_vjp_call",
        "fmuladd",
        "one_minus_square",
        "polynomial",
        "stack",
        "unstack",
    }
    assert {*RULES, *CONTROL, *CALLS, *REWRITES} - tested - in_rewrites - in_some_versions == set()


def refusal(function):
    """As on a GPU, which has no LAPACK."""
    program = jax.make_jaxpr(function)(np.eye(2, dtype=np.float32))
    return unsupported([Stage(program, [True])], lapack=False)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: jax.scipy.special.betainc(2.0, 3.0, x), "regularized_incomplete_beta"),
        (lambda x: abs(x * 1j), "abs with the dtype complex64"),
        (lambda x: (x.astype(jnp.bfloat16) * 2).astype(float), "bfloat16"),
        (lambda x: x.at[jnp.arange(1)].apply(jnp.sin), "scatter"),
        (
            lambda x: lax.bitcast_convert_type(x, jnp.uint8),
            "bitcast_convert_type with types of different",
        ),
        (lambda x: jr.normal(jr.key(0, impl="rbg")), "key<rbg>"),
        (lambda x: lax.cond(x[0, 0] > 0, lambda: jax.debug.print("hi"), lambda: None), "debug_"),
        (lambda x: jax.pure_callback(np.sin, x, x), "pure_callback"),
        (lambda x: lax.dot(x, x, precision=lax.DotAlgorithmPreset.BF16_BF16_F32), "precision="),
        (lambda x: lax.fori_loop(0, 3, lambda _, v: jnp.linalg.qr(v)[0], x), "qr"),
    ],
)
def test_anything_else_is_refused_by_name_and_line(function, named):
    reason = refusal(function)
    assert named in reason
    assert "test_primitives.py" in reason


def test_what_nothing_needs_is_not_refused():
    assert refusal(lambda x: [jnp.linalg.eigh(x), -x][1]) is None


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_large_array_that_is_read_twice_is_computed_where_it_is_read(axis):
    def mirrored(x):
        pair = jnp.expand_dims(jnp.array([1, -1]), [at for at in range(3) if at != axis])
        spread = jnp.expand_dims(x**3 + 1, axis) * pair
        return spread, spread.sum(axis - 1)

    assert_agrees(mirrored, [np.arange(9 * 700, dtype=np.int32).reshape(9, 100, 7)], widths=["8"])
