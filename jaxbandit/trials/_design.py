"""A trial's rules, as a policy."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from numbers import Real
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core import checks
from .._core.context import Context, Values
from .._core.control_flow import when
from .._core.fields import field
from .._core.protocols import Policy
from .._core.values import ANY_REWARD, UNIT_INTERVAL, Choice, Clock, Decision, Flags, Spec
from .._numerics import posteriors
from .._numerics.choices import choose_random
from .._numerics.posteriors import Posteriors
from .._numerics.sums import Sum
from .._results.dims import ENDINGS
from ._shares import divide

_INCONCLUSIVE, _SUPERIORITY, _EQUIVALENCE, _FUTILITY = map(
    ENDINGS.index, ("inconclusive", "superiority", "equivalence", "futility")
)
_VAGUE = 1000  # an arm with under two normal outcomes is this many times less sure than the others
_LEAST_SD = 1e-15  # of a normal posterior, so that its square is a float


class Rule(NamedTuple):
    margin: Any
    threshold: Any  # one number, or one for each look


class Outcomes(NamedTuple):
    """Each arm's outcomes, counted from its first so that their spread keeps its digits."""

    received: Array
    first: Array
    sums: Sum
    squares: Sum

    @property
    def means(self) -> Array:
        return self.first + self.sums.value / jnp.maximum(self.received, 1).astype(float)

    @property
    def deviations(self) -> Array:
        """The sum of squared deviations from each arm's mean."""
        count = jnp.maximum(self.received, 1).astype(float)
        return jnp.maximum(self.squares.value - self.sums.value**2 / count, 0)

    @property
    def pooled(self) -> tuple[Array, Array]:
        """The mean and standard deviation of all arms' outcomes together."""
        count = self.received.astype(float)
        total = jnp.maximum(jnp.sum(count), 1)
        mean = self.means @ count / total
        return mean, jnp.sqrt((jnp.sum(self.deviations) + (self.means - mean) ** 2 @ count) / total)


class Standing(NamedTuple):
    """What a look decides."""

    live: Array  # [arms]
    shares: Array  # [arms]
    control: Array
    ending: Array
    looks: Array  # how many have been taken


class TrialState(NamedTuple):
    patients: Array  # [arms]
    outcomes: Outcomes
    standing: Standing
    all_binary: Array  # whether every outcome so far was 0 or 1


