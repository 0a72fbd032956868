"""One seed's run, a round at a time. A round has four steps: act, schedule, score and deliver."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core import actions
from .._core.arms import Round
from .._core.context import Context, canonical
from .._core.control_flow import is_eager, repeat_until_idle, when
from .._core.derivatives import forward_only
from .._core.protocols import Delay, Policy
from .._core.values import UNSEEN, Clock, Decision, Feedback, Flags, Outcome, Spec
from .._jaxtools.hoisting import hoisted
from .._numerics.choices import has_near_ties
from .._numerics.sums import FOLD_EVERY
from . import calls, delivery, faults
from .calendar import at
from .faults import Events, Fault
from .feedback import refuse_unfair_delays
from .metrics import Metrics, Snapshot, Tally, curves_width
from .pending import Capacity, Pending, whole_rounds
from .streams import (
    DELAY_STREAM,
    POLICY_STREAM,
    Stream,
    draw_delays,
    draw_round,
    open_stream,
    respond,
)
from .watch import Watch


class Setup(NamedTuple):
    """What a run is made of. Its leaves are a compiled program's arguments."""

    policy: Policy
    env: Any  # an `Environment`; None once `detached`
    delay: Delay
    metrics: Metrics

    @property
    def can_draw_ahead(self) -> bool:
        """Whether rounds can be drawn before they are played, so that several policies share them.

        A run that stops would waste them, and of each arm's signals only one arm's are wanted.
        """
        policy, adaptive = self.policy, self.env is not None and self.env.adaptive
        return not (adaptive or calls.can_finish(policy) or calls.takes_signals(policy))

    def detached(self, drawn_ahead: bool) -> "Setup":
        """Drop the environment, if playing rounds that were drawn ahead has no use for it.

        One compiled program then serves every environment whose contexts have the same shapes.
        """
        needed = not drawn_ahead or self.metrics.records or self.metrics.finals
        return self if needed else self._replace(env=None)


class Stop(NamedTuple):
    """How far a run got. It is kept only if the policy or the environment can end it."""

    finished: Array
    done: Array  # the environment has ended it, but that round's arrivals may be still to come
    rounds: Array  # how many have been played
    row: Array  # of the curves, which holds the last of them


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Run:
    policy: Stream
    env: Any  # a `Stream`; None once the setup is detached
    delay: Stream
    received: Array
    fault: Array  # the first: [code, round]
    near_ties: Array  # rounds whose best means were too close for their size, less the others
    stop: Stop | None
    signals: int = dataclasses.field(metadata={"static": True})  # the environment's M
    catalogue: bool = dataclasses.field(metadata={"static": True})  # the features never change
    # These take their shapes from a first round, in `allocate`.
    pending: Pending = None  # type: ignore[assignment]
    tally: Tally = None  # type: ignore[assignment]
    curves: Array = None  # type: ignore[assignment]  # [checkpoints, variables]
    watch: Watch | None = None
    # Of the curves that are vectors.
    lengths: tuple[tuple[str, int], ...] = dataclasses.field(default=(), metadata={"static": True})

    def replace(self, **changes: Any) -> "Run":
        return dataclasses.replace(self, **changes)


class Play(NamedTuple):
    """What came of one decision."""

    snapshot: Snapshot
    regret: Array
    values: Array  # of its signals and its reward; a scalar if the policy gets only the reward
    delays: Array  # likewise; a scalar too if they all come together
    flags: Events
    done: Array | None


def start(
    setup: Setup, env: Stream | None, key: Array, spec: Spec, capacity: Capacity, checkpoints: int
) -> Run:
    """Make the run as it stands before round 1."""
    run = open_run(setup, env, key, spec)

    def first_play() -> Play:
        blank = None
        if setup.env is None or not setup.env._responds:
            zeros, signals = jnp.zeros(spec.arms), jnp.zeros((spec.arms, run.signals))
            means = zeros if spec._has_regret else None
            blank = Round(spec.context, means, zeros, signals if run.signals else None)
        return act(setup, run, blank, jnp.int32(1))[1]

    return allocate(setup, run, first_play, capacity, checkpoints)


def open_run(setup: Setup, env: Stream | None, key: Array, spec: Spec) -> Run:
    actions.require_playable(setup.policy, spec._shapes)
    refuse_unfair_delays(setup.policy, setup.env, setup.delay, spec.horizon)
    zero, no = jnp.zeros((), jnp.int32), jnp.array(False)
    return Run(
        policy=open_stream(setup.policy, key, POLICY_STREAM, spec),
        env=env,
        delay=open_stream(setup.delay, key, DELAY_STREAM, spec),
        received=zero,
        fault=jnp.zeros(2, jnp.int32),
        near_ties=zero,
        stop=Stop(no, no, zero, zero) if spec._can_end or calls.can_finish(setup.policy) else None,
        signals=spec.signals or 0,
        catalogue=spec._catalogue,
    )


