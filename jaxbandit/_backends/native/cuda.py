"""Every call that needs a GPU, through NVIDIA's `cuda.core`."""

import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._compiler import DType, Shape
from .gpu import Gpu, ptx
from .machine import Held


@functools.cache
def gpu(ordinal: int) -> Gpu:
    return Gpu(_Card(ordinal))


class _Card:
    def __init__(self, ordinal: int) -> None:
        try:
            from cuda import core
        except ImportError as error:
            raise ImportError(
                "backend='native' on a GPU needs jaxbandit's 'cuda12' or 'cuda13' extra, whichever "
                f"matches JAX's CUDA. Importing cuda.core failed: {error}"
            ) from error
        if (capability := tuple(core.Device(ordinal).compute_capability)) < (7, 5):
            raise ValueError(
                "backend='native' needs a card of compute capability 7.5 (Turing) or later, and "
                f"GPU {ordinal} has {capability[0]}.{capability[1]}; use backend='jax'"
            )
        self._core, self._ordinal, self._thread = core, ordinal, threading.local()

    @property
    def _stream(self) -> Any:
        """The calling thread's own CUDA stream, so that threads' kernels run side by side."""
        if not hasattr(self._thread, "stream"):
            self._thread.stream = self._enter().create_stream()
        return self._thread.stream

    def _enter(self) -> Any:
        """Make this card the calling thread's current device."""
        device = self._core.Device(self._ordinal)
        device.set_current()
        return device

    def load(self, text: str, hot: bool) -> Any:
        self._enter()
        # As a `str`, it would be taken for the name of a file.
        return self._core.ObjectCode.from_ptx(ptx(text, hot).encode()).get_kernel("run")

    def zeros(self, shape: Shape, dtype: DType) -> Held:
        size = max(math.prod(shape) * dtype.itemsize, 1)
        buffer = self._enter().allocate(size, stream=self._stream)
        buffer.fill(0, stream=self._stream)
        return Held(int(buffer.handle), shape, dtype, buffer)

    def put(self, array: np.ndarray) -> Held:
        held, array = self.zeros(array.shape, array.dtype), np.ascontiguousarray(array)
        if array.size:
            held.owner.copy_from(self._on_host(array), stream=self._stream)
        self._stream.sync()  # other threads may read it
        return held

    def get(self, held: Held) -> np.ndarray:
        array = np.empty(held.shape, held.dtype)
        if array.size:
            self._enter()
            held.owner.copy_to(self._on_host(array), stream=self._stream)
            self._stream.sync()
        return array

    def launch(self, kernel: Any, blocks: int, threads: int, arguments: Sequence[int]) -> None:
        self._enter()
        grid = self._core.LaunchConfig(grid=blocks, block=threads)
        self._core.launch(self._stream, grid, kernel, *map(np.int64, arguments))
        self._stream.sync()

    def _on_host(self, array: np.ndarray) -> Any:
        return self._core.Buffer.from_handle(array.ctypes.data, array.nbytes)
