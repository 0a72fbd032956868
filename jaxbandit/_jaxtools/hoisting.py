"""Taking work that is the same in every trip out of a loop."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from .jaxprs import apply_equation, contains, evaluate

_COSTLY = ("reduce_", "dot_general", "cum", "arg", "sort", "top_k")


def hoisted(step: Callable[..., Any], state: Any, *others: Any) -> Callable[..., Any]:
    """Return a function like `step`, whose costly work on what never changes is done now.

    `step(state, *others)` returns the next state and more. What it closes over never changes, and
    nor does a leaf of `state` that it passes on. Elementwise work stays, since it costs less than
    storing its result would.
    """
    program, shapes = jax.make_jaxpr(step, return_shape=True)(state, *others)
    jaxpr, leaves = program.jaxpr, jax.tree.leaves(state)
    known = dict(zip(map(id, jaxpr.constvars), program.consts, strict=True))
    passed = zip(jaxpr.invars, jaxpr.outvars, leaves, strict=False)
    known |= {id(old): leaf for old, new, leaf in passed if old is new}
    done: dict[int, list[Any]] = {}
    for equation in jaxpr.eqns:
        operands = [known.get(id(x), getattr(x, "val", None)) for x in equation.invars]
        if not equation.effects and all(x is not None for x in operands):
            results = apply_equation(equation, *operands)
            known |= zip(map(id, equation.outvars), results, strict=True)
            if contains(equation, lambda one: one.primitive.name.startswith(_COSTLY)):
                done[id(equation)] = results

    def apply(equation: JaxprEqn, *operands: Any) -> list[Any]:
        return done.get(id(equation)) or apply_equation(equation, *operands)

    def rest(*arguments: Any) -> Any:
        results = evaluate(program, jax.tree.leaves(arguments), apply)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rest
