"""A compiler from a jaxpr to one LLVM function, which runs it for a group of *seeds* at once.

A seed is one member of a batch. `lower` accepts or refuses a jaxpr, by the passes `flatten` and
`analyse`. `compile_function` goes on with `fuse`, `allocate` and `emit`, and returns LLVM's text.
`toolchain` turns the text into machine code, and `lapack` finds the routines that it calls.
"""

from . import lapack, toolchain
from .emit import DUMP, Emitted, Layout, compile_function, lower
from .ir import DType, Function, Shape, UnsupportedError
from .primitives import as_native
from .tiles import Target
from .toolchain import Chip, Loaded

__all__ = [
    "DUMP", "Chip", "DType", "Emitted", "Function", "Layout", "Loaded", "Shape", "Target",
    "UnsupportedError", "as_native", "compile_function", "lapack", "lower", "toolchain",
]  # fmt: skip
