"""What a policy may do besides `init`, `select` and `observe`, and which of it a given one does.

`Policy` inherits each group's defaults. A run pays for an ability only if the policy `has` it.
"""

import enum
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar, cast

from jax import Array
from jax.typing import ArrayLike

from .component import parts
from .context import ARM, Context
from .values import ANY_REWARD, Clock, Decision, Flags, Spec, State

Method = TypeVar("Method", bound=Callable[..., Any])

# Each of these describes another method, and is out of date once a subclass overrides that.
_MIRRORS = {"learn": "observe", "widths": "select", "probabilities": "select"}
_WITHOUT = {
    "learn": "cannot learn from history that it did not choose",
    "predict": "predicts no rewards",
    "widths": "has no confidence widths",
    "probabilities": "cannot tell each arm's probability",
    "estimate": "keeps no estimate",
}


def default(method: Method) -> Method:
    """Mark a method as a placeholder, which `has` does not count."""
    method.is_default = True  # type: ignore[attr-defined]
    return method


def has(policy: Any, method: str) -> bool:
    """Whether a policy implements an optional method."""
    if _passes_on(policy, method):
        return policy._base_uses(method)
    found, is_field = getattr(policy, method, None), method in policy.__dataclass_fields__
    is_current = method in vars(_deciding_class(policy, method))
    return is_current and callable(found) and not (is_field or _is_default(found))


def require(policy: Any, method: str) -> None:
    """Raise `ValueError` if a policy lacks a method, or wraps one whose method is out of date."""
    for part in parts(policy):
        inherits = isinstance(part, Queries) and not _is_default(getattr(part, method))
        if inherits and not (has(part, method) or _passes_on(part, method)):
            raise ValueError(
                f"{type(part).__name__} {_WITHOUT[method]}: it overrides {_MIRRORS[method]}, "
                f"but not {method}"
            )
    while _passes_on(policy, method):
        policy = policy.base
    if not has(policy, method):
        raise _lacking(policy, method)


def _deciding_class(policy: Any, method: str) -> type:
    """Find the nearest class that defines a method, passes it on, or puts it out of date."""
    for kind in type(policy).__mro__:
        if {method, _MIRRORS.get(method)} & {*vars(kind), *vars(kind).get("_passes_on", ())}:
            return kind
    return object


def _passes_on(policy: Any, method: str) -> bool:
    return method in vars(_deciding_class(policy, method)).get("_passes_on", ())


def _is_default(method: Any) -> bool:
    return hasattr(method, "is_default")


def _lacking(policy: Any, method: str) -> ValueError:
    return ValueError(f"{type(policy).__name__} {_WITHOUT[method]}: it does not define {method}")


class Signals:
    """Hearing of a decision before its reward comes."""

    _sums_signals = cast(Any, False)  # whether it takes their sum for the reward
    _hears_unseen = cast(Any, False)  # whether a signal that was not seen may come, as `UNSEEN`

    @default
    def observe_signal(
        self, state: State, decision: Decision, index: Array, value: Array, clock: Clock
    ) -> State:
        """Take in one signal, such as a click before a purchase.

        A signal comes no later than its decision's reward, and may come though that never does.

        Args:
            state: as the last call left it.
            decision: the one that sent the signal, as in `observe`.
            index: which of its signals this is, from 0.
            value: one number.
            clock: the `round` in which the signal arrives, and how many rewards are `pending`.

        Returns:
            The new state.
        """
        return state


