"""What the native back end needs of a processor or a GPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..._compiler import DType, Emitted, Shape, Target


class Held(NamedTuple):
    """An array in a machine's memory."""

    address: int
    shape: Shape
    dtype: DType
    owner: Any  # frees it


class Call(NamedTuple):
    code: Any  # from `Machine.load`
    table: np.ndarray  # an address and a stride for each array, as `Emitted` lists them
    scratch_bytes: int  # for one group


class Rounds(NamedTuple):
    first: int = 0
    last: int = 0
    chunk: int = 1


class Machine(Protocol):
    """Equal machines share compiled code."""

    def __hash__(self) -> int: ...

    @property
    def description(self) -> Any:
        """Plain values that tell apart machines which need different code."""

    @property
    def groups_take_turns(self) -> bool:
        """Whether groups run one after another, so that all can draw into the same memory."""

    def target(self, serial: bool, hot: bool) -> Target:
        """Describe the vectors. If `serial`, they run along a seed's own arrays."""

    def build(self, emitted: Emitted, hot: bool) -> bytes:
        """Make the machine code that is kept on disk."""

    def load(self, emitted: Emitted, code: bytes, hot: bool) -> Any: ...

    def zeros(self, shape: Shape, dtype: DType) -> Held: ...

    def put(self, array: np.ndarray) -> Held: ...

    def get(self, held: Held) -> np.ndarray:
        """Bring an array to the host, perhaps as a view."""

    def run(self, draw: Call | None, calls: Sequence[Call], groups: int, rounds: Rounds) -> None:
        """Make `calls` after `draw`, for each group and each chunk of rounds, and wait."""
