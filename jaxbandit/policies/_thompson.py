"""Thompson sampling for generalised linear rewards."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.values import Choice, Clock, Spec
from .._numerics.choices import choose_best
from .._numerics.gram import Gram
from ._glm import GLMPolicy, GLMState
from ._probability_matching import matched, normal_probabilities, with_propensity


class Thompson(GLMPolicy):
    """Greedy on θ ~ N(θ̂, scale²·H⁻¹), H being the Hessian of the received data.

    For the linear link that is linear Thompson sampling (Agrawal and Goyal, 2013), and for the
    others a Laplace approximation.

    Args:
        link: "linear", "logistic" or "poisson".
        ridge: the penalty λ. At 0, play stays uniform until the estimate exists.
        refit: how often the estimate is made exact; see `DUCB`.
        scale: a factor on the standard deviation of θ.
        propensities: report each choice's probability, which is slower; otherwise it is NaN.
        floor: play evenly often enough that every available arm has at least this probability.
            It turns `propensities` on.
    """

    _: KW_ONLY
    scale: float = 1.0
    propensities: bool = False
    floor: float | None = None

    def validate(self) -> None:
        super().validate()
        checks.number(self, "scale", at_least=0)
        checks.number(self, "floor", at_least=0, at_most=0.5, optional=True)

    def init(self, key: Array, spec: Spec) -> GLMState:
        return GLMState(super().init(key, spec).model._with_hessian(Gram._in_one_panel))

    def _choose(self, state: GLMState, key: Array, context: Context, clock: Clock) -> Choice:
        model = state.model

        def sample(key: Array) -> Array:
            return model.sample(key, context, self.scale)

        choice = choose_best(key, sample(key), context)
        if not self.propensities and self.floor is None:
            return choice._replace(propensity=jnp.nan)
        means, spreads = model.predictors(context), self.scale * model.widths(context)
        probabilities = normal_probabilities(means, spreads, sample, choice, key, context)
        return with_propensity(choice, key, probabilities, self.floor, context)

    probabilities = matched

    def widths(self, state: GLMState, context: Context, clock: Clock) -> Array:
        return self.scale * state.model.refitted(clock.round).widths(context)
