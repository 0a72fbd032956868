"""The step calls: a policy, one jitted call at a time."""

import functools
from collections.abc import Sequence
from types import UnionType
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core import actions
from .._core.checks import is_traced
from .._core.component import as_arrays
from .._core.context import Context, canonical
from .._core.errors import SimulationError
from .._core.masking import update_where
from .._core.overlaps import guarded_jit
from .._core.protocols import Policy
from .._core.trees import all_finite
from .._core.values import Clock, Decision, State
from .._engine import calls, faults
from .._engine.checkpoints import MAX_HORIZON, whole_number
from .._engine.faults import Fault
from .._engine.rollout import Rollout
from .._numerics import draws
from .agent import Agent, Form, Shapes, require_agent
from .batches import for_each_row
from .dispatch import jit_step
from .learnt_rows import LearntRows
from .ledger import Ledger
from .totals import Totalling


def init(
    policy: Policy, key: Array, context: Context, *, horizon: int, signals: int | None = None
) -> Agent:
    """Start a policy, to drive it by hand with `select` and `observe`.

    Args:
        policy: any `Policy`.
        key: a key from `jax.random.key(seed)`.
        context: one like those to come. Only its shapes matter.
        horizon: the most rounds that will be played. Some policies tune themselves to it; for the
            others, `extend` can raise it later.
        signals: how many a decision sends. Only a policy that reads `spec.signals` needs it.

    Returns:
        An `Agent` that has made no decision.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> key, context = jax.random.key(0), jb.Context([[1.0, 0.0], [0.0, 1.0]])
        >>> agent = jb.init(jb.policies.LinUCB(), key, context, horizon=100)
        >>> agent, decision = jb.select(agent, key, context)
        >>> agent = jb.observe(agent, decision, 1.0)
        >>> jb.check(agent)
        >>> print(agent.round, agent.pending)
        1 0
    """
    if not isinstance(policy, Policy):
        raise TypeError(
            f"policy must be a jaxbandit.Policy such as policies.DUCB(), not {policy!r}"
        )
    horizon = whole_number("horizon", horizon, MAX_HORIZON)
    if signals not in (None, 0):
        signals = whole_number("signals", signals, MAX_HORIZON)
    shapes = Shapes.of(context)
    actions.require_playable(policy, context)
    driven = as_arrays(Totalling(policy) if calls.takes_totals(policy) else policy)
    return _init(driven, draws.as_key(key), context, shapes, horizon, signals)


def select(agent: Agent, key: Array, context: Context) -> tuple[Agent, Decision]:
    """Decide the next round.

    Args:
        agent: from `init`, or from the last step call.
        key: a key from `jax.random.key(seed)`. The round is mixed in, so one can serve a whole run.
        context: this round's, shaped like the one that `init` was given.

    Returns:
        The agent one round later, and its `Decision`. Play `decision.action`, and keep the decision
        to pass to `observe` with the reward.
    """
    return _select(agent, key, context)


def observe(
    agent: Agent,
    decision: Decision | Sequence[Decision],
    reward: ArrayLike | Sequence[float],
    *,
    where: ArrayLike | Sequence[bool] | None = None,
) -> Agent:
    """Give an agent the rewards of its decisions, at any later time and in any order.

    Observe each decision at most once, just as `select` returned it; `check` reports any other.

    Args:
        agent: the agent that made the decisions, at any later round.
        decision: one `Decision`, a list of n, or a stack of n such as `lax.scan` returns. They are
            taken in order. A new n needs no new compile.
        reward: one number, or `[n]`.
        where: one boolean, or `[n]`. A decision for which it is false changes nothing.

    Returns:
        The agent after these rewards. Its round is the same.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> key, context = jax.random.key(0), jb.Context([[1.0, 0.0], [0.0, 1.0]])
        >>> agent = jb.init(jb.policies.LinUCB(), key, context, horizon=100)
        >>> agent, first = jb.select(agent, key, context)
        >>> agent, second = jb.select(agent, key, context)
        >>> print(jb.observe(agent, [second, first], [0.0, 1.0]).pending)
        0
    """
    if _is_single(decision):
        return _observe_one(agent, decision, None, reward, where)[0]
    return _observe_many(agent, decision, None, reward, where)


