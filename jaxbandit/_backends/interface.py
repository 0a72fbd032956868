"""What a back end is given, and what it must do."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol, get_args

import numpy as np
from jax.extend.core import ClosedJaxpr

BackendName = Literal["auto", "native", "jax"]
BACKENDS = get_args(BackendName)


class Stage(NamedTuple):
    """A program for one seed over flat lists of arrays. Each seed has its own results."""

    program: ClosedJaxpr
    per_seed: list[bool]  # for each argument; the others are shared
    updated: int = 0  # how many of the first arguments its results replace, in `advance`
    hot: bool = False  # whether it is called again and again, and not once for a block
    fetched: bool = False  # whether its results go to the host
    digest: str = ""  # of the program, where that is known already
    size: int = 0  # roughly, in bytes


class CompilerError(RuntimeError):
    """The native compiler failed on a program that it had accepted."""

    program: str  # its digest


@dataclasses.dataclass
class Running:
    """A compiled stage with its arguments, but for the rounds drawn and `[first, last]`."""

    compiled: Any
    state: list[Any]  # those that it updates
    fixed: list[Any]


class Backend(Protocol):
    """Compiles and runs stages, on arrays in a form of its own. Equal ones share their code."""

    def __hash__(self) -> int: ...

    def compile(self, stages: Sequence[Stage]) -> list[Any]: ...

    def place(self, array: Any, per_seed: bool) -> Any:
        """Take an array from the host, where one that is per seed has seeds first."""

    def fetch(self, arrays: Sequence[Any], seeds: int) -> list[np.ndarray]:
        """Bring arrays to the host, seeds first. They may be views, which a later call changes."""

    def call(self, compiled: Any, arguments: Sequence[Any]) -> list[Any]: ...

    def advance(
        self, drawing: Running | None, playing: Sequence[Running], first: int, last: int, chunk: int
    ) -> None:
        """Draw rounds `first` to `last` a chunk at a time, and have each of `playing` play them.

        The stage that draws takes `(rounds, *fixed, span)`, and one that plays takes
        `(*state, *fixed, rounds, span)`.
        """
