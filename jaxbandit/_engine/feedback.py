"""Telling from a trace whether a delay can say anything of its reward."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .._core.abilities import Needs
from .._core.component import as_arrays
from .._core.protocols import Delay, Environment, Policy
from .._core.values import Outcome
from .._jaxtools.jaxprs import depend
from .._numerics.draws import seed_key
from . import streams
from .streams import Stream

REMEDIES = (
    "Wrap it in policies.Windowed(policy, window), with a window that covers the delays, or in "
    "policies.Naive(policy) to study this very failure."
)


def refuse_unfair_delays(policy: Policy, env: Environment, law: Delay, horizon: int) -> None:
    if policy._needs is Needs.FAIR_DELAYS and reveals_reward(env, law, horizon):
        raise ValueError(
            f"{type(policy).__name__} cannot keep to its delta under these delays: they may "
            "depend on the reward, or on a context that may foretell it, so the rewards "
            f"received are a biased sample. {REMEDIES}"
        )


def reveals_reward(env: Environment, law: Delay, horizon: int) -> bool:
    """Whether a law reads the reward, or anything of the environment's that changes by round."""

    def delay(
        world: Stream, noise: Array, now: Array, env: Environment, law: Delay, t: Array
    ) -> Any:
        world = world._replace(state=env._prepare(world.state, world.key(now), lambda _: now))
        drawn = streams.draw_round(env, world, now)
        action = drawn.context._some_action
        after, (reward, regret, *_) = streams.respond(env, world, now, drawn, action)
        spec, key = streams.spec_of(env, world, horizon), seed_key(t.astype(jnp.uint32))
        stream = streams.open_stream(law, key, streams.DELAY_STREAM, spec)
        outcome = Outcome(action, reward + noise, regret, drawn.context)
        stream, last, events = streams.draw_delays(law, stream, t, outcome, spec.signals or 0)
        return after.state, stream.state, events, env._delay(world.state, last)

    with jax.disable_jit(False):
        t, parts = jnp.int32(1), as_arrays((env, law))
        world = jax.eval_shape(lambda: streams.open_env(parts[0], seed_key(jnp.uint32(0)), horizon))
        jaxpr = jax.make_jaxpr(delay)(world, jnp.zeros(()), t, *parts, t).jaxpr
    leaves = len(jax.tree.leaves(world.state))
    changed = [jaxpr.invars[at] is not jaxpr.outvars[at] for at in range(leaves)]
    # After the state come the environment's key, the reward's noise and the environment's round.
    return any(depend(jaxpr, [*changed, True, True, True])[leaves:])
