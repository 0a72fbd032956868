"""Calling environments and delay laws. Each component draws from a random stream of its own."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from .._core.component import as_arrays
from .._core.context import Context, canonical
from .._core.control_flow import is_eager
from .._core.errors import requiring
from .._core.protocols import Delay, Environment, Outcome, Spec, State
from .._core.trees import same_form
from .._numerics import draws
from . import calls

ENV_STREAM, DELAY_STREAM, POLICY_STREAM = range(3)


class Stream(NamedTuple):
    """A component's state, with the key that its rounds draw from."""

    state: State
    key_words: Array

    def key(self, t: Array) -> Array:
        return draws.for_round(jax.random.wrap_key_data(self.key_words, impl="threefry2x32"), t)


class Round(NamedTuple):
    context: Context
    means: Array | None
    rewards: Array
    signals: Array | None = None

    def spec(self, horizon: int) -> Spec:
        """The sizes of a run of such rounds. Only the shapes are used."""
        signals = 0 if self.signals is None else self.signals.shape[1]
        return Spec(horizon, calls.shapes_of(self.context), signals, self.means is not None)


def open_stream(component: Any, seed_key: Array, number: int, spec: Spec) -> Stream:
    """Start a component on a random stream of its own, which no other's changes touch."""
    key = draws.fork(seed_key, number)
    state = as_arrays(component.init(draws.for_round(key, jnp.zeros((), jnp.int32)), spec))
    return Stream(state, jax.random.key_data(key))


def open_env(env: Environment, key: Array, horizon: int) -> Stream:
    return open_stream(env, key, ENV_STREAM, Spec(horizon))


def spec_of(env: Environment, stream: Stream, horizon: int) -> Spec:
    def first() -> Round:
        return draw_round(env, stream, jnp.ones((), jnp.int32))

    return (first() if is_eager() else jax.eval_shape(first)).spec(horizon)


def draw_round(env: Environment, stream: Stream, t: Array) -> Round:
    method = f"{type(env).__name__}.draw"
    drawn = env.draw(stream.state, stream.key(t), t)
    if not (isinstance(drawn, tuple) and len(drawn) in (3, 4) and isinstance(drawn[0], Context)):
        raise TypeError(
            f"{method} must return (jaxbandit.Context, means, rewards), and perhaps signals"
        )
    context, means = drawn[0], None if drawn[1] is None else jnp.asarray(drawn[1], float)
    rewards = jnp.asarray(drawn[2], float)
    with requiring(f"{method} must give one mean and one reward per arm", ValueError):
        chex.assert_shape(jax.tree.leaves([means, rewards]), (context.arms,))
    signals = jnp.asarray(drawn[3], float) if len(drawn) == 4 else None
    if signals is not None and (signals.shape[:-1] != (context.arms,) or not signals.size):
        raise ValueError(
            f"{method} must give signals of shape [arms={context.arms}, M], with M at least 1, "
            f"not {list(signals.shape)}"
        )
    return Round(canonical(context), means, rewards, signals)


def draw_delays(
    law: Delay, stream: Stream, t: Array, outcome: Outcome, signals: int
) -> tuple[Stream, Array, Array]:
    """Draw the reward's delay, and the `[signals + 1]` delays of all events, cut to that."""
    method = f"{type(law).__name__}.draw"
    drawn = law.draw(stream.state, stream.key(t), t, outcome)
    if not (isinstance(drawn, tuple) and len(drawn) == 2):
        raise TypeError(f"{method} must return (state, delay)")
    state, delays = same_form(stream.state, drawn[0], method), jnp.asarray(drawn[1], float)
    if delays.shape and not (signals and delays.shape == (signals + 1,)):
        others = f", or [{signals + 1}] for the environment's {signals} signals and the reward"
        raise TypeError(
            f"{method} must return (state, delay), with one number as the delay"
            f"{others * bool(signals)}; it gave shape {list(delays.shape)}"
        )
    reward = delays[-1] if delays.ndim else delays
    events = jnp.minimum(jnp.broadcast_to(delays, (signals + 1,)), reward)
    return stream._replace(state=state), reward, events
