"""Thompson sampling on progressive feedback, after McDonald, Maystre, Lalmas, Russo and Ciosek."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.typing import ArrayLike

from .._core import checks
from .._core.context import Context
from .._core.control_flow import repeat_while, when
from .._core.protocols import Policy
from .._core.values import Choice, Clock, Decision, Flags, Spec
from .._numerics import draws
from .._numerics.choices import choose_best

NO_SIGNALS = "Progressive got a reward before any signal; give it each value with observe_signal"
BAD_INDEX = "Progressive got a signal whose index is not below the length of its prior_mean"


class Beliefs(NamedTuple):
    """The posterior of each arm's mean reward."""

    means: Array  # [arms]
    variances: Array
    stale: Array  # whether values have come since these were computed


class ProgressiveState(NamedTuple):
    counts: Array  # [arms, M]: n
    averages: Array  # [arms, M]: y
    beliefs: Beliefs
    signalled: Array  # whether any signal has come
    unsignalled: Array  # whether a reward came before that
    misindexed: Array

    def add(self, arm: Array, index: Array | int, value: Array) -> "ProgressiveState":
        count = self.counts[arm, index] + 1
        step = (value - self.averages[arm, index]) / count.astype(float)
        return self._replace(
            counts=self.counts.at[arm, index].set(count),
            averages=self.averages.at[arm, index].add(step),
            beliefs=self.beliefs._replace(stale=self.beliefs.stale.at[arm].set(True)),
        )


