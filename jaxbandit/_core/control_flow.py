"""Control flow for one seed that stays cheap under `jax.vmap`.

Each function means what the plain loop means, and that is all that the native back end sees. Only
its batching rule differs. Under `jax.disable_jit()` they trace nothing.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from .._jaxtools.jaxprs import apply_equation, evaluate
from .component import Tree
from .masking import update_where
from .overlaps import guard_programs

P = ParamSpec("P")


def is_eager() -> bool:
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


def never_eager(function: Callable[P, Tree]) -> Callable[P, Tree]:
    """Exempt a function from `jax.disable_jit()`. It must call no user's code."""

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> Tree:
        if not is_eager():
            return function(*arguments, **options)
        with jax.disable_jit(False):
            return function(*arguments, **options)

    return call


def repeat_while(
    unfinished: Callable[[Tree], Array], step: Callable[[Tree], Tree], carry: Tree
) -> Tree:
    """Loop as `lax.while_loop` does, without copying a batch's whole carry in every trip."""
    if is_eager():
        return lax.while_loop(unfinished, step, carry)
    traced = jax.make_jaxpr(functools.partial(lax.while_loop, unfinished, step))(carry)
    leaves, structure = jax.tree.flatten(carry)
    return jax.tree.unflatten(structure, evaluate(traced, leaves, _with_masked_loops))


def repeat_until_idle(
    unfinished: Callable[[Tree], Array], step: Callable[[Tree], Tree], carry: Tree
) -> Tree:
    """Loop until all seeds finish, with no mask: `step` must change nothing once finished."""
    if is_eager():
        return lax.while_loop(unfinished, step, carry)
    return lax.while_loop(lambda carry: _any_seed(unfinished(carry)), step, carry)


def repeat_at_most(
    trips: int, unfinished: Callable[[Tree], Array], step: Callable[[Tree], Tree], carry: Tree
) -> Tree:
    """Loop as `repeat_until_idle` does, but with a bound, so that `jax.grad` can pass through."""

    def trip(_: Array, carry: Tree) -> Tree:
        return lax.cond(_any_seed(unfinished(carry)), step, lambda same: same, carry)

    return lax.fori_loop(0, trips, trip, carry)


def when(due: Array | bool, update: Callable[[Tree], Tree], value: Tree) -> Tree:
    """Apply `update` if due. A batch pays for it only when some seed is due."""
    if isinstance(due, bool):
        return update(value) if due else value
    # A loop, because XLA copies the operands of a conditional even when it does nothing.
    return repeat_while(lambda x: x[0], lambda x: (jnp.array(False), update(x[1])), (due, value))[1]


def before_writing(read: Callable[[], Tree], always: Array) -> Tree:
    """Force `read()` to happen once and first. `always` is true, but XLA must not know that.

    Otherwise XLA repeats a read after the write that follows it, and to allow that copies the whole
    array in every round. Its CPU compiler may drop a barrier too early to help, but it cannot see
    through a loop of one trip.
    """
    if is_eager():
        return read()
    traced, shapes = jax.make_jaxpr(read, return_shape=True)()

    def in_a_loop() -> list[Array]:
        start = always, [jnp.zeros(aval.shape, aval.dtype) for aval in traced.out_avals]
        return lax.while_loop(
            lambda x: x[0], lambda _: (jnp.array(False), evaluate(traced)), start
        )[1]

    leaves = lax.platform_dependent(
        cpu=in_a_loop, default=lambda: lax.optimization_barrier(evaluate(traced))
    )
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _with_masked_loops(equation: JaxprEqn, *operands: Any) -> list[Array]:
    if equation.primitive.name != "while":
        return apply_equation(equation, *operands)

    def plain(*given: Array) -> list[Array]:
        return list(apply_equation(equation, *given))

    loop = jax.custom_batching.custom_vmap(plain)

    @loop.def_vmap
    def over_seeds(size: int, batched: Any, *given: Array) -> tuple[list[Array], list[bool]]:
        axes = tuple(0 if flag else None for flag in batched)
        params = guard_programs(equation.params)
        results = jax.vmap(functools.partial(_masked_loop, params), axes)(*given)
        return results, [True] * len(results)

    # JAX cannot batch the derivative of a function that has a batching rule of its own.
    differentiable = jax.custom_jvp(lambda *given: loop(*given))
    differentiable.defjvp(functools.partial(jax.jvp, plain))
    return differentiable(*operands)


def _masked_loop(loop: dict[str, Any], *operands: Array) -> list[Array]:
    """Loop while any seed of a batch goes on, with the others' updates switched off."""
    for_test, operands = operands[: loop["cond_nconsts"]], operands[loop["cond_nconsts"] :]
    for_body, first = operands[: loop["body_nconsts"]], operands[loop["body_nconsts"] :]

    def live(carry: list[Array]) -> Array:
        return evaluate(loop["cond_jaxpr"], [*for_test, *carry])[0]

    def step(carry: list[Array]) -> list[Array]:
        return update_where(
            live(carry), lambda x: evaluate(loop["body_jaxpr"], [*for_body, *x]), carry
        )

    return repeat_until_idle(live, step, list(first))


@jax.custom_batching.custom_vmap
def _any_seed(flag: Array) -> Array:
    return flag


@_any_seed.def_vmap
def _any_of_batch(size: int, batched: Any, flag: Array) -> tuple[Array, bool]:
    return _any_seed(jnp.any(flag)), False
