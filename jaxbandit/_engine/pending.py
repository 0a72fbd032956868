"""Decisions whose signals or rewards are on their way.

An *event* is the arrival of one signal or reward. A decision holds a slot of the pool until its
last event, and a calendar lists the slots that each round sets free. Those are also the round's
rewards, each with any signals that come with it. Where M signals have delays of their own, a second
calendar lists the events: slot·(M + 1) + j is signal j, and j = M is the reward.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.values import Decision
from .calendar import NONE, PADDING, Arrivals, Calendar, at, put
from .tickets import Tickets

LONGEST_DELAY = 2**30  # a longer one that is finite counts as this
NEVER = 2**31 - 1


def power_of_two(at_least: float) -> int:
    return 1 << max(math.ceil(at_least) - 1, 0).bit_length()


def whole_rounds(rounds: Array) -> Array:
    return jnp.clip(rounds, 0, LONGEST_DELAY).astype(jnp.int32)  # clip first: inf would wrap around


class Capacity(NamedTuple):
    tickets: int  # how many decisions may be held at once
    span: int  # a power of two above the longest delay


class Event(NamedTuple):
    ticket: Decision
    number: Array | int  # of the signal; M for the reward
    value: Array


class Signals(NamedTuple):
    values: Array  # [slots, M + 1]
    calendar: Calendar


class Dates(NamedTuple):
    """The rounds of pending events, kept only for a run that can stop or follow up."""

    played: Array  # [slots]: each decision's round
    due: Array  # [slots, M + 1]: each event's round; 0 if it will not arrive
    first_lost: Array  # the first round whose reward will not arrive
    longest: Array  # delay of the events so far


class Pending(NamedTuple):
    tickets: Tickets  # each with its values, unless `signals` has them
    slots: Calendar  # the free ones form one more list
    free: Array  # its first
    signals: Signals | None
    dates: Dates | None
    overflowed: Array  # [2]: whether the pool, and the calendar, proved too small

    @classmethod
    def empty(
        cls,
        ticket: Decision,
        needed: Decision,
        values: Array,
        delays: Array,
        dated: bool,
        capacity: Capacity,
    ) -> "Pending":
        """Make room for decisions, with `values` and `delays` shaped like those of `post`."""
        slots, zero, signals = capacity.tickets + PADDING, jnp.zeros((), jnp.int32), delays.size - 1
        following = jnp.arange(1, slots + 1, dtype=jnp.int32)
        reward, events = None if signals else values, (slots, signals + 1)
        listed = Calendar.empty(jnp.zeros(math.prod(events), jnp.int32), capacity.span)
        dates = Dates(jnp.zeros(slots, jnp.int32), jnp.zeros(events, jnp.int32), zero + NEVER, zero)
        return cls(
            tickets=Tickets.empty((ticket, reward), (needed, reward), slots),
            slots=Calendar.empty(
                jnp.where(following < capacity.tickets, following, NONE), capacity.span
            ),
            free=zero,
            signals=Signals(jnp.zeros(events), listed) if signals else None,
            dates=dates if dated else None,
            overflowed=jnp.zeros(2, bool),
        )

    @property
    def per_slot(self) -> list[Any]:
        """The arrays that grow with the number of slots."""
        signals = self.signals and (self.signals.values, self.signals.calendar.links)
        return [self.tickets, self.slots.links, signals, self.dates and self.dates[:2]]

    @property
    def signal_count(self) -> int:
        return 0 if self.signals is None else self.signals.values.shape[1] - 1

    @property
    def events(self) -> Calendar:
        return self.slots if self.signals is None else self.signals.calendar

    def with_events(self, calendar: Calendar) -> "Pending":
        if self.signals is None:
            return self._replace(slots=calendar)
        return self._replace(signals=self.signals._replace(calendar=calendar))

    def post(
        self,
        ticket: Decision,
        values: Array,
        delays: Array,
        t: Array,
        left: Array,
        follow_up: Array | None,
    ) -> "Pending":
        """Hold a decision of round t. `values` and `delays` are `[M + 1]`, or scalars.

        An event that is due within the `left` rounds goes in the calendar. One that only the
        follow-up can reach keeps its slot to the end, and any other is dropped.
        """
        whole = whole_rounds(delays)
        arrives = listed = whole <= left
        if follow_up is not None:
            arrives = (delays < jnp.inf) & (whole <= left + whole_rounds(follow_up))
        too_far = jnp.any(listed & (whole >= self.slots.span))
        lacking = jnp.stack([jnp.any(arrives) & (self.free < 0), too_far])
        kept = jnp.any(arrives) & ~lacking[0] & ~lacking[1]

        last = jnp.max(jnp.where(arrives, whole, 0)) if whole.ndim else whole
        slot = jnp.where(kept, self.free, len(self.slots.links) - 1)
        freed = kept if follow_up is None else kept & (last <= left)
        slots, slot, next_free = self.slots.add(slot, t, last, freed)
        signals, dates = self.signals, self.dates
        if signals is not None:
            calendar = _add_events(signals.calendar, slot, t, whole, kept & listed)
            signals = Signals(put(signals.values, slot, values), calendar)
        if dates is not None:
            due = jnp.atleast_1d(jnp.where(kept & arrives, t + whole, 0))
            first_lost = jnp.minimum(dates.first_lost, jnp.where(due[-1] == 0, t, NEVER))
            played = put(dates.played, slot, t)
            dates = Dates(played, put(dates.due, slot, due), first_lost, dates.longest)
        return Pending(
            tickets=self.tickets.write(slot, (ticket, None if signals else values)),
            slots=slots,
            free=jnp.where(kept, next_free, self.free),
            signals=signals,
            dates=dates,
            overflowed=self.overflowed | lacking,
        )

    def collect(self, t: Array, live: Array | bool) -> tuple["Pending", Arrivals]:
        """Take round t's events. Their slots may be free, but stay readable until the next post.

        A run that is not `live` gets none. Its follow-up goes by the dates alone.
        """
        slots, arrivals = self.slots.collect(t, self.free)
        pending = self._replace(
            slots=slots, free=jnp.where(arrivals.remain, arrivals.node, self.free)
        )
        if self.signals is not None:
            calendar, arrivals = self.signals.calendar.collect(t)
            pending = pending.with_events(calendar)
        if live is not True:
            arrivals = arrivals._replace(node=jnp.where(live, arrivals.node, NONE))
        if self.dates is not None:
            oldest = t - at(self.dates.played, self._slot(arrivals.node))
            longest = jnp.maximum(self.dates.longest, jnp.where(arrivals.remain, oldest, 0))
            pending = pending._replace(dates=self.dates._replace(longest=longest))
        return pending, arrivals

    def event(self, node: Array) -> Event:
        slot = self._slot(node)
        ticket, reward = self.tickets.read(slot)
        if self.signals is None:
            return Event(ticket, 0, reward)
        number = node - slot * (self.signal_count + 1)
        return Event(ticket, number, at(at(self.signals.values, slot), number))

    def _slot(self, node: Array) -> Array:
        return node if self.signals is None else lax.div(node, jnp.int32(self.signal_count + 1))

    def longest_delay(self, last: Array) -> Array:
        """The largest min(D_t, last - t), for a run whose `last` round has been delivered."""
        assert self.dates is not None
        played, due, first_lost, longest = self.dates
        oldest = jnp.min(jnp.where(due[:, -1] > last, played, first_lost))
        return jnp.maximum(longest, last - jnp.minimum(oldest, first_lost))


def _add_events(
    calendar: Calendar, slot: Array, t: Array, delays: Array, listed: Array
) -> Calendar:
    def add(number: Array, calendar: Calendar) -> Calendar:
        node = slot * len(delays) + jnp.asarray(number, jnp.int32)
        return calendar.add(node, t, at(delays, number), at(listed, number))[0]

    return lax.fori_loop(jnp.int32(0), jnp.int32(len(delays)), add, calendar)
