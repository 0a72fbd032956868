"""The base of environments that are built on another."""

from jax import Array

from .._core import checks
from .._core.protocols import Environment
from .._core.values import Spec, State


class Wrapper(Environment):
    """Hands each call to `env`. A subclass changes what `draw` gives."""

    env: Environment

    def validate(self) -> None:
        checks.instance(self, "env", Environment, "an environment")
        if self.env._responds:
            raise checks.fail(
                self,
                f"it needs each arm's reward from draw, but {type(self.env).__name__} answers the "
                "action itself; put this one inside it",
            )

    @property
    def adaptive(self) -> bool:
        return self._responds or self.env.adaptive or type(self).update is not Wrapper.update

    @property
    def reward_range(self) -> tuple[float, float] | None:
        return self.env.reward_range

    def init(self, key: Array, spec: Spec) -> State:
        return self.env.init(key, spec)

    def update(self, state: State, action: Array) -> State:
        return self._holding(state, self.env.update(self._inner(state), action))

    def _inner(self, state: State) -> State:
        """Pick the state of `env` out of this one's."""
        return state

    def _holding(self, state: State, inner: State) -> State:
        return inner