class Stopping:
    """Ending a run early, and saying what it found.

    Attributes:
        follow_up: for how many rounds after the last play signals and rewards still arrive, even
            past the horizon. With `inf`, everything arrives that is not lost.
        maximize: whether the best arm has the highest mean, and not the lowest. Regret follows it,
            as does the judging of a `recommended` arm.
    """

    # Not annotated, so that they are arguments only where a subclass makes them fields.
    follow_up = cast(Any, 0)
    maximize = cast(Any, True)
    _tolerance = cast(Any, 0.0)  # a recommended arm this near to the best is correct

    @default
    def finished(self, state: State, clock: Clock) -> Array | bool:
        """Whether to play no more rounds. It is asked after each round's arrivals.

        Args:
            state: as those arrivals left it.
            clock: the `round` that is ending, and how many rewards are still `pending`.
        """
        return False

    @default
    def conclude(self, state: State) -> Mapping[str, ArrayLike]:
        """Report what a run found, given its `state` after the last arrivals.

        Returns:
            Names to numbers or vectors. Each becomes a variable with one value for each run.
        """
        return {}


class Queries:
    """Answering an `Agent`, and learning from history, between rounds."""

    @default
    def estimate(self, state: State) -> Array:
        """Return what a `state` has learnt, such as a parameter, for `Agent.estimate`."""
        raise _lacking(self, "estimate")

    @default
    def predict(self, state: State, context: Context, clock: Clock) -> Array:
        """Each arm's predicted reward, for `Agent.predict`.

        Args:
            state, context, clock: as the next `select` would be given them.

        Returns:
            `[arms]` mean rewards.
        """
        raise _lacking(self, "predict")

    @default
    def widths(self, state: State, context: Context, clock: Clock) -> Array:
        """Each arm's confidence width, for `Agent.widths`.

        A subclass that overrides `select` can use it only by overriding it too.
        A built-in policy that adds a bonus to its scores takes that bonus from here.

        Args:
            state, context, clock: as the next `select` would be given them.

        Returns:
            `[arms]` widths.
        """
        raise _lacking(self, "widths")

    @default
    def probabilities(self, state: State, key: Array, context: Context, clock: Clock) -> Array:
        """Each arm's probability of being chosen next, for `evaluate` and `Log.from_run`.

        A subclass that overrides `select` can use it only by overriding it too.

        Args:
            state, context, clock: as the next `select` would be given them.
            key: likewise. Only a policy that estimates them, without bias, needs it.

        Returns:
            `[arms]` probabilities that sum to 1.
        """
        raise _lacking(self, "probabilities")

    @default
    def learn(
        self, state: State, context: Context, action: Array, reward: Array, propensity: Array | None
    ) -> State:
        """Take in one row of history that this policy did not choose, for `jaxbandit.learn`.

        A subclass that overrides `observe` can use it only by overriding it too.

        Args:
            state: as the last call left it.
            context: what was seen.
            action: the arm that was played.
            reward: what it earned.
            propensity: the probability that the arm had, or None if that is not known.

        Returns:
            The new state.
        """
        raise _lacking(self, "learn")

    def _extended(self, state: State, rounds: int) -> State:
        """Make room for more rounds in a state that has an entry for each."""
        return state


class Needs(enum.Enum):
    """What a built-in policy needs of the delays, for its results to mean anything."""

    NOTHING = enum.auto()
    FAILURES = enum.auto()  # it learns from what arrives, so failures must arrive too
    FAIR_DELAYS = enum.auto()  # its guarantee needs delays that say nothing of the reward


class Checks:
    """Saying when a run cannot be trusted."""

    _needs: ClassVar[Needs] = Needs.FAILURES
    _plays: ClassVar[tuple[str, ...]] = (ARM,)  # a built-in `select`; empty where `base` decides

    @property
    def reward_range(self) -> tuple[float, float]:
        """The lowest and highest reward that this policy can learn from. Others stop the run.

        On a slate, a policy that takes signals is held to it in each of those instead.
        """
        return ANY_REWARD

    def errors(self, state: State) -> Flags:
        """Messages, each with whether it applies to `state`. One that does stops the run."""
        return {}

    def warnings(self, state: State) -> Flags:
        """Messages, each with whether it applies to `state`. One that does gives a warning."""
        return {}

    def _check_sizes(self, spec: Spec) -> None:
        """Refuse numbers that do not suit a study's sizes. Unlike `init`, it sees them untraced."""
