"""Refusing a study in which a learner would wait for failures that are never reported."""

import collections
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backends import cache
from .._core.abilities import Needs, has
from .._core.component import is_ours, parts
from .._core.context import BOX, SLATE
from .._core.errors import SimulationError
from .._core.protocols import Delay, Policy
from .._core.retracing import tracing_scope
from .._engine.feedback import REMEDIES, reveals_reward
from .._results.dims import CELL_DIMS
from ..delays import ByReward, HoldBack, Staged
from ..policies import TopK, Uniform
from .plan import PlannedCell

_SEEDS, _ROUNDS = 16, 4096  # of a pilot run, which keeps this many of its rounds
_PLENTY = 1000  # rounds
_SURE = 30  # the natural log of the odds against a silence that is due to chance


def refuse_silent_failures(cells: Sequence[PlannedCell], simulate: Callable[..., Any]) -> None:
    """Raise `ValueError` if uniform play shows that a cell's learner hears only of successes.

    Playing the law, unlike reading it, works however it is nested, and for users' own.
    """
    worlds = collections.defaultdict(list)  # components hash by identity
    for cell in cells:
        if _waits_for_failures(cell.setup.policy, cell.setup.delay):
            worlds[cell.setup.env, cell.setup.delay, cell.horizon].append(cell)
    for (env, law, horizon), waiting in worlds.items():
        if not (_may_read_reward(law) and _reads_reward(waiting[0])):
            continue
        options = {"seeds": _SEEDS, "block_size": _SEEDS, "checkpoints": _ROUNDS, "progress": False}
        record = {"pilot": _outcome}
        try:
            with warnings.catch_warnings(action="ignore"):
                data = simulate(Uniform(), env, law, horizon=horizon, record=record, **options).data
        except SimulationError:  # the study will meet it too, and name its own cell
            continue
        pilot = data["pilot"].squeeze(CELL_DIMS)
        last = np.reshape(data["rounds"].values if "rounds" in data else horizon, (-1, 1))
        last = np.broadcast_to(last, pilot.shape[:2])
        played = data["t"].values <= last  # the environment may have ended the run
        arms, rewards, delays, rounds = pilot.values[played].T
        for cell in waiting:
            left = last[played] + float(cell.setup.policy.follow_up) - rounds
            if silent := _silent(arms, rewards, delays, left):
                raise ValueError(
                    f"{cell.name}: {type(cell.setup.policy).__name__} would never receive a "
                    f"failure{silent}, and it takes no account of silence, so it would see only "
                    f"successes. {REMEDIES} For conversions there are also policies.DelayedKLUCB, "
                    "DelayedTS and OTFLinUCB; or have failures reported, as in "
                    "ByReward(success, failure=Constant(window))"
                )


def _outcome(snapshot: Any) -> list[Any]:
    """Record the arm, the reward, its delay and the round; on a slate, by its first item."""
    arm = 0 if snapshot.context._kind == BOX else snapshot.decision.action.ravel()[0]
    return [arm, *(snapshot._first_item or (snapshot.reward, snapshot.delay)), snapshot.t]


def _waits_for_failures(policy: Policy, law: Delay) -> bool:
    """Tell whether a built-in policy, which hears no signals, needs failures to be reported."""
    if type(policy) is TopK:
        return _waits_for_failures(policy.base, law)
    signalled = has(policy, "observe_signal") and any(isinstance(x, Staged) for x in parts(law))
    signalled &= SLATE not in policy._plays  # there the signals are what it learns from
    built_in = is_ours(policy.select) and is_ours(policy.observe)
    return policy._needs is Needs.FAILURES and built_in and not signalled


def _may_read_reward(law: Delay) -> bool:
    return any(isinstance(x, ByReward | HoldBack) or not is_ours(x) for x in parts(law))


def _reads_reward(cell: PlannedCell) -> bool:
    """Tell whether a cell's delay depends on its reward, looking once at each traced program."""

    def look() -> bool:
        with tracing_scope(object()):  # the law may read a global that has changed
            return reveals_reward(cell.setup.env, cell.setup.delay, cell.horizon)

    return cache.MEMORY.get((reveals_reward, cell.identity.program), look)


def _silent(
    arms: np.ndarray, rewards: np.ndarray, delays: np.ndarray, left: np.ndarray
) -> str | None:
    """Say which failures never come, or come only after a run in which most successes do."""
    order = np.argsort(arms, kind="stable")
    numbers, starts = np.unique(arms[order], return_index=True)
    groups: dict[str, Any] = {" under this law": slice(None)}
    groups |= {
        f" of arm {arm:g}": x for arm, x in zip(numbers, np.split(order, starts[1:]), strict=True)
    }
    if not (ever := delays < np.inf).any() and len(ever) >= _PLENTY:
        return ", nor did any reward come in a short run (is a success above ByReward's threshold?)"
    for when, came, least in ("", ever, 0), (" before the run ends", ever & (delays <= left), 0.5):
        for which, own in groups.items():
            failed = rewards[own] < np.min(rewards[own][came[own]], initial=np.inf)
            share = np.sum(came[own]) / max(np.sum(~failed), 1)
            if share >= least and np.sum(failed) * share >= _SURE:
                return which + when
    return None
