"""Hashing the code of the problem that a policy meets, apart from the policy's own.

`merge` joins policies only where these hashes agree. `EnvProgram.digest` covers an environment's
draws, and a cell's `Identity` the numbers in all fields.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arms import Round
from .._core.context import Context
from .._core.protocols import Delay, Environment
from .._core.values import Outcome
from .._engine import rounds, streams
from .._engine.metrics import End, Metrics, Snapshot
from .._engine.rounds import Setup
from .._jaxtools.jaxprs import arguments_used, evaluate
from .._numerics.draws import seed_key
from .digest import digest
from .program import EnvProgram
from .tracing import INTEGER, SEED, trace


def world_digests(
    env: Environment, law: Delay, metrics: Metrics, drawing: EnvProgram, horizon: int
) -> dict[str, str]:
    """Hash the environment's answers, the delay law and the comparator."""
    spec = drawing.first.spec(horizon)
    number: Any = jax.ShapeDtypeStruct((), jnp.result_type(float))

    def update(
        env: Any, stream: streams.Stream, drawn: Round, action: Array, t: Array, delay: Array
    ) -> Any:
        def would_play(context: Context) -> Array:
            return lax.optimization_barrier((action, context))[0]

        prepared = env._prepare(stream.state, stream.key(t), would_play)
        answered = streams.respond(env, stream, t, drawn, action)
        return prepared, env._delay(stream.state, delay), answered

    def open_delay(law: Any, seed: Array) -> streams.Stream:
        return streams.open_stream(law, seed_key(seed), streams.DELAY_STREAM, spec)

    def draw_delay(law: Any, stream: streams.Stream, t: Array, outcome: Outcome) -> Any:
        return streams.draw_delays(law, stream, t, outcome, spec.signals or 0)

    first, opened = drawing.first.round, trace(open_delay, law, SEED)
    context, action = first.context, jax.eval_shape(lambda: spec.context._some_action)
    outcome = Outcome(action, number, drawing.first.feedback.regret, context)
    drawn = trace(draw_delay, law, opened.result, INTEGER, outcome)
    updated = trace(update, env, drawing.stream, first, action, INTEGER, number)
    advice = None
    if metrics.comparator is not None:
        advice = trace(lambda f, x: f(x), metrics.comparator, context).program
    return {
        "the environment's update": digest(updated.program),
        "the delay law": digest(opened.program, drawn.program),
        "the comparator": digest(advice, metrics.best_arm),
    }


def record_digests(setup: Setup, drawing: EnvProgram, horizon: int) -> dict[str, str]:
    """Hash each record, as it is traced for this policy."""
    spec, records, finals = drawing.first.spec(horizon), setup.metrics.records, setup.metrics.finals
    if not (records or finals):
        return {}

    def snapshot(setup: Setup, stream: streams.Stream, seed: Array, t: Array) -> Snapshot:
        run = rounds.open_run(setup, stream, seed_key(seed), spec)
        return rounds.act(setup, run, None, t)[1].snapshot

    seen = vars(trace(snapshot, setup, drawing.stream, SEED, INTEGER).result)
    at_end = {name: seen[name] for name in ("pending", "policy", "policy_state", "env_state")}
    found = {
        name: digest(_function_digest(record.function, Snapshot, seen), record.reduce)
        for name, record in records.items()
    }
    for name, final in finals.items():
        found[name] = _function_digest(final.function, End, at_end | {"rounds": INTEGER})
    return {f"record {name!r}": hashed for name, hashed in found.items()}


def _function_digest(function: Callable[[Any], Any], kind: Any, fields: dict[str, Any]) -> str:
    """Hash a function of a `Snapshot` or an `End`, leaving out the fields that it does not read.

    The estimate counts as a field, so that each policy may have its own way to compute it.
    """

    def call(function: Callable[[Any], Any], fields: dict[str, Any], estimate: Any) -> Array:
        return jnp.asarray(function(type("View", (kind,), {"estimate": estimate})(**fields)), float)

    try:
        estimate = trace(lambda fields: kind(**fields).estimate, fields).result
    except Exception:  # then the function does not read it, since the run has been traced
        estimate = None
    arguments = function, fields, estimate
    program = trace(call, *arguments).program
    jaxpr, used = program.jaxpr, arguments_used(program.jaxpr)
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(arguments)]
    read = list(itertools.compress(paths, used))
    if read and not jaxpr.eqns:  # it hands on one field, whose length may differ between policies
        return digest(read)

    def from_read(*values: Array) -> list[Array]:
        given = iter(values)
        return evaluate(program, [next(given) if one else None for one in used])

    shapes = itertools.compress(jax.tree.leaves(arguments), used)
    return digest(read, trace(from_read, *shapes).program)
