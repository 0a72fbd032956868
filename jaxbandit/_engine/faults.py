"""Faults and warnings inside a compiled program, returned as data for the host to raise.

A run keeps its first fault as `[code, round]`. An event, such as a bad reward, is a `Fault` and is
noted as it happens. A *lasting* fault, such as a NaN or one of a policy's `errors`, shows in the
state, and `since` dates it. A `Report` holds the likeliest cause among them all.
"""

import dataclasses
import enum
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.alarms import alarms_in
from .._core.component import Component, is_ours, parts
from .._core.fields import layout
from .._core.protocols import Policy
from .._core.values import Decision, Flags, State


class Fault(enum.IntEnum):
    """What can go wrong in a round. Causes come before their effects, and the first is reported."""

    message: str

    def __new__(cls, message: str) -> Self:
        fault = int.__new__(cls, code := len(cls.__members__) + 1)
        fault._value_, fault.message = code, message
        return fault

    NO_ARM = "no arm is available; every round needs at least one"
    FEW_ARMS = "fewer arms are available than the slate has slots"
    BAD_ROUND = "a feature, mean or reward is not finite; check the data or the environment"
    PAST_HORIZON = "more rounds were played than the horizon; give init or extend a larger horizon"
    OVER_OBSERVED = "more rewards were observed than decisions made; observe each decision once"
    NAN_SCORE = (
        "the policy's scores are NaN; look for a state that overflowed, or scale the features"
    )
    BAD_WEIGHTS = (
        "the policy chose arm -1, which a random choice gives if a weight is negative, NaN or "
        "infinite, or if all are zero; give choose_random probabilities, and not their logarithms"
    )
    BAD_ACTION = "the policy chose an arm that does not exist or is not available; use context.mask"
    REPEATED_ARM = "the policy put an arm in its slate twice; jaxbandit.choose_top does not"
    OUTSIDE_BOX = "the policy's action is NaN or lies outside context.box; clip it"
    BAD_REWARD = (
        "a reward lies outside the policy's reward_range ([0, 1] for loss-based and logistic "
        "policies, from 0 for Poisson); rescale the rewards, or choose another policy or link"
    )
    BAD_DELAY = (
        "a delay is negative, NaN or fractional; a law must give whole rounds from 0, or inf, and "
        "ByContext needs a law for every group"
    )
    BAD_COMPARATOR = "a member of the comparator class names an arm that does not exist"
    NOT_MADE = "a decision is from a round that this agent has not played; observe only its own"
    REPEATED = "a decision was observed twice; observe each decision once"
    ALTERED = (
        "a decision is not the one that this agent made in its round; observe it just as select "
        "returned it, and use jaxbandit.learn for an action that the agent did not choose"
    )
    UNBALANCED = (
        "among the oldest decisions, one was observed twice, edited, or made by another agent"
    )
    BAD_HISTORY = "its action is an arm that does not exist or was not available; arms count from 0"
    BAD_PROPENSITY = "its propensity is not in (0, 1]; leave propensity= out if it is not known"
    BAD_SIGNAL = "a signal is not finite; check the data or the environment"
    BAD_INDEX = "a signal's index is negative, or not below the signals= that init was given"
    LATE_SIGNAL = "a signal was observed after its decision's reward; observe signals first"
    BAD_SUM = (
        "the signals do not add up to the reward, but Progressive maximises their sum; add a last "
        "signal that holds the rest of the reward, or choose another policy"
    )


Events = dict[Fault, Array]  # and whether each has happened

