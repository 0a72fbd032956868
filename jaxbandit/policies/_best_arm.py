"""Finding the best arm: with a fixed confidence, or with a fixed budget of plays.

Each concludes with the arm that it `recommended`, and uses the rewards that have arrived.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import checks
from .._core.abilities import Needs
from .._core.context import Context, Values
from .._core.control_flow import when
from .._core.protocols import Policy
from .._core.values import ANY_REWARD, UNIT_INTERVAL, Choice, Clock, Decision, Flags, Spec
from .._numerics import draws
from .._numerics.allocation import gaussian_shares, optimal_shares
from .._numerics.choices import choose_best
from .._numerics.divergence import bisect, confidence_bound, kl
from ._context_free import Counts

_NOBODY = -1
_PATIENCE = 100  # rounds
_CHANCE = 100  # n Gaussian rewards pass (2n + this)·sd² in squared deviations with odds of e⁻³³
TOO_SPREAD = (
    "the rewards vary far more than sd allows, so delta would not hold; raise sd, or under "
    "Windowed the window, since a reward that misses it counts as 0"
)


class SearchState(NamedTuple):
    counts: Counts
    plays: Array  # [arms], pending ones too
    priority: Array  # [arms], random: it decides between equal means, so that no arm is favoured
    offered: Array  # [arms]: whether it has ever been available
    deviations: Array  # [arms]: the sum of its rewards' squared deviations, where sd is given
    own: Array | tuple[Array, ...]  # what else the algorithm keeps

    @property
    def candidates(self) -> Array:
        """Which arms have been available, or may yet be."""
        return self.offered | (jnp.sum(self.plays) < _PATIENCE)

    def ranking(self, among: Array | bool = True) -> Array:
        """`[arms]` scores that order arms by their means. One with no reward comes last."""
        counted = jnp.where(
            self.counts.received > 0, self.counts.means, jnp.finfo(self.priority.dtype).min
        )
        return jnp.where(among, counted, -jnp.inf)

    def leader(self, among: Array | bool = True) -> Array:
        scores = self.ranking(among)
        return jnp.argmax(jnp.where(scores == jnp.max(scores), self.priority, -1))


class Search(Policy):
    def _start(self, key: Array, spec: Spec, own: Array | tuple[Array, ...]) -> SearchState:
        counts, priority = Counts.of(spec.arms), draws.uniform(key, (spec.arms,))
        offered = jnp.zeros(spec.arms, bool)
        return SearchState(counts, counts.received, priority, offered, jnp.zeros(spec.arms), own)

    def _play(
        self, state: SearchState, key: Array, scores: Array, context: Context
    ) -> tuple[SearchState, Choice]:
        choice = choose_best(key, scores, context)
        plays = state.plays.at[choice.action].add(1)
        return state._replace(plays=plays, offered=state.offered | context.mask), choice

    def observe(
        self, state: SearchState, decision: Decision, reward: Array, clock: Clock
    ) -> SearchState:
        return state._replace(counts=state.counts.add(decision.action, reward))

    def estimate(self, state: SearchState) -> Array:
        """Each arm's mean received reward, or 0 before it has one."""
        return state.counts.means

    def predict(self, state: SearchState, context: Context, clock: Clock) -> Array:
        return self.estimate(state)


