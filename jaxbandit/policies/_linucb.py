"""Optimism on the received rewards alone, ignoring those still pending."""

from dataclasses import KW_ONLY, field

from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.values import Choice, Clock, Spec
from .._numerics.choices import choose_best
from .._numerics.gram import Gram
from ._glm import GLMPolicy, GLMState


class GLMUCB(GLMPolicy):
    """Plays argmax x'θ̂ + alpha·‖x‖, the norm being in the inverse Hessian of the received data.

    The bonus is on the linear predictor, with a fixed `alpha` in place of a confidence radius.

    Args:
        link: "linear", "logistic" or "poisson".
        ridge: the penalty λ. At 0, play stays uniform until the estimate exists.
        refit: how often the estimate is made exact; see `DUCB`.
        alpha: a factor on the bonus.
    """

    _: KW_ONLY
    alpha: float = 1.0

    def validate(self) -> None:
        super().validate()
        checks.number(self, "alpha", at_least=0)

    def init(self, key: Array, spec: Spec) -> GLMState:
        return GLMState(super().init(key, spec).model._with_hessian(Gram._for_widths, spec))

    def _choose(self, state: GLMState, key: Array, context: Context, clock: Clock) -> Choice:
        upper = state.model.predictors(context) + self.widths(state, context, clock)
        return choose_best(key, upper, context)

    def widths(self, state: GLMState, context: Context, clock: Clock) -> Array:
        return self.alpha * state.model.refitted(clock.round).widths(context)


class LinUCB(GLMUCB):
    """LinUCB (Li, Chu, Langford and Schapire, 2010): argmax x'θ̂ + alpha·‖x‖ in V⁻¹.

    V = ridge·I + Σxx' and the ridge estimate θ̂ are both over the rewards received so far.

    Args:
        ridge: the penalty λ. At 0, play stays uniform until the estimate exists.
        alpha: a factor on the bonus.
    """

    link: str = field(default="linear", init=False)
    refit: float | None = field(default=None, init=False)
