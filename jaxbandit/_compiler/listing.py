"""Fused steps as text, for whoever tunes the compiler."""

from collections.abc import Iterator, Sequence

from . import ir
from .fuse import Repeat, Step
from .ir import Axis, Op, Value


def listing(steps: Sequence[Step]) -> str:
    """Format fused steps. A star marks a value that differs between the seeds of a vector."""
    numbers: dict[Value, int] = {}

    def name(value: Value) -> str:
        if value.constant is not None and not value.shape:
            return str(value.constant)
        return f"v{numbers.setdefault(value, len(numbers))}"

    def typed(value: Value) -> str:
        return f"{name(value)}: {value.dtype}{list(value.shape)}" + "*" * value.varying

    def index(axis: Axis) -> str:
        step = f"{axis.step}·" * (axis.step != 1)
        terms = [] if axis.follows is None else [f"{step}i{axis.follows}"]
        terms += [] if axis.offset is None else [name(axis.offset)]
        return " + ".join(terms + [str(axis.start)] * bool(axis.start or not terms))

    def line(op: Op) -> str:
        what, operands = getattr(op, "name", type(op).__name__.lower()), list(map(name, op.inputs))
        if isinstance(op, ir.Read | ir.Write):
            operands = operands[: 1 + isinstance(op, ir.Write)]
            operands[0] += f"[{', '.join(map(index, op.axes))}]"
        if isinstance(op, ir.Reduce):
            operands.append(f"over {op.axes}")
        return f"{typed(op.out)} = {what} {', '.join(operands)}"

    def lines(steps: Sequence[Step], indent: str) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Repeat):
                carries = (f"{typed(x.current)} = {name(x.first)}" for x in step.carries)
                yield f"{indent}while {', '.join(carries)}"
                yield from lines(step.steps, indent + "  ")
                ends = (f"{name(x.last)} = {name(x.following)}" for x in step.carries)
                yield f"{indent}next {', '.join(ends)}"
            elif step.shape:
                yield f"{indent}kernel {list(step.shape)}"
                yield from (f"{indent}    {line(op)}" for op in reversed(step.inlined.values()))
                yield from (f"{indent}  > {line(op)}" for op in reversed(step.results))
            else:
                yield from (indent + line(op) for op in (*step.inlined.values(), *step.results))

    return "\n".join(lines(steps, ""))