class FixedConfidence(Search):
    """Stops once it is sure enough. A run that reaches the horizon first has `stopped` 0."""

    delta: float = 0.1
    sd: float | Values | None = None
    epsilon: float = 0.0
    _needs = Needs.FAIR_DELAYS

    def validate(self) -> None:
        checks.number(self, "delta", above=0, below=1)
        checks.number(self, "epsilon", at_least=0, below=1 if self.sd is None else math.inf)
        if self.sd is not None and not checks.is_traced(self.sd):
            sd = np.asarray(self.sd)
            if sd.ndim > 1 or not np.all((sd > 0) & (sd < np.inf)):
                raise checks.fail(self, f"sd must be a positive number, or one for each arm: {sd}")

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL if self.sd is None else ANY_REWARD

    @property
    def _tolerance(self) -> float:
        return self.epsilon

    def observe(
        self, state: SearchState, decision: Decision, reward: Array, clock: Clock
    ) -> SearchState:
        new, arm = super().observe(state, decision, reward, clock), decision.action
        if self.sd is None:
            return new
        square = (reward - state.counts.means[arm]) * (reward - new.counts.means[arm])  # Welford
        return new._replace(deviations=state.deviations.at[arm].add(square))

    def errors(self, state: SearchState) -> Flags:
        if self.sd is None:
            return {}
        allowed = self._variances(state) * (2 * state.counts.received + _CHANCE).astype(float)
        return {TOO_SPREAD: jnp.any(state.deviations > allowed)}

    def finished(self, state: SearchState, clock: Clock) -> Array:
        return self._is_sure(state)

    def conclude(self, state: SearchState) -> dict[str, Array]:
        return {
            "recommended": state.leader(state.offered),
            "stopped": self._is_sure(state),
            "arms_left_out": jnp.sum(~state.offered),
        }

    def _level(self, state: SearchState) -> Array:
        """β = ln((ln t + 1)/δ), where t counts the rewards received."""
        received = jnp.maximum(jnp.sum(state.counts.received), 1).astype(float)
        return jnp.log((jnp.log(received) + 1) / self.delta)

    def _variances(self, state: SearchState) -> Array:
        sd, arms = jnp.asarray(self.sd, float), len(state.plays)
        if sd.shape not in ((), (arms,)):
            raise checks.fail(self, f"there are {arms} arms, but sd has {sd.size} numbers")
        return jnp.broadcast_to(sd**2, arms)

    def _is_sure(self, state: SearchState) -> Array:
        leader = state.leader(state.candidates)
        rivals = state.candidates & (jnp.arange(len(state.plays)) != leader)
        return jnp.all(self._beaten(state, leader) | ~rivals)

    def _beaten(self, state: SearchState, leader: Array) -> Array:
        """Whether each arm is surely less than ε above the leader."""
        raise NotImplementedError


class TrackAndStop(FixedConfidence):
    """Track-and-Stop (Garivier and Kaufmann, 2016).

    It plays each arm in the share that would be optimal if the means so far were true, and stops
    when a likelihood ratio sets the leader apart from every other arm. Pending plays count towards
    an arm's share, but not towards the evidence. The threshold is the paper's heuristic one.

    Under delays that depend on the reward, wrap it in `Windowed`. After 100 rounds it stops waiting
    for an arm that has not yet been available, and counts it in `arms_left_out`.

    Args:
        delta: δ, the chance of a wrong arm that it allows.
        sd: the known standard deviation of Gaussian rewards, or one for each arm. Rewards that
            vary far more stop the run. Without it, rewards lie in [0, 1].
        epsilon: ε. Any arm this near to the best is right. At 0, tied arms may never stop.
    """

    def init(self, key: Array, spec: Spec) -> SearchState:
        return self._start(key, spec, ())

    def select(
        self, state: SearchState, key: Array, context: Context, clock: Clock
    ) -> tuple[SearchState, Choice]:
        plays, among = state.plays.astype(float), state.candidates
        t, leads = jnp.sum(plays), jnp.arange(context.arms) == state.leader(among)
        starved = (plays <= jnp.sqrt(t) - context.arms / 2) | (state.counts.received == 0)
        means = state.counts.means + self.epsilon * leads
        if self.sd is None:
            shares = optimal_shares(means, among)
        else:
            shares = gaussian_shares(means, self._variances(state), among)
        scores = jnp.where(jnp.any(starved & among), jnp.min(plays) - plays, t * shares - plays)
        return self._play(state, key, scores, context)

    def _beaten(self, state: SearchState, leader: Array) -> Array:
        counts, means, a = state.counts.received.astype(float), state.counts.means, leader
        if self.sd is not None:
            spread = self._variances(state) / counts
            evidence = (means[a] + self.epsilon - means) ** 2 / (2 * (spread[a] + spread))
            return evidence > self._level(state)

        # The likeliest mean q of the leader, if the other arm's is q + ε.
        def is_low(q: Array) -> Array:
            r = q + self.epsilon
            return counts[a] * (means[a] - q) * r * (1 - r) > counts * (r - means) * q * (1 - q)

        def likeliest(_: Array) -> Array:
            highest = jnp.full_like(means, jnp.minimum(means[a], 1 - self.epsilon))
            return bisect(is_low, jnp.maximum(means - self.epsilon, 0), highest)[0]

        pooled = means + (means[a] - means) * counts[a] / jnp.maximum(counts[a] + counts, 1)
        q = when(jnp.asarray(self.epsilon) > 0, likeliest, pooled)
        evidence = _evidence(counts[a], means[a], q) + _evidence(counts, means, q + self.epsilon)
        return evidence > self._level(state)


