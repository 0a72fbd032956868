"""Finding the round of a fault that a study saw only at the end, by playing its seed again."""

import jax
import jax.numpy as jnp

from .._core.component import as_arrays
from .._core.retracing import tracing_scope
from .._engine.faults import Fault, Report
from .._engine.metrics import Metrics
from .._engine.rollout import compiled_rollout
from .._numerics.draws import seed_key
from .plan import PlannedCell

# Of a state that went wrong earlier.
_SYMPTOMS = (Fault.NAN_SCORE, Fault.BAD_WEIGHTS)


def with_rounds(cell: PlannedCell, seed: int, found: Report) -> Report:
    """Date a seed's fault by a rollout, unless other rounding keeps that from meeting one."""
    if found.round > 0 and found.code not in _SYMPTOMS:
        return found
    last = int(found.round) if found.round > 0 else cell.horizon
    setup = as_arrays(cell.setup._replace(metrics=Metrics.of(None, None, False)))
    wanted, key = jnp.array([cell.horizon], jnp.int32), seed_key(jnp.uint32(seed))
    play = jax.jit(
        lambda setup, key: compiled_rollout(setup, key, wanted, cell.horizon, cell.capacity, last)
    )
    with jax.disable_jit(False), tracing_scope(object()):  # users' code may have changed
        again = play(setup, key).report
    return again if again.code else found
