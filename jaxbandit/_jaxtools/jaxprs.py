"""Reading, running and rewriting traced programs."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

# For each kind of call, the parameter that holds its body. The others concern derivatives,
# batching and placement.
CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "eval_jaxpr": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}


def expand(*operands: Any, _prim: Any) -> Any:
    """Expand a function that stays whole in a jaxpr, as some do from JAX 0.12."""
    return jax.tree.leaves(_prim.expand(*jax.tree.unflatten(_prim.in_tree, operands)))


def is_partitionable(equation: JaxprEqn) -> bool:
    """Read `jax_threefry_partitionable` as an equation was traced. It changes a key's draws."""
    with equation.ctx.manager:
        return jax.threefry_partitionable.value


def update_position(equation: JaxprEqn) -> int | None:
    """Find the operand that an indexed write stores in operand 0; None if it is no such write."""
    name = equation.primitive.name
    return 1 if name == "dynamic_update_slice" else 2 if name.startswith("scatter") else None


def is_write(equation: JaxprEqn) -> bool:
    return update_position(equation) is not None


def contains(equation: JaxprEqn, test: Callable[[JaxprEqn], bool]) -> bool:
    """Tell whether an equation passes a test, or any that is nested in it does."""
    nested = (one for body in jaxprs_in_params(equation.params) for one in body.eqns)
    return test(equation) or any(contains(one, test) for one in nested)


def count_uses(jaxpr: Jaxpr) -> Counter[int]:
    """Count how often a program reads each variable, by its `id`."""
    read = [*jaxpr.outvars, *(variable for equation in jaxpr.eqns for variable in equation.invars)]
    return Counter(map(id, read))


def arguments_used(jaxpr: Jaxpr) -> list[bool]:
    """Tell, for each of a program's arguments, whether anything reads it."""
    uses = count_uses(jaxpr)
    return [id(variable) in uses for variable in jaxpr.invars]


def depend(jaxpr: Any, marked: Sequence[bool]) -> list[bool]:
    """Find the results of a program that depend on its marked first arguments."""
    found = {id(x) for x, mark in zip(jaxpr.invars, marked, strict=False) if mark}
    for equation in jaxpr.eqns:
        marks = [id(x) in found for x in equation.invars]
        if any(marks) and (body := equation.params.get(CALLS.get(equation.primitive.name))):
            marks = depend(getattr(body, "jaxpr", body), marks)
        else:
            marks = [any(marks)] * len(equation.outvars)
        found |= {id(x) for x, mark in zip(equation.outvars, marks, strict=True) if mark}
    return [id(x) in found for x in jaxpr.outvars]


def apply_equation(equation: JaxprEqn, *operands: Any, **changes: Any) -> list[Array]:
    """Run one equation of a traced program, with any of its parameters changed."""
    primitive = equation.primitive
    with equation.ctx.manager:
        result = primitive.bind(*operands, **primitive.get_bind_params(equation.params | changes))
    return result if primitive.multiple_results else [result]


def evaluate(
    program: ClosedJaxpr,
    arguments: Sequence[Any] = (),
    apply: Callable[..., list[Array]] = apply_equation,
) -> list[Array]:
    """Run a traced program, each equation through `apply`."""
    jaxpr = program.jaxpr
    values = dict(
        zip((*jaxpr.constvars, *jaxpr.invars), (*program.consts, *arguments), strict=True)
    )

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        results = apply(equation, *map(read, equation.invars))
        values.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def rewrite(value: Any, change: Callable[[list[JaxprEqn]], list[JaxprEqn]]) -> Any:
    """Apply `change` to the equations of every program in a tree, the innermost first.

    Whatever does not change stays the same object, so that JAX's caches still know it.
    """

    def same(old: list[Any], new: list[Any]) -> bool:
        return all(map(operator.is_, old, new))

    def within(equation: JaxprEqn) -> JaxprEqn:
        if not any(jaxprs_in_params(equation.params)):
            return equation
        params = rewrite(equation.params, change)
        return equation if params is equation.params else equation.replace(params=params)

    def program(one: Any) -> Any:
        if isinstance(one, Jaxpr):  # newer versions of JAX have no other kind
            equations = change(list(map(within, one.eqns)))
            return one if same(one.eqns, equations) else one.replace(eqns=equations)
        if isinstance(one, ClosedJaxpr) and (jaxpr := program(one.jaxpr)) is not one.jaxpr:
            return one.replace(jaxpr=jaxpr)
        return one

    old, structure = jax.tree.flatten(value)
    new = list(map(program, old))
    return value if same(old, new) else jax.tree.unflatten(structure, new)


def replace_equation(equation: JaxprEqn, function: Callable[..., Any]) -> JaxprEqn:
    """Make an equation that calls `function` on the same operands, for the same results."""
    (call,) = jax.make_jaxpr(jax.jit(function))(*(x.aval for x in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
