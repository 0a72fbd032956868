"""Tracing a study's cells, which checks them and tells their sizes and identities."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax

from .._backends import cache
from .._backends.interface import Stage
from .._backends.problem import record_digests, world_digests
from .._backends.program import EnvProgram, RunProgram
from .._backends.tracing import signature
from .._backends.workload import Workload, size_of, workload
from .._core.retracing import built_in_version, count_traced, is_built_in, tracing_scope
from .._engine.pending import Capacity
from .._engine.rounds import Setup
from . import sizing

Traced = TypeVar("Traced")


class TraceSummary(NamedTuple):
    """What a plan needs to know of a cell's traces. Sizes are in bytes, for one seed."""

    program: str  # digests of the traced programs and their constants
    env_program: str
    problem: dict[str, str]  # digests of the rest that the policy meets
    state: int  # without the pending decisions and the log
    ticket: int
    drawn: int  # the rounds that are drawn ahead
    lengths: dict[str, int]  # of the records that are vectors
    finals: dict[str, int]  # the further per-run variables, with the length of each vector or 0
    has_regret: bool  # whether the environment gives means
    calls_back: bool  # whether it calls Python, if only to print
    workload: Workload  # of one round
    temporary: int  # the largest array that any stage computes

    def memory(self, capacity: Capacity, log_entries: int) -> int:
        """Estimate a run's bytes, allowing for a second copy of the state, and for temporaries."""
        pending = capacity.tickets * self.ticket + 4 * capacity.span
        return 2 * self.state + pending + 16 * log_entries + self.drawn + 4 * self.temporary


class Traces:
    """Traces each structure once for a study, and built-in components once for a process.

    Users' code can change under the same name, as a notebook's globals do, so each study traces it
    again, in a scope where JAX remembers no earlier trace.
    """

    def __init__(self) -> None:
        self._settings, self._built_in = repr(jax.config.values), built_in_version()
        self._own, self._scope = cache.Cache(), object()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as empty: a jaxpr cannot be pickled, so a worker traces for itself."""
        return Traces, ()

    def env(self, setup: Setup, horizon: int) -> EnvProgram:
        return self._once(EnvProgram, (setup.env,), horizon, setup.draws_ahead)

    def run(self, setup: Setup, horizon: int, capacity: Capacity, rows: int) -> RunProgram:
        env, playing = self.env(setup, horizon), setup.detached()
        trees = playing, playing.env and env.stream, env.first, env.drawn
        return self._once(RunProgram, trees, capacity, rows, horizon)

    def summary(self, setup: Setup, horizon: int) -> tuple[TraceSummary, list[Stage]]:
        """Trace with the usual buffers, so that a cell's identity does not depend on its own."""
        env, capacity = self.env(setup, horizon), sizing.usual_capacity(setup.policy, horizon)
        run = self.run(setup, horizon, capacity, sizing.USUAL_ROWS)
        stages = [*env.stages, *run.stages]

        def world(source: Any, law: Any, metrics: Any, horizon: int) -> dict[str, str]:
            return world_digests(source, law, metrics, env, horizon)

        def examine(shapes: Setup) -> tuple[dict[str, str], Workload, Workload]:
            problem = self._once(world, setup[1:], horizon) | record_digests(shapes, env, horizon)
            return problem, workload(x for x in stages if x.hot), workload(stages[:1])

        def summarise(shapes: Setup, *_: Any) -> TraceSummary:
            state, pending = run.run, run.run.pending
            # The stages hold all the code that is examined, so equal ones need it only once.
            key = env.digest, repr([x[1:] for x in stages]), run.digest, *shapes.metrics.names
            problem, each_round, opening = cache.MEMORY.get(key, lambda: examine(shapes))
            return TraceSummary(
                program=run.digest,
                env_program=env.digest,
                problem=problem,
                state=size_of((state.policy, state.delay, state.tally, env.stream)),
                ticket=size_of(pending.per_slot) // len(pending.slots.links),
                drawn=size_of(env.drawn or env.first.round),
                lengths=dict(state.lengths),
                finals={name: x.size * x.ndim for name, x in run.outcome.finals.items()},
                has_regret=env.first.feedback.regret is not None,
                calls_back=any(stage.program.effects for stage in stages),
                workload=each_round,
                temporary=max(each_round.touched, opening.touched),
            )

        return self._once(summarise, (setup,), horizon, capacity), stages

    def _once(self, build: Callable[..., Traced], trees: Any, *sizes: Any) -> Traced:
        """Return `build(*shapes, *sizes)`, where the shapes are those of `trees`."""
        leaves, structure = jax.tree.flatten(trees)
        signatures = tuple(map(signature, leaves))
        key = build.__name__, structure, signatures, sizes

        def traced(scope: object) -> Traced:
            shapes = [jax.ShapeDtypeStruct(*x, weak_type=weak) for *x, weak in signatures]
            with tracing_scope(scope):
                built = build(*jax.tree.unflatten(structure, shapes), *sizes)
            count_traced(_size(built))
            return built

        def for_any_study() -> Traced:
            built = traced(self._built_in)
            built_in_version()  # it ends the version, if a patch has come since the study began
            return built

        def for_this_study() -> Traced:
            if not is_built_in(structure):
                return traced(self._scope)
            return cache.MEMORY.get((key, self._settings, self._built_in), for_any_study, _size)

        return self._own.get(key, for_this_study)


def _size(traced: Any) -> int:
    return sum(stage.size for stage in getattr(traced, "stages", ()))