def allocate(
    setup: Setup, run: Run, first_play: Callable[[], Play], capacity: Capacity, checkpoints: int
) -> Run:
    """Make room for pending decisions and measurements. Only the play's shapes are used."""
    policy, metrics = setup.policy, setup.metrics

    def like() -> tuple[Decision, Decision, Tally, Array, Array]:
        snapshot, _, values, delays, *_ = first_play()
        ticket = needed = calls.ticket_of(snapshot.decision)
        if not is_eager():
            needed = calls.leaves_read_on_arrival(policy, snapshot.policy_state, ticket)
        return ticket, needed, metrics.start(snapshot), values, delays

    ticket, needed, tally, values, delays = like() if is_eager() else jax.eval_shape(like)
    dated = run.stop is not None or calls.follow_up(policy) is not None
    lengths = metrics.lengths(tally, ticket.action)
    return run.replace(
        pending=Pending.empty(ticket, needed, values, delays, dated, capacity),
        tally=jax.tree.map(jnp.zeros_like, tally),
        curves=jnp.zeros((checkpoints, curves_width(metrics.names, lengths))),
        lengths=tuple(lengths.items()),
    )


def play(
    setup: Setup,
    run: Run,
    drawn: Round | None,
    first: Any,
    last: Any,
    checkpoints: Array,
    horizon: int,
) -> Run:
    """Play rounds `first` to `last`, or until the policy finishes.

    If they were drawn ahead, `drawn` stacks them. How a run is cut into calls changes nothing.
    """

    def until_arrivals(world: Any, run: Run, t: Array, row: Array) -> tuple[Any, Run]:
        current = jax.tree.map(lambda stack: at(stack, t - first), drawn)
        run, played = act(setup, run.replace(env=world), current, t)
        run = schedule(setup, run, played, horizon)
        run = score(setup, run, played, row, at(checkpoints, row) == t, horizon)
        return run.env, run.replace(env=None)

    def next_round(t: Array, carry: tuple[Array, Run]) -> tuple[Array, Run]:
        t, (row, run) = t.astype(jnp.int32), carry  # in float64 a scan counts in int64
        world, run = when(_live(run), lambda x: step(*x, t, row), (run.env, run.replace(env=None)))
        # Delivery switches itself off, at less cost than masking its loops would have.
        return row + (at(checkpoints, row) == t), deliver(setup, run.replace(env=world), t)

    row = jnp.searchsorted(checkpoints, first).astype(jnp.int32)
    step: Callable[..., tuple[Any, Run]] = until_arrivals
    if drawn is None:  # such as the means of fixed arms, and the best of them
        step = hoisted(until_arrivals, run.env, run.replace(env=None), row, row)
    if run.stop is None:
        return lax.fori_loop(first, last + 1, next_round, (row, run))[1]
    return repeat_until_idle(
        lambda carry: (carry[0] <= last) & _live(carry[1][1]),
        lambda carry: (carry[0] + 1, next_round(*carry)),
        (jnp.asarray(first, jnp.int32), (row, run)),
    )[1][1]


def _live(run: Run) -> Array | bool:
    return run.stop is None or ~run.stop.finished


def act(setup: Setup, run: Run, current: Round | None, t: Array) -> tuple[Run, Play]:
    """Ask the policy for an action, the environment for its answer, and the law for delays."""
    policy, env, law, _ = setup
    key, clock, world = run.policy.key(t), Clock(t, t - 1 - run.received), run.env
    if current is None:

        def would_play(context: Context) -> Array:
            return calls.decide(policy, run.policy.state, key, canonical(context), clock)[1].action

        world = world._replace(state=env._prepare(world.state, world.key(t), would_play))
        current = draw_round(env, world, t)
    context, env_state = current.context, world and world.state
    context._fixed = context.features if run.catalogue else None
    state, decision, flags = calls.decide(policy, run.policy.state, key, context, clock)
    judged = current
    if policy.maximize is False and current.means is not None:
        actions.require_one_arm(context, "the regret of a policy with maximize=False")
        judged = current._replace(means=-current.means)  # so that regret is the gap to the lowest
    world, feedback = respond(env, world, t, judged, decision.action)
    reward, regret, signals, _, done = feedback
    flags |= calls.reward_flags(policy, reward, context.slots)
    if regret is not None:
        flags[Fault.BAD_ROUND] |= ~jnp.isfinite(regret)

    outcome = Outcome(decision.action, reward, regret, context)
    delay_stream, delay, delays = draw_delays(law, run.delay, t, outcome, run.signals, signals)
    if env is not None:
        delay = env._delay(env_state, delay)
    # The means of an inner environment say nothing of an answer that was changed.
    means = None if env is not None and env._responds else current.means
    snapshot = Snapshot(*clock, context, means, decision, reward, policy, state, env_state, delay)
    if context.slots and signals is not None and delays.ndim:
        snapshot = dataclasses.replace(snapshot, _first_item=(signals[0], delays[0]))
    if signals is None or not calls.takes_signals(policy):
        values, delays = reward, delay
        flags[Fault.BAD_DELAY] = calls.not_whole_rounds(delay)
    else:
        flags[Fault.BAD_DELAY] = calls.not_whole_rounds(delays)
        values, delays, of_signals = _events(policy, feedback, delays, context.slots)
        flags |= of_signals
    run = run.replace(policy=run.policy._replace(state=state), env=world, delay=delay_stream)
    regret = jnp.array(jnp.nan) if regret is None else regret
    return run, Play(snapshot, regret, values, delays, flags, done)