MISPLACED = (
    "this agent's arrays come from another policy, kind of context or version of jaxbandit; load "
    "them into an agent made like the one that was saved"
)
BAD_FOLLOW_UP = "the policy's follow_up must be a whole number of rounds from 0, or inf"
BAD_SETTING = "was given a traced value that it does not allow; give it a plain number to see why"
OVERFLOW = "more rewards were pending than there is room for; raise max_pending"
NEAR_TIES = (
    "the mean rewards are so large beside their gaps that the best arms count as tied; subtract a "
    "constant from the rewards, or use float64 with jax.enable_x64(True)"
)
_NOT_FINITE = " is not finite: it holds a NaN or an infinity"
UNKNOWN_ROUND = -1
_LAST = 2**31 - 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Report:
    """The fault and the warnings of a run, or of each in a batch."""

    code: Any  # 0 if there is no fault, and otherwise its place in `messages`, from 1
    round: Any
    warnings: dict[str, Any]  # whether each applies
    messages: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, noted: Array, lasting: Mapping[str, Array], warnings: Flags) -> "Report":
        """Choose between the `noted` fault and the `lasting` ones, given by their rounds."""
        codes = jnp.array([noted[0], *range(len(Fault) + 1, len(Fault) + 1 + len(lasting))])
        rounds = jnp.array([noted[1], *lasting.values()], jnp.int32)
        # A policy's own message names a cause, while a NaN is often an effect, as is a score.
        ranks = jnp.array(
            [1 + 2 * (noted[0] == Fault.NAN_SCORE), *(2 * x.endswith(_NOT_FINITE) for x in lasting)]
        )
        when = jnp.where(rounds == UNKNOWN_ROUND, jnp.where(ranks > 0, _LAST - 1, -_LAST), rounds)
        when = jnp.where(rounds == 0, _LAST, when)
        first = jnp.argmin(jnp.where(when == jnp.min(when), ranks, _LAST))
        code = jnp.where(rounds[first] == 0, 0, codes[first]).astype(jnp.int32)
        warned = {message: jnp.any(flag) for message, flag in warnings.items()}
        return cls(code, rounds[first], warned, (*(x.message for x in Fault), *lasting))

    def first_faulty(self) -> int | None:
        """Return the flat position in a batch of the run to report, if any is faulty."""
        codes, rounds = np.ravel(self.code), np.ravel(self.round)
        # A fault cuts a block short, while another seed's state may be infinite for a time.
        sure = np.array([False, *(not x.endswith(_NOT_FINITE) for x in self.messages)])[codes]
        weights = (codes > 0) * (1 + sure + 2 * (rounds != UNKNOWN_ROUND))
        return int(np.argmax(weights)) if codes.any() else None

    def describe(self, at: int = 0) -> str:
        """Say what went wrong, and when, in the run at a flat position."""
        t, message = np.ravel(self.round)[at], self.messages[np.ravel(self.code)[at] - 1]
        if t == UNKNOWN_ROUND:
            return message
        return (
            f"round {t}: {message}" if t > 0 else f"row {history_row(t)} of the history: {message}"
        )

    def place(self, at: int) -> str:
        """Name a flat position in a batch that came out of `vmap`."""
        shape = np.shape(self.code)
        return f"at {list(map(int, np.unravel_index(at, shape)))}, " if shape else ""

    def trouble(self) -> str | None:
        at = self.first_faulty()
        return None if at is None else self.place(at) + self.describe(at)


def history_row(row: Any) -> Any:
    """Encode a history row as a negative round, or decode it."""
    return UNKNOWN_ROUND - row


def note(fault: Array, t: Array, events: Events) -> Array:
    """Return a run's first fault as `[code, round]`, after the events of round t."""
    code = jnp.zeros((), jnp.int32)
    for event in sorted(events, reverse=True):
        code = jnp.where(events[event], int(event), code)
    return jnp.where(fault[0] > 0, fault, jnp.stack([code, jnp.where(code > 0, t, 0)]))


def since(before: Array, applies: Array, t: Array | int) -> Array:
    """Return the round from which a lasting fault has applied, or 0, after a look in round t."""
    return jnp.where(applies, jnp.where(before != 0, before, t), 0).astype(jnp.int32)


def undated(flags: Flags) -> dict[str, Array]:
    return {text: since(jnp.int32(0), jnp.any(flag), UNKNOWN_ROUND) for text, flag in flags.items()}


def about_leaf(path: jax.tree_util.KeyPath) -> str:
    return f"the policy's state{jax.tree_util.keystr(path)}{_NOT_FINITE}"


def of_state(policy: Policy, state: State) -> Flags:
    """Flag each leaf of floats that is not finite, and the policy's own errors.

    A decision that the state holds is exempt, like a pending one: its propensity may be NaN.
    """
    not_finite = {
        about_leaf(path): ~jnp.all(jnp.isfinite(leaf))
        for path, leaf in jax.tree.leaves_with_path(state, lambda x: isinstance(x, Decision))
        if not isinstance(leaf, Decision) and jnp.issubdtype(leaf.dtype, jnp.floating)
    }
    errors = alarms_in(state, fatal=True) | policy.errors(state)
    return not_finite | {text: jnp.any(flag) for text, flag in errors.items()}


def warnings_of(policy: Policy, state: State) -> Flags:
    return alarms_in(state) | policy.warnings(state)


def invalid_settings(components: Any) -> Flags:
    """Flag built-in components' numbers that are NaN, as `checks.number` leaves a traced one."""
    flags: Flags = {}
    for part in parts(components):
        for kind in type(part).__mro__:
            if issubclass(kind, Component) and is_ours(kind):
                for name in layout(kind).data:
                    value = getattr(part, name)
                    if isinstance(value, Array) and not value.ndim:
                        message = f"{type(part).__name__}: {name} {BAD_SETTING}"
                        flags[message] = flags.get(message, False) | jnp.isnan(value)
                break
    return flags


def issue_warnings(notes: Mapping[str, Any], place: Callable[[int], str]) -> None:
    for message, value in notes.items():
        if (troubled := np.flatnonzero(value)).size:
            others = f" (and in {troubled.size - 1} more seeds)" if troubled.size > 1 else ""
            warnings.warn(
                f"{place(int(troubled[0]))}{message}{others}", RuntimeWarning, stacklevel=3
            )
