"""Faults and warnings inside a compiled program, returned as data for the host to raise."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.alarms import Fault, alarms_in
from .._core.component import Component, parts
from .._core.fields import layout
from .._core.protocols import Flags, Policy, State

NO_ARM = "no arm is available; every round needs at least one"
BAD_ROUND = "a feature, mean or reward is not finite; check the data or the environment"
NAN_SCORE = "the policy's scores are NaN; look for a state that overflowed, or scale the features"
BAD_WEIGHTS = (
    "the policy chose arm -1, which a random choice gives if a weight is negative, NaN or "
    "infinite, or if all are zero; give choose_random probabilities, and not their logarithms"
)
BAD_ACTION = "the policy chose an arm that does not exist or is not available; use context.mask"
BAD_REWARD = (
    "a reward lies outside the policy's reward_range ([0, 1] for loss-based and logistic "
    "policies, from 0 for Poisson); rescale the rewards, or choose another policy or link"
)
BAD_DELAY = (
    "a delay is negative, NaN or fractional; a law must give whole rounds from 0, or inf, and "
    "ByContext needs a law for every group"
)
BAD_COMPARATOR = "a member of the comparator class names an arm that does not exist"
PAST_HORIZON = "more rounds were played than the horizon; give init or extend a larger horizon"
OVER_OBSERVED = "more rewards were observed than decisions made; observe each decision once"
NOT_MADE = "a decision is from a round that this agent has not played; observe only its own"
REPEATED = "a decision was observed twice; observe each decision once"
ALTERED = (
    "a decision is not the one that this agent made in its round; observe it just as select "
    "returned it, and use jaxbandit.learn for an action that the agent did not choose"
)
UNBALANCED = "among the oldest decisions, one was observed twice, edited, or made by another agent"
BAD_HISTORY = "its action is an arm that does not exist or was not available; arms count from 0"
BAD_PROPENSITY = "its propensity is not in (0, 1]; leave propensity= out if it is not known"
MISPLACED = (
    "this agent's arrays come from another policy, kind of context or version of jaxbandit; "
    "load them into an agent made like the one that was saved"
)
BAD_SIGNAL = "a signal is not finite; check the data or the environment"
BAD_SUM = (
    "the signals do not add up to the reward, but Progressive maximises their sum; add a last "
    "signal that holds the rest of the reward, or choose another policy"
)
BAD_INDEX = "a signal's index is negative, or not below the signals= that init was given"
LATE_SIGNAL = "a signal was observed after its decision's reward; observe signals first"
BAD_FOLLOW_UP = "the policy's follow_up must be a whole number of rounds from 0, or inf"
_NOT_FINITE = " is not finite: it holds a NaN or an infinity"
BAD_SETTING = "was given a traced value that it does not allow; give it a plain number to see why"
OVERFLOW = "more rewards were pending than there is room for; raise max_pending"
NEAR_TIES = (
    "the mean rewards are so large beside their gaps that the best arms count as tied; subtract a "
    "constant from the rewards, or use float64 with jax.enable_x64(True)"
)

# Causes come before their effects: of several in one round, the first is reported.
_WATCHED = (
    NO_ARM, BAD_ROUND, PAST_HORIZON, OVER_OBSERVED, NAN_SCORE,
    BAD_WEIGHTS, BAD_ACTION, BAD_REWARD, BAD_DELAY, BAD_COMPARATOR,
    NOT_MADE, REPEATED, ALTERED, UNBALANCED, BAD_HISTORY, BAD_PROPENSITY,
    BAD_SIGNAL, BAD_INDEX, LATE_SIGNAL, BAD_SUM,
)  # fmt: skip
UNKNOWN_ROUND = -1


class SimulationError(ValueError):
    """A run met something that makes its numbers wrong."""


class Report(NamedTuple):
    """For each message, the round from which it applied: 0 if it never did, -1 if unknown."""

    errors: dict[str, Any]
    warnings: dict[str, Any]


def no_fault() -> Array:
    """A run's first fault: `[which, round]`."""
    return jnp.zeros(2, jnp.int32)


def of_row(row: Any) -> Any:
    """What stands for the round of a fault in a row of history, counted from 1; and back."""
    return UNKNOWN_ROUND - row


def describe(which: Array) -> str:
    return _WATCHED[int(which) - 1]


def note(fault: Array, t: Array, flags: Flags) -> Array:
    which = jnp.zeros((), jnp.int32)
    for message in sorted(flags, key=_WATCHED.index, reverse=True):
        which = jnp.where(flags[message], _WATCHED.index(message) + 1, which)
    return jnp.where(fault[0] > 0, fault, jnp.stack([which, jnp.maximum(t, 1)]))


