"""Environments whose rewards are paid in parts, each of which is a signal."""

from dataclasses import field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import checks
from .._core.context import Context, Values
from .._core.protocols import Drawn, Environment
from .._core.values import State
from .._numerics import draws
from ._rewards import noise_shape
from ._wrapper import Wrapper


class Spread(Wrapper):
    """An environment whose reward also comes in parts: signal j is `shares[j]` times the reward.

    `delays.Staged` says when each part arrives.

    Args:
        env: any environment that has no signals of its own.
        shares: `[M]`. If they add up to 1, the signals add up to the reward.

    Examples:
        >>> from jaxbandit import delays, envs
        >>> instalments = envs.Spread(envs.Bernoulli([0.3, 0.6]), shares=[0.5, 0.3, 0.2])
        >>> daily = delays.Staged(signals=[0, 1, 2], reward=delays.Constant(2))
    """

    shares: Values

    def validate(self) -> None:
        super().validate()
        checks.array(self, "shares", "signals")

    def draw(self, state: State, key: Array, t: Array) -> Drawn:
        drawn = self.env.draw(state, key, t)
        if len(drawn) > 3:
            raise checks.fail(self, f"{type(self.env).__name__} has signals of its own")
        signals = jnp.outer(jnp.asarray(drawn[2], float), jnp.asarray(self.shares, float))
        return drawn[0], drawn[1], drawn[2], signals


class Padded(NamedTuple):
    rows: Any  # [arms, most rows, M], with zeros after an arm's own
    counts: Any  # [arms]


class Traces(Environment):
    """Context-free arms that resample measured traces, such as a user's activity on each day.

    A play draws one of its arm's rows. The row's M values are the signals, and their sum is the
    reward. An arm's mean is that of its rows' sums.

    Args:
        traces: `[arms, rows, M]`, or a list with `[rows, M]` for each arm, whose numbers of rows
            may differ.
    """

    traces: Any
    _sums: Any = field(default=None, init=False)  # [arms, rows]
    _means: Any = field(default=None, init=False)

    def __post_init__(self) -> None:
        if type(self.traces) in (list, tuple) and {np.ndim(arm) for arm in self.traces} == {2}:
            counts, lengths = np.array([np.shape(arm) for arm in self.traces]).T
            if np.ptp(lengths) or not counts.all():
                raise checks.fail(self, "each arm needs a row, and every row the same length")
            if np.ptp(counts):
                rows = [np.pad(x, [(0, max(counts) - len(x)), (0, 0)]) for x in self.traces]
                self._set("traces", Padded(np.stack(rows), counts))
        super().__post_init__()

    def validate(self) -> None:
        rows, counts = self._padded
        if counts is None:
            checks.array(self, "traces", "arms", "rows", "signals")
        elif not checks.is_traced(rows) and not np.isfinite(rows).all():
            raise checks.fail(self, "traces must be finite")
        self._set("_sums", rows.sum(axis=2, dtype=float if checks.is_traced(rows) else np.float64))
        self._set("_means", self._sums.sum(axis=1) / (rows.shape[1] if counts is None else counts))

    @property
    def _padded(self) -> Padded:
        return self.traces if isinstance(self.traces, Padded) else Padded(self.traces, None)

    @property
    def reward_range(self) -> tuple[float, float]:
        # As a run rounds them, so that ten shares of 0.1 do not exceed 1.
        sums, counts = np.asarray(self._sums, jnp.result_type(float)), self._padded.counts
        if counts is not None:
            sums = sums[np.arange(sums.shape[1]) < np.asarray(counts)[:, None]]
        return float(sums.min()), float(sums.max())

    def draw(self, state: State, key: Array, t: Array) -> Drawn:
        (rows, counts), arms = self._padded, len(self._means)
        if counts is None and not noise_shape(arms):
            at: Any = slice(None), draws.integer(key, rows.shape[1])
        else:
            at = (
                jnp.arange(arms),
                draws.integer(key, rows.shape[1] if counts is None else counts, (arms,)),
            )
        return Context(arms=arms), self._means, jnp.asarray(self._sums)[at], jnp.asarray(rows)[at]
