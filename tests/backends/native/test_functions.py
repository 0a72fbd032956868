"""Each rewritten function's error in units of the last place, over its whole range."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special

from jaxbandit._compiler.rewrites import REWRITES

from ...small import PRECISIONS
from .harness import by_jax, natively, traced


def half_turns(function):
    return lambda x: function(
        np.fmod(x, 2) * np.longdouble(np.pi) + np.fmod(x, 2) * 1.2246467991473532e-16
    )


def in_double(function):
    return lambda x: function(x.astype(float))


def digamma(x):
    """SciPy's own reflection loses its digits next to a pole."""
    reflected = special.digamma((1 - x).astype(float)) - np.pi / np.tan(np.pi * (x - np.round(x)))
    return np.where((x < 0) & (x != np.round(x)), reflected, special.digamma(x.astype(float)))


# The reference, and the most ulps allowed in float32 and in float64. NumPy's references work in
# long doubles. SciPy's are in float64, so their own error counts too.
FUNCTIONS = {
    "exp": (np.exp, 2, 2),
    "exp2": (np.exp2, 2, 2),
    "expm1": (np.expm1, 3, 3),
    "log": (np.log, 2, 2),
    "log2": (np.log2, 2, 2),
    "log1p": (np.log1p, 2, 2),
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), 3, 3),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2, 2),
    "cbrt": (np.cbrt, 1, 2),
    "pow": (np.power, 1, 32),
    "sinh": (np.sinh, 1, 3),
    "cosh": (np.cosh, 1, 3),
    "tanh": (np.tanh, 3, 3),
    "asinh": (np.arcsinh, 1, 3),
    "acosh": (np.arccosh, 1, 3),
    "atanh": (np.arctanh, 1, 3),
    "sin": (np.sin, 1, 3),
    "cos": (np.cos, 1, 3),
    "tan": (np.tan, 1, 5),
    "sinpi": (half_turns(np.sin), 1, 2),
    "cospi": (half_turns(np.cos), 1, 2),
    "asin": (np.arcsin, 1, 4),
    "acos": (np.arccos, 1, 4),
    "atan": (np.arctan, 1, 3),
    "atan2": (np.arctan2, 1, 3),
    "erf": (in_double(special.erf), 1, 5),
    "erfc": (
        in_double(
            lambda x: np.where(
                x > 1, special.erfcx(x) * np.exp(-(np.longdouble(x) ** 2)), special.erfc(x)
            )
        ),
        1,
        16,
    ),
    "erf_inv": (in_double(special.erfinv), 8, 16),
    "lgamma": (in_double(special.gammaln), 1, 64),
    "digamma": (digamma, 1, 64),
}
BINARY = ("pow", "atan2")
ROOTS_AWAY_FROM_ZERO = ("lgamma", "digamma", "sinpi", "cospi")  # near those, the ulp is that of 1
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3]


def whole_range(dtype, rng, count=20_000):
    """Every exponent equally often, then the sizes in common use, and the neighbours of ±1."""
    info = np.finfo(dtype)
    sizes = np.concatenate(
        [
            rng.uniform(1, 2, count) * 2.0 ** rng.integers(info.minexp + 1, info.maxexp - 1, count),
            *(rng.uniform(0, most, count) for most in (1, 8, 30, 0.71 * info.maxexp, info.maxexp)),
            1 + rng.choice([-1, 1], count) * 2.0 ** rng.uniform(-info.nmant, 0, count),
            np.arange(1, 97) * np.pi / 2,
            [info.max, info.tiny * 4] * 4,
        ]
    )
    return rng.permutation((sizes * rng.choice([-1, 1], len(sizes))).astype(dtype))