def observe_signal(
    agent: Agent,
    decision: Decision | Sequence[Decision],
    index: ArrayLike | Sequence[int],
    value: ArrayLike | Sequence[float],
    *,
    where: ArrayLike | Sequence[bool] | None = None,
) -> Agent:
    """Give an agent signals of its decisions, each once and before that decision's reward.

    A policy with no `observe_signal` of its own ignores them.

    Args:
        agent: the agent that made the decisions, at any later round.
        decision: one `Decision`, or n as in `observe`. One may come with n signals.
        index: which of a decision's signals this is, from 0: one number, or `[n]`.
        value: one number, or `[n]`.
        where: one boolean, or `[n]`. A signal for which it is false changes nothing.

    Returns:
        The agent after these signals. Its round and its pending rewards are the same.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> import jaxbandit as jb
        >>> key, context = jax.random.key(0), jb.Context(arms=1)
        >>> policy = jb.policies.Progressive([0, 0], np.ones((2, 2)), np.eye(2))
        >>> agent, decision = jb.select(jb.init(policy, key, context, horizon=100), key, context)
        >>> agent = jb.observe_signal(agent, decision, 0, 3.0)
        >>> print(agent.predict(context).round(2), agent.pending)
        [3.] 1
    """
    if index is None:
        raise TypeError("a signal's index must be an integer from 0, not None")
    if _is_single(decision):
        if not (shape := jnp.shape(_array(value))):
            return _observe_one(agent, decision, index, value, where)[0]
        decision = [decision] * shape[0]
    return _observe_many(agent, decision, index, value, where)


def check(run: Agent | Rollout) -> None:
    """Raise if anything has made a run's numbers wrong.

    Compiled code cannot raise, so it notes trouble and goes on. Call this outside `jax.jit`, before
    you use a run's numbers. Lesser trouble, such as a fit that did not converge, gives a
    `RuntimeWarning`.

    Args:
        run: an `Agent` or a `Rollout`, or a batch of them that came out of `jax.vmap`.

    Raises:
        SimulationError: naming the cause, the round where known, and the place in a batch.
    """
    _require(run, Agent | Rollout, "check takes an Agent or a Rollout")
    if is_traced(*jax.tree.leaves(run)):
        raise TypeError("check needs values: return the run from jit, vmap or scan, then check it")
    report = run.report if isinstance(run, Rollout) else run._report()
    if trouble := report.trouble():
        raise SimulationError(trouble)
    faults.issue_warnings(report.warnings, report.place)


_NOT_A_DECISION = "decision must be what select returned, or a list of those, not only its action"


