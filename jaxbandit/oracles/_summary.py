"""Oracles that need only a summary of a decision, so that no whole context waits for its reward."""

from typing import Any

from jax import Array

from .._core.context import Context
from .._core.protocols import Oracle
from .._core.values import State


class SummaryOracle(Oracle):
    """An oracle whose `update` has two halves: one at the play, and one at the arrival."""

    def update(self, state: State, context: Context, action: Array, reward: Array) -> State:
        return self._learn(state, self._summarise(context, action), reward)

    def _summarise(self, context: Context, action: Array) -> Any:
        raise NotImplementedError

    def _learn(self, state: State, summary: Any, reward: Array) -> State:
        raise NotImplementedError


def remember(oracle: Any, context: Context, action: Array) -> Any:
    """Return what must be kept of a decision until its reward arrives."""
    return oracle._summarise(context, action) if _summarises(oracle) else (context, action)


def update_from(oracle: Any, state: State, remembered: Any, reward: Array) -> State:
    """Update an oracle from what `remember` kept."""
    if _summarises(oracle):
        return oracle._learn(state, remembered, reward)
    return oracle.update(state, *remembered, reward)


def _summarises(oracle: Oracle) -> bool:
    return type(oracle).update is SummaryOracle.update  # a subclass's own must still run