def ulps(name, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    operands = [whole_range(dtype, rng).reshape(8, -1) for _ in range(1 + (name in BINARY))]
    with np.errstate(all="ignore"), jax.enable_x64(True):
        if name == "pow":  # half of them so that the result, too, covers the whole range
            exponents = (
                rng.uniform(-0.7, 0.7, operands[0].shape) * info.maxexp / np.log(abs(operands[0]))
            )
            operands[1][:4] = np.where(operands[0] < 0, np.round(exponents), exponents)[:4]
        (found,) = natively(traced(REWRITES[name], operands), operands, hot=False)
        exact = FUNCTIONS[name][0](*(x.astype(np.longdouble) for x in operands))
        rounded = exact.astype(dtype)
        np.testing.assert_array_equal(np.isnan(found), np.isnan(rounded))
        size = np.maximum(abs(rounded), name in ROOTS_AWAY_FROM_ZERO).clip(max=info.max / 2)
        errors = abs(found - exact) / np.spacing(size)
        flushed = (abs(rounded) < 2 * info.tiny) & (abs(found) < 2 * info.tiny)
    return np.where((found == rounded) | np.isnan(rounded) | flushed, 0, errors), operands


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_ulps(name, dtype):
    if dtype == np.float64 and np.finfo(np.longdouble).nmant == 52:
        pytest.skip("this platform has no reference that is more precise")
    errors, operands = ulps(name, dtype)
    worst = [x.ravel()[errors.argmax()] for x in operands]
    assert errors.max() <= FUNCTIONS[name][1 if dtype == np.float32 else 2], worst


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_edges_are_those_of_jax(dtype):
    names = [name for name in FUNCTIONS if hasattr(lax, name)]

    def each(a, b):
        return [getattr(lax, name)(*(a, b)[: 1 + (name in BINARY)]) for name in names]

    with jax.enable_x64(True):
        operands = [x.ravel() for x in np.meshgrid(*[np.array(EDGES, dtype)] * 2)]
        program = traced(each, operands)
        expected = by_jax(program, operands)
        for width in ("1", "8"):
            for name, ours, theirs in zip(
                names, natively(program, operands, (), width, False), expected, strict=True
            ):
                if name == "digamma":  # JAX's versions differ at zero
                    theirs = np.where(operands[0] == 0, special.digamma(operands[0]), theirs)
                np.testing.assert_allclose(ours, theirs, 2e-6, 1e-6, err_msg=name)


@pytest.mark.parametrize(("width", "expected"), [("8", 0), ("thread", -90 * np.exp(-90))])
def test_the_entropy_of_a_subnormal_probability_is_finite(width, expected):
    def term(x):
        return jnp.where(jnp.exp(x) > 0, jnp.exp(x) * jnp.log(jnp.exp(x)), 0)

    x = np.float32([-90])
    np.testing.assert_allclose(natively(traced(term, [x]), [x], (), width)[0], expected, 1e-5)


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_a_gpu_computes_with_subnormal_numbers(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    tiny = (info.tiny * 2 ** rng.uniform(-info.nmant, 0, 256)).astype(dtype)
    tiny[0] = info.smallest_subnormal
    tiny *= rng.choice([-1, 1], 256).astype(dtype)
    other = (2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 256)).astype(dtype)
    fraction = np.round(rng.uniform(-0.8, 1.4, 256), 1).astype(dtype)
    references = {name: row[0] for name, row in FUNCTIONS.items()} | {"rem": np.fmod}
    references |= {"lgamma": lambda x: -np.log(abs(x)), "digamma": lambda x: -1 / x}
    references |= {"sinpi": lambda x: np.pi * x, "erf": lambda x: x * 2 / np.sqrt(np.pi)}

    def each(functions, tiny, other, fraction):
        operands = {"pow": (tiny, fraction), "atan2": (tiny, other), "rem": (other, tiny)}
        return [functions[name](*operands.get(name, [tiny])) for name in references]

    with np.errstate(all="ignore"), jax.enable_x64(True):
        operands = [tiny, other, fraction]
        program = traced(lambda *operands: each(REWRITES, *operands), operands)
        found = natively(program, operands, (), "thread", hot=False)
        expected = each(references, *(x.astype(float) for x in operands))
        for name, ours, exact in zip(references, found, expected, strict=True):
            room = (0, 0) if name == "rem" else (64 * info.eps, 2 * info.smallest_subnormal)
            np.testing.assert_allclose(ours, exact.astype(dtype), *room, err_msg=name)