def _evidence(counts: Array, means: Array, q: Array) -> Array:
    return jnp.where(counts > 0, counts * kl(means, q), 0)


class KLLUCB(FixedConfidence):
    """KL-LUCB, as Garivier and Kaufmann (2016) run it.

    It plays the leader, and then the rival with the highest upper confidence bound. It stops when
    that is below the leader's lower bound plus ε. Pending plays do not narrow the bounds. It treats
    delays and unavailable arms as `TrackAndStop` does.

    Args:
        delta, sd, epsilon: as in `TrackAndStop`.
    """

    def init(self, key: Array, spec: Spec) -> SearchState:
        return self._start(key, spec, jnp.int32(_NOBODY))  # the rival that is to be played next

    def select(
        self, state: SearchState, key: Array, context: Context, clock: Clock
    ) -> tuple[SearchState, Choice]:
        arms, among = jnp.arange(context.arms), state.candidates
        leader = state.leader(among)
        upper = jnp.where(among & (arms != leader), self._bounds(state, leader), -jnp.inf)
        rival = jnp.argmax(upper).astype(jnp.int32)
        explores, pairs = jnp.any(among & (state.counts.received == 0)), state.own == _NOBODY
        wanted = arms == jnp.where(pairs, leader, jnp.asarray(state.own))
        scores = jnp.where(explores, jnp.min(state.plays) - state.plays, wanted)
        state = state._replace(own=jnp.where(pairs & ~explores, rival, _NOBODY))
        return self._play(state, key, scores, context)

    def _bounds(self, state: SearchState, leader: Array) -> Array:
        """Compute the leader's lower confidence bound, and the other arms' upper ones."""
        counts, means = state.counts.received.astype(float), state.counts.means
        upwards, level = jnp.arange(len(means)) != leader, self._level(state)
        if self.sd is None:
            return confidence_bound(means, counts, level, upwards.astype(float))
        widths = jnp.sqrt(2 * self._variances(state) * level / counts)
        return means + jnp.where(upwards, widths, -widths)

    def _beaten(self, state: SearchState, leader: Array) -> Array:
        bounds = self._bounds(state, leader)
        return bounds < bounds[leader] + self.epsilon


class SequentialHalving(Search):
    """Sequential halving (Karnin, Koren and Somekh, 2013), with the horizon as its budget.

    Each of ⌈log₂ K⌉ stages plays the live arms equally often, and keeps the better half. Arms are
    judged on all their rewards that have arrived, and the last choice waits for those pending.
    """

    follow_up = math.inf

    def init(self, key: Array, spec: Spec) -> SearchState:
        stages = max(math.ceil(math.log2(spec.arms)), 1)
        if spec.horizon < spec.arms * stages:
            raise checks.fail(
                self, f"{spec.arms} arms need a horizon of at least {spec.arms * stages:,}"
            )
        sizes = -(-spec.arms // 2 ** np.arange(stages))
        ends = np.cumsum(spec.horizon // (sizes * stages) * sizes)
        return self._start(key, spec, (jnp.ones(spec.arms, bool), jnp.asarray(ends, jnp.int32)))

    def select(
        self, state: SearchState, key: Array, context: Context, clock: Clock
    ) -> tuple[SearchState, Choice]:
        live, ends = state.own

        def better_half(live: Array) -> Array:
            worst_first = jnp.lexsort((state.priority, state.ranking(live)))
            return live.at[worst_first].set(
                jnp.arange(context.arms)[::-1] < (jnp.sum(live) + 1) // 2
            )

        live = when(jnp.any(ends[:-1] == jnp.sum(state.plays)), better_half, live)
        behind = jnp.max(state.plays) - state.plays
        return self._play(
            state._replace(own=(live, ends)), key, jnp.where(live, behind, -1), context
        )

    def finished(self, state: SearchState, clock: Clock) -> Array:
        return jnp.sum(state.plays) >= state.own[1][-1]

    def conclude(self, state: SearchState) -> dict[str, Array]:
        return {"recommended": state.leader(among=state.own[0])}
