"""Oblivious adversaries. Their contexts have an index, for tabular classes."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.values import Spec
from .._numerics import draws
from ._changing import check_period, period_number
from ._rewards import BinaryRewards, Drawn


class SwitchingLeader(BinaryRewards):
    """One arm has mean (1 + gap)/2 and the rest (1 - gap)/2. Every `period` rounds the next leads.

    The first leader is drawn per seed. There is a single context.

    Args:
        arms: how many there are.
        period: the rounds for which one arm leads.
        gap: its lead in mean reward.
    """

    arms: int = 2
    _: KW_ONLY
    period: float = 1000
    gap: float = 0.2

    def validate(self) -> None:
        checks.number(self, "arms", at_least=2)
        checks.number(self, "gap", at_least=0, at_most=1)
        check_period(self)

    def init(self, key: Array, spec: Spec) -> Array:
        return draws.integer(key, self.arms)

    def draw(self, state: Array, key: Array, t: Array) -> Drawn:
        leads = jax.nn.one_hot((state + period_number(t, self.period)) % self.arms, self.arms)
        return self._with_rewards(
            key, Context(index=0, arms=self.arms), 0.5 + self.gap * (leads - 0.5)
        )


class BlockedLosses(BinaryRewards):
    """The instance that makes delay cost √D: fair coins, held for blocks of `longest` + 1 rounds.

    Play it with `delays.Blocks(longest)`, so that a block's rewards arrive once they are of no use.
    The context is held too. Means are the coins themselves, so measure `comparator_regret`.

    Args:
        longest: the longest delay.
        arms, contexts: how many there are. Each block draws one context's index.
    """

    longest: float
    _: KW_ONLY
    arms: int = 2
    contexts: int = 1

    def validate(self) -> None:
        checks.number(self, "longest", at_least=0, below=2**30, whole=True)
        checks.number(self, "arms", "contexts", at_least=1)

    def init(self, key: Array, spec: Spec) -> Array:
        return key

    def draw(self, state: Array, key: Array, t: Array) -> Drawn:
        block = draws.fork(state, period_number(t, self.longest + 1))
        coins = (draws.uniform(block, (self.arms,)) < 0.5).astype(float)
        return (
            Context(index=draws.integer(block, self.contexts, stream=1), arms=self.arms),
            coins,
            coins,
        )


class Gaps(NamedTuple):
    better: Array  # [contexts]: the better arm
    gap: Array


class HiddenGap(BinaryRewards):
    """The instance that makes learning cost √T: in each context, one of two arms is better by ε.

    Mean rewards are ½ + ε and ½, and the better arms are drawn per seed.

    Args:
        contexts: how many there are, all equally likely.
        gap: ε; by default √(contexts/(100·T)), which is too small to detect within the horizon.
    """

    contexts: int = 4
    _: KW_ONLY
    gap: float | None = None

    def validate(self) -> None:
        checks.number(self, "contexts", at_least=1)
        checks.number(self, "gap", at_least=0, at_most=0.5, optional=True)

    def init(self, key: Array, spec: Spec) -> Gaps:
        default = min((self.contexts / (100 * spec.horizon)) ** 0.5, 0.5)
        return Gaps(
            draws.integer(key, 2, (self.contexts,)),
            jnp.asarray(default if self.gap is None else self.gap),
        )

    def draw(self, state: Gaps, key: Array, t: Array) -> Drawn:
        index = draws.integer(key, self.contexts)
        means = 0.5 + state.gap * jax.nn.one_hot(state.better[index], 2)
        return self._with_rewards(key, Context(index=index, arms=2), means)
