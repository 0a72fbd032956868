"""The estimator behind every linear and generalised linear policy."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import checks
from .._core.alarms import Alarm
from .._core.context import Context
from .._core.control_flow import when
from .._core.trees import all_finite, tree_where
from .._core.values import Spec
from . import models, newton
from .gram import Gram, effective_ridge
from .links import LINKS, check_link
from .models import Played
from .newton import Fit, History

NO_ESTIMATE = "with ridge=0 the estimate never came to exist, so play stayed uniform; set a ridge"
NOT_CONVERGED = "the last refit of the MLE did not converge; scale the features or raise the ridge"


class Refits(NamedTuple):
    """The history and the schedule of an estimator's exact refits."""

    history: History
    ridge: Array
    growth: Array | None  # None where the only refit is the one that finds the first estimate
    next_round: Array
    failed: Alarm


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Estimator:
    """The penalised maximum-likelihood estimate θ̂ of a generalised linear model.

    It is an immutable pytree, to be kept in a policy's state. With `features` there is one θ for
    all arms. With `covariates` there is one for each arm, and with neither, an intercept for each.
    Its methods may be called in any order. If it runs out of precision or fails to converge, the
    run warns.

    The inverse Hessian H⁻¹ is kept as a square root (Potter's form) with compensated sums, which
    stays accurate in float32 where the Sherman-Morrison formula does not.

    Examples:
        >>> import jaxbandit as jb
        >>> context = jb.Context(covariates=[1.0], arms=2)
        >>> model = jb.glm.Estimator.start(jb.Spec(100, context))
        >>> model = model.update(jb.glm.played(context, 0), reward=3.0)
        >>> print(model.means(context).round(2), model.widths(context).round(2))
        [1.5 0. ] [0.71 1.  ]
    """

    link: str = dataclasses.field(metadata={"static": True})
    fit: Fit
    refits: Refits | None
    missing: Alarm | None  # only where the ridge may be zero

    @classmethod
    def start(
        cls,
        spec: Spec,
        link: str = "linear",
        *,
        ridge: Array | float | None = 1.0,
        refit: Array | float | None = 1.25,
    ) -> Self:
        """An estimator that has seen nothing.

        Args:
            spec: what `Policy.init` was given.
            link: "linear", "logistic" or "poisson".
            ridge: the penalty λ. None is no penalty, and then the estimate may not yet `exist`.
                0 stands for 10⁻⁸, with which it always does.
            refit: `refitted` finds the exact estimate whenever the round has grown by this factor,
                for which up to `spec.horizon` rewards are kept. None keeps none. The linear link
                is always exact, and keeps none either.
        """
        return cls._start(spec, link, ridge, refit, tracks_existence=ridge is None)

    @classmethod
    def _start(
        cls,
        spec: Spec,
        link: str,
        ridge: Array | float | None,
        refit: Array | float | None,
        tracks_existence: bool,
    ) -> Self:
        """Tracking whether θ̂ exists takes time. It changes nothing if the ridge is positive."""
        check_link(link)
        for name, value, least in (("ridge", ridge, 0), ("refit", refit, 1)):
            if value is not None and not checks.is_traced(value) and not np.asarray(value) >= least:
                raise ValueError(f"Estimator: {name} must be at least {least}, not {value}")
        shape, penalty = models.parameter_shape(spec.context), effective_ridge(ridge)
        unpenalised = jnp.asarray(True if ridge is None else ridge == 0)
        missing = Alarm(unpenalised, NO_ESTIMATE) if tracks_existence else None
        if link == "linear" or (refit is None and missing is None):
            return cls(link, Fit.start(shape, penalty), None, missing)
        refits = Refits(
            History.start(shape, spec.horizon),
            penalty,
            growth=None if refit is None else jnp.asarray(refit, float),
            next_round=jnp.ones((), jnp.int32),
            failed=Alarm(jnp.array(False), NOT_CONVERGED),
        )
        return cls(link, Fit.start(shape, penalty), refits, missing)

    def _with_hessian(self, change: Callable[..., Gram], *arguments: object) -> Self:
        fit = Fit(self.fit.theta, change(self.fit.hessian, *arguments))
        return dataclasses.replace(self, fit=fit)

    @property
    def theta(self) -> Array:
        """θ̂: `[dim]`, or `[arms, dim]` with one model for each arm."""
        return self.fit.theta.value

    @property
    def exists(self) -> Array:
        """Whether the rewards so far determine θ̂. With a ridge they always do."""
        return jnp.array(True) if self.missing is None else ~self.missing.raised

    def predictors(self, context: Context) -> Array:
        """`[arms]`: x'θ̂ in a `context`."""
        return models.predictors(self.theta, context)

    def means(self, context: Context) -> Array:
        """`[arms]`: the rewards g(x'θ̂) predicted in a `context`, where g is the inverse link."""
        return LINKS[self.link].mean(self.predictors(context))

    def widths(self, context: Context) -> Array:
        """`[arms]`: √(x'H⁻¹x) in a `context`, the uncertainty of `predictors` under unit noise."""
        return self.fit.hessian.widths(context)

    def sample(self, key: Array, context: Context, scale: Array | float = 1.0) -> Array:
        """`[arms]`: x'θ for one draw of θ ~ N(θ̂, scale²·H⁻¹).

        Args:
            key: it may go on to `choose_best` or `choose_random`, whose draws are independent.
            context: the round's.
            scale: a factor on the standard deviation.
        """
        return models.predictors(self.theta + scale * self.fit.hessian.noise(key), context)

    def update(self, played: Played, reward: Array | float) -> Self:
        """The estimator after one more reward, by an online Newton step.

        Args:
            played: `played(context, action)` of the decision that earned it.
            reward: one number.
        """
        link, reward = LINKS[self.link], jnp.asarray(reward, float)
        fit = models.update_model(
            self.fit, played.model, lambda one: newton.online_step(link, one, played.x, reward)
        )
        refits, missing = self.refits, self.missing
        if refits is not None:
            refits = refits._replace(history=refits.history.add(played, reward))
        elif missing is not None:
            missing = missing.set(missing.raised & ~fit.hessian.has_full_rank())
        return dataclasses.replace(self, fit=fit, refits=refits, missing=missing)

    def refitted(self, t: Array | int) -> Self:
        """The estimator for round `t`: exact, if a refit is due, and otherwise as it was.

        Without it the logistic and Poisson links rest on online steps alone, which are a little
        less accurate.
        """
        if self.refits is None:
            return self
        history, ridge, growth, next_round, failed = self.refits
        fit, missing, t = self.fit, self.missing, jnp.asarray(t)

        def solve(start: Fit) -> tuple[Fit, Array]:
            exact, converged = newton.refit(LINKS[self.link], start, history, ridge)
            usable = all_finite(exact)
            return tree_where(usable, exact, start), ~(converged & usable)

        def first_fit(_: tuple[Fit, Array]) -> tuple[Fit, Array]:
            theta, identity = Fit.start(self.theta.shape, 1.0)
            first, lost = solve(Fit(theta, self.fit.hessian.with_root(identity.root)))
            return first, lost | ~first.hessian.has_full_rank()

        if missing is not None:
            # Look for the first estimate in every round, and less often if it stays away.
            looks = missing.raised & (t % (1 + t // 256) == 0)
            fit, raised = when(looks, first_fit, (fit, missing.raised))
            missing = missing.set(raised)
        if growth is not None:
            due, whole = t >= next_round, ~history.overflowed.raised
            fit, raised = when(
                due & whole & self.exists, lambda old: solve(old[0]), (fit, failed.raised)
            )
            grown = jnp.minimum(jnp.ceil(growth * t.astype(float)), 2.0**30).astype(jnp.int32)
            next_round = jnp.where(due, jnp.maximum(t + 1, grown), next_round)
            failed = failed.set(raised)
        refits = Refits(history, ridge, growth, next_round, failed)
        return dataclasses.replace(self, fit=fit, refits=refits, missing=missing)

    def _exact(self) -> Self:
        """Refit now, leaving the next refit due when it was. It may be a stack of estimators."""
        if (refits := self.refits) is None:
            return self
        if refits.next_round.ndim:
            return jax.lax.map(type(self)._exact, self)
        due = refits._replace(next_round=jnp.zeros_like(refits.next_round))
        model = dataclasses.replace(self, refits=due).refitted(1)
        assert model.refits is not None
        return dataclasses.replace(model, refits=refits._replace(failed=model.refits.failed))
