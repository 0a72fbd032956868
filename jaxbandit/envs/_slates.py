"""Slates of another environment's arms. Each slot's outcome is a signal."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core import checks
from .._core.arms import Round
from .._core.component import is_ours, parts
from .._core.context import Context, Values
from .._core.values import UNIT_INTERVAL, Feedback, State
from .._numerics import draws
from ._rewards import EACH_ARM_APART
from ._wrapper import Wrapper


class Slates(Wrapper):
    """Asks for a slate of the arms of `env`. An adaptive `env` is told of each item in turn."""

    def validate(self) -> None:
        super().validate()
        if self._slots < 1:
            raise checks.fail(self, "a slate needs at least one slot")

    @property
    def _slots(self) -> int:
        return self.slots  # type: ignore[attr-defined]

    def _answer(self, state: State, key: Array, t: Array, drawn: Round, slate: Array) -> Feedback:
        raise NotImplementedError

    def context(self, state: State, key: Array, t: Array) -> Context:
        token = EACH_ARM_APART.set(True)
        try:
            return self.env.context(state, key, t).replace(slots=self._slots)
        finally:
            EACH_ARM_APART.reset(token)

    def respond(
        self, state: State, key: Array, t: Array, context: Context, action: Array
    ) -> tuple[State, Feedback]:
        if (drawn := Round.behind(context)).rewards is None:
            raise checks.fail(self, "respond needs the context that it gave, or a replace of that")
        feedback = self._answer(state, key, t, drawn, action)
        if self.env.adaptive:
            state = lax.scan(lambda old, arm: (self.env.update(old, arm), None), state, action)[0]
        return state, feedback


def _descending(values: Array, count: int) -> Array:
    """List the highest values. For the few that a slate has, this is quicker than sorting."""
    places = jnp.arange(len(values))

    def take(left: Array, _: None) -> tuple[Array, Array]:
        return jnp.where(places == jnp.argmax(left), -jnp.inf, left), jnp.max(left)

    return lax.scan(take, values, length=count)[1]


def _best_means(drawn: Round, slots: int) -> Array:
    return _descending(jnp.where(drawn.context.mask, drawn.means, -jnp.inf), slots)


class Clicks(Slates):
    """An arm's mean is the chance that it attracts a click. Each item's is drawn by itself."""

    def validate(self) -> None:
        super().validate()
        known = None if checks.is_traced(*jax.tree.leaves(self.env)) else self.env.reward_range
        if known is not None and (known[0] < 0 or known[1] > 1):
            raise checks.fail(
                self,
                f"it needs chances of a click, but {type(self.env).__name__} gives rewards in "
                f"[{known[0]:g}, {known[1]:g}]; use a logistic link, or SemiBandit",
            )

    @staticmethod
    def _clicks(key: Array, drawn: Round, slate: Array, examined: Array | float = 1) -> Array:
        """Draw 0 or 1 for each slot; NaN, which is a fault, for a mean that is no chance."""
        chances = (drawn.rewards if drawn.means is None else drawn.means)[slate]
        clicked = draws.uniform(key, slate.shape) < examined * chances
        return jnp.where(abs(chances - 0.5) <= 0.5 + 1e-6, clicked.astype(float), jnp.nan)


class Cascade(Clicks):
    """The user reads down a slate, and stops at the first click. The reward is 1 for a click.

    An arm's mean w is its chance of a click, so a slate's mean is 1 - Π(1 - w), in any order. Each
    item down to the click sends a signal of 0 or 1, and those below it send nothing.

    Args:
        env: any environment with a `draw` whose means lie in [0, 1].
        slots: the length of a slate.

    Examples:
        >>> from jaxbandit import envs
        >>> results = envs.Cascade(envs.GLM("logistic", dim=5, arms=20), slots=4)
    """

    slots: int

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def _answer(self, state: State, key: Array, t: Array, drawn: Round, slate: Array) -> Feedback:
        clicks, regret = self._clicks(key, drawn, slate), None
        if drawn.means is not None:
            own, best = _descending(drawn.means[slate], self.slots), _best_means(drawn, self.slots)
            # Π(1 - own) - Π(1 - best), in a form that keeps the digits of small means.
            regret, passed = jnp.zeros(()), jnp.ones(())
            for w, top in zip(own, best, strict=True):
                regret, passed = regret * (1 - w) + passed * (top - w), passed * (1 - top)
        seen = jnp.cumsum(clicks) == clicks
        return Feedback(jnp.max(clicks), regret, jnp.where(seen, clicks, 0), seen)


class PositionBased(Clicks):
    """The user looks at each slot with its own probability. The reward is the number of clicks.

    An arm of mean w in slot l is clicked with probability κ_l·w. Every slot sends a signal of 0 or
    1, and a 0 does not say whether the user looked.

    Args:
        env: any environment with a `draw` whose means lie in [0, 1].
        examination: `[slots]`, the probabilities κ.
    """

    examination: Values

    def validate(self) -> None:
        super().validate()
        checks.array(self, "examination", "slots")
        checks.within_unit_interval(self, "examination")

    @property
    def _slots(self) -> int:
        return np.size(self.examination)

    @property
    def reward_range(self) -> tuple[float, float]:
        return 0.0, float(self._slots)

    def _answer(self, state: State, key: Array, t: Array, drawn: Round, slate: Array) -> Feedback:
        examined = jnp.asarray(self.examination, float)
        clicks, regret = self._clicks(key, drawn, slate, examined), None
        if drawn.means is not None:
            rank = jnp.argsort(jnp.argsort(-examined))
            regret = examined @ (_best_means(drawn, self._slots)[rank] - drawn.means[slate])
        return Feedback(jnp.sum(clicks), regret, clicks)


class SemiBandit(Slates):
    """Each item of a slate earns its own reward, which is its signal. The reward is their sum.

    Items' rewards are independent. One exception is a `draw` of your own whose means change with
    its key: its rewards are used as they are, so give each arm its own noise there.

    Args:
        env: any environment with a `draw`.
        slots: the length of a slate.
    """

    slots: int

    @property
    def reward_range(self) -> tuple[float, float] | None:
        ends = self.env.reward_range
        return ends and (self.slots * ends[0], self.slots * ends[1])

    def _answer(self, state: State, key: Array, t: Array, drawn: Round, slate: Array) -> Feedback:
        rewards, regret = drawn.rewards[slate], None
        if drawn.means is not None:
            own, best = _descending(drawn.means[slate], self.slots), _best_means(drawn, self.slots)
            regret = jnp.sum(best - own)
            if not all(map(is_ours, parts(self.env))):
                rewards = self._redrawn(state, key, t, drawn, slate)
        return Feedback(jnp.sum(rewards), regret, rewards)

    def _redrawn(self, state: State, key: Array, t: Array, drawn: Round, slate: Array) -> Array:
        """Draw the round anew for each item, since a user's `draw` may give all arms one noise."""

        def item(slot: Array, arm: Array) -> Array:
            again = Round.behind(self.env.context(state, draws.fork(key, slot), t))
            is_same = jnp.all(again.means == drawn.means)
            return jnp.where(is_same, again.rewards[arm], drawn.rewards[arm])

        return jax.vmap(item)(jnp.arange(self.slots), slate)
