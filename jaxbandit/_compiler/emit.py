"""A whole program as one LLVM function, for one group of seeds or for one thread of a group.

Its `table` holds an address and a stride in bytes for each of the function's arrays. Those of group
g start g strides after their address. On a processor, the word before `scratch` points to a byte,
and the function gives up once another thread sets that.
"""

import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import arithmetic
from .allocate import Allocation, Buffer, keep_rows_together, unpad_reshaped
from .analyse import analyse
from .code import Code, type_name
from .flatten import flatten
from .fuse import Repeat, Step, fuse
from .ir import Function, Shape, Value
from .kernels import Frame, emit_kernel
from .listing import listing
from .memory import Memory, Position
from .tiles import Target

DUMP = "JAXBANDIT_DUMP"  # the environment variable that prints each program's steps and text


class Layout(NamedTuple):
    """How an argument or a result lies in memory."""

    shape: Shape  # for one seed, with its axes of length 1
    dtype: str
    seed_major: bool  # whether a seed's elements lie together, and not interleaved by lane


class Emitted(NamedTuple):
    """LLVM's text. The table lists `arguments`, the results that update none, and `constants`."""

    body: str
    declarations: list[str]
    routines: list[str]  # LAPACK's
    arguments: list[Layout]
    results: list[Layout]
    constants: list[np.ndarray]
    scratch_bytes: int

    def function(self, name: str, linkage: str = "", attributes: str = "") -> str:
        parameters = "ptr noalias %table, ptr noalias %scratch, ptr %last, i64 %group, i64 %thread"
        return f"define {linkage} void @{name}({parameters}) nounwind {attributes} {{{self.body}}}"


def lower(program: Any, has_lapack: bool, vector: int) -> Function:
    """Turn a jaxpr into the compiler's own operations, for vectors of a target's `neighbours`.

    Raises:
        UnsupportedError: naming what cannot be compiled, with its line.
    """
    function = flatten(program, has_lapack, vector)
    analyse(function)
    return function


def compile_function(
    function: Function,
    per_seed: Sequence[bool],
    target: Target,
    updated: int = 0,
    fetched: bool = False,
    state: Sequence[Layout] = (),
) -> Emitted:
    """Compile a function of one seed to an LLVM function for a group. Every result is per seed.

    Args:
        function: from `lower`. The passes change it, so it can be compiled only once.
        per_seed: for each argument, whether each seed has its own.
        updated: how many of the first arguments the first results overwrite. If any, the last
            argument is passed by its own pointer, `%last`, and is not in the table.
        fetched: whether the host reads the results, so that each seed's should lie together.
        state: layouts to copy, for the first results, or for the first arguments if `fetched`.
    """
    grouped = target.group_size > 1
    analyse(
        function,
        [x for x, own in zip(function.arguments, per_seed, strict=True) if own and grouped],
    )
    constants = _constant_arrays(function)

    memory = Allocation(target)
    memory.buffers |= {value: Buffer.like(value) for value in (*function.arguments, *constants)}
    arguments = [memory.buffers[value] for value in function.arguments]
    added = [Buffer(value.size, value.dtype, grouped) for value in function.results[updated:]]
    ends = list(zip(function.results, arguments[:updated] + added, strict=True))
    steps = memory.block(
        fuse(function.body, function.results, target.lanes),
        [(value, buffer) for value, buffer in ends if value.size > 1],
        [value for value in function.arguments[:updated] if value.size > 1],
    )
    keep_rows_together(steps, memory.buffers)
    unpad_reshaped(steps, memory.buffers)
    if not updated:
        for buffer, like in zip(arguments if fetched else added, state, strict=False):
            buffer.seed_major = like.seed_major
    for buffer in added if fetched else ():
        buffer.seed_major = buffer.varying

    code = Code()
    frame = Frame(code, Memory(code, target), target, memory.buffers)
    listed = [*arguments, *added, *(memory.buffers[value] for value in constants)]
    if updated:
        frame.memory.locate(listed.pop(len(arguments) - 1), "%last", own=False)
    for number, buffer in enumerate(listed):
        frame.memory.locate(buffer, _from_table(code, number), buffer.varying)
    for value, buffer in zip(function.arguments, arguments, strict=True):
        if not value.shape:
            (frame.scalars[value],) = frame.memory.load(buffer, [Position()])
    _emit_steps(frame, steps)
    for value, buffer in ends:
        if not value.shape:
            frame.store(buffer, {Position(): frame.scalar(value)})
    emitted = Emitted(
        "\n".join(["", "entry:", *code.entry, *code.lines, "ret void", ""]),
        list(code.declarations),
        list(code.routines),
        list(map(_layout, function.shapes[0], arguments)),
        list(map(_layout, function.shapes[1], arguments[:updated] + added)),
        [np.ascontiguousarray(value.constant) for value in constants],
        memory.scratch_bytes,
    )
    if os.environ.get(DUMP):
        print(listing(steps), emitted.function("run"), sep="\n", file=sys.stderr)
    return emitted


