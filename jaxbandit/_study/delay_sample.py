"""The mean and total of any delay law, by running it without a policy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._backends.tracing import SEED, trace
from .._core.component import as_arrays
from .._core.protocols import Delay, Environment
from .._core.retracing import tracing_scope
from .._core.values import Outcome
from .._engine import calls, streams
from .._jaxtools.jaxprs import arguments_used
from .._numerics.draws import seed_key
from .._numerics.sums import Sum

_DRAWS = 2**22
_FIRST_SEED = 2**31  # beyond any study's, so that a policy learns nothing of its own delays


def sample_delays(law: Delay, env: Environment, horizon: int) -> tuple[float, float]:
    """Estimate the mean delay and the expected total, Σ min(D_t, T - t)."""

    def totals(law: Delay, env: Environment, seed: Array, outcome: Outcome) -> Sum:
        key = seed_key(seed)
        world = streams.open_env(env, key, horizon)
        spec = streams.spec_of(env, world, horizon)

        def add_round(t: Array, carry: tuple[Any, Sum]) -> tuple[Any, Sum]:
            context = outcome.context or streams.draw_round(env, world, t).context
            played = outcome._replace(context=context)
            stream, delay, _ = streams.draw_delays(law, carry[0], t, played, spec.signals or 0)
            cut = jnp.minimum(delay, (horizon - t).astype(float))
            never = jnp.isinf(delay)
            return stream, carry[1].add(
                jnp.stack([jnp.where(never, 0, delay), cut, never.astype(float)])
            ).fold()

        start = streams.open_stream(law, key, streams.DELAY_STREAM, spec), Sum.of(jnp.zeros(3))
        return lax.fori_loop(jnp.int32(1), jnp.int32(horizon + 1), add_round, start)[1]

    law, env = as_arrays((law, env))
    # `outcome` holds what the policy has a say in, which includes an adaptive adversary's contexts.
    outcome = Outcome(jnp.zeros((), jnp.int32), jnp.zeros(()), jnp.zeros(()))
    if env.adaptive:
        world = streams.open_env(env, jax.random.key(0), horizon)
        context = streams.spec_of(env, world, horizon).context
        # Without its slots, since only the delay of the whole reward is wanted.
        plain = context.replace(slots=None) if context.slots else context
        outcome = outcome._replace(action=context._some_action, context=plain)
    seeds = _FIRST_SEED + np.arange(min(max(_DRAWS // horizon, 1), 2**16), dtype=np.uint32)
    with tracing_scope(object()):  # the law may read a global that has changed
        traced = trace(totals, law, env, SEED, calls.shapes_of(outcome))
        sample = jax.jit(jax.vmap(totals, (None, None, 0, None))).trace(law, env, seeds, outcome)
    if any(arguments_used(traced.program.jaxpr)[-len(jax.tree.leaves(outcome)) :]):
        raise ValueError(
            f"{type(law).__name__} depends on the arm or the reward, or on an adaptive adversary, "
            "so its mean and total are not known in advance; "
            "give the policy a number, or let it tune itself"
        )
    sums = sample.lower().compile()(law, env, seeds, outcome)
    finite, cut, never = np.sum(np.asarray(sums, np.float64), axis=0).mean(axis=0)
    return (np.inf if never else float(finite) / horizon), float(cut)
