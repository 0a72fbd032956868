"""What the policies that rest on `glm.Estimator` share."""

from dataclasses import KW_ONLY, field
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.protocols import Policy
from .._core.trees import tree_where
from .._core.values import Choice, Clock, Decision, Flags, Spec, State
from .._numerics.choices import choose_best, evenly
from .._numerics.estimator import Estimator
from .._numerics.gram import Gram
from .._numerics.links import LINKS, check_link
from .._numerics.models import played

EDITED_RIDGE = (
    "the ridge was set to 0 by editing the policy's leaves; pass it to the policy's constructor, "
    "which can be called inside jit and vmap"
)


class GLMState(NamedTuple):
    model: Estimator


class GLMPolicy(Policy):
    """Keeps the penalised MLE of the received rewards.

    A subclass gives `_choose`; or `select` and `init`, with a state that has a `model` too.
    """

    link: str = "linear"
    _: KW_ONLY
    ridge: float = 1.0
    refit: float | None = 1.25
    _may_lack_ridge: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        # Static, so that runs with a known ridge never pay for asking whether the estimate exists.
        self._set("_may_lack_ridge", checks.is_traced(self.ridge) or self.ridge == 0)

    def validate(self) -> None:
        check_link(self.link)
        checks.number(self, "ridge", at_least=0)
        checks.number(self, "refit", at_least=1, optional=True)

    @property
    def reward_range(self) -> tuple[float, float]:
        return LINKS[self.link].reward_range

    def init(self, key: Array, spec: Spec) -> State:
        model = Estimator._start(spec, self.link, self.ridge, self.refit, self._may_lack_ridge)
        return GLMState(model)

    def select(
        self, state: State, key: Array, context: Context, clock: Clock
    ) -> tuple[State, Choice]:
        model = state.model.refitted(clock.round)._with_hessian(Gram._seeing, context)
        state = state._replace(model=model)
        choice = self._choose(state, key, context, clock)
        if self._may_lack_ridge:
            any_arm = choose_best(key, jnp.zeros(context.arms), context)
            any_arm = any_arm._replace(scores=evenly(context.mask))  # the best, and probabilities
            choice = tree_where(state.model.exists, choice, any_arm)
        return state, choice._replace(memo=played(context, choice.action))

    def _choose(self, state: GLMState, key: Array, context: Context, clock: Clock) -> Choice:
        raise NotImplementedError

    def observe(self, state: State, decision: Decision, reward: Array, clock: Clock) -> State:
        return state._replace(model=state.model.update(decision.memo, reward))

    def learn(
        self, state: State, context: Context, action: Array, reward: Array, propensity: Array | None
    ) -> State:
        return state._replace(model=state.model.update(played(context, action), reward))

    def predict(self, state: State, context: Context, clock: Clock) -> Array:
        return state.model.refitted(clock.round).means(context)

    def estimate(self, state: State) -> Array:
        """θ̂: `[dim]`, or `[arms, dim]` with one model per arm."""
        return state.model.theta

    def errors(self, state: State) -> Flags:
        return {EDITED_RIDGE: jnp.asarray(self.ridge == 0) & (not self._may_lack_ridge)}


class ConfidencePolicy(GLMPolicy):
    """Adds the constants from which the theory builds a confidence radius."""

    _: KW_ONLY
    sigma: float = 0.5
    kappa: float | None = None
    delta: float = 0.05
    theta_norm: float = 1.0
    confidence_scale: float = 1.0

    def validate(self) -> None:
        super().validate()
        checks.number(self, "sigma", "theta_norm", "confidence_scale", at_least=0)
        checks.number(self, "kappa", above=0, optional=True)
        checks.number(self, "delta", above=0, below=1)

    def _kappa(self, radius: Array | float) -> Array | float:
        """Return κ: the one given, or else the link's least slope over ‖θ‖ ≤ `radius`."""
        return LINKS[self.link].least_slope(radius) if self.kappa is None else self.kappa
