"""From scores or probabilities to a choice, respecting the arms that are available."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.context import Context
from .._core.control_flow import never_eager
from .._core.values import Choice
from . import draws

# As a share of the best score, by the bytes of a float: about what rounding can build up to.
_TIE_TOLERANCE = {4: 1e-5, 8: 1e-11}


def masked_scores(scores: Array, context: Context) -> Array:
    scores = jnp.asarray(scores, float)
    if scores.shape != (context.arms,):
        raise ValueError(f"expected one score per arm, [{context.arms}], not {list(scores.shape)}")
    return scores if context.available is None else jnp.where(context.mask, scores, -jnp.inf)


def tied_for_best(scores: Array, context: Context) -> Array:
    """The available arms whose scores are within rounding of the best."""
    return context.mask & (scores >= _least_tied(masked_scores(scores, context)))


def _least_tied(scores: Array) -> Array:
    best = jnp.max(scores)
    tolerance = _TIE_TOLERANCE[best.dtype.itemsize]
    return best * jnp.where(best > 0, 1 - tolerance, 1 + tolerance)


def has_near_ties(means: Array, context: Context) -> Array:
    """Whether means are so far from zero that a real gap is within the tolerance for ties."""
    means = masked_scores(means, context)
    gaps, window = (
        jnp.max(means) - means,
        _TIE_TOLERANCE[means.dtype.itemsize] * abs(jnp.max(means)),
    )
    # Means that are equal count too, once rounding could have made them so.
    near = jnp.sum((gaps <= 20 * window) & ((gaps > 0) | (window >= 1)))
    return (window >= 1e-3) & (near > (window >= 1))


def evenly(arms: Array) -> Array:
    """The uniform distribution over a mask of arms."""
    weights = arms.astype(float)
    return weights / jnp.sum(weights)


def _one_of_best(scores: Array, context: Context, luck: Array) -> tuple[Array, Array]:
    """Pick one of the arms tied for best by a uniform `luck`, or `NO_INDEX`; and count them."""
    # Lifting -inf keeps available arms above the others, so that the mask is read only once.
    lowest, arms = jnp.finfo(scores.dtype).min, context.arms
    if context.available is not None:
        scores = jnp.where(context.mask, jnp.where(scores < lowest, lowest, scores), -jnp.inf)
        least = jnp.maximum(_least_tied(scores), lowest)
    else:
        least = _least_tied(scores)

    def tied_in(start: Array | int, length: int) -> Array:
        return (lax.dynamic_slice_in_dim(scores, start, length) >= least).astype(jnp.int32)

    def find(counts: Array, rank: Array) -> tuple[Array, Array]:
        running = jnp.cumsum(counts)
        before = running <= rank
        return jnp.sum(before, dtype=jnp.int32), rank - jnp.max(jnp.where(before, running, 0))

    # Among many arms, first a row of them and then one in it: a running total is slow.
    width = 1 if arms <= 32 else 1 << arms.bit_length() // 2
    if width == 1:
        counts = tied_in(0, arms)
    else:
        whole = jax.vmap(tied_in, (0, None))(width * jnp.arange(arms // width), width)
        rest = tied_in(arms - arms % width, arms % width)[None]
        counts = jnp.concatenate([jnp.sum(x, axis=1, dtype=jnp.int32) for x in (whole, rest)])
    count = jnp.sum(counts, dtype=jnp.int32)
    arm, rank = find(counts, jnp.minimum((luck * count.astype(float)).astype(jnp.int32), count - 1))
    if width > 1:
        start = jnp.minimum(arm * width, arms - width)  # the last row reaches back
        own = start + jnp.arange(width, dtype=jnp.int32) >= arm * width
        arm = start + find(own * tied_in(start, width), rank)[0]
    return jnp.where(count > 0, arm, draws.NO_INDEX), count.astype(float)


@never_eager
@jax.jit
def choose_best(key: Array, scores: Array, context: Context) -> Choice:
    """The available arm with the highest score, with ties broken uniformly at random.

    Args:
        key: the one that `Policy.select` was given.
        scores: `[arms]`. They may be infinite, but not NaN.
        context: says which arms are available.

    Returns:
        A `Choice` whose propensity is one over the number of arms tied. If the scores are
        themselves random, replace that: `choice._replace(propensity=jnp.nan)`.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> context = jb.Context(available=[True, True, False])
        >>> choice = jb.choose_best(jax.random.key(0), jax.numpy.array([1, 2, 3]), context)
        >>> print(choice.action, choice.propensity)
        1 1.0
    """
    scores = masked_scores(scores, context)
    arm, count = _one_of_best(scores, context, draws.uniform(key))
    return Choice(arm, 1 / count, scores=scores)


@never_eager
@jax.jit
def choose_random(key: Array, weights: Array, context: Context) -> Choice:
    """An available arm, drawn in proportion to its weight.

    Args:
        key: the one that `Policy.select` was given.
        weights: `[arms]`. They need not add up to 1. If an available arm's is negative, NaN or
            infinite, or all are zero, the action is -1, which is a fault in the run.
        context: says which arms are available.

    Returns:
        A `Choice` whose scores are the `[arms]` probabilities that it was drawn from.
    """
    weights = jnp.where(context.mask, masked_scores(weights, context), 0.0)
    total = jnp.sum(weights)
    probabilities = jnp.where(draws.usable(weights, total), weights / total, 0.0)
    action = draws.categorical(key, probabilities)
    return Choice(action, probabilities[action], scores=probabilities)


@never_eager
@jax.jit
def choose_top(key: Array, scores: Array, context: Context) -> Choice:
    """The `context.slots` available arms with the highest scores, best first, with ties at random.

    Args:
        key: the one that `Policy.select` was given.
        scores: `[arms]`. They may be infinite, but not NaN.
        context: one that asks for a slate.

    Returns:
        A `Choice` whose propensity is the chance that ties gave this slate in this order.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> context = jb.Context(available=[1, 1, 0, 1], slots=2)
        >>> print(jb.choose_top(jax.random.key(0), jax.numpy.array([1, 2, 9, 3]), context).action)
        [3 1]
    """
    if context.slots is None:
        raise ValueError("choose_top needs a context with slots; for one arm, use choose_best")
    scores = masked_scores(scores, context)

    def fill(left: Array, luck: Array) -> tuple[Array, tuple[Array, Array]]:
        arm, count = _one_of_best(scores, Context(available=left), luck)
        return left.at[arm].set(False), (arm, count)

    slate, counts = lax.scan(fill, context.mask, draws.uniform(key, (context.slots,)))[1]
    return Choice(slate, jnp.prod(1 / counts), scores=scores)
