"""What is needed, and which values differ between the seeds of a vector."""

from collections.abc import Iterable, Sequence

from .ir import Carry, Function, Loop, Op, Unsupported, UnsupportedError, Value

Block = list[Op | Loop]


def analyse(function: Function, varying: Iterable[Value] = ()) -> None:
    """Drop dead work, refuse what is unsupported and still needed, and mark what varies."""
    _prune(function.body, _needed(function))
    _refuse_unsupported(function.body)
    for value in varying:
        value.varying = True
    while _mark_varying(function.body):
        pass
    _keep_last_values(function.body)
    _prune(function.body, _needed(function))


def _needed(function: Function) -> set[Value]:
    sources: dict[Value, list[Value]] = {}
    ops = list(function.body)
    while ops:
        op = ops.pop()
        if isinstance(op, Loop):
            ops += op.body
            for carry in op.carries:
                sources[carry.last] = [carry.current, op.carries[0].current]
                sources[carry.current] = [carry.first, carry.following]
        else:
            sources[op.out] = op.inputs
    needed, waiting = set(function.results), list(function.results)
    while waiting:
        for source in sources.get(waiting.pop(), ()):
            if source not in needed:
                needed.add(source)
                waiting.append(source)
    return needed


def _prune(block: Block, needed: set[Value]) -> None:
    block[:] = [
        op for op in block if (op.carries[0].current if isinstance(op, Loop) else op.out) in needed
    ]
    for loop in block:
        if isinstance(loop, Loop):
            _prune(loop.body, needed)
            loop.carries = [carry for carry in loop.carries if carry.current in needed]
            own = {carry.current for carry in loop.carries}
            for op in loop.body:
                own.update([x.last for x in op.carries] if isinstance(op, Loop) else [op.out])
            read = [x for op in loop.body for x in op.inputs]
            read += [carry.following for carry in loop.carries]
            loop.outer = [value for value in dict.fromkeys(read) if value not in own]


def _refuse_unsupported(block: Block) -> None:
    for op in block:
        if isinstance(op, Unsupported):
            raise UnsupportedError(op.reason)
        if isinstance(op, Loop):
            _refuse_unsupported(op.body)


def _mark_varying(block: Block) -> bool:
    """Mark what depends on a varying value, and tell whether anything new was marked."""
    found = False

    def follow(value: Value, sources: Sequence[Value]) -> None:
        nonlocal found
        if not value.varying and any(source.varying for source in sources):
            value.varying = found = True

    for op in block:
        if isinstance(op, Loop):
            for carry in op.carries:
                follow(carry.current, [carry.first, carry.following])
            found |= _mark_varying(op.body)
            for carry in op.carries:
                follow(carry.last, [carry.current, op.carries[0].current])
        else:
            follow(op.out, op.inputs)
    return found


def _keep_last_values(block: Block) -> None:
    """Split each counter that is uniform inside its loop but that seeds leave at different values.

    So it stays one number inside, where it indexes cheaply, and a second carry keeps what it was
    when each seed left.
    """
    for loop in block:
        if isinstance(loop, Loop):
            _keep_last_values(loop.body)
            for at, carry in enumerate(list(loop.carries)):
                if carry.last.varying and not carry.current.varying:
                    shape, dtype = carry.last.shape, carry.last.dtype
                    loop.carries[at] = carry._replace(last=Value(shape, dtype))
                    per_seed = Value(shape, dtype, varying=True)
                    loop.carries.append(Carry(carry.first, per_seed, carry.following, carry.last))