def _events(
    policy: Policy, feedback: Feedback, delays: Array, slots: int | None
) -> tuple[Array, Array, Events]:
    """List the values and delays of the signals and the reward, and flag their faults."""
    reward, _, signals, seen, _ = feedback
    flags = calls.signal_flags(policy, signals, True if seen is None else seen, slots)
    sent = signals if seen is None else jnp.where(seen, signals, 0)
    if policy._sums_signals:
        size = jnp.sum(abs(sent)) + abs(reward)
        flags[Fault.BAD_SUM] = abs(jnp.sum(sent) - reward) > 1e-3 * size
    if seen is not None:
        sent = jnp.where(seen, signals, UNSEEN)
        if delays.ndim:
            delays = jnp.where(
                jnp.append(seen, True), delays, 0 if policy._hears_unseen else jnp.inf
            )
    return jnp.append(sent, reward), delays, flags


def schedule(setup: Setup, run: Run, played: Play, horizon: int) -> Run:
    """Put the decision's signals and its reward on their way."""
    t, ticket = played.snapshot.t, calls.ticket_of(played.snapshot.decision)
    follow_up = calls.follow_up(setup.policy)
    return run.replace(
        pending=run.pending.post(ticket, played.values, played.delays, t, horizon - t, follow_up)
    )


def score(
    setup: Setup, run: Run, played: Play, row: Array, is_checkpoint: Array, horizon: int
) -> Run:
    """Measure the round, and note its first fault."""
    snapshot, t, stop = played.snapshot, played.snapshot.t, run.stop
    cut = jnp.minimum(whole_rounds(jnp.asarray(snapshot.delay)), horizon - t)
    wanted = is_checkpoint if stop is None else True  # any round may turn out to be the last
    tally, logged, flags = setup.metrics.measure(run.tally, snapshot, played.regret, cut, wanted)
    tied = snapshot.means is not None and has_near_ties(snapshot.means, snapshot.context)
    if stop is not None:
        stop = stop._replace(
            rounds=t, row=row, done=stop.done if played.done is None else played.done
        )
    return run.replace(
        tally=tally,
        # Each round overwrites the row of the next checkpoint, which is cheaper than branching.
        curves=lax.dynamic_update_index_in_dim(run.curves, logged, row, 0),
        fault=faults.note(run.fault, t, played.flags | flags),
        near_ties=run.near_ties + jnp.where(tied, 1, -1).astype(jnp.int32),
        stop=stop,
    )


def deliver(setup: Setup, run: Run, t: Array) -> Run:
    """Hand the policy what is due in round t, and ask whether it has finished."""
    policy, live = setup.policy, _live(run)
    pending, arrivals = run.pending.collect(t, live)
    state, received = delivery.deliver(
        policy, run.policy.state, run.received, pending, arrivals, t, t, live
    )
    before = run.policy.state
    run = run.replace(policy=run.policy._replace(state=state), pending=pending, received=received)
    run = delivery.fold_sums(run, live & (lax.rem(t, jnp.int32(FOLD_EVERY)) == 0))
    if run.watch is not None:  # only a rollout has one, or can be differentiated
        due = live & run.watch.is_due(t)
        run = run.replace(watch=run.watch.look(due, t, lambda: lasting_faults(setup, run)))
        run = run.replace(policy=run.policy._replace(state=forward_only(run.policy.state, before)))
    if run.stop is not None:
        state, clock = run.policy.state, Clock(t, t - received)
        finished = when(live, lambda _: calls.finished(policy, state, clock), run.stop.finished)
        run = run.replace(stop=run.stop._replace(finished=finished | run.stop.done))
    return run


def lasting_faults(setup: Setup, run: Run) -> Flags:
    """Flag the faults that show in a run's state, and are not noted as they happen."""
    overflow = {faults.OVERFLOW: jnp.any(run.pending.overflowed)}
    return faults.of_state(setup.policy, run.policy.state) | overflow
