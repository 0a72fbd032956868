"""A run, traced once and cut into stages that any back end can compile.

An oblivious environment is compiled apart from the policy, and drawn a chunk of rounds ahead. Every
cell that shares it then shares its draws, and rounds them the same whatever else is in the study.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr

from .._core.arms import Round
from .._core.protocols import Environment
from .._engine import ending, rounds, streams
from .._engine.pending import Capacity
from .._engine.rounds import Run, Setup
from .._engine.streams import Answered, Stream
from .._numerics.draws import seed_key
from .digest import digest, digest_with_size
from .interface import Stage
from .tracing import INTEGER, SEED, trace
from .workload import size_of

_SPAN = jax.ShapeDtypeStruct((2,), jnp.int32)  # the first and last round of a call
_CHUNK_BYTES = 2**13  # for each seed, so that rounds are still in a near cache when they are played


def _each(flag: bool, tree: Any) -> list[bool]:
    return [flag] * len(jax.tree.leaves(tree))


def _stage(program: ClosedJaxpr, per_seed: list[bool], **options: Any) -> Stage:
    hashed, size = digest_with_size(program)
    return Stage(program, per_seed, digest=hashed, size=size, **options)


class EnvProgram:
    """The stage that opens an environment, and one that draws rounds if that is done `ahead`.

    Like `RunProgram`, it is given only the shapes of its components.
    """

    def __init__(self, env: Environment, horizon: int, ahead: bool) -> None:
        def open_env(env: Environment, seed: Array) -> Stream:
            return streams.open_env(env, seed_key(seed), horizon)

        def one_round(env: Environment, seed: Array, t: Array) -> tuple[Stream, Round]:
            stream = open_env(env, seed)
            return stream, streams.draw_round(env, stream, t)

        def draw(stacks: Round, env: Environment, stream: Stream, span: Array) -> Round:
            first, last = span

            def add_round(t: Array, stacks: Round) -> Round:
                return jax.tree.map(
                    lambda stack, one: lax.dynamic_update_index_in_dim(
                        stack, one, t - first, 0, allow_negative_indices=False
                    ),
                    stacks,
                    streams.draw_round(env, stream, t)._replace(signals=None),
                )

            return lax.fori_loop(first, last + 1, add_round, stacks)

        # Apart from the stages, so that `merge` knows the same environment in an earlier release.
        traced = trace(one_round, env, SEED, INTEGER)
        self.stream = traced.result[0]
        self.first: Answered = trace(streams.first_round, env, self.stream).result
        self.digest = digest(traced.program, str(self.first.round.context))
        self.stages = [_stage(trace(open_env, env, SEED).program, [*_each(False, env), True])]
        self.drawn, self.chunk = None, horizon
        if ahead:
            one = self.first.round._replace(signals=None)
            self.chunk = max(1, min(_CHUNK_BYTES // size_of(one), 256, horizon))
            self.drawn = jax.tree.map(lambda x: x.update(shape=(self.chunk, *x.shape)), one)
            stacks = _each(True, self.drawn)
            per_seed = [*stacks, *_each(False, env), *_each(True, self.stream), False]
            program = trace(draw, self.drawn, env, self.stream, _SPAN).program
            self.stages.append(_stage(program, per_seed, updated=len(stacks), hot=True))


def per_lane_leaves(setup: Setup) -> list[bool]:
    """Mark the tuning numbers: the leaves in which cells may differ and still share one call."""
    scalars = jax.tree.map(lambda leaf: jnp.ndim(leaf) == 0, setup)
    return jax.tree.leaves(scalars._replace(env=jax.tree.map(lambda _: False, setup.env)))


class RunProgram:
    """The stages that play, start and finish a detached setup."""

    def __init__(
        self,
        setup: Setup,
        stream: Stream | None,
        first: Answered,
        drawn: Round | None,
        capacity: Capacity,
        rows: int,
        horizon: int,
    ) -> None:
        spec = first.spec(horizon)

        def start(setup: Setup, stream: Stream, seed: Array) -> Run:
            return rounds.start(setup, stream, seed_key(seed), spec, capacity, rows)

        def play(run: Run, setup: Setup, wanted: Array, drawn: Round | None, span: Array) -> Run:
            return rounds.play(setup, run, drawn, span[0], span[1], wanted, horizon)

        def finish(run: Run, setup: Setup) -> ending.Results:
            results = ending.finish(setup, run, horizon)[1]
            # Transposed, so that the host copies each variable's checkpoints in one piece.
            return results._replace(curves=results.curves.T)

        started = trace(start, setup, stream, SEED)
        wanted = jax.ShapeDtypeStruct((rows,), jnp.int32)
        played = trace(play, started.result, setup, wanted, drawn, _SPAN)
        finished = trace(finish, started.result, setup)
        self.run, self.outcome = started.result, finished.result
        run, shared = _each(True, self.run), _each(False, setup)
        in_play = [*run, *shared, False, *_each(True, drawn), False]
        self.stages = [
            _stage(played.program, in_play, updated=len(run), hot=True),
            _stage(started.program, [*shared, *_each(True, stream), True]),
            _stage(finished.program, run + shared, fetched=True),
        ]
        report = self.outcome.report
        names = sorted(self.outcome.finals), sorted(report.warnings), report.messages
        self.digest = digest([stage.digest for stage in self.stages], names)
        positions = jax.tree.unflatten(jax.tree.structure(self.run), range(len(run)))
        self.watched = [positions.fault, positions.pending.overflowed]
        self.watched += [positions.stop.finished] if positions.stop else []
        # For several cells side by side, where each lane has tuning numbers of its own.
        tunable = per_lane_leaves(setup)
        self.packed_stages = [
            x._replace(per_seed=[*x.per_seed[:at], *tunable, *x.per_seed[at + len(tunable) :]])
            for x, at in zip(self.stages, (len(run), 0, len(run)), strict=True)
        ]