class Progressive(Policy):
    """Thompson sampling for a reward that is the sum of M signals, which uses each as it comes.

    An arm's mean trace has the prior N(m, P), and one trace has noise covariance V around it. If
    n_j of an arm's traces have shown value j, with mean y_j, it conditions on those y_j, whose
    noise covariance is V_ij/max(n_i, n_j). It plays the arm whose drawn sum is highest. Each arm
    that has had a signal since the last decision costs O(M³). It ignores the context. Propensities
    have no closed form, and are NaN. A run stops if its signals do not add up to its rewards.

    After McDonald, Maystre, Lalmas, Russo and Ciosek, "Impatient Bandits" (KDD 2023).

    Args:
        prior_mean: m, `[M]`. With M = 1 it also runs without signals, on the rewards.
        prior_cov: P, `[M, M]`.
        noise_cov: V, `[M, M]`. Either matrix may be singular.

    Examples:
        >>> import numpy as np
        >>> from jaxbandit import delays, envs, policies
        >>> past, new = np.random.default_rng(0).random((2, 20, 50, 7))  # [items, rows, days]
        >>> policy, env = policies.Progressive.fit(past), envs.Traces(new)
        >>> daily = delays.Staged(range(7), reward=delays.Constant(6))
    """

    prior_mean: Any
    prior_cov: Any
    noise_cov: Any
    _sums_signals = True

    def validate(self) -> None:
        checks.array(self, "prior_mean", "signals")
        for name in ("prior_cov", "noise_cov"):
            checks.array(self, name, "signals", "signals", signals=len(self.prior_mean))
            matrix = getattr(self, name)
            if not checks.is_traced(matrix):
                matrix, rounding = matrix.astype(float), 1e-5 * np.abs(matrix).max()
                checks.every(self, name, np.abs(matrix - matrix.T) <= rounding, "be symmetric")
                if (least := np.linalg.eigvalsh(matrix)[0]) < -rounding:
                    raise checks.fail(
                        self, f"{name} must be a covariance, but has the eigenvalue {least:.3g}"
                    )

    @classmethod
    def fit(cls, traces: ArrayLike | Sequence[ArrayLike]) -> Self:
        """Build the policy whose prior and noise are those of past items.

        m is the mean of the items' mean traces, and V their pooled covariance within an item. P is
        the covariance of the mean traces, less the part that sampling noise explains. The prior
        variance of the sum is at least its own standard error, so that no arm counts as known.

        Args:
            traces: `[items, rows, M]`, or a list with `[rows, M]` for each item, whose numbers of
                rows may differ.
        """
        items = [np.asarray(item, np.float64) for item in traces] if np.iterable(traces) else []
        shapes = {item.shape[1:] if item.ndim == 2 and item.size else None for item in items}
        if len(items) < 2 or len(shapes) > 1 or None in shapes or max(map(len, items)) < 2:
            raise ValueError(
                "Progressive.fit: traces must have shape [items, rows, M], with at least two items "
                "and two rows of some"
            )
        if not all(np.isfinite(item).all() for item in items):
            raise ValueError("Progressive.fit: traces must be finite")
        means, rows = np.array([x.mean(axis=0) for x in items]), np.array([len(x) for x in items])
        residuals = np.concatenate(items) - np.repeat(means, rows, axis=0)
        within = residuals.T @ residuals / np.sum(rows - 1)
        between = np.atleast_2d(np.cov(means, rowvar=False))
        unbiased = between - within * np.mean(1 / rows)
        # Dropping the negative eigenvalues adds variance, which the scale takes out again.
        values, vectors = np.linalg.eigh(unbiased)
        prior = (vectors * np.maximum(values, 0)) @ vectors.T
        wanted = max(unbiased.sum(), between.sum() * min(np.sqrt(2 / (len(items) - 1)), 1))
        if prior.sum() < wanted * (1 - 1e-9):
            prior += between * (wanted - prior.sum()) / between.sum()
        elif wanted > 0:
            prior *= wanted / prior.sum()
        return cls(means.mean(axis=0), prior, within)

    def init(self, key: Array, spec: Spec) -> ProgressiveState:
        length, no = len(self.prior_mean), jnp.array(False)
        if spec.signals is not None and max(spec.signals, 1) != length:
            raise checks.fail(
                self,
                f"its prior is for {length} signals, but the environment sends "
                f"{spec.signals or 'none'}",
            )
        zeros = jnp.zeros((spec.arms, length))
        beliefs = Beliefs(
            jnp.full(spec.arms, jnp.sum(self.prior_mean), float),
            jnp.full(spec.arms, jnp.maximum(jnp.sum(self.prior_cov), 0), float),
            jnp.zeros(spec.arms, bool),
        )
        return ProgressiveState(zeros.astype(jnp.int32), zeros, beliefs, no, no, no)

    def select(
        self, state: ProgressiveState, key: Array, context: Context, clock: Clock
    ) -> tuple[ProgressiveState, Choice]:
        beliefs = self._beliefs(state)
        noise = draws.normal(key, (context.arms,), stream=1)
        choice = choose_best(key, beliefs.means + jnp.sqrt(beliefs.variances) * noise, context)
        return state._replace(beliefs=beliefs), choice._replace(propensity=jnp.nan)

    def observe_signal(
        self, state: ProgressiveState, decision: Decision, index: Array, value: Array, clock: Clock
    ) -> ProgressiveState:
        misindexed = state.misindexed | (index >= len(self.prior_mean))
        state = state.add(decision.action, index, value)
        return state._replace(signalled=jnp.array(True), misindexed=misindexed)

    def observe(
        self, state: ProgressiveState, decision: Decision, reward: Array, clock: Clock
    ) -> ProgressiveState:
        # Where there are signals they come first, and the reward tells nothing more.
        if len(self.prior_mean) > 1:
            return state._replace(unsignalled=state.unsignalled | ~state.signalled)
        return when(~state.signalled, lambda old: old.add(decision.action, 0, reward), state)

    def predict(self, state: ProgressiveState, context: Context, clock: Clock) -> Array:
        return self.estimate(state)

    def widths(self, state: ProgressiveState, context: Context, clock: Clock) -> Array:
        return jnp.sqrt(self._beliefs(state).variances)

    def estimate(self, state: ProgressiveState) -> Array:
        """Each arm's expected sum."""
        return self._beliefs(state).means

    def errors(self, state: ProgressiveState) -> Flags:
        return {NO_SIGNALS: state.unsignalled, BAD_INDEX: state.misindexed}

    def _beliefs(self, state: ProgressiveState) -> Beliefs:
        def refresh(old: Beliefs) -> Beliefs:
            arm = jnp.argmax(old.stale)
            mean, variance = self._posterior(state.counts[arm], state.averages[arm])
            return Beliefs(
                old.means.at[arm].set(mean),
                old.variances.at[arm].set(variance),
                old.stale.at[arm].set(False),
            )

        return repeat_while(lambda beliefs: jnp.any(beliefs.stale), refresh, state.beliefs)

    def _posterior(self, counts: Array, averages: Array) -> tuple[Array, Array]:
        """The mean and variance of one arm's sum.

        The mean is w'y + r'm, where w + r = 1, and the variance r'Pr + w'Nw for noise covariance N.
        Solving for r, which shrinks as traces come, subtracts no nearly equal numbers.
        """
        prior, seen = jnp.asarray(self.prior_cov, float), counts > 0
        both, unseen = seen & seen[:, None], (~seen).astype(float)
        most = jnp.maximum(jnp.maximum(counts, counts[:, None]), 1).astype(float)
        noise = jnp.where(both, jnp.asarray(self.noise_cov, float) / most, 0.0)
        total = jnp.where(both, prior, 0.0) + noise
        lower = _cholesky(total)
        right = jnp.where(seen, jnp.sum(noise, axis=1) - prior @ unseen, 0.0)
        on_prior = unseen + cho_solve((lower, True), right)
        on_data = 1 - on_prior
        variance = on_prior @ prior @ on_prior + on_data @ noise @ on_data
        mean = on_data @ averages + on_prior @ jnp.asarray(self.prior_mean, float)
        return mean, jnp.maximum(variance, 0)


def _cholesky(matrix: Array) -> Array:
    """Factorise a covariance that may be singular, raising its diagonal as little as needed."""
    diagonal = jnp.diagonal(matrix)

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        raised = matrix + jnp.diag(jnp.where(diagonal > 0, carry[0] * diagonal, 1.0))
        return 8 * carry[0], jnp.linalg.cholesky(raised, symmetrize_input=False)

    least = jnp.asarray(4 * len(matrix) ** 0.5 * jnp.finfo(matrix.dtype).eps, float)
    start = least, jnp.full_like(matrix, jnp.inf)
    return lax.while_loop(lambda x: ~jnp.isfinite(x[1][-1, -1]) & (x[0] < 0.01), attempt, start)[1]
