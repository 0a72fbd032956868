"""The end of a run: the follow-up, the conclusion, and the report of faults."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.control_flow import repeat_until_idle
from . import calls, delivery, faults
from .calendar import NONE, Arrivals, at
from .metrics import ROUNDS, End
from .pending import NEVER, whole_rounds
from .rounds import Run, Setup, lasting_faults


class Results(NamedTuple):
    curves: Any  # [checkpoints, variables]
    delays: Any  # as `Tally.delays`
    finals: dict[str, Any]  # a number or a vector for each further per-run variable
    report: faults.Report


def finish(setup: Setup, run: Run, horizon: int) -> tuple[Run, Results]:
    """Play a run's follow-up, and gather its results."""
    policy, curves, delays = setup.policy, run.curves, run.tally.delays
    played = jnp.int32(horizon) if run.stop is None else run.stop.rounds
    if run.watch is not None:
        run = run.replace(watch=run.watch.look(True, played, lambda: lasting_faults(setup, run)))
    settings = faults.invalid_settings(setup[:3])
    if (follow_up := calls.follow_up(policy)) is not None:
        run = _follow_up(setup, run, played, follow_up)
        settings[faults.BAD_FOLLOW_UP] = calls.not_whole_rounds(follow_up)
    end = End(played, played - run.received, policy, run.policy.state, run.env and run.env.state)
    finals = setup.metrics.at_end(end, run.tally, can_stop=run.stop is not None)
    if run.stop is not None:
        # Curves keep their last value, and delays are cut at the last round played.
        curves = jnp.where(
            jnp.arange(len(curves))[:, None] > run.stop.row, at(curves, run.stop.row), curves
        )
        delays = delays.at[1].set(run.pending.longest_delay(played))
        finals[ROUNDS] = played
    lasting = run.watch.since if run.watch else faults.undated(lasting_faults(setup, run))
    warnings = faults.warnings_of(policy, run.policy.state) | {faults.NEAR_TIES: run.near_ties > 0}
    report = faults.Report.of(run.fault, lasting | faults.undated(settings), warnings)
    return run, Results(curves, delays, finals, report)


def _follow_up(setup: Setup, run: Run, played: Array, rounds: Array) -> Run:
    """Deliver what is due in so many `rounds` after the last play.

    Events are sorted and not looked up in the calendar, since one may be due ages from now.
    """
    dates = run.pending.dates
    assert dates is not None
    limit = played + whole_rounds(rounds)
    wanted = (dates.due > played) & (dates.due <= limit)
    keys = (
        jnp.where(wanted, dates.due, NEVER),
        jnp.broadcast_to(dates.played[:, None], wanted.shape),
    )
    nodes = jnp.arange(wanted.size, dtype=jnp.int32)
    due, _, order = lax.sort((*map(jnp.ravel, keys), nodes), num_keys=2, is_stable=True)
    links = jnp.zeros_like(order).at[order[:-1]].set(order[1:])
    pending = run.pending.with_events(run.pending.events._replace(links=links))
    # A policy that takes totals hears of every round. For any other, empty rounds are skipped.
    every_round = calls.takes_totals(setup.policy)
    last = jnp.max(jnp.where(wanted, dates.due, played))
    if every_round:
        last = jnp.where(rounds < jnp.inf, limit, last)

    def next_round(carry: tuple[Array, Array, Run]) -> tuple[Array, Array, Run]:
        before, first, run = carry  # the last round delivered, and how many events have been
        live = before < last
        t = jnp.where(live, before + 1 if every_round else at(due, first), before)
        end = jnp.searchsorted(due, t, "right").astype(jnp.int32)
        arrivals = Arrivals(jnp.where(end > first, at(order, first), NONE), at(order, end - 1))
        state, received = delivery.deliver(
            setup.policy, run.policy.state, run.received, pending, arrivals, t, played, live
        )
        state = delivery.fold_sums(state, live)
        run = run.replace(policy=run.policy._replace(state=state), received=received)
        if run.watch is not None:
            run = run.replace(watch=run.watch.look(live, t, lambda: lasting_faults(setup, run)))
        return t, end, run

    start = played, jnp.zeros((), jnp.int32), run
    return repeat_until_idle(lambda carry: carry[0] < last, next_round, start)[2]