def _require(value: object, kind: type | UnionType, rule: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{rule}, not {type(value).__name__}")


def _is_single(decision: object) -> TypeGuard[Decision]:
    return isinstance(decision, Decision) and not getattr(decision.round, "shape", ())


def _array(given: Any, dtype: Any = None) -> Any:
    """Make an array, on the host if possible, where a new length needs no compile."""
    return (jnp if is_traced(*jax.tree.leaves(given)) else np).asarray(given, dtype)


def _observe_many(agent: Agent, decisions: Any, index: Any, value: Any, where: Any) -> Agent:
    """Give an agent several rewards if `index` is None, and otherwise signals."""
    require_agent(agent)
    _require(decisions, list | tuple, _NOT_A_DECISION)
    stacked = isinstance(decisions, Decision)
    count, values = (
        len(decisions.round if stacked else decisions),
        _array(value, jnp.result_type(float)),
    )
    if values.shape != (count,):
        what = "rewards" if index is None else "values"
        raise ValueError(
            f"{count} decisions need {what} of shape [{count}], not {list(values.shape)}"
        )

    def for_each(given: Any, rule: str, dtype: Any) -> Any:
        if given is None:
            return None
        if (array := _array(given, dtype)).shape not in ((), (count,)):
            raise ValueError(f"{rule} or [{count}], not {list(array.shape)}")
        return array if array.ndim else array.repeat(count)

    indices = for_each(index, "index must be one integer", None)
    columns = indices, values, for_each(where, "where must be one boolean", bool)
    if stacked:
        rows = calls.ticket_of(decisions), *columns
        return agent._with_values(for_each_row(_observe_row, agent._bare(), rows, None)._values)
    for number, one in enumerate(decisions):
        agent = _observe_one(agent, one, *(x if x is None else x[number] for x in columns))[0]
    return agent


@functools.partial(guarded_jit, static=(3, 4, 5))
def _init(
    policy: Policy, key: Array, context: Context, shapes: Shapes, horizon: int, signals: int | None
) -> Agent:
    state = as_arrays(policy.init(key, calls.spec_for(canonical(context), horizon, signals)))
    settings, of_policy = jax.tree.flatten(policy)
    form = Form(of_policy, jax.tree.structure(state), shapes, jnp.result_type(float).name, signals)
    ledger = Ledger.empty(form.stamp, horizon, form.state.num_leaves)
    values = *ledger.arrays(), *jax.tree.leaves(state)
    return Agent(form, tuple(settings), values, LearntRows.empty(shapes.covariates))


@jit_step
def _select(agent: Agent, key: Array, context: Context) -> tuple[Agent, Decision]:
    (policy, ledger, old), context = agent._opened(), agent._accept(context)
    t = ledger.counts.round + 1
    key = draws.for_round(draws.as_key(key), t)  # so that reusing one key does no harm
    state, decision, flags = calls.decide(policy, old, key, context, Clock(t, agent.pending))
    read = calls.leaves_read_on_arrival(policy, state, calls.ticket_of(decision))
    ledger = ledger.issue(decision, read).noting(flags | {Fault.BAD_ROUND: ~all_finite(context)})
    return agent._advanced(ledger, state), decision


def _observe_row(agent: Agent, row: tuple[Decision, Any, ArrayLike, Any], _: None = None) -> Agent:
    (policy, ledger, old), (decision, index, value, where) = agent._opened(), row
    _require(decision, Decision, _NOT_A_DECISION)
    live, value = jnp.asarray(True if where is None else where, bool), jnp.asarray(value, float)
    ticket = as_arrays(calls.ticket_of(decision))
    context = agent._form.context.blank
    like = context._some_action
    if value.ndim or live.ndim or any(map(jnp.ndim, ticket[1:3])):
        raise ValueError("one decision takes one reward; for more, pass a list of decisions")
    if (ticket.action.shape, ticket.action.dtype.kind, ticket.round.dtype.kind) != (
        like.shape,
        like.dtype.kind,
        "i",
    ):
        raise TypeError(
            "a decision's action and round must be integers, or a point in the box, as select "
            "returned them"
        )
    if index is not None:
        index = jnp.asarray(index)
        if index.ndim or not jnp.issubdtype(index.dtype, jnp.integer):
            raise TypeError(
                f"a signal's index must be one integer, not {index.dtype}{[*index.shape]}"
            )
    ticket = ticket._replace(action=ticket.action.astype(like.dtype), round=jnp.int32(ticket.round))
    clock = Clock(agent.round, agent.pending)

    def take_in(state: State) -> State:
        if index is None:
            return calls.observe(policy, state, ticket, value, clock)
        return calls.observe_signal(policy, state, ticket, jnp.int32(index), value, clock)

    state = take_in(old) if where is None else update_where(live, take_in, old)
    read = calls.leaves_read_on_arrival(policy, old, ticket)
    if index is None:
        ledger = ledger.settle(ticket, read, live)
        flags = calls.reward_flags(agent.policy, value, context.slots)
    else:
        count = context.slots if agent._form.signals is None else agent._form.signals
        flags = calls.signal_flags(agent.policy, value, True, context.slots)
        flags[Fault.BAD_INDEX] = (index < 0) | (count is not None and index >= count)
        ledger = ledger.signalled(ticket, read, live)
    return agent._advanced(ledger.noting(flags, live), state, live)


@jit_step
def _observe_one(
    agent: Agent, decision: Decision, index: Any, value: ArrayLike, where: ArrayLike | None
) -> tuple[Agent, None]:
    return _observe_row(agent, (decision, index, value, where)), None
