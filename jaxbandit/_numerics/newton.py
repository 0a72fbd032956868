"""Maximum likelihood for generalised linear models: an online step, and a full refit."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.alarms import Alarm
from .._core.component import Tree
from .gram import Gram
from .links import LINKS, Link
from .models import Played
from .sums import Sum

MAX_NEWTON_STEPS = 20
_MAX_SCALAR_STEPS = 64
_ROWS_PER_PASS = 64
OVERFLOWED = "more rewards came than the horizon has room for, so refits stopped; raise the horizon"


class Fit(NamedTuple):
    theta: Sum  # [dim], or [arms, dim]
    hessian: Gram  # of the penalised negative log-likelihood

    @classmethod
    def start(cls, parameter_shape: tuple[int, ...], ridge: Array | float) -> "Fit":
        return cls(Sum.of(jnp.zeros(parameter_shape)), Gram.of_shape(parameter_shape, ridge))


def online_step(link: Link, fit: Fit, x: Array, reward: Array) -> Fit:
    """Take in one reward. For the linear link this is exact: recursive least squares."""
    seen = fit.hessian.project(x)
    before = x @ fit.theta.value
    if link is LINKS["linear"]:
        weight, surprise = jnp.ones(()), reward - before
    else:
        after = _predictor_after_step(link, before, seen.variance, reward)
        weight = link.slope(after)
        surprise = reward - link.mean(after) + weight * (after - before)
    # At the root this is reward - g(after), in a form that forgives an error in `after`.
    residual = surprise / (1 + weight * seen.variance)
    return Fit(fit.theta.add(seen.gain * residual), fit.hessian.absorb(seen, weight))


def _predictor_after_step(link: Link, before: Array, variance: Array, reward: Array) -> Array:
    """Solve v = before + variance·(reward - g(v)). The explicit step diverges for Poisson."""
    explicit = before + variance * (reward - link.mean(before))
    perfect = link.predictor(reward)
    rising = explicit > before
    # The root lies short of both the explicit step and a perfect fit to this reward.
    low = jnp.where(rising, before, jnp.minimum(before, jnp.maximum(explicit, perfect)))
    high = jnp.where(rising, jnp.maximum(before, jnp.minimum(explicit, perfect)), before)

    def unsettled(carry: tuple[Array, ...]) -> Array:
        *_, last_move, count = carry
        return (last_move > 1e-3) & (count < _MAX_SCALAR_STEPS)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        v, low, high, last_move, count = carry
        excess = v - before - variance * (reward - link.mean(v))
        low, high = jnp.where(excess < 0, v, low), jnp.where(excess > 0, v, high)
        newton = v - excess / (1 + variance * link.slope(v))
        # On a sigmoid Newton can bounce from end to end of the bracket.
        trusted = (newton >= low) & (newton <= high) & (jnp.abs(newton - v) <= 0.9 * last_move)
        new = jnp.where(trusted, newton, (low + high) / 2)
        return new, low, high, jnp.abs(new - v), count + 1

    unmoved, count = jnp.full_like(before, jnp.inf), jnp.zeros((), jnp.int32)
    start: tuple[Array, ...] = before, low, high, unmoved, count
    return lax.while_loop(unsettled, step, start)[0]


class History(NamedTuple):
    """Every reward received, with its regressor."""

    x: Array  # [rows, dim]
    model: Array | None  # [rows]
    reward: Array  # [rows]; negative in an empty row, which no link that refits allows
    filled: Array
    overflowed: Alarm

    @classmethod
    def start(cls, parameter_shape: tuple[int, ...], capacity: int) -> "History":
        rows = -(-capacity // _ROWS_PER_PASS) * _ROWS_PER_PASS
        return cls(
            x=jnp.zeros((rows, parameter_shape[-1])),
            model=jnp.zeros(rows, jnp.int32) if len(parameter_shape) == 2 else None,
            reward=jnp.full(rows, -1.0),
            filled=jnp.zeros((), jnp.int32),
            overflowed=Alarm(jnp.array(False), OVERFLOWED),
        )

    def add(self, played: Played, reward: Array) -> "History":
        x, model, rewards = jax.tree.map(
            lambda column, entry: column.at[self.filled].set(entry, mode="drop"),
            (self.x, self.model, self.reward),
            (*played, reward),
        )
        full = self.filled == len(x)
        return History(x, model, rewards, self.filled + ~full, self.overflowed.raise_if(full))

    def grown(self, capacity: int) -> "History":
        """Make room for at least so many rows. It may be a stack of histories."""
        axis = self.filled.ndim
        more = -(-max(capacity - self.capacity, 0) // _ROWS_PER_PASS) * _ROWS_PER_PASS

        def pad(column: Array, empty: int = 0) -> Array:
            sides = [(0, more * (one == axis)) for one in range(column.ndim)]
            return jnp.pad(column, sides, constant_values=empty) if more else column

        model = None if self.model is None else pad(self.model)
        return self._replace(x=pad(self.x), model=model, reward=pad(self.reward, -1))

    @property
    def capacity(self) -> int:
        return self.reward.shape[-1]

    def reduce(self, add: Callable[..., Tree], start: Tree, models: int) -> Tree:
        """Fold `add(total, x, reward, counts)` over the filled rows, a slice at a time.

        `counts[models, rows]` marks the received rewards of each model.
        """

        def add_slice(part: Array, total: Tree) -> Tree:
            x, model, reward = jax.tree.map(
                lambda rows: lax.dynamic_slice_in_dim(rows, part * _ROWS_PER_PASS, _ROWS_PER_PASS),
                (self.x, self.model, self.reward),
            )
            owns = True if model is None else model == jnp.arange(models, dtype=jnp.int32)[:, None]
            counts = jnp.broadcast_to(owns & (reward >= 0), (models, _ROWS_PER_PASS))
            return add(total, x, reward, counts)

        parts = -(-self.filled // _ROWS_PER_PASS)
        return lax.fori_loop(jnp.zeros_like(parts), parts, add_slice, start)


def refit(link: Link, fit: Fit, history: History, ridge: Array) -> tuple[Fit, Array]:
    """The exact MLE on a history, by damped Newton, and whether it converged."""
    shape = fit.theta.total.shape
    dim = shape[-1]
    theta = fit.theta.value.reshape(-1, dim)
    # The old root whitens the problem, so the Hessian stays well conditioned on raw features.
    basis = fit.hessian.root.reshape(-1, dim, dim)
    tolerance = 3e-4 if theta.dtype == jnp.float32 else 1e-8

    def newton_step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        theta, _, _, count = carry

        def add_derivatives(
            totals: tuple[Array, Array], x: Array, reward: Array, counts: Array
        ) -> tuple[Array, Array]:
            predictor = theta @ x.T
            whitened = jnp.einsum("ri,mij->mrj", x, basis)
            residual = jnp.where(counts, reward - link.mean(predictor), 0.0)
            weighted = jnp.where(counts, link.slope(predictor), 0.0)[..., None] * whitened
            return (
                totals[0] + jnp.einsum("mr,mrj->mj", residual, whitened),
                totals[1] + jnp.einsum("mri,mrj->mij", weighted, whitened),
            )

        penalty = (
            -ridge * jnp.einsum("mi,mij->mj", theta, basis),
            ridge * jnp.einsum("mki,mkj->mij", basis, basis),
        )
        gradient, hessian = history.reduce(add_derivatives, penalty, len(theta))
        lower = jnp.linalg.cholesky(hessian)
        inverse = lax.linalg.triangular_solve(
            lower, jnp.broadcast_to(jnp.eye(dim), lower.shape), left_side=True, lower=True
        )
        root = jnp.einsum("mik,mjk->mij", basis, inverse)
        direction = jnp.einsum("mij,mj->mi", root, jnp.einsum("mjk,mk->mj", inverse, gradient))

        def add_reach(most: Array, x: Array, reward: Array, counts: Array) -> Array:
            return jnp.maximum(most, jnp.where(counts, jnp.abs(direction @ x.T), 0.0).max(axis=1))

        # Damping by the largest change in any predictor never overshoots on these likelihoods.
        reach = history.reduce(add_reach, jnp.zeros(len(theta)), len(theta))
        length = jnp.where(reach > 1e-6, jnp.log1p(reach) / reach, 1.0)
        return theta + length[:, None] * direction, root, jnp.max(reach), count + 1

    def unsettled(carry: tuple[Array, ...]) -> Array:
        *_, reach, count = carry
        return (reach > tolerance) & (count < MAX_NEWTON_STEPS)

    unmoved, count = jnp.full((), jnp.inf, theta.dtype), jnp.zeros((), jnp.int32)
    start: tuple[Array, ...] = theta, basis, unmoved, count
    theta, root, reach, _ = lax.while_loop(unsettled, newton_step, start)
    hessian = fit.hessian.with_root(root.reshape(*shape, dim))
    return Fit(Sum.of(theta.reshape(shape)), hessian), reach <= tolerance
