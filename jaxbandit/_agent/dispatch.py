"""Jitted steps that are quick to call from Python, where the call costs more than the work."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import get_opaque_trace_state

from .._core.overlaps import guarded_jit
from .agent import Agent, Arrays, Form, require_agent

Result = TypeVar("Result")
Step = Callable[..., tuple[Agent, Result]]

with jax.ensure_compile_time_eval():
    _UNTRACED = get_opaque_trace_state()


def jit_step(step: Step[Result]) -> Step[Result]:
    """Jit a function from an agent, and more, to an agent and a result.

    The compiled program returns only the arrays that it changed, since each costs an allocation.
    """

    @functools.partial(guarded_jit, static=(0, 1))
    def changes(
        form: Form,
        from_python: bool,
        settings: Arrays,
        values: Arrays,
        arguments: tuple[object, ...],
    ) -> tuple[dict[int, Array], Result]:
        agent, result = step(Agent(form, settings, values), *arguments)
        changed = {n: new for n, new in enumerate(agent._values) if new is not values[n]}
        if from_python:
            changed[0] = _on_calling_thread(changed.get(0, values[0]))
        return changed, result

    def call(agent: Agent, *arguments: object) -> tuple[Agent, Result]:
        require_agent(agent)
        form, settings, values = agent._form, agent._settings, agent._values
        from_python = get_opaque_trace_state() == _UNTRACED
        changed, result = changes(form, from_python, settings, values, arguments)
        return agent._with_values(tuple(map(changed.get, range(len(values)), values))), result

    return call


def _on_calling_thread(value: Array) -> Array:
    """Return `value`, and make a CPU run the program on the calling thread.

    JAX hands all but the smallest programs to another thread, which takes longer than a step does.
    It makes an exception for those that hold a callback, even one that XLA has removed as dead.
    """

    def with_dead_callback() -> Array:
        like = jax.ShapeDtypeStruct(value.shape, value.dtype)
        return jnp.where(False, jax.pure_callback(lambda same: same, like, value), value)

    return lax.platform_dependent(cpu=with_dead_callback, default=lambda: value)
