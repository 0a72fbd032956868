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
    """Whether a law reads the reward, or anything that is drawn afresh with it."""

    def delay(round_key: Array, noise: Array, env: Environment, law: Delay, t: Array) -> Any:
        key = seed_key(t.astype(jnp.uint32))
        world = streams.open_env(env, key, horizon)
        world = world._replace(key_words=round_key)
        world = world._replace(state=env._prepare(world.state, world.key(t), lambda _: t))
        drawn = streams.draw_round(env, world, t)
        action = drawn.context._some_action
        reward, regret, *_ = streams.respond(env, world, t, drawn, action)[1]
        spec = streams.spec_of(env, world, horizon)
        stream = streams.open_stream(law, key, streams.DELAY_STREAM, spec)
        outcome = Outcome(action, reward + noise, regret, drawn.context)
        stream, last, events = streams.draw_delays(law, stream, t, outcome, spec.signals or 0)
        return stream.state, events, env._delay(world.state, last)

    with jax.disable_jit(False):
        chance = jnp.zeros(2, jnp.uint32), jnp.zeros(())
        jaxpr = jax.make_jaxpr(delay)(*chance, *as_arrays((env, law)), jnp.int32(1)).jaxpr
    return any(depend(jaxpr, [True, True]))
