"""Mean rewards from one member of a known class."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.values import Spec
from .._numerics import draws
from .._numerics.advice import Functions, ask_functions
from ..classes import LinearFunctions, TabularFunctions
from ._rewards import BinaryRewards, Drawn


class Realizable(BinaryRewards):
    """Bernoulli rewards whose means are one member of a class, drawn per seed.

    The member's number is the state. The built-in classes supply whichever sizes they know.

    Args:
        functions: from a `Context` to `[functions, arms]` means in [0, 1]; see `jaxbandit.classes`.
        arms: how many there are.
        contexts: give each context a uniform index below this.
        dim: give each context vectors that are uniform on the unit sphere in so many dimensions.
        covariates: give one vector per round, and not one per arm.
    """

    functions: Functions
    _: KW_ONLY
    arms: int | None = None
    contexts: int | None = None
    dim: int | None = None
    covariates: bool = False

    def validate(self) -> None:
        checks.function(self, "functions")
        known: dict[str, int] = {}
        if isinstance(self.functions, TabularFunctions):
            known = dict(zip(("contexts", "arms"), self.functions.table.shape[1:], strict=True))
        elif isinstance(self.functions, LinearFunctions):
            *arms, dim = self.functions.weights.shape[1:]
            known = {"dim": dim, "arms": arms[0] if arms else 10}
            self._set("covariates", bool(arms))
        for name, size in known.items():
            if getattr(self, name) is None:
                self._set(name, size)
        if self.arms is None:
            raise checks.fail(self, "give arms=, and contexts= or dim=, for your own functions")
        checks.number(self, "arms", "contexts", "dim", at_least=1, optional=True)

    def init(self, key: Array, spec: Spec) -> Array:
        return draws.integer(key, len(ask_functions(self.functions, self._context(key))), stream=3)

    def draw(self, state: Array, key: Array, t: Array) -> Drawn:
        context = self._context(key)
        means = ask_functions(self.functions, context)[state]
        # A mean that is no probability must be reported, not rounded into one.
        return self._with_rewards(
            key, context, jnp.where((means >= 0) & (means <= 1), means, jnp.nan)
        )

    def _context(self, key: Array) -> Context:
        index = None if self.contexts is None else draws.integer(key, self.contexts, stream=2)
        if self.dim is None:
            return Context(index=index, arms=self.arms)
        if self.covariates:
            return Context(covariates=draws.sphere(key, (self.dim,)), index=index, arms=self.arms)
        return Context(draws.sphere(key, (self.arms or 0, self.dim)), index=index)
