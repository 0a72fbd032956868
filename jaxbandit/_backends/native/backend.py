"""Arrays in the native layout, and calls to compiled stages."""

import io
import json
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ... import _compiler
from ..._compiler import Emitted, Function, Layout, Shape, as_native
from .. import cache
from ..digest import digest
from ..fingerprint import fingerprint
from ..interface import CompilerError, Running, Stage
from .machine import Call, Held, Machine, Rounds

Built = list[tuple[Emitted, bytes]]  # for each stage, with its machine code


def unsupported(stages: Sequence[Stage], lapack: bool) -> str | None:
    """Name what keeps stages from being compiled, if anything. Only a processor has `lapack`."""

    def lower(stage: Stage) -> None:
        cache.MEMORY.get(*_lowering(stage, lapack, 1), lambda _: stage.size)

    def accept() -> bytes:
        for stage in stages:
            lower(stage)
        return b""

    key = _key(stages, lapack)
    try:
        cache.MEMORY.get(key, lambda: cache.on_disk(key, accept))
    except _compiler.UnsupportedError as error:  # which is never kept, since it names a line
        return str(error)
    except Exception as error:
        return f"it ({_failure(error)})"
    return None


def _lowering(stage: Stage, *target: Any) -> tuple[str, Callable[[], Function]]:
    """Return the key under which a check leaves its work for the compiler, and that work."""
    return _key([stage], "lowered", *target), lambda: _compiler.lower(stage.program, *target)


def _failure(error: Exception) -> str:
    return f"a fault in jaxbandit's compiler, which is worth reporting: {error!r}"


def _key(stages: Sequence[Stage], *target: Any) -> str:
    """Hash everything that compiled code depends on."""
    programs = [(stage.digest or stage.program, *stage[1:]) for stage in stages]
    return digest(programs, target, fingerprint("native"), jax.enable_x64.value)


def _to_bytes(built: Built) -> bytes:
    """Write a line of JSON, and then each stage's machine code and constants as NumPy arrays."""
    file = io.BytesIO()
    header = [(emitted._replace(constants=[]), len(emitted.constants)) for emitted, _ in built]
    file.write(json.dumps(header).encode() + b"\n")
    for emitted, code in built:
        for array in (np.frombuffer(code, np.uint8), *emitted.constants):
            np.save(file, array, allow_pickle=False)
    return file.getvalue()


def _from_bytes(content: bytes) -> Built:
    def layouts(rows: list[Any]) -> list[Layout]:
        return [Layout(tuple(shape), *rest) for shape, *rest in rows]

    file, built = io.BytesIO(content), []
    for fields, count in json.loads(file.readline()):
        code, *constants = (np.load(file, allow_pickle=False) for _ in range(1 + count))
        one = Emitted(*fields)._replace(constants=constants)
        one = one._replace(arguments=layouts(one.arguments), results=layouts(one.results))
        built.append((one, code.tobytes()))
    return built


class Grouped(NamedTuple):
    """An array for each seed: `[groups, elements, seeds]`, or `[groups, seeds, elements]`."""

    held: Held
    shape: Shape  # for one seed
    seed_major: bool


class Compiled(NamedTuple):
    code: Any
    arguments: list[Layout]
    results: list[Layout]
    constants: list[Any]
    scratch_bytes: int