class Design(Policy):
    """A Bayesian trial that adapts its shares, drops arms, and stops early.

    A look takes place when a given number of outcomes have come in, and the last one ends the
    trial. If dropout keeps it from being reached, it is taken on the outcomes there are. Every
    patient is followed up.

    The rules are those of R's adaptr (Granholm, Kaas-Hansen, Jensen and Lange), with quadrature in
    place of its posterior draws. Any threshold may be a list, with one for each look.

    Args:
        looks: rising counts of outcomes, up to the horizon.
        superiority: the trial stops when an arm's probability of being best is above this. With a
            control, an arm this likely to be better takes the control's place.
        inferiority: an arm is dropped when that probability is below this. By default it is
            1 - `superiority`.
        outcome: "binary", with uniform priors, or "normal", with flat ones.
        maximize: whether a higher outcome is better. Regret and tables follow it.
        control: the arm that the others are compared with, if any.
        exponent: shares follow the probability of being best, to this power. At 0 they stay equal.
        least_share: no live arm's share falls below this.
        most_share: nor rises above this, unless too few arms are left to keep to it.
        control_share: a fixed share for the control in force, to which those limits do not apply.
            "sqrt" gives it √k/(√k + k) beside k other live arms.
        start_shares: each arm's share until the first look, or ratios such as `[2, 1, 1]`. By
            default they are equal, but for `control_share`.
        equivalence: `(margin, threshold)`. The trial stops when all live arms are this likely to
            lie within the margin. With a control, an arm that close to it is dropped.
        futility: `(margin, threshold)`. An arm is dropped when it is this likely to beat the
            control by less than the margin.
    """

    looks: Sequence[int] = field(static=True)
    superiority: float | Values = 0.98
    inferiority: float | Values | None = None
    _: KW_ONLY
    outcome: Literal["binary", "normal"] = "binary"
    maximize: bool = True
    control: int | None = None
    exponent: float = 1.0
    least_share: float = 0.0
    most_share: float = 1.0
    control_share: Any = field(default=None, static=True)
    start_shares: Any = None
    equivalence: Any = None
    futility: Any = None

    follow_up = math.inf

    def __post_init__(self) -> None:
        looks = np.asarray(self.looks)
        listed = looks.ndim == 1 and looks.size and looks.dtype.kind in "iuf"
        if not (listed and np.isfinite(looks).all() and np.allclose(looks, looks.round(), 1e-7, 0)):
            raise checks.fail(self, f"looks must list whole numbers of outcomes, not {self.looks}")
        self._set("looks", tuple(map(int, looks.round())))
        for name in ("equivalence", "futility"):
            if (rule := getattr(self, name)) is not None:
                if not isinstance(rule, Sequence | np.ndarray) or len(rule) != 2:
                    raise checks.fail(self, f"{name} must be (margin, threshold), not {rule!r}")
                self._set(name, Rule(*rule))
        super().__post_init__()

    def validate(self) -> None:
        checks.every(self, "looks", np.diff(self.looks, prepend=0) > 0, "rise, from 1 or more")
        checks.number(self, "exponent", at_least=0)
        checks.number(self, "least_share", at_least=0, at_most=0.5)
        checks.number(self, "most_share", above=0, at_most=1)
        checks.number(self, "control", at_least=0, optional=True)
        if (share := self.control_share) is not None:
            if self.control is None:
                raise checks.fail(self, "control_share needs a control; give control=")
            if share != "sqrt" and not (isinstance(share, Real) and 0 < float(share) < 1):
                raise checks.fail(self, f"control_share must be in (0, 1) or 'sqrt', not {share!r}")
        if self.start_shares is not None:
            checks.array(self, "start_shares", "arms")
            if not checks.is_traced(self.start_shares):
                checks.every(self, "start_shares", np.greater(self.start_shares, 0), "be positive")
        self._check_threshold("superiority", self.superiority, 0.5, 1)
        self._check_threshold("inferiority", self.inferiority, 0, 0.5)
        for name in ("equivalence", "futility"):
            if (rule := getattr(self, name)) is not None:
                self._check_threshold(f"the threshold of {name}", rule.threshold, 0, 1)
                if not checks.is_traced(rule.margin) and (
                    np.ndim(rule.margin) or not rule.margin > 0
                ):
                    raise checks.fail(self, f"the margin of {name} must be one positive number")
        if self.futility is not None and self.control is None:
            raise checks.fail(self, "futility is judged against a control; give control=")

    def _check_threshold(self, name: str, value: Any, low: float, high: float) -> None:
        if np.shape(value) not in ((), (len(self.looks),)):
            raise checks.fail(
                self, f"{name} must be one number, or one for each of the {len(self.looks)} looks"
            )
        known = value is not None and not checks.is_traced(value)
        if known and not np.all((value >= low) & (value <= high)):
            raise checks.fail(self, f"{name} must lie between {low} and {high}, not {value}")

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL if self.outcome == "binary" else ANY_REWARD

    @property
    def _inferiority(self) -> Any:
        superiority: Any = self.superiority
        return 1 - superiority if self.inferiority is None else self.inferiority

    def _check_sizes(self, spec: Spec) -> None:
        arms = spec.arms
        if arms < 2:
            raise checks.fail(self, "a trial needs at least two arms")
        if self.looks[-1] > spec.horizon:
            raise checks.fail(
                self,
                f"the last look needs {self.looks[-1]:,} outcomes, but the horizon allows only "
                f"{spec.horizon:,} patients",
            )
        if self.control is not None and self.control >= arms:
            raise checks.fail(
                self, f"control={self.control} is no arm: there are {arms}, counted from 0"
            )
        if self.start_shares is not None and len(self.start_shares) != arms:
            raise checks.fail(self, f"start_shares must have a number for each of {arms} arms")
        for message, applies in self._conflicts(arms).items():
            if not checks.is_traced(applies) and applies:
                raise checks.fail(self, message)

    def _conflicts(self, arms: int) -> dict[str, Any]:
        """Flag the numbers that cannot work with this many arms."""
        fixed = self._fixed_share(arms - 1)
        found: dict[str, Any] = {}
        free = np.arange(arms) != (self.control if fixed else -1)
        least, most = self.least_share - 1e-6, self.most_share + 1e-6
        equal = float((1 - fixed) / sum(free))
        found[
            f"the shares of {arms} arms cannot add up to 1; keep least_share at or below "
            f"{equal:.4g}, and most_share at or above it"
        ] = (least > equal) | (most < equal)
        if self.control is None:
            found[f"inferiority could drop all {arms} arms at once; keep it under 1/{arms}"] = (
                np.max(self._inferiority) * arms >= 1
            )
        if self.start_shares is not None:
            start = self.start_shares / np.sum(self.start_shares)
            outside = np.any(((start < least) | (start > most)) & free)
            found["start_shares must lie within least_share and most_share"] = outside
            if fixed:
                wrong = abs(start[self.control] - fixed) > 0.005
                found[f"start_shares must give the control its control_share, {fixed:.3g}"] = wrong
        return found

    def init(self, key: Array, spec: Spec) -> TrialState:
        self._check_sizes(spec)
        live, control = jnp.ones(spec.arms, bool), jnp.int32(self.control or 0)
        start = live if self.start_shares is None else self.start_shares
        counts, zeros, zero = jnp.zeros(spec.arms, jnp.int32), jnp.zeros(spec.arms), jnp.int32(0)
        shares = self._shares(jnp.asarray(start, float), live, control)
        standing = Standing(live, shares, control, ending=jnp.int32(_INCONCLUSIVE), looks=zero)
        outcomes = Outcomes(counts, zeros, Sum.of(zeros), Sum.of(zeros))
        return TrialState(counts, outcomes, standing, jnp.array(True))

    def select(
        self, state: TrialState, key: Array, context: Context, clock: Clock
    ) -> tuple[TrialState, Choice]:
        shares = state.standing.shares
        if context.available is not None:  # a patient who can have no live arm gets another
            shares = jnp.where(jnp.any(context.mask & (shares > 0)), shares, 1)
        choice = choose_random(key, shares, context)
        played = jnp.arange(context.arms) == choice.action
        return state._replace(patients=state.patients + played), choice

    def observe(
        self, state: TrialState, decision: Decision, reward: Array, clock: Clock
    ) -> TrialState:
        count, first, sums, squares = state.outcomes
        own = jnp.arange(len(count)) == decision.action
        first = jnp.where(own & (count == 0), reward, first)
        change = jnp.where(own, reward - first, 0)
        outcomes = Outcomes(count + own, first, sums.add(change), squares.add(change**2))
        standing, looks = state.standing, jnp.array([*self.looks, -1], jnp.int32)
        due = (jnp.sum(outcomes.received) == looks[standing.looks]) & (
            standing.ending == _INCONCLUSIVE
        )
        standing = when(due, lambda before: self._look(before, outcomes), standing)
        all_binary = state.all_binary & ((reward == 0) | (reward == 1))
        return TrialState(state.patients, outcomes, standing, all_binary)

    def finished(self, state: TrialState, clock: Clock) -> Array:
        return (state.standing.ending != _INCONCLUSIVE) | (state.standing.looks == len(self.looks))

    def conclude(self, state: TrialState) -> dict[str, Array]:
        standing, outcomes, last = state.standing, state.outcomes, len(self.looks) - 1
        missed = (standing.looks <= last) & (jnp.sum(outcomes.received) > 0)
        standing = when(
            missed & (standing.ending == _INCONCLUSIVE),
            lambda before: self._look(before._replace(looks=jnp.int32(last)), outcomes),
            standing,
        )
        found = {name: standing.ending == code for code, name in enumerate(ENDINGS)}
        if self.control is None:
            chosen = jnp.where(found["superiority"], jnp.argmax(standing.live), jnp.nan)
        else:
            chosen, found["replaced"] = standing.control, standing.control != self.control
        return found | {
            "recommended": chosen,
            "last_look": jnp.array([0, *self.looks])[standing.looks],
            "patients": state.patients,
            "estimates": jnp.where(outcomes.received > 0, outcomes.means, jnp.nan),
        }

    def estimate(self, state: TrialState) -> Array:
        """Each arm's mean outcome so far, or 0 before it has one."""
        return state.outcomes.means

    def predict(self, state: TrialState, context: Context, clock: Clock) -> Array:
        return self.estimate(state)

    def errors(self, state: TrialState) -> Flags:
        errors = self._conflicts(len(state.patients))
        if self.outcome == "binary":
            return errors | {
                "an outcome is neither 0 nor 1; use outcome='normal'": ~state.all_binary
            }
        received, (mean, sd) = jnp.sum(state.outcomes.received), state.outcomes.pooled
        # Rounding must move a mean by less than chance does. Equal outcomes decide nothing.
        rounding = jnp.finfo(sd.dtype).eps * abs(mean) + _LEAST_SD
        blurred = (sd / jnp.sqrt(received) < rounding) & ((sd > 0) | (rounding >= 1))
        message = "outcomes vary too little to outweigh rounding; centre and rescale them"
        return errors | {message: blurred & (received >= 10)}

    def _posteriors(self, outcomes: Outcomes) -> Posteriors:
        """Compute the posterior of each arm's mean, or of its negative if lower is better."""
        count = outcomes.received.astype(float)
        if self.outcome == "binary":
            ones = outcomes.first * count + outcomes.sums.value
            good = ones if self.maximize else count - ones
            return Posteriors.beta(1 + good, 1 + (count - good))
        overall, spread = outcomes.pooled
        known, freedom = (count > 1) & (spread > 0), jnp.maximum(count - 1, 1)
        vague = jnp.where(spread > 0, _VAGUE * spread, 1 / _LEAST_SD)
        own = jnp.sqrt(outcomes.deviations) / freedom
        # Outcomes that are all equal so far, such as no purchase yet, do not fix an arm's mean.
        sd = jnp.where(known, jnp.where(own > 0, own, spread / jnp.sqrt(freedom)), vague)
        means = jnp.where(known, outcomes.means, overall)
        return Posteriors.normal(means if self.maximize else -means, jnp.maximum(sd, _LEAST_SD))

    def _look(self, standing: Standing, outcomes: Outcomes) -> Standing:
        decide = self._among_all if self.control is None else self._against_control
        standing, chances = decide(standing, self._posteriors(outcomes))
        weights = (chances / jnp.max(chances)) ** self.exponent
        shares = self._shares(weights, standing.live, standing.control)
        return standing._replace(shares=shares, looks=standing.looks + 1)

    def _fixed_share(self, rivals: Any) -> Any:
        """The control's share beside this many other live arms, or 0 if it has no fixed one."""
        return 1 / (1 + rivals**0.5) if self.control_share == "sqrt" else self.control_share or 0

    def _shares(self, weights: Array, live: Array, control: Array) -> Array:
        if self.control_share is None:
            return divide(1.0, weights, live, self.least_share, self.most_share)
        is_control = jnp.arange(len(live)) == control
        rivals = live & ~is_control
        fixed = self._fixed_share(jnp.sum(rivals).astype(float))
        rest = divide(1 - fixed, weights, rivals, self.least_share, self.most_share)
        return jnp.where(is_control, fixed, rest)

    def _among_all(self, standing: Standing, arms: Posteriors) -> tuple[Standing, Array]:
        look, best_of = standing.looks, posteriors.best(arms)

        def drop(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            chances = best_of(carry[1])
            dropped = carry[1] & (chances < _at(self._inferiority, look))
            return jnp.any(dropped), carry[1] & ~dropped, chances

        start = jnp.array(True), standing.live, standing.shares
        _, live, chances = lax.while_loop(lambda carry: carry[0], drop, start)
        alone = jnp.sum(live) == 1
        superior = jnp.where(alone, 1, jnp.max(chances)) > _at(self.superiority, look)
        ending = jnp.int32(_INCONCLUSIVE)
        if self.equivalence is not None:
            margin, threshold = self.equivalence.margin, _at(self.equivalence.threshold, look)
            equivalent = when(
                ~superior & ~alone & (posteriors.at_most_within(arms, live, margin) > threshold),
                lambda _: posteriors.within(arms, live, margin) > threshold,
                jnp.array(False),
            )
            ending = jnp.where(equivalent, _EQUIVALENCE, ending)
        live = jnp.where(superior, jnp.arange(len(live)) == jnp.argmax(chances), live)
        return standing._replace(
            live=live, ending=jnp.where(superior, _SUPERIORITY, ending)
        ), chances

    def _against_control(self, standing: Standing, arms: Posteriors) -> tuple[Standing, Array]:
        look, numbers = standing.looks, jnp.arange(len(standing.live), dtype=jnp.int32)

        def compare(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            _, live, control = carry
            better = posteriors.exceeds(arms, control, 0.0)
            rivals = live & (numbers != control) & (better >= _at(self._inferiority, look))
            leader = jnp.argmax(jnp.where(rivals, better, -1)).astype(jnp.int32)
            wins = rivals[leader] & (better[leader] > _at(self.superiority, look))
            return wins, rivals | (numbers == control) & ~wins, jnp.where(wins, leader, control)

        start = jnp.array(True), standing.live, standing.control
        _, live, control = lax.while_loop(lambda carry: carry[0], compare, start)
        superior = (jnp.sum(live) == 1) & (_at(self.superiority, look) < 1)
        ending = jnp.where(superior, _SUPERIORITY, jnp.int32(_INCONCLUSIVE))
        for code, rule in ((_EQUIVALENCE, self.equivalence), (_FUTILITY, self.futility)):
            if rule is not None:
                at_least = (
                    posteriors.exceeds(arms, control, -rule.margin) if code == _EQUIVALENCE else 1
                )
                chance = at_least - posteriors.exceeds(arms, control, rule.margin)
                dropped = live & (numbers != control) & (chance > _at(rule.threshold, look))
                live &= ~dropped
                ending = jnp.where(jnp.any(dropped) & (jnp.sum(live) == 1), code, ending)
        standing = standing._replace(live=live, control=control, ending=ending)
        return standing, posteriors.best(arms)(live)


def _at(threshold: Any, look: Array) -> Array:
    return jnp.asarray(threshold)[look] if jnp.ndim(threshold) else threshold
