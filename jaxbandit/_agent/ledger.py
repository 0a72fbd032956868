"""An agent's account of the decisions that it has made, and of those that still await a reward.

A decision passes through the user's hands, so it may come back twice, edited, or to an agent that
never made it. Each one leaves a mark here, which its reward has to match and clear.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.control_flow import before_writing
from .._core.values import Decision
from .._engine import faults
from .._engine.faults import Events, Fault

# Each call from Python copies the marks, so only this many rounds keep one. Older decisions are
# summed in a checksum, which must be back at zero when the last of them is observed.
MARKED_ROUNDS = 4096
_WATCHED_SIZE = 4096  # looking at a larger leaf in each step would cost more than the step
_STEPS = 2**12  # a mark is the action in units of this, plus a summary of the rest


class Counts(NamedTuple):
    """Integers. An agent keeps them in one array, since each array adds to the cost of a call."""

    stamp: Array  # of the version and the kind of agent that wrote these
    horizon: Array
    round: Array
    received: Array
    signals: Array  # 1 once any has come
    learnt: Array  # rows of history
    unmarked: Array  # pending decisions older than the marks
    checksum: Array  # of those
    fault: Array  # the first one, as in `faults.note`
    fault_round: Array


class Ledger(NamedTuple):
    counts: Counts
    marks: Array  # a ring over the latest rounds; 0 where no reward is owed
    not_finite: tuple[Array, ...]  # for each leaf of the state, the round since which; or 0

    @classmethod
    def empty(cls, stamp: int, horizon: int, leaves: int) -> "Ledger":
        integers = jnp.array([stamp, horizon, *[0] * (len(Counts._fields) - 2 + leaves)], jnp.int32)
        return cls.of(integers, jnp.zeros(min(horizon, MARKED_ROUNDS), jnp.int32))

    @classmethod
    def of(cls, integers: Array, marks: Array) -> "Ledger":
        each, size = jnp.unstack(integers, axis=-1), len(Counts._fields)
        return cls(Counts(*each[:size]), marks, each[size:])

    def arrays(self) -> tuple[Array, Array]:
        return jnp.stack([*self.counts, *self.not_finite]), self.marks

    def extended(self, horizon: int) -> "Ledger":
        more = min(horizon, MARKED_ROUNDS) - len(self.marks)  # a shorter ring has not wrapped yet
        counts = self.counts._replace(horizon=jnp.int32(horizon))
        return self._replace(counts=counts, marks=jnp.pad(self.marks, (0, more)))

    @property
    def fault(self) -> Array:
        return jnp.stack([self.counts.fault, self.counts.fault_round])

    def noting(self, flags: Events, live: Array | bool = True, t: Array | None = None) -> Self:
        flags = {fault: live & flag for fault, flag in flags.items()}
        t = jnp.maximum(self.counts.round, 1) if t is None else t
        fault, fault_round = faults.note(self.fault, t, flags)
        return self._replace(counts=self.counts._replace(fault=fault, fault_round=fault_round))

    def issue(self, decision: Decision, read: Decision) -> "Ledger":
        """Enter the next round's decision, of which the policy will `read` only some parts."""
        counts, t = self.counts, decision.round
        displaced = self._mark_of(t)
        owed = displaced != 0
        counts = counts._replace(
            round=t,
            unmarked=counts.unmarked + owed,
            checksum=counts.checksum + owed * _hash(t - len(self.marks), displaced),
        )
        marks = self._with_mark(t, displaced, _mark(decision.action, read))
        return Ledger(counts, marks, self.not_finite).noting(
            {Fault.PAST_HORIZON: t > counts.horizon}
        )

    def settle(self, decision: Decision, read: Decision, live: Array) -> "Ledger":
        """Clear a decision whose reward has come, and note a fault unless it was owed one."""
        counts, t = self.counts, decision.round
        given, kept = _mark(decision.action, read), self._mark_of(t)
        marked = t > counts.round - len(self.marks)
        unmarked = counts.unmarked - (live & ~marked)
        checksum = counts.checksum - (live & ~marked) * _hash(t, given)
        flags = {
            Fault.OVER_OBSERVED: counts.received >= counts.round,
            Fault.NOT_MADE: (t < 1) | (t > counts.round),
            Fault.REPEATED: jnp.where(marked, kept == 0, unmarked < 0),
            Fault.ALTERED: marked & (jnp.abs(given - kept) > 1),
            Fault.UNBALANCED: (unmarked == 0) & (checksum != 0),
        }
        counts = counts._replace(
            received=counts.received + live, unmarked=unmarked, checksum=checksum
        )
        marks = self._with_mark(t, kept, jnp.where(live & marked, 0, kept))
        return Ledger(counts, marks, self.not_finite).noting(flags, live)

    def signalled(self, decision: Decision, read: Decision, live: Array) -> "Ledger":
        """Note a fault unless a decision that sent a signal still awaits its reward."""
        t, kept = decision.round, self._mark_of(decision.round)
        marked = t > self.counts.round - len(self.marks)
        flags = {
            Fault.NOT_MADE: (t < 1) | (t > self.counts.round),
            Fault.ALTERED: marked
            & (kept != 0)
            & (jnp.abs(_mark(decision.action, read) - kept) > 1),
            Fault.LATE_SIGNAL: marked & (kept == 0),
        }
        counts = self.counts._replace(signals=self.counts.signals | live)
        return self._replace(counts=counts).noting(flags, live)

    def watch(self, before: Sequence[Array], after: Sequence[Array]) -> Self:
        """Note the round in which a step first left a leaf of the state not finite."""
        rounds = list(self.not_finite)
        for at, (old, new) in enumerate(zip(before, after, strict=True)):
            is_float = jnp.issubdtype(new.dtype, jnp.floating)
            if new is not old and is_float and new.size <= _WATCHED_SIZE:
                rounds[at] = faults.since(rounds[at], ~jnp.isfinite(new).all(), self.counts.round)
        return self._replace(not_finite=tuple(rounds))

    def count_history(self, flags: Events) -> "Ledger":
        """Count a row of history. A fault in it is dated by the row, which has no round."""
        learnt = self.counts.learnt + 1
        ledger = self._replace(counts=self.counts._replace(learnt=learnt))
        return ledger.noting(flags, t=faults.history_row(learnt))

    def _slot(self, t: Array) -> Array:
        return (t - 1) % len(self.marks)

    def _mark_of(self, t: Array) -> Array:
        return before_writing(lambda: self.marks[self._slot(t)], self.counts.horizon > 0)

    def _with_mark(self, t: Array, old: Array, new: Array) -> Array:
        # Adding ties the write to the read. Otherwise XLA copies the ring in each round of a scan.
        return self.marks.at[self._slot(t)].add(new - old)


