"""A compiler from a jaxpr to one LLVM function, which runs it for a group of *seeds* at once.

A seed is one member of a batch. Ask `unsupported` whether a jaxpr can be compiled, and then call
`compile_jaxpr`. Its passes are `flatten`, `analyse`, `fuse`, `allocate` and `emit`, in that order.
`toolchain` turns the text into machine code, and `lapack` finds the routines that it calls.
"""

from . import lapack, toolchain
from .emit import DUMP, Emitted, Layout, compile_jaxpr, unsupported
from .ir import DType, Shape
from .primitives import as_native
from .tiles import Target
from .toolchain import Chip, Loaded

__all__ = [
    "DUMP", "Chip", "DType", "Emitted", "Layout", "Loaded", "Shape", "Target", "as_native",
    "compile_jaxpr", "lapack", "toolchain", "unsupported",
]  # fmt: skip
