"""Loops and branches. Each rule is given `inline`, which runs a jaxpr on tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from .._jaxtools.jaxprs import is_write
from .builder import Builder, Tensor
from .ir import BOOL, INT32, Axis
from .primitives import cpu_branch, native_dtype

Inline = Callable[[Any, Sequence[Tensor]], list[Tensor]]


def _linear_solve(
    build: Builder, inline: Inline, *operands: Tensor, const_lengths: Any, jaxprs: Any
) -> list[Tensor]:
    start = const_lengths.matvec + const_lengths.vecmat
    closed_over = operands[start : start + const_lengths.solve]
    return inline(jaxprs.solve, [*closed_over, *operands[sum(const_lengths) :]])


def _while(
    build: Builder,
    inline: Inline,
    *operands: Tensor,
    cond_jaxpr: Any,
    cond_nconsts: int,
    body_jaxpr: Any,
    body_nconsts: int,
) -> list[Tensor]:
    for_test, operands = operands[:cond_nconsts], operands[cond_nconsts:]
    for_body, first = operands[:body_nconsts], operands[body_nconsts:]

    def tested(carry: Sequence[Tensor]) -> list[Tensor]:
        (going,) = inline(cond_jaxpr, [*for_test, *carry])
        return [build.reduce("or", going, range(len(going.shape))), going, *carry]

    def step(_: Tensor, going: Tensor, *carry: Tensor) -> list[Tensor]:
        following = inline(body_jaxpr, [*for_body, *carry])
        if going.size > 1:  # under `vmap`: it has an entry for each row of every carry
            rows = range(len(going.shape))
            following = [
                build.map("select", build.broadcast(going, old.shape, rows), new, old)
                for new, old in zip(following, carry, strict=True)
            ]
        return tested(following)

    return build.loop(tested(first), step)[2:]


def _scan(
    build: Builder,
    inline: Inline,
    *operands: Tensor,
    jaxpr: Any,
    length: int,
    reverse: bool,
    num_consts: int = 0,
    num_carry: int = 0,
    ft_in: Any = None,
    ft_out: Any = None,
) -> list[Tensor]:
    if ft_in is not None:  # how JAX says it from 0.12
        num_consts, num_carry, _ = map(len, ft_in.unpack())
    fixed, operands = operands[:num_consts], operands[num_consts:]
    first, stacks = operands[:num_carry], operands[num_carry:]
    blank = [
        build.full((length, *one.shape), 0, native_dtype(one.dtype))
        for one in jaxpr.out_avals[num_carry:]
    ]
    if not length:
        return [*first, *blank]
    zero, one, final = (build.constant(number, INT32) for number in (0, 1, length - 1))

    def step(going: Tensor, trip: Tensor, *carry: Tensor) -> list[Tensor]:
        at = build.map("sub", final, trip) if reverse else trip

        def row(stack: Tensor) -> list[Axis]:
            return [
                Axis(offset=at.value, limit=length - 1),
                *map(Axis, range(len(stack.shape) - 1)),
            ]

        rows = [build.read(stack, stack.shape[1:], row(stack)) for stack in stacks]
        results = inline(jaxpr, [*fixed, *carry[:num_carry], *rows])
        filled = [
            build.write(stack, result, row(stack))
            for stack, result in zip(carry[num_carry:], results[num_carry:], strict=True)
        ]
        more = build.map("lt", trip, final, dtype=BOOL)
        return [more, build.map("add", trip, one), *results[:num_carry], *filled]

    return build.loop([build.constant(True, BOOL), zero, *first, *blank], step)[2:]


def _cond(
    build: Builder,
    inline: Inline,
    index: Tensor,
    *operands: Tensor,
    branches: Any,
    branches_platforms: Any = None,
) -> list[Tensor]:
    """Lower a `cond` to one branch after another, each writing the results of its own seeds.

    An array result starts as the operand that it is made from, so that a branch can update that
    operand in place, or leave it alone for nothing. No seed takes two branches, so the result
    still equals the operand for those that take this one.
    """
    if branches_platforms is not None:
        return inline(branches[cpu_branch(branches_platforms)], operands)
    origins: dict[int, int] = {}  # from an operand's position to a result's
    results = []
    for position, aval in enumerate(branches[0].out_avals):
        candidates = (_origin(branch.jaxpr, position) for branch in branches)
        at = next((at for at in candidates if at is not None and at not in origins), None)
        if at is None or aval.size == 1:
            results.append(build.full(aval.shape, 0, native_dtype(aval.dtype)))
        else:
            results.append(operands[at])
            origins[at] = position

    for number, branch in enumerate(branches):

        def run(*current: Tensor, branch: Any = branch) -> list[Tensor]:
            given = [current[origins[at]] if at in origins else x for at, x in enumerate(operands)]
            return inline(branch, given)

        # An index out of range takes the nearest branch.
        test = "le" if number == 0 else "ge" if number == len(branches) - 1 else "eq"
        taken = build.map(test, index, build.constant(number, index.dtype), dtype=BOOL)
        results = build.when(
            taken if len(branches) > 1 else build.constant(True, BOOL), results, run
        )
    return results


def _origin(jaxpr: Any, position: int) -> int | None:
    """Find the argument that a result is, or is made from by indexed writes."""
    variable = jaxpr.outvars[position]
    for equation in reversed(jaxpr.eqns):
        if is_write(equation) and equation.outvars[0] is variable:
            variable = equation.invars[0]
    return next((at for at, argument in enumerate(jaxpr.invars) if argument is variable), None)


CONTROL: dict[str, Callable[..., list[Tensor]]] = {
    "while": _while,
    "scan": _scan,
    "cond": _cond,
    "custom_linear_solve": _linear_solve,
}
