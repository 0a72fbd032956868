"""EXP4's step size: fixed, or by the doubling trick over KT + D, and 0 for a skipped reward."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.trees import tree_where
from .._core.values import Spec
from .._numerics.sums import Sum


class Epoch(NamedTuple):
    """A stretch that lasts while K·(its rounds) + Σ(its own pending rewards) is within 2^e."""

    budget: Array
    spent: Sum
    first_round: Array
    pending: Array  # of this epoch's rewards that can still come in time
    in_time: Array | None  # [horizon + 1]: whether a round's reward came before it was skipped

    @classmethod
    def first(cls, spec: Spec, skips: bool) -> "Epoch":
        budget = jnp.array(1 << (spec.arms - 1).bit_length(), float)  # the least that fits a round
        in_time = jnp.zeros(spec.horizon + 1, bool) if skips else None
        return cls(
            budget,
            Sum.of(jnp.zeros(())),
            jnp.ones((), jnp.int32),
            jnp.zeros((), jnp.int32),
            in_time,
        )

    def enter(self, t: Array, arms: int, skip_after: float | None) -> tuple["Epoch", Array]:
        """Charge round t. Returns the epoch that it belongs to, and whether that is a new one."""
        pending = self.pending
        if self.in_time is not None and skip_after is not None:
            expired = t - 1 - jnp.minimum(skip_after, 2**30).astype(jnp.int32)
            pending -= (
                (expired >= self.first_round) & ~self.in_time[jnp.maximum(expired, 0)]
            ).astype(jnp.int32)
        same = self._replace(
            spent=self.spent.add((arms + pending).astype(float)), pending=pending + 1
        )
        new = Epoch(
            2 * self.budget, Sum.of(jnp.array(arms, float)), t, jnp.ones_like(t), self.in_time
        )
        restarts = same.spent.value > self.budget
        return tree_where(restarts, new, same), restarts

    def receive(self, played_in: Array, in_time: Array) -> tuple["Epoch", Array]:
        """Take in a reward, and tell whether it counts: it must be in time, and the epoch's own."""
        counts = in_time & (played_in >= self.first_round)
        marks = None if self.in_time is None else self.in_time.at[played_in].set(in_time)
        return self._replace(pending=self.pending - counts.astype(jnp.int32), in_time=marks), counts


class StepSize(NamedTuple):
    eta: Array
    epoch: Epoch | None  # only when doubling

    def enter(
        self, t: Array, arms: int, experts: int, skip_after: float | None
    ) -> tuple["StepSize", Array | bool]:
        """Begin round t. Returns also whether the weights start afresh."""
        if self.epoch is None:
            return self, False
        epoch, restarts = self.epoch.enter(t, arms, skip_after)
        return StepSize(jnp.sqrt(math.log(experts) / epoch.budget), epoch), restarts

    def receive(
        self, played_in: Array, t: Array, skip_after: float | None
    ) -> tuple["StepSize", Array]:
        """Return also the η of a reward: 0 if it is skipped, or comes from an earlier epoch."""
        counts, epoch = jnp.array(True), self.epoch
        if skip_after is not None:
            counts = (t - played_in).astype(float) <= skip_after
        if epoch is not None:
            epoch, counts = epoch.receive(played_in, counts)
        return StepSize(self.eta, epoch), jnp.where(counts, self.eta, 0)

    def extended(self, rounds: int) -> "StepSize":
        if self.epoch is None or self.epoch.in_time is None:
            return self
        in_time = jnp.pad(self.epoch.in_time, (0, rounds))
        return self._replace(epoch=self.epoch._replace(in_time=in_time))