def dated(fault: Array) -> dict[str, Array]:
    """The fault that was noted, as a report has it."""
    return {text: jnp.where(fault[0] == i + 1, fault[1], 0) for i, text in enumerate(_WATCHED)}


def undated(flags: Flags) -> dict[str, Array]:
    return {text: jnp.where(jnp.any(flag), UNKNOWN_ROUND, 0) for text, flag in flags.items()}


def about_leaf(path: jax.tree_util.KeyPath) -> str:
    return f"the policy's state{jax.tree_util.keystr(path)}{_NOT_FINITE}"


def of_state(policy: Policy, state: State) -> Flags:
    """A message for each leaf of floats, and the policy's own errors."""
    not_finite = {
        about_leaf(path): ~jnp.all(jnp.isfinite(leaf))
        for path, leaf in jax.tree.leaves_with_path(state)
        if jnp.issubdtype(leaf.dtype, jnp.floating)
    }
    errors = alarms_in(state, Fault) | policy.errors(state)
    return not_finite | {text: jnp.any(flag) for text, flag in errors.items()}


def first_lasting(errors: Mapping[str, Array]) -> Array:
    """The earliest round of those faults that are not noted as they happen; 0 if there is none."""
    dates = jnp.stack([t for message, t in errors.items() if message not in _WATCHED])
    return jnp.min(jnp.where(dates > 0, dates, jnp.maximum(jnp.max(dates), 0))).astype(jnp.int32)


def warnings_of(policy: Policy, state: State) -> Flags:
    return alarms_in(state) | policy.warnings(state)


def invalid_settings(components: Any) -> Flags:
    """Built-in components' numbers that are NaN, as `checks.number` leaves a bad traced one."""
    flags: Flags = {}
    for part in parts(components):
        for kind in type(part).__mro__:
            if issubclass(kind, Component) and kind.__module__.startswith("jaxbandit."):
                for name in layout(kind).data:
                    value = getattr(part, name)
                    if isinstance(value, Array) and not value.ndim:
                        message = f"{type(part).__name__}: {name} {BAD_SETTING}"
                        flags[message] = flags.get(message, False) | jnp.isnan(value)
                break
    return flags


def place_in_batch(errors: Mapping[str, Any]) -> Callable[[int], str]:
    """How to name a flat position in a report that came out of `vmap`."""
    shape = np.shape(errors[NO_ARM])
    return lambda flat: f"at {list(map(int, np.unravel_index(flat, shape)))}, " if shape else ""


def raise_errors(errors: Mapping[str, Any], place: Callable[[int], str]) -> None:
    if message := first_error(errors, place):
        raise SimulationError(message)


def first_error(errors: Mapping[str, Any], place: Callable[[int], str]) -> str | None:
    """The first faulty seed's message and round. `place` names the seed at a flat position."""
    if (faulty := first_faulty(errors)) is None:
        return None
    message, t = cause(faulty[1])
    return f"{place(faulty[0])}{_date(t)}{message}"


def first_faulty(errors: Mapping[str, Any]) -> tuple[int, dict[str, int]] | None:
    """Its flat position, and the messages that apply to it with their rounds."""
    rounds = {message: np.ravel(value) for message, value in errors.items()}
    table = np.array(list(rounds.values()))
    if not table.any():
        return None
    # A dated fault cuts a block short, while another seed's state may be infinite for a time.
    dated = (table != 0) & (table != UNKNOWN_ROUND)
    first = int(np.argmax((dated if dated.any() else table).any(axis=0)))
    return first, {message: int(t[first]) for message, t in rounds.items() if t[first]}


def cause(faults: Mapping[str, int]) -> tuple[str, int]:
    return min(faults.items(), key=lambda fault: _precedence(*fault))


def _precedence(message: str, t: int) -> tuple[float, int]:
    """The earliest fault is the likely cause of the rest. Within a round, so is the lowest rank."""
    in_state = message.endswith(_NOT_FINITE)
    rank = 2 if in_state else 3 if message == NAN_SCORE else 1 if message in _WATCHED else 0
    if t == UNKNOWN_ROUND:  # a policy's own message names a cause, and a NaN is often an effect
        return math.inf if in_state else -math.inf, rank
    return t, rank


def _date(t: int) -> str:
    if t == UNKNOWN_ROUND:
        return ""
    return f"round {t}: " if t > 0 else f"row {of_row(t)} of the history: "


def issue_warnings(notes: Mapping[str, Any], place: Callable[[int], str]) -> None:
    for message, value in notes.items():
        if (troubled := np.flatnonzero(value)).size:
            others = f" (and in {troubled.size - 1} more seeds)" if troubled.size > 1 else ""
            warnings.warn(
                f"{place(int(troubled[0]))}{message}{others}", RuntimeWarning, stacklevel=3
            )
