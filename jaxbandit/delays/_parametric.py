"""Independent delays from the usual families, each of which can be given by its mean.

A continuous draw is rounded up with probability equal to its fractional part, and otherwise down.
Unlike flooring, that leaves its mean exactly as it was.
"""

import math
from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from .._core import checks
from .._core.protocols import Delay
from .._core.values import Outcome, State
from .._numerics import draws


class Independent(Delay):
    """A law with no memory, which ignores the round and its outcome."""

    def sample(self, key: Array) -> Array:
        """One delay, drawn with `key`."""
        raise NotImplementedError

    def draw(self, state: State, key: Array, t: Array, outcome: Outcome) -> tuple[State, Array]:
        return state, self.sample(key)


def round_fairly(key: Array, value: Array) -> Array:
    whole = jnp.floor(value)
    return whole + (draws.uniform(key, stream=1) < value - whole)


class Geometric(Independent):
    """Failures before a first success: 0, 1, 2, ...

    Args:
        mean: the mean delay, in rounds.
    """

    mean: float

    def validate(self) -> None:
        checks.number(self, "mean", at_least=0)

    def sample(self, key: Array) -> Array:
        return jnp.floor(draws.exponential(key) / jnp.log1p(1 / jnp.asarray(self.mean)))


class Poisson(Independent):
    """Poisson delays, which stay close to their mean.

    Args:
        mean: the mean delay, in rounds.
    """

    mean: float

    def validate(self) -> None:
        checks.number(self, "mean", at_least=0, at_most=2**30)

    def sample(self, key: Array) -> Array:
        return draws.poisson(key, jnp.asarray(self.mean))


class Uniform(Independent):
    """Every whole number in a range equally often.

    Args:
        low, high: the shortest and the longest delay.
        mean: in place of `high`. Alone, a mean of m stands for 0 to 2m.
    """

    low: float = 0
    high: float | None = None
    _: KW_ONLY
    mean: float | None = None

    def validate(self) -> None:
        checks.number(self, "low", "high", at_least=0, at_most=2**30, whole=True, optional=True)
        checks.number(self, "mean", at_least=0, at_most=2**29, optional=True)
        if self.high is None and self.mean is None:
            raise checks.fail(self, "give low and high, or mean=")
        if self.high is None and self.mean is not None:
            self._set("high", 2 * self.mean - self.low)
        assert self.high is not None
        if checks.is_traced(self.low, self.high):
            checks.nan_unless(self, "high", (self.high >= self.low) & (self.high % 1 == 0))
            return
        middle = (self.low + self.high) / 2
        if self.high < self.low or self.high % 1 or self.mean not in (None, middle):
            raise checks.fail(
                self, "high must be a whole number at least low, and mean their midpoint; "
                f"got low={self.low:g}, high={self.high:g}"
            )  # fmt: skip
        self._set("mean", middle)

    @property
    def largest(self) -> float:
        return self.high or 0.0

    def sample(self, key: Array) -> Array:
        return self.low + draws.integer(key, jnp.asarray(self.high) - self.low + 1).astype(float)


class Weibull(Independent):
    """Weibull delays, rounded up or down at random so that the mean is kept.

    Args:
        mean: the mean delay, in rounds.
        shape: above 1, the tail is lighter than the geometric's.
    """

    mean: float
    _: KW_ONLY
    shape: float = 2.0

    def validate(self) -> None:
        checks.number(self, "mean", at_least=0)
        checks.number(self, "shape", at_least=0.1)

    def sample(self, key: Array) -> Array:
        unit = jnp.exp(jnp.log(draws.exponential(key)) / self.shape - gammaln(1 + 1 / self.shape))
        return round_fairly(key, self.mean * unit)


class LogNormal(Independent):
    """Log-normal delays, rounded up or down at random so that the mean is kept.

    Args:
        mean: the mean delay, in rounds.
        sigma: the standard deviation of the logarithm.
    """

    mean: float
    _: KW_ONLY
    sigma: float = 1.0
    _heavy_tailed = True

    def validate(self) -> None:
        checks.number(self, "mean", "sigma", at_least=0)

    def sample(self, key: Array) -> Array:
        unit = jnp.exp(self.sigma * draws.normal(key) - self.sigma**2 / 2)
        return round_fairly(key, self.mean * unit)


class Pareto(Independent):
    """A heavy tail from zero: P(X > x) = (1 + x/scale)^-shape.

    A draw is rounded up or down at random, so that the mean is kept.

    Args:
        mean: the mean delay, in rounds.
        shape: the tail's exponent. At 1 or less the mean is infinite, so give `scale`.
        scale: in place of `mean`.
    """

    mean: float | None = None
    _: KW_ONLY
    shape: float = 1.5
    scale: float | None = None
    _heavy_tailed = True

    def validate(self) -> None:
        checks.number(self, "shape", above=0)
        checks.number(self, "scale", at_least=0, optional=True)
        if self.scale is None:
            if self.mean is None:
                raise checks.fail(self, "give mean or scale=")
            checks.number(self, "mean", at_least=0)
            if not checks.is_traced(self.shape) and self.shape <= 1:
                raise checks.fail(self, "with shape at most 1 the mean is infinite; give scale=")
            self._set("scale", self.mean * (self.shape - 1))
            if checks.is_traced(self.shape):
                checks.nan_unless(self, "shape", self.shape > 1)
        elif not checks.is_traced(self.shape, self.scale):
            implied = self.scale / (self.shape - 1) if self.shape > 1 else math.inf
            if self.mean is not None and not math.isclose(self.mean, implied):
                raise checks.fail(self, "give mean or scale, not both")
            self._set("mean", implied)

    def sample(self, key: Array) -> Array:
        unit = jnp.minimum(jnp.expm1(draws.exponential(key) / self.shape), 1e30)
        return round_fairly(key, jnp.asarray(self.scale) * unit)