def _mark(action: Array, read: Decision) -> Array:
    """Summarise a decision as a number above 0, which other rounding moves by at most 1."""
    point = action if jnp.issubdtype(action.dtype, jnp.floating) else None
    if point is not None:
        action = jnp.int32(0)
    elif action.ndim:  # a slate
        action = _hash(jnp.arange(len(action), dtype=jnp.int32), action * _STEPS).sum(
            dtype=jnp.int32
        )
        action &= 2**18 - 1
    leaves = lax.stop_gradient(jax.tree.leaves((read.propensity, read.memo, point)))
    numbers = [
        jnp.ravel(x).astype(jnp.float32) for x in leaves if jnp.issubdtype(x.dtype, jnp.number)
    ]
    values = jnp.concatenate([jnp.zeros(1, jnp.float32), *numbers])
    weights = np.cos(np.arange(len(values)), dtype=np.float32)
    terms = jnp.where(jnp.abs(values) < 1e30, weights * values, 0)
    summary = jnp.sum(terms) / (1 + jnp.sum(jnp.abs(terms)))  # in [-1, 1]
    return action * _STEPS + _STEPS // 2 + (summary * (_STEPS // 2 - 4)).astype(jnp.int32)


def _hash(t: Array, mark: Array) -> Array:
    """Hash a round and its action. It is not linear, so two errors do not cancel in a sum."""
    mixed = (t * 40503 + mark // _STEPS) * 1540483477
    return (mixed ^ (mixed >> 15)) * 1540483477
