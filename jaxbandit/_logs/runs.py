"""A simulated run, as its logger would have seen it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._agent.steps import check
from .._backends.tracing import as_it_is_now
from .._censoring.delays import CensoredDelays
from .._core.abilities import has
from .._core.actions import require_one_arm
from .._core.context import Context
from .._core.protocols import Delay, Environment, Policy
from .._core.values import Choice, Clock, State
from .._engine.calls import check_rewards
from .._engine.checkpoints import MAX_HORIZON, whole_number
from .._engine.metrics import Snapshot
from .._engine.rollout import rollout
from .._engine.streams import open_env, spec_of
from .._numerics.draws import seed_key
from .._study.grid import seed_range
from ..policies import Naive


class Recorded(NamedTuple):
    contexts: Context
    actions: np.ndarray
    propensities: np.ndarray
    rewards: np.ndarray
    times: CensoredDelays


class Logged(Naive):
    """Plays as `base` does, and takes each propensity from its `probabilities`."""

    def select(
        self, state: State, key: Array, context: Context, clock: Clock
    ) -> tuple[State, Choice]:
        chances = jnp.asarray(self.base.probabilities(state, key, context, clock))
        state, choice = self.base.select(state, key, context, clock)
        return state, choice._replace(propensity=chances[choice.action])


def record(
    policy: Policy, env: Environment, delay: Delay, horizon: int, seed: int, until: int | None
) -> Recorded:
    if has(policy, "probabilities"):
        check_rewards(policy, env)  # under its own name
        policy = Logged(policy)
    key = seed_key(jnp.uint32(seed_range(range(seed, seed + 1))[0]))
    horizon = whole_number("horizon", horizon, MAX_HORIZON)
    like = jax.eval_shape(lambda: spec_of(env, open_env(env, key, horizon), horizon).context)
    require_one_arm(like, "a log")
    play = functools.partial(rollout, horizon=horizon, trace=True, record={"seen": _seen})
    with as_it_is_now((policy, env, delay), play, policy, env, delay, key):
        run = play(policy, env, delay, key)
    check(run)
    rows = horizon if until is None else whole_number("until", until, horizon)
    rows = min(rows, int(run.rounds))  # the log ends if the policy finishes
    names = "action", "propensity", "reward_delay", "seen"
    traced = {name: np.asarray(run.extras[name], float)[:rows] for name in names}
    if np.isnan(traced["propensity"]).any():
        raise ValueError(
            f"{type(policy).__name__} does not give the probabilities of its choices, and a log "
            "needs them; define its probabilities method, or log a policy such as Uniform, "
            "EpsilonGreedy, SquareCB or Thompson"
        )
    ages = np.arange(rows - 1, -1, -1.0)
    came = traced["reward_delay"] <= ages
    return Recorded(
        _unpacked(traced["seen"][:, 1:], like),
        traced["action"].astype(np.int32),
        traced["propensity"],
        np.where(came, traced["seen"][:, 0], 0.0),
        CensoredDelays(ages, np.where(came, traced["reward_delay"], np.nan), float(rows)),
    )


def _seen(snapshot: Snapshot) -> Array:
    """Pack the reward and the context into one vector."""
    leaves = jax.tree.leaves((snapshot.reward, snapshot.context))
    return jnp.concatenate([leaf.ravel().astype(float) for leaf in leaves])


def _unpacked(packed: np.ndarray, like: Context) -> Context:
    shapes, structure = jax.tree.flatten(like)
    parts = np.split(packed, np.cumsum([shape.size for shape in shapes], dtype=int), axis=1)
    leaves = [
        part.reshape(-1, *shape.shape).astype(float if shape.dtype.kind == "f" else shape.dtype)
        for part, shape in zip(parts[:-1], shapes, strict=True)
    ]
    return jax.tree.unflatten(structure, leaves)
