"""The bytes that a GPU's kernel loads and stores for a decision, counted in the emulator."""

import itertools
import re
from unittest import mock

import numpy as np

from jaxbandit._backends.native.backend import Native
from jaxbandit._backends.native.gpu import WARP, Gpu
from jaxbandit._compiler import toolchain
from jaxbandit._study import blocks
from tests.backends.native import emulator

_ACCESS = re.compile(r"^ *(?:%\S+ = load|store) (?:volatile )?(\w+).*$", re.MULTILINE)
_BULK = re.compile(r"^.*call void @llvm\.mem(set|cpy|move).*, i64 (\S+), i1 .*$", re.MULTILINE)
_BYTES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "float": 4, "i64": 8, "double": 8, "ptr": 8}


class CountingCard(emulator.Card):
    """Counts what LLVM's optimiser leaves, the stack included, but not ptxas's spills."""

    def __init__(self):
        vars(self).update(vars(emulator.GPU.driver))
        self.moved = np.zeros(1, np.int64)

    def load(self, text, hot):
        def count(size):
            counter = f"ptr inttoptr (i64 {self.moved.ctypes.data} to ptr)"
            return f"\n%count{next(names)} = atomicrmw add {counter}, i64 {size} monotonic"

        def bulk(call):  # a copy both loads and stores
            return call[0] + count(call[2]) + (count(call[2]) if call[1] != "set" else "")

        names = itertools.count()
        with toolchain._optimised(emulator.for_host(text), toolchain.host_chip(), hot) as built:
            text = str(built[0])
        text = _BULK.sub(bulk, _ACCESS.sub(lambda x: x[0] + count(_BYTES[x[1]]), text))
        return super().load(text, hot)


def bytes_per_decision(run, horizons=(1000, 2000)):
    """For `run(seeds, horizon)`, in the rounds between two horizons."""
    card, totals = CountingCard(), []
    with mock.patch.object(blocks, "open_backend", return_value=Native(False, Gpu(card))):
        for horizon in horizons:
            card.moved[0] = 0
            run(WARP, horizon)
            totals.append(int(card.moved[0]))
    return (totals[1] - totals[0]) / (WARP * (horizons[1] - horizons[0]))
