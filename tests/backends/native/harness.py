"""Run a function of one seed on the native back end, and hold it to JAX."""

import jax
import numpy as np

from jaxbandit._backends.interface import Stage
from jaxbandit._backends.native import cpu
from jaxbandit._backends.native.backend import Native
from jaxbandit._compiler.primitives import as_native

from .emulator import GPU

HOST = cpu.host()
# Any processor runs any width, since LLVM splits a vector that is too long for it.
WIDTHS = {
    "1": Native(True, HOST),
    "8": Native(False, HOST._replace(vector_bytes=32, registers=16)),
    "16": Native(False, HOST._replace(vector_bytes=64, registers=32)),
    "thread": Native(False, GPU),
}


def traced(function, per_seed, shared=()):
    one = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in per_seed]
    return jax.make_jaxpr(function)(*one, *shared)


def natively(program, per_seed, shared=(), width="8", hot=True):
    backend = WIDTHS[width]
    stage = Stage(program, [True] * len(per_seed) + [False] * len(shared), hot=hot)
    (compiled,) = backend.compile([stage])
    placed = [backend.place(x, True) for x in per_seed] + [backend.place(x, False) for x in shared]
    return backend.fetch(backend.call(compiled, placed), len(per_seed[0]))


def by_jax(program, per_seed, shared=()):
    """One seed at a time, so that not even `vmap` is taken on trust."""
    function = jax.jit(jax.extend.core.jaxpr_as_fun(program))
    seeds = [function(*(x[n] for x in per_seed), *shared) for n in range(len(per_seed[0]))]
    return [np.stack(list(map(as_native, column))) for column in zip(*seeds, strict=True)]


def assert_agrees(
    function, per_seed, shared=(), widths=("1", "8", "thread"), tolerance=0, **options
):
    program = traced(function, per_seed, shared)
    expected = by_jax(program, per_seed, shared)
    for width in widths:
        found = natively(program, per_seed, shared, width, **options)
        for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            where = f"result {number} at width {width}"
            if tolerance and theirs.dtype.kind == "f":
                np.testing.assert_allclose(
                    ours, theirs, tolerance, tolerance, err_msg=where, strict=True
                )
            else:
                np.testing.assert_array_equal(ours, theirs, where, strict=True)
