"""The probability with which a random policy plays each arm, and a floor under it."""

import copy
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.context import Context
from .._core.protocols import Policy
from .._core.values import Choice, Clock, State
from .._numerics import draws, posteriors
from .._numerics.choices import evenly, tied_for_best

# Of each arm's panels, in standard deviations. A Beta law's logit has long tails.
_EDGES = 1.5 * np.sinh(np.linspace(-3, 3, 15))
_BATCHES, _BATCH = 32, 32
_FLOOR_STREAM, _SAMPLE_STREAM = 7, 2**30  # clear of the policy's own draws


def drawn_from(policy: Policy, state: State, key: Array, context: Context, clock: Clock) -> Array:
    """Serve as `probabilities`, for a policy whose `select` ends in `choose_random`."""
    return jnp.asarray(policy.select(state, key, context, clock)[1].scores)


def matched(policy: Policy, state: State, key: Array, context: Context, clock: Clock) -> Array:
    """Serve as `probabilities`, for Thompson sampling. Asking for them changes no choice."""
    asked = copy.copy(policy)
    asked._set("propensities", True)
    return drawn_from(asked, state, key, context, clock)


def with_propensity(
    choice: Choice, key: Array, probabilities: Array, floor: float | None, context: Context
) -> Choice:
    """Give a choice its probabilities, after mixing in enough uniform play to reach the floor."""
    action = choice.action
    if floor is not None:
        even, share = evenly(context.mask), jnp.minimum(floor * jnp.sum(context.mask), 1.0)
        explores = draws.uniform(key, stream=_FLOOR_STREAM) < share
        action = jnp.where(explores, draws.categorical(key, even, stream=_FLOOR_STREAM + 1), action)
        probabilities = share * even + (1 - share) * probabilities
    return Choice(action, probabilities[action], scores=probabilities)


def beta_probabilities(a: Array, b: Array, context: Context) -> Array:
    """`[arms]`: the chance that each of independent Beta(a, b) draws is the largest."""
    mode, mean = jnp.log(a / b), a / (a + b)  # of the logit, and of the draw
    spread = jnp.sqrt(1 / a + 1 / b + 0.5 / a**2 + 0.5 / b**2)
    # The density is written from its mode and its smaller count, so that nothing large cancels.
    side, least, share = jnp.where(a < b, 1, -1), jnp.minimum(a, b), jnp.minimum(mean, b / (a + b))

    def log_density(offset: Array) -> Array:
        x = side * offset
        rise = jnp.log1p(share * jnp.expm1(jnp.minimum(x, 40))) + jnp.maximum(x - 40, 0)
        return least * x - (a + b) * rise

    return _largest(mode, spread, log_density, context)


def normal_probabilities(
    means: Array,
    spreads: Array,
    sample: Callable[[Array], Array],
    choice: Choice,
    key: Array,
    context: Context,
) -> Array:
    """`[arms]`: the chance that each entry of the normal vector `sample(key)` is the largest."""
    if context.features is None:  # each arm has its own model, so they are independent
        spreads = jnp.maximum(spreads, 1e-6 * jnp.max(jnp.abs(means)) + 1e-18)
        return _largest(means, spreads, lambda offset: -0.5 * (offset / spreads) ** 2, context)

    # The action played is one of the draws counted. Given all of them it is equally likely to be
    # any, so its share of them is exactly its probability, and is never 0.
    def winner(number: Array) -> Array:
        best = tied_for_best(sample(draws.fork(key, _SAMPLE_STREAM + number)), context)
        return jnp.where(number == 0, jnp.arange(context.arms) == choice.action, evenly(best))

    def add_batch(batch: Array, wins: Array) -> Array:
        return wins + jax.vmap(winner)(batch * _BATCH + jnp.arange(_BATCH)).sum(axis=0)

    return lax.fori_loop(0, _BATCHES, add_batch, jnp.zeros(context.arms)) / (_BATCHES * _BATCH)


def _largest(
    centres: Array, spreads: Array, log_density: Callable[[Array], Array], context: Context
) -> Array:
    """Return each available arm's chance of being largest. Densities are of x - centre."""
    centres = centres - jnp.max(jnp.where(context.mask, centres, -jnp.inf))
    reach = spreads[:, None] * jnp.asarray(_EDGES, float)
    table = posteriors.tabulate(centres, reach, lambda offsets: log_density(offsets.T).T)
    wins = posteriors.highest(*table, context.mask)
    return jnp.where(context.mask, jnp.maximum(wins, 1e-30), 0.0)  # the arm played is never at 0
