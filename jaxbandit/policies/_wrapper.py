"""The base of policies that are built on another."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.abilities import has
from .._core.component import as_arrays
from .._core.context import Context
from .._core.protocols import Policy
from .._core.values import Clock, Decision, Flags, Spec, State

QUERIES = ("predict", "widths", "learn")
_CAN = {
    "observe_signal": "takes signals",
    "observe_total": "acts at the end of each round",
    "finished": "can finish",
    "conclude": "states a conclusion",
}


class Wrapper(Policy):
    """A policy built on `base`, whose answers and limits it passes on."""

    base: Policy
    _passes_on: ClassVar[tuple[str, ...]] = ("estimate",)  # it has these only if `base` does
    _refuses: ClassVar[tuple[str, ...]] = tuple(_CAN)  # unless it passes them on

    def validate(self) -> None:
        checks.instance(self, "base", Policy, "a policy, such as policies.UCB1()")
        for method in self._refuses:
            if method not in self._passes_on and has(self.base, method):
                raise checks.fail(
                    self,
                    f"it cannot wrap {type(self.base).__name__}, or any policy that {_CAN[method]} "
                    f"(one that defines {method})",
                )

    def _base_uses(self, method: str) -> bool:
        return has(self.base, method)

    def _base_state(self, state: State) -> State:
        return state

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.base.reward_range

    @property
    def follow_up(self) -> Array | float:
        return self.base.follow_up

    @property
    def maximize(self) -> bool:
        return self.base.maximize

    @property
    def _tolerance(self) -> Array | float:
        return self.base._tolerance

    @property
    def _sums_signals(self) -> bool:
        return self.base._sums_signals

    def _check_sizes(self, spec: Spec) -> None:
        self.base._check_sizes(spec)

    def estimate(self, state: State) -> Array:
        """The base policy's estimate."""
        return self.base.estimate(self._base_state(state))

    def errors(self, state: State) -> Flags:
        return self.base.errors(self._base_state(state))

    def warnings(self, state: State) -> Flags:
        return self.base.warnings(self._base_state(state))


def mask_only(context: Context) -> Context:
    """Reduce a context to its mask, so that a context-free base's decisions keep one form."""
    return Context(available=context.mask)


def start_context_free(base: Policy, key: Array, spec: Spec) -> tuple[State, Decision]:
    """Start a context-free base. Returns also a decision of zeros, shaped like its own."""
    context = mask_only(spec.context)
    state = as_arrays(base.init(key, Spec(spec.horizon, jax.eval_shape(lambda: context), 0)))
    first = ask(base, state, key, context, jnp.ones((), jnp.int32))[1]
    return state, jax.tree.map(jnp.zeros_like, first)


def ask(
    base: Policy, state: State, key: Array, context: Context, t: Array
) -> tuple[State, Decision]:
    """Ask a base to decide its own round t. An unknown propensity is 0, to fit in a state."""
    state, choice = base.select(state, key, mask_only(context), Clock(t, jnp.zeros_like(t)))
    action, propensity = (
        jnp.asarray(choice.action, jnp.int32),
        jnp.asarray(choice.propensity, float),
    )
    return state, Decision(action, jnp.nan_to_num(propensity), t, as_arrays(choice.memo))