def _layout(shape: Shape, buffer: Buffer) -> Layout:
    return Layout(shape, buffer.dtype.name, buffer.seed_major)


def _constant_arrays(function: Function) -> list[Value]:
    read = [*function.results, *(value for op in function.body for value in op.inputs)]
    return [value for value in dict.fromkeys(read) if value.size > 1 and value.constant is not None]


def _from_table(code: Code, number: int) -> str:
    """Load an array's address. Space 1 is a GPU's global memory, and a processor ignores it."""
    name = f"%a{number}"
    code.entry += [
        f"{name}.row = getelementptr [2 x i64], ptr %table, i64 {number}",
        f"{name}.global = load ptr addrspace(1), ptr {name}.row",
        f"{name}.first = addrspacecast ptr addrspace(1) {name}.global to ptr",
        f"{name}.next = getelementptr i64, ptr {name}.row, i64 1",
        f"{name}.stride = load i64, ptr {name}.next",
        f"{name}.ahead = mul i64 {name}.stride, %group",
        f"{name} = getelementptr i8, ptr {name}.first, i64 {name}.ahead",
    ]
    return name


def _emit_steps(frame: Frame, steps: Sequence[Step]) -> None:
    for step in steps:
        if isinstance(step, Repeat):
            _emit_loop(frame, step)
        else:
            emit_kernel(frame, step)


def _emit_loop(frame: Frame, loop: Repeat) -> None:
    """Write a loop that goes on while any seed needs it. Its arrays are in their buffers."""
    code, scalars = frame.code, [carry for carry in loop.carries if not carry.current.shape]
    widths = [frame.width(carry.current) for carry in scalars]
    variables = []
    for carry, width in zip(scalars, widths, strict=True):
        variables.append(code.variable(type_name(carry.first.dtype, width)))
        code.set(variables[-1], code.widen(frame.scalar(carry.first), width))
    test, body, done = code.name("test"), code.name("body"), code.name("done")
    code.do(f"br label %{test}")
    code.start_block(test)
    for carry, variable, width in zip(scalars, variables, widths, strict=True):
        now = code.get(variable, carry.first.dtype, width)
        frame.scalars[carry.current] = frame.scalars[carry.last] = now
    active = frame.scalar(scalars[0].current)
    masked = active.width > 1
    if masked and frame.masks:
        active = arithmetic.apply(code, "and", active, frame.masks[-1])
    code.do(f"br i1 {code.any(active)}, label %{body}, label %{done}")

    code.start_block(body)
    if frame.target.threads == 1 and any(isinstance(step, Repeat) for step in loop.steps):
        _return_if_interrupted(code)
    frame.masks += [active] * masked
    with code.scope():
        _emit_steps(frame, loop.steps)
        for carry, variable, width in zip(scalars, variables, widths, strict=True):
            new = code.widen(frame.scalar(carry.following), width)
            if masked and width > 1:
                new = arithmetic.apply(code, "select", active, new, frame.scalar(carry.current))
            code.set(variable, new)
    if masked:
        frame.masks.pop()
    code.do(f"br label %{test}")
    code.start_block(done)


def _return_if_interrupted(code: Code) -> None:
    name = code.name("stop")
    code.do(f"%{name}.at = getelementptr ptr, ptr %scratch, i64 -1")
    code.do(f"%{name}.flag = load ptr, ptr %{name}.at")
    code.do(f"%{name}.set = load volatile i1, ptr %{name}.flag")
    code.do(f"br i1 %{name}.set, label %{name}.now, label %{name}.on")
    code.start_block(f"{name}.now")
    code.do("ret void")
    code.start_block(f"{name}.on")