class Native(NamedTuple):
    """The native back end. A seed's numbers depend on these fields, and not on other seeds."""

    serial: bool  # whether a processor takes one seed at a time
    machine: Machine

    @property
    def group_size(self) -> int:
        return self.machine.target(self.serial, hot=True).group_size

    def emit(self, stages: Sequence[Stage]) -> list[Emitted]:
        """Compile to LLVM's text. The stages after one that updates a state share its layout."""
        emitted, state = [], list[Layout]()
        for stage in stages:
            target = self.machine.target(self.serial, stage.hot)
            function = cache.MEMORY.take(*_lowering(stage, target.threads == 1, target.neighbours))
            options = stage.updated, stage.fetched, state
            emitted.append(_compiler.compile_function(function, stage.per_seed, target, *options))
            state = emitted[-1].arguments[: stage.updated] or state
        return emitted

    def compile(self, stages: Sequence[Stage]) -> list[Compiled]:
        def build() -> bytes:
            try:
                pairs = zip(self.emit(stages), stages, strict=True)
                return _to_bytes([(x, self.machine.build(x, stage.hot)) for x, stage in pairs])
            except Exception as error:
                raise CompilerError(_failure(error)) from error

        key = _key(stages, self.serial, self.machine.description)
        built = _from_bytes(build() if os.getenv(_compiler.DUMP) else cache.on_disk(key, build))
        return [
            Compiled(
                self.machine.load(emitted, code, stage.hot),
                emitted.arguments,
                emitted.results,
                list(map(self.machine.put, emitted.constants)),
                emitted.scratch_bytes,
            )
            for (emitted, code), stage in zip(built, stages, strict=True)
        ]

    def place(self, array: Any, per_seed: bool) -> Held | Grouped:
        array, size = as_native(array), self.group_size
        if not per_seed:
            return self.machine.put(array)
        count, shape = len(array), array.shape[1:]
        seeds = np.minimum(np.arange(count + -count % size), count - 1)  # the last repeats
        grouped = array[seeds].reshape(len(seeds) // size, size, math.prod(shape))
        return Grouped(self.machine.put(grouped.swapaxes(1, 2)), shape, seed_major=False)

    def fetch(self, arrays: Sequence[Grouped], seeds: int) -> list[np.ndarray]:
        def by_seed(x: Grouped) -> np.ndarray:
            grouped = self.machine.get(x.held)
            grouped = np.ascontiguousarray(grouped if x.seed_major else grouped.swapaxes(1, 2))
            return grouped.reshape(len(grouped) * self.group_size, *x.shape)[:seeds]

        return list(map(by_seed, arrays))

    def call(self, compiled: Compiled, arguments: Sequence[Held | Grouped]) -> list[Grouped]:
        groups = max(x.held.shape[0] for x in arguments if isinstance(x, Grouped))
        arguments, results = self._fitted(compiled, arguments), self._blank(compiled, groups)
        self.machine.run(None, [_call(compiled, [*arguments, *results])], groups, Rounds())
        return results

    def advance(
        self, drawing: Running | None, playing: Sequence[Running], first: int, last: int, chunk: int
    ) -> None:
        groups, draw, drawn = playing[0].state[0].held.shape[0], None, []
        for one in filter(None, (drawing, *playing)):
            if one is drawing and not one.state:
                one.state = self._blank(
                    one.compiled, 1 if self.machine.groups_take_turns else groups
                )
            one.state = self._fitted(one.compiled, one.state)
            one.fixed = self._fitted(one.compiled, one.fixed, len(one.state))
        if drawing is not None:
            draw, drawn = _call(drawing.compiled, [*drawing.state, *drawing.fixed]), drawing.state
        calls = [_call(one.compiled, [*one.state, *one.fixed, *drawn]) for one in playing]
        self.machine.run(draw, calls, groups, Rounds(first, last, chunk))

    def _blank(self, compiled: Compiled, groups: int) -> list[Grouped]:
        def blank(shape: Shape, dtype: str, seed_major: bool) -> Grouped:
            sizes = (math.prod(shape), self.group_size)[:: -1 if seed_major else 1]
            return Grouped(self.machine.zeros((groups, *sizes), np.dtype(dtype)), shape, seed_major)

        return [blank(*layout) for layout in compiled.results]

    def _fitted(
        self, compiled: Compiled, arrays: Sequence[Held | Grouped], start: int = 0
    ) -> list[Held | Grouped]:
        """Transpose arrays into the layouts of a function's arguments, from number `start` on."""
        return [
            Grouped(
                self.machine.put(self.machine.get(x.held).swapaxes(1, 2)), x.shape, not x.seed_major
            )
            if isinstance(x, Grouped) and x.seed_major != layout.seed_major
            else x
            for x, layout in zip(arrays, compiled.arguments[start:], strict=False)
        ]


def _call(compiled: Compiled, arrays: Sequence[Held | Grouped]) -> Call:
    """List the addresses for a call. The caller must keep `arrays` alive."""

    def row(x: Held | Grouped) -> tuple[int, int]:
        if isinstance(x, Held):
            return x.address, 0
        address, (groups, *sizes), dtype, _ = x.held
        return address, math.prod(sizes) * dtype.itemsize * (groups > 1)

    table = np.array(list(map(row, (*arrays, *compiled.constants))), np.uint64)
    return Call(compiled.code, table, compiled.scratch_bytes)
