"""Probabilities that compare independent posteriors, by quadrature in one dimension.

Every posterior lays panels around its own mean, so a narrow one is resolved beside a wide one.
Gauss-Legendre nodes on those panels give each one's mass, and its distribution function too.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from numpy.polynomial import legendre

from .._jaxtools import series

_EDGES = np.array([-12, -4.5, -2, 0, 2, 4.5, 12])  # of the panels, in standard deviations
_FEW_ARMS = 8
_NODES, _WEIGHTS = legendre.leggauss(4)
# Row j takes a density at node j to the integral up to each node, of the polynomial through all.
_UP_TO = legendre.legval(
    _NODES, legendre.legint(np.linalg.inv(legendre.legvander(_NODES, len(_NODES) - 1)), lbnd=-1)
)


class Posteriors(NamedTuple):
    """Each arm's posterior, up to a shared shift: Beta with `counts`, and else normal."""

    mean: Array
    sd: Array
    counts: tuple[Array, Array] | None = None  # a and b of Beta(a, b)

    @classmethod
    def beta(cls, a: Array, b: Array) -> "Posteriors":
        total = a + b
        # Means near 1 are counted down from it, where floats are finer.
        mean = jnp.where(jnp.sum(a) > jnp.sum(b), -b, a) / total
        return cls(mean, jnp.sqrt(a / total * b / total / (total + 1)), (a, b))

    @classmethod
    def normal(cls, mean: Array, sd: Array) -> "Posteriors":
        return cls(mean - mean[jnp.argmin(sd)], sd)

    def of(self, arms: Array) -> "Posteriors":
        return jax.tree.map(lambda each: each[arms], self)

    def shifted(self, by: Array | float) -> "Posteriors":
        return self._replace(mean=self.mean + by)


def best(arms: Posteriors) -> Callable[[Array], Array]:
    """Make a function from a mask of live arms to each one's probability of being highest."""
    return functools.partial(highest, *_tabulate(arms))


def highest(mass: Array, below: Array, live: Array) -> Array:
    """Return each live arm's probability of being the highest, from what `tabulate` gave."""
    chances = _sum_over_lead(mass, below, live)
    return chances / jnp.sum(chances)


def within(arms: Posteriors, live: Array, margin: Array) -> Array:
    """The probability that the highest and the lowest live arm differ by less than `margin`."""
    both = jax.tree.map(lambda *pair: jnp.concatenate(pair), arms, arms.shifted(-margin))
    count, (mass, below) = len(live), _tabulate(both)
    return _probability(_sum_over_lead(mass[:count], below[count:] - below[:count], live))


def at_most_within(arms: Posteriors, live: Array, margin: Array) -> Array:
    """Cheaply, a number that `within` does not exceed: that of the two extreme arms alone.

    They are taken to be normal, and an allowance for their skew is added.
    """
    ends = jnp.stack([jnp.where(live, sign * arms.mean, -jnp.inf).argmax() for sign in (1, -1)])
    mean, sd, counts = arms.of(ends)
    gap, spread = mean[0] - mean[1], jnp.sqrt(sd @ sd)
    normal = ndtr((margin - gap) / spread) - ndtr((-margin - gap) / spread)
    allowance = 1e-3 if counts is None else 0.3 / jnp.sqrt(jnp.min(jnp.stack(counts)))
    return jnp.where(ends[0] == ends[1], 1, normal + allowance)


def exceeds(arms: Posteriors, control: Array, margin: Array | float) -> Array:
    """`[arms]`: the probability of lying more than `margin` above the control."""

    def chance(arm: Array) -> Array:
        mass, below = _tabulate(arms.of(jnp.stack([arm, control])).shifted(jnp.array([0, margin])))
        return _probability(mass[0] * below[1])

    return jax.lax.map(chance, jnp.arange(len(arms.mean), dtype=control.dtype))


def _probability(terms: Array) -> Array:
    """Add up a probability's terms, so that rounding cannot carry it past 0 or 1."""
    return jnp.clip(jnp.sum(terms), 0, 1)


def _sum_over_lead(mass: Array, factors: Array, live: Array) -> Array:
    """Integrate each live arm's density times the other live arms' factors."""
    if len(live) <= _FEW_ARMS:
        others = live & ~jnp.eye(len(live), dtype=bool)
        products = jnp.prod(jnp.where(others[:, :, None, None], factors, 1), axis=1)
    else:  # dividing is slower for each node, but takes time linear in the arms
        factors = jnp.where(live[:, None, None], jnp.maximum(factors, 1e-20), 1)
        products = jnp.prod(factors, axis=0) / factors
    return jnp.where(live, jnp.maximum(jnp.sum(mass * products, axis=(1, 2)), 0), 0)


def _log1p(x: Array) -> Array:
    """Compute ln(1 + x) with one division, since most of a trial's time goes here."""
    rounded = jnp.maximum(1 + x, 1e-30)
    return series.log(rounded) + (x - (rounded - 1))


def _tabulate(arms: Posteriors) -> tuple[Array, Array]:
    mean, sd, counts = jax.tree.map(lambda each: each[:, None], arms)
    sd = jnp.maximum(sd, 100 * jnp.finfo(sd.dtype).eps * abs(mean))  # or its panels would vanish
    reach = sd * _EDGES.astype(sd.dtype)
    if counts is not None:
        to_zero, to_one = (count / sum(counts) for count in counts)
        reach = jnp.clip(reach, -to_zero, to_one)

    def log_density(offsets: Array) -> Array:
        if counts is None:
            return -((offsets / sd[..., None]) ** 2) / 2
        # Relative to the density at the mean, so that large counts do not cancel.
        a, b, down, up = (x[..., None] for x in (*counts, to_zero, to_one))
        return (a - 1) * _log1p(offsets * (1 / down)) + (b - 1) * _log1p(offsets * (-1 / up))

    return tabulate(arms.mean, reach, log_density)


def tabulate(
    centres: Array, reach: Array, log_density: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Return `[arms, panels, nodes]`: each law's mass at the nodes, and its share below them.

    `reach` is `[arms, edges]`. It and `log_density` measure from each law's own centre.
    """
    dtype, centres = reach.dtype, centres[:, None]
    edges = jnp.sort(jnp.ravel(centres + reach))
    half = jnp.diff(edges)[:, None] / 2
    offsets = edges[:-1, None] - centres[..., None] + half * (1 + _NODES).astype(dtype)
    inside = (offsets > reach[:, :1, None]) & (offsets < reach[:, -1:, None])
    heights = jnp.where(inside, jnp.exp(log_density(offsets)), 0) * half
    weights, up_to = (x.astype(dtype) for x in (_WEIGHTS, _UP_TO))
    panels = heights @ weights
    before = jnp.cumsum(panels, axis=1) - panels
    scale = 1 / jnp.sum(panels, axis=1)[:, None, None]
    return heights * weights * scale, (before[..., None] + heights @ up_to) * scale
