"""What one round of a traced stage computes, reads and writes for one seed.

These are estimates, from which a study chooses how to run a cell. An indexed read or write counts
only the elements that it touches, so history and replay buffers cost what a round uses of them.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable
from typing import Any

import jax
from jax.extend.core import JaxprEqn, jaxprs_in_params

from .._jaxtools.jaxprs import update_position
from .interface import Stage

# Roughly, their operations on an n by n matrix over n³.
_FACTORISATIONS = {"cholesky": 1, "lu": 1, "triangular_solve": 1, "qr": 2}
_FACTORISATIONS |= dict.fromkeys(("eig", "eigh", "svd"), 20)


@dataclasses.dataclass
class Workload:
    operations: int = 0  # on single numbers, with one trip for a loop whose length is not known
    branching: int = 0  # those that `vmap` adds or wastes in a `cond` that differs between seeds
    touched: int = 0  # bytes in the largest array that one operation reads or writes
    shared: int = 0  # bytes in the largest matrix that all seeds multiply by
    rewritten: int = 0  # the most bytes of state that a trip of a loop, or a branch, replaces


def size_of(tree: Any) -> int:
    """Count the bytes of a tree of arrays or shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def workload(stages: Iterable[Stage]) -> Workload:
    found = Workload()
    for stage in stages:
        own = list(itertools.compress(stage.program.jaxpr.invars, stage.per_seed))
        _count(found, stage.program.jaxpr, own, trips=1, in_round=False, in_branch=False)
    return found


def _count(
    found: Workload, jaxpr: Any, per_seed: list[Any], trips: int, in_round: bool, in_branch: bool
) -> None:
    own = set(map(id, per_seed))
    for equation in jaxpr.eqns:
        if not own.intersection(map(id, equation.invars)):
            continue
        own.update(map(id, equation.outvars))
        name, bodies = equation.primitive.name, _bodies(equation)
        branches = name == "cond" and id(equation.invars[0]) in own
        if branches:  # `vmap` selects between the whole of their results, history and all
            found.branching += trips * sum(x.aval.size for x in equation.outvars if _is_array(x))
        for body in bodies:
            if branches or (name == "while" and in_round):
                found.rewritten = max(found.rewritten, sum(_replaced(body, body.outvars)))
            pairs = zip(reversed(body.invars), reversed(equation.invars), strict=False)
            _count(
                found,
                body,
                [inner for inner, outer in pairs if id(outer) in own],
                trips * (equation.params["length"] if name == "scan" else 1),
                in_round or name == "while",
                in_branch or branches,
            )
        if not bodies:
            arrays = [x.aval for x in _touched(equation) if id(x) in own and _is_array(x)]
            operations = trips * max([_multiplications(equation), *(aval.size for aval in arrays)])
            found.operations += operations
            found.branching += operations * in_branch
            found.touched = max([found.touched, *map(size_of, arrays)])
            if name == "dot_general":
                common = (size_of(x.aval) for x in equation.invars if id(x) not in own)
                found.shared = max([found.shared, *common])


def _bodies(equation: JaxprEqn) -> list[Any]:
    """List the programs that an equation runs. Each takes the equation's last operands."""
    if _update(equation) is not None:
        return []
    if equation.primitive.name == "while":
        return [equation.params["body_jaxpr"].jaxpr]
    if equation.primitive.name == "custom_linear_solve":
        return [equation.params["jaxprs"].solve.jaxpr]
    return list(jaxprs_in_params(equation.params))


def _update(equation: JaxprEqn) -> Any:
    """Return what an indexed write stores; None for any other equation."""
    at = update_position(equation)
    return None if at is None else equation.invars[at]


def _is_array(variable: Any) -> bool:
    return hasattr(variable.aval, "shape")


def _touched(equation: JaxprEqn) -> list[Any]:
    if (update := _update(equation)) is not None:
        return [update]
    if equation.primitive.name in ("dynamic_slice", "gather", "slice"):
        return list(equation.outvars)
    return [*equation.invars, *equation.outvars]


def _multiplications(equation: JaxprEqn) -> int:
    """Count the multiplications in products and factorisations."""
    name = equation.primitive.name
    if name not in ("dot_general", "conv_general_dilated", *_FACTORISATIONS):
        return 0
    first, result = (getattr(x[0].aval, "shape", ()) for x in (equation.invars, equation.outvars))
    if name == "conv_general_dilated":
        kernel = getattr(equation.invars[1].aval, "shape", ())
        return math.prod(result) * math.prod(
            kernel[x] for x in equation.params["dimension_numbers"][1][1:]
        )
    if name == "dot_general":
        (summed, _), _ = equation.params["dimension_numbers"]
        return math.prod(result) * math.prod(first[axis] for axis in summed)
    return _FACTORISATIONS[name] * math.prod(first) * min(first[-2:])


def _replaced(jaxpr: Any, results: Iterable[Any]) -> list[int]:
    """Count the bytes of each result that a program computes, and does not just pass on."""
    producers = {id(x): equation for equation in jaxpr.eqns for x in equation.outvars}

    def replaced(variable: Any) -> int:
        total = 0
        while (equation := producers.get(id(variable))) and _update(equation) is not None:
            total, variable = total + size_of(_update(equation).aval), equation.invars[0]
        if equation is None or not _is_array(variable):
            return total
        at = [x is variable for x in equation.outvars].index(True)
        inner = [_replaced(body, body.outvars[at : at + 1]) for body in _bodies(equation)]
        return total + max(map(sum, inner), default=size_of(variable.aval))

    return list(map(replaced, results))
