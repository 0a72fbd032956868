"""One seed's whole run, as a pure function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core.checks import is_traced
from .._core.component import as_arrays, full_precision
from .._core.context import Values
from .._core.control_flow import is_eager, never_eager, repeat_at_most
from .._core.overlaps import guarded_jit
from .._core.protocols import Delay, Environment, Policy
from .._core.values import State
from .._numerics import draws
from .._numerics.advice import Experts
from . import ending, rounds, streams
from .calls import check_rewards
from .checkpoints import MAX_HORIZON, checkpoint_rounds, whole_number
from .faults import Report
from .metrics import PER_RUN, ROUNDS, Final, Metrics, Record, Snapshot, per_run, split_curves
from .pending import Capacity, power_of_two
from .rounds import Run, Setup
from .watch import Watch

_LOOKS = 256  # at the whole state, in a first pass


class Rollout(NamedTuple):
    """One seed's run. From its first fault on its numbers are NaN, and `check` says why.

    Attributes:
        t: `[checkpoints]`, the rounds that were kept.
        regret, reward: `[checkpoints]`, the cumulative pseudo-regret and realised reward.
        pending: `[checkpoints]`, the rewards not yet received at each of those decisions.
        max_pending: the most that were pending in any round.
        total_delay, max_delay: the sum and the largest of the delays, cut at the last round played.
        extras: by name, what `trace`, `record` and `comparator` add, each `[checkpoints, ...]`; and
            each `Final`, each of the policy's conclusions, and `rounds` if it can finish.
        policy_state: the state after the last arrivals, for `policy.estimate`.
        report: the faults and warnings, for `check`.
    """

    t: Array
    regret: Array
    reward: Array
    pending: Array
    max_pending: Array
    total_delay: Array
    max_delay: Array
    extras: dict[str, Array]
    policy_state: State
    report: Report

    @property
    def rounds(self) -> Array:
        """How many rounds were played: the horizon, unless the run ended earlier."""
        return self.extras.get(ROUNDS, self.t[..., -1])


def rollout(
    policy: Policy,
    env: Environment,
    delay: Delay,
    key: Array,
    *,
    horizon: int,
    checkpoints: int | str | Values = 200,
    trace: bool = False,
    record: dict[str, Callable[[Snapshot], ArrayLike] | Record | Final] | None = None,
    comparator: str | Experts | None = None,
    max_pending: int | None = None,
) -> Rollout:
    """Run one seed, as a pure function that can be jitted, and vmapped over keys or tuning numbers.

    Under `jax.disable_jit()` it calls each component with plain values, so that `print` and
    `breakpoint` work, and stops at a fault that it notes.

    Args:
        policy, env, delay: one component each.
        key: `jax.random.key(s)` uses the same random numbers as seed s in `simulate`.
        horizon: the number of rounds.
        checkpoints, trace, record, comparator: as in `simulate`.
        max_pending: room for this many rewards on their way; by default, for the whole horizon.
            A run that needs more is a fault.

    Returns:
        A `Rollout`. Pass it to `check` before you use its numbers.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> coins, delay = jb.envs.Bernoulli([0.4, 0.6]), jb.delays.Constant(10)
        >>> run = jb.rollout(jb.policies.UCB1(), coins, delay, jax.random.key(0), horizon=50)
        >>> jb.check(run)
        >>> print(run.regret.shape, run.max_pending)
        (50,) 10.0
    """
    given = {"policy": (policy, Policy), "env": (env, Environment), "delay": (delay, Delay)}
    for name, (component, kind) in given.items():
        if not isinstance(component, kind):
            raise TypeError(f"{name} must be a jaxbandit.{kind.__name__}, not {component!r}")
    if not is_traced(*jax.tree.leaves(env)):
        check_rewards(policy, env)
    horizon = whole_number("horizon", horizon, MAX_HORIZON)
    tickets = (
        horizon
        if max_pending is None
        else whole_number("max_pending", max_pending, MAX_HORIZON) + 1
    )
    setup = as_arrays(Setup(policy, env, delay, Metrics.of(record, comparator, trace)))
    wanted = jnp.asarray(checkpoint_rounds(checkpoints, [horizon], trace), jnp.int32)
    arguments = setup, draws.as_key(key), wanted, horizon, Capacity(tickets, power_of_two(horizon))
    if is_eager() and not is_traced(*jax.tree.leaves(arguments)):
        return _eagerly(*arguments)
    with jax.disable_jit(False):
        return _jitted(*arguments, horizon)


def compiled_rollout(
    setup: Setup, key: Array, wanted: Array, horizon: int, capacity: Capacity, last: int
) -> Rollout:
    """Play up to round `last`, and play again if that is needed to date a fault."""
    stride = -(-last // _LOOKS)

    @guarded_jit
    def one_pass(closely_until: Array) -> tuple[Array, Rollout]:
        env = streams.open_env(setup.env, key, horizon)
        spec = streams.spec_of(setup.env, env, horizon)
        run = rounds.start(setup, env, key, spec, capacity, len(wanted))
        run = _watched(setup, run, stride, closely_until)
        run = rounds.play(setup, run, None, np.int32(1), np.int32(last), wanted, horizon)
        return _finished(setup, run, wanted, last)

    zero = jnp.zeros((), jnp.int32)
    if stride == 1:
        return one_pass(zero)[1]
    # A loop, so that the run is compiled once.
    blank: Any = jax.tree.map(jnp.zeros_like, one_pass.eval_shape(zero))
    passes: Any = repeat_at_most(
        2,
        lambda carry: (carry[0] == 0) | (carry[1] > 0),
        lambda carry: (carry[0] + 1, *one_pass(carry[1])),
        (zero, *blank),
    )
    return passes[2]


_jitted = jax.jit(compiled_rollout, static_argnames=("horizon", "capacity", "last"))


def _eagerly(setup: Setup, key: Array, wanted: Array, horizon: int, capacity: Capacity) -> Rollout:
    """Play the same rounds in a Python loop, which calls a policy only as the run does."""
    # These steps call no user's code, but for what is recorded.
    schedule, score = (
        never_eager(jax.jit(step, static_argnames="horizon"))
        for step in (rounds.schedule, rounds.score)
    )
    score = rounds.score if setup.metrics.records else score
    with full_precision():
        env = streams.open_env(setup.env, key, horizon)
        run = rounds.open_run(setup, env, key, streams.spec_of(setup.env, env, horizon))
        for t in map(jnp.int32, range(1, horizon + 1)):
            run, played = rounds.act(setup, run, None, t)
            if t == 1:
                run = rounds.allocate(setup, run, lambda x=played: x, capacity, len(wanted))  # type: ignore[misc]
                run = _watched(setup, run, 1, 0)
            row = jnp.int32(np.searchsorted(np.asarray(wanted), int(t)))
            run = schedule(setup, run, played, horizon)
            run = score(setup, run, played, row, wanted[row] == t, horizon)
            if run.fault[0]:
                break
            run = rounds.deliver(setup, run, t)
            if run.stop and run.stop.finished:
                break
        return _finished(setup, run, wanted, int(t))[1]


def _watched(setup: Setup, run: Run, stride: int, closely_until: Array | int) -> Run:
    return run.replace(watch=Watch.start(stride, closely_until, rounds.lasting_faults(setup, run)))


def _finished(setup: Setup, run: Run, wanted: Array, last: int) -> tuple[Array, Rollout]:
    """End a run. Returns the first look that saw a lasting fault, and the rollout."""
    run, (curves, delays, finals, report) = ending.finish(setup, run, last)
    curves = jnp.where((report.code == 0) | (wanted[:, None] < report.round), curves, jnp.nan)
    variables = split_curves(curves, setup.metrics.names, dict(run.lengths))
    for name, value in (per_run(delays, curves.dtype) | finals).items():
        variables[name] = jnp.where(report.code == 0, value.astype(float), jnp.nan)
    fixed = {name: variables.pop(name) for name in ("regret", "reward", "pending", *PER_RUN)}
    assert run.watch is not None
    return run.watch.earliest, Rollout(
        t=wanted, **fixed, extras=variables, policy_state=run.policy.state, report=report
    )
