"""Calling environments and delay laws. Each component draws from a random stream of its own."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arms import Round
from .._core.component import as_arrays
from .._core.context import Context, canonical
from .._core.control_flow import is_eager
from .._core.protocols import Delay, Environment
from .._core.trees import same_form
from .._core.values import Feedback, Outcome, Spec, State
from .._jaxtools.jaxprs import depend
from .._numerics import draws
from . import calls

ENV_STREAM, DELAY_STREAM, POLICY_STREAM = range(3)
_CATALOGUE = 256  # entries of fixed features, from which they are kept out of the round
_ANSWER = 2**31 + 2**30  # a fork of the round's key that no environment uses


class Stream(NamedTuple):
    """A component's state, with the key that its rounds draw from."""

    state: State
    key_words: Array

    def key(self, t: Array) -> Array:
        return draws.for_round(jax.random.wrap_key_data(self.key_words, impl="threefry2x32"), t)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Answered:
    """A round, with the answer to some action. Only its shapes are used."""

    round: Round
    feedback: Feedback
    catalogue: bool = dataclasses.field(metadata={"static": True})

    def spec(self, horizon: int) -> Spec:
        _, regret, signals, _, done = self.feedback
        context, count = calls.shapes_of(self.round.context), 0 if signals is None else len(signals)
        return Spec(horizon, context, count, regret is not None, self.catalogue, done is not None)


def open_stream(component: Any, seed_key: Array, number: int, spec: Spec) -> Stream:
    """Start a component on a random stream of its own, which no other's changes touch."""
    key = draws.fork(seed_key, number)
    state = as_arrays(component.init(draws.for_round(key, jnp.zeros((), jnp.int32)), spec))
    return Stream(state, jax.random.key_data(key))


def open_env(env: Environment, key: Array, horizon: int) -> Stream:
    return open_stream(env, key, ENV_STREAM, Spec(horizon))


def first_round(env: Environment, stream: Stream) -> Answered:
    current = draw_round(env, stream, t := jnp.ones((), jnp.int32))
    feedback = respond(env, stream, t, current, current.context._some_action)[1]
    features = current.context.features
    is_large = features is not None and features.size >= _CATALOGUE
    return Answered(current, feedback, is_large and _keeps_features(env, stream))


def _keeps_features(env: Environment, stream: Stream) -> bool:
    """Tell whether the features depend neither on the round nor on a state that changes."""

    def one_round(stream: Stream, t: Array) -> tuple[Stream, Array]:
        state = env._prepare(stream.state, stream.key(t), lambda _: t)
        current = draw_round(env, stream := stream._replace(state=state), t)
        action = current.context._some_action + t
        return respond(env, stream, t, current, action)[0], current.context.features

    if is_eager():
        return False
    jaxpr = jax.make_jaxpr(one_round)(stream, jnp.int32(1)).jaxpr
    changed = [old is not new for old, new in zip(jaxpr.invars, jaxpr.outvars, strict=True)]
    return not depend(jaxpr, changed)[-1]


def spec_of(env: Environment, stream: Stream, horizon: int) -> Spec:
    first = functools.partial(first_round, env, stream)
    return (first() if is_eager() else jax.eval_shape(first)).spec(horizon)


def draw_round(env: Environment, stream: Stream, t: Array) -> Round:
    context = env.context(stream.state, stream.key(t), t)
    if not isinstance(context, Context):
        raise TypeError(f"{type(env).__name__}.context must return a jaxbandit.Context")
    return Round.behind(context)._replace(context=canonical(context))


def respond(
    env: Environment | None, stream: Any, t: Array, current: Round, action: Array
) -> tuple[Any, Feedback]:
    """Answer an action. A round that was drawn ahead needs no `env`."""
    if env is None:
        return stream, current.answer(action)._replace(done=None)
    method, key = f"{type(env).__name__}.respond", draws.fork(stream.key(t), _ANSWER)
    returned = env.respond(stream.state, key, t, current.as_context, action)
    if not (isinstance(returned, tuple) and len(returned) == 2 and type(returned[1]) is Feedback):
        raise TypeError(f"{method} must return (state, jaxbandit.Feedback(reward, ...))")
    state = same_form(stream.state, returned[0], method)
    return stream._replace(state=state), _checked(returned[1], method)


def _checked(feedback: Feedback, method: str) -> Feedback:
    """Cast each part of a feedback. `done` becomes None if the run can never end."""
    given = feedback._replace(done=None) if feedback.done is False else feedback
    dtypes = float, float, float, bool, bool
    cast = (x if x is None else jnp.asarray(x, to) for x, to in zip(given, dtypes, strict=True))
    reward, regret, signals, seen, done = feedback = Feedback(*cast)
    if reward is None or any(x is not None and x.ndim for x in (reward, regret, done)):
        raise ValueError(f"{method} must give one number each as its reward, regret and done")
    if signals is not None and (signals.ndim != 1 or not signals.size):
        raise ValueError(f"{method} must give signals of shape [M], not {list(signals.shape)}")
    if seen is not None and (signals is None or seen.shape != signals.shape):
        raise ValueError(f"{method} must give seen only with signals, and one boolean for each")
    return feedback


def draw_delays(
    law: Delay, stream: Stream, t: Array, outcome: Outcome, signals: int, values: Any = None
) -> tuple[Stream, Array, Array]:
    """Draw the reward's delay, and those of all `[signals + 1]` events, cut to that.

    Under a law that does not time signals, the second is the first again.
    """
    if outcome.context is not None and outcome.context.slots:  # `Staged` judges each item alone
        values = jnp.full(signals, outcome.reward) if values is None else values
        outcome = outcome._replace(context=outcome.context._holding(values))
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
    stream = stream._replace(state=state)
    if not delays.ndim:
        return stream, delays, delays
    return stream, delays[-1], jnp.minimum(delays, delays[-1])
