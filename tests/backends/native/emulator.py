"""A stand-in for `cuda.core` that runs a GPU kernel's own LLVM on the processor, thread by thread.

It has the signatures of cuda.core 1.3, and refuses what that or the driver would refuse.
"""

import ctypes
import re
import sys
import threading
import types
from unittest import mock

import numpy as np

from jaxbandit._backends.native import cuda
from jaxbandit._backends.native.gpu import Gpu
from jaxbandit._compiler import toolchain

_current = threading.local()


class Buffer:
    def __init__(self, handle, size, owner=None):
        self.handle, self.size, self.owner = handle, size, owner

    @staticmethod
    def from_handle(ptr, size):
        return Buffer(ptr, size)

    def fill(self, value, *, stream):
        ctypes.memset(self.handle, value, self.size)

    def copy_from(self, src, *, stream):
        assert _current.device
        assert src.size == self.size
        ctypes.memmove(self.handle, src.handle, self.size)

    def copy_to(self, dst, *, stream):
        dst.copy_from(self, stream=stream)


class Device:
    compute_capability = 7, 5

    def __init__(self, device_id):
        self.device_id = device_id

    def set_current(self):
        _current.device = self

    def create_stream(self):
        return types.SimpleNamespace(sync=lambda: None)

    def allocate(self, size, *, stream):
        assert _current.device.device_id == self.device_id
        assert size > 0
        memory = np.full(size, 0xFF, np.uint8)
        return Buffer(memory.ctypes.data, size, memory)


def for_host(text):
    """The registers that tell a thread where it is become three more parameters."""
    text = text.replace("ptx_kernel void @run(", "void @run(i32 %ctaid, i32 %ntid, i32 %tid, ")
    return re.sub(r"call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", r"add i32 %\1, 0", text)


class ObjectCode:
    def __init__(self, text):
        code = toolchain.object_code(for_host(text), toolchain.host_chip(), False)
        self.loaded = toolchain.load(code, {})

    @staticmethod
    def from_ptx(module):
        return ObjectCode(module.decode())

    def get_kernel(self, name):
        assert name == "run"
        return self.loaded


def launch(stream, config, kernel, *arguments):
    assert _current.device
    assert config.grid > 0
    assert 0 < config.block <= 1024
    assert {type(argument) for argument in arguments} == {np.int64}
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (3 + len(arguments)))(kernel.address)
    threads = list(np.ndindex(config.grid, config.block))
    for number in np.random.default_rng(0).permutation(len(threads)):
        function(threads[number][0], config.block, threads[number][1], *arguments)


class Card(cuda._Card):
    def load(self, text, hot):
        return self._core.ObjectCode.from_ptx(text.encode()).get_kernel("run")


_core = types.SimpleNamespace(
    Buffer=Buffer,
    Device=Device,
    LaunchConfig=types.SimpleNamespace,
    ObjectCode=ObjectCode,
    launch=launch,
)
with mock.patch.dict(sys.modules, cuda=types.SimpleNamespace(core=_core)):
    GPU = Gpu(Card(0))
