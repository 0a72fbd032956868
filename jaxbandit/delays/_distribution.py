"""The distribution function of a conversion's delay, for policies that are told the law."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.checks import is_traced
from .._core.component import as_arrays
from .._core.context import Context
from .._core.protocols import Delay
from .._core.values import Outcome, Spec, State
from .._numerics import draws
from ._composed import ByArm, ByReward, Lossy, Mixture, Window
from ._empirical import Empirical
from ._parametric import Geometric, LogNormal, Pareto, Poisson, Uniform, Weibull
from ._scheduled import Constant
from ._staged import Staged

_SEEDS, _ROUNDS = 256, 2**14  # of a sample, whose standard error is then under 0.0003


def distribution(law: Any, longest: int) -> np.ndarray:
    """Return P(delay ≤ d) of a reward of 1, as `[arms or 1, longest + 1]`.

    A law with no formula here, such as a user's own or a subclass, is sampled.
    """
    from scipy import special, stats

    if is_traced(*jax.tree.leaves(law)):
        raise TypeError("a policy's delay must be a law of plain numbers; build it outside jit")
    d = np.arange(longest + 1.0)[None]

    def each(laws: list[Delay]) -> Any:
        return np.broadcast_arrays(*(distribution(one, longest) for one in laws))

    def rounded_fairly(continuous: Callable[[np.ndarray], np.ndarray]) -> Any:
        nodes, weights = np.polynomial.legendre.leggauss(32)
        with np.errstate(divide="ignore", over="ignore"):  # a mean of 0 is allowed
            return sum(
                w / 2 * continuous(d + (1 + x) / 2) for x, w in zip(nodes, weights, strict=True)
            )

    def by_arm() -> np.ndarray:
        return np.stack([x[arm % len(x)] for arm, x in enumerate(each(law.laws))])

    formulas: dict[type, Callable[[], np.ndarray]] = {
        Constant: lambda: 1.0 * (d >= law.rounds),
        Geometric: lambda: 1 - (law.mean / (1 + law.mean)) ** (d + 1),
        Poisson: lambda: special.pdtr(d, law.mean),
        Uniform: lambda: np.clip((d - law.low + 1) / (law.high - law.low + 1), 0, 1),
        Weibull: lambda: rounded_fairly(
            lambda x: stats.expon.cdf(
                (x * special.gamma(1 + 1 / law.shape) / law.mean) ** law.shape
            )
        ),
        LogNormal: lambda: rounded_fairly(
            lambda x: special.ndtr(np.log(x / law.mean) / law.sigma + law.sigma / 2)
        ),
        Pareto: lambda: rounded_fairly(lambda x: 1 - (1 + x / law.scale) ** -law.shape),
        Empirical: lambda: _of_values(law.values / law.time_per_round, law.weights, longest),
        Lossy: lambda: (1 - law.probability) * distribution(law.law, longest),
        Window: lambda: distribution(law.law, longest)[:, np.minimum(d[0], law.rounds).astype(int)],
        Mixture: lambda: np.average(each(law.laws), axis=0, weights=law.weights),
        ByReward: lambda: distribution(law.success if law.threshold < 1 else law.failure, longest),
        ByArm: by_arm,
        Staged: lambda: distribution(law.reward, longest),
    }
    return formulas.get(type(law), lambda: _of_values(_sample(law), None, longest))()


def _of_values(values: np.ndarray, weights: np.ndarray | None, longest: int) -> np.ndarray:
    """Tabulate delays, with a fraction of a round shared between its two neighbours."""
    whole, fraction = np.divmod(np.minimum(values, longest + 1), 1)
    weights = np.ones(len(values)) if weights is None else weights
    counts = sum(
        np.bincount(whole.astype(int) + up, weights * share, longest + 3)
        for up, share in enumerate((1 - fraction, fraction))
    )
    return np.cumsum(counts)[None, : longest + 1] / np.sum(weights)


def _sample(law: Any) -> np.ndarray:
    law, spec = as_arrays(law), Spec(_ROUNDS, Context(arms=1), 0)
    unknown: Any = None  # so that a law which reads the arm or the context fails

    def run(seed: Array) -> Array:
        key = draws.seed_key(seed)

        def one(state: State, t: Array) -> tuple[State, Array]:
            outcome = Outcome(unknown, jnp.ones(()), None)
            state, delay = law.draw(state, draws.for_round(key, t), t, outcome)
            return state, jnp.asarray(delay, float).reshape(())

        rounds = jnp.arange(1, _ROUNDS + 1, dtype=jnp.int32)
        return lax.scan(one, as_arrays(law.init(key, spec)), rounds)[1]

    try:
        with jax.core.eval_context(), jax.disable_jit(False):
            delays = jax.vmap(run)(~jnp.arange(_SEEDS, dtype=jnp.uint32))
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"cannot tell the distribution of {type(law).__name__} without a run; give the policy "
            "a law that ignores the arm and the context, a ByArm of such laws, or delay=None"
        ) from error
    return np.asarray(delays, np.float64).ravel()
