"""The product of policies, environments, delays and horizons."""

import collections
import dataclasses
import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.component import parts
from .._core.protocols import Delay, Environment, Policy
from .._engine.checkpoints import MAX_HORIZON, whole_number
from .._results.dims import KINDS
from .delay_sample import sample_delays
from .labels import Described, complete_labels

MAX_CELLS = 100_000


@dataclasses.dataclass(frozen=True)
class Cell:
    """What an entry that is a function is told. Entries resolve in the order env, delay, policy.

    Attributes:
        horizon: the number of rounds.
        env, delay: the cell's components, or None until they are resolved.
        env_label, delay_label: their labels in the result, likewise.
    """

    horizon: int
    env: Any = None
    delay: Any = None
    env_label: str | None = None
    delay_label: str | None = None

    @property
    def mean_delay(self) -> float:
        """The law's own `mean`, or else the mean of a large sample."""
        mean = getattr(self._law, "mean", None)
        return mean if isinstance(mean, float) and self._trusts("mean") else self._sample[0]

    @property
    def max_delay(self) -> float:
        """The longest delay that the law allows; `inf` if it has no limit."""
        return self._law.largest if self._trusts("largest") else math.inf

    @property
    def total_delay(self) -> float:
        """The expected Σ min(D_t, T - t): exact for fixed delays, else from a large sample."""
        return self._sample[1]

    def _trusts(self, member: str) -> bool:
        """Tell whether every nested law's `mean` or `largest` still describes its draws."""
        laws = (part for part in parts(self._law) if isinstance(part, Delay))
        claims = (law for law in laws if getattr(law, member, math.inf) != math.inf)
        return all(_is_declared_with_draw(type(law), member) for law in claims)

    @property
    def _law(self) -> Delay:
        if self.delay is None:
            raise ValueError("the delay is not known yet: entries resolve as env, delay, policy")
        return self.delay

    @functools.cached_property
    def _sample(self) -> tuple[float, float]:
        return sample_delays(self._law, self.env, self.horizon)


def _is_declared_with_draw(law: type, member: str) -> bool:
    """Tell whether `member` was given by the class that draws, or by a subclass of it."""
    for kind in law.__mro__:
        if member in vars(kind) or member in inspect.get_annotations(kind):
            return True
        if "draw" in vars(kind) or "sample" in vars(kind):
            break
    return False


class Resolved(NamedTuple):
    position: tuple[int, int, int, int]  # along CELL_DIMS
    policy: Policy
    env: Environment
    delay: Delay
    horizon: int


class Named(NamedTuple):
    """An entry with its label, or with None for an automatic one."""

    label: str | None
    entry: Any
    tuning: np.ndarray | None = None  # of a tuned policy: a `Tuning` for each of its cells


class Grid:
    def __init__(self, policy: Any, env: Any, delay: Any, horizon: Any) -> None:
        given = dict(zip(KINDS, (policy, env, delay), strict=True))
        self.horizons = _horizons(horizon)
        listed = {dim: entries(dim, value) for dim, value in given.items()}
        self.labels = {dim: [named.label for named in listed[dim]] for dim in KINDS}
        self.entries = {dim: [named.entry for named in listed[dim]] for dim in KINDS}
        self.tuning = [named.tuning for named in listed["policy"] if named.tuning is not None]
        self.shape = (*map(len, self.entries.values()), len(self.horizons))
        if math.prod(self.shape) > MAX_CELLS:
            raise ValueError(
                f"the study has {math.prod(self.shape):,} cells, and the limit is {MAX_CELLS:,}; "
                "sweep fewer values, or split it into several studies"
            )

    def resolve(self) -> list[Resolved]:
        """Build every cell's components, and complete the labels of environments and delays."""
        horizons = {(h,): Cell(horizon) for h, horizon in enumerate(self.horizons)}
        cells = self._cross("delay", self._cross("env", horizons))
        return [
            Resolved(
                (p, e, d, h), _resolve("policy", entry, cell), cell.env, cell.delay, cell.horizon
            )
            for (h, e, d), cell in cells.items()
            for p, entry in enumerate(self.entries["policy"])
        ]

    def _cross(self, dim: str, cells: dict[Any, Cell]) -> dict[Any, Cell]:
        """Cross `cells` with the entries of one more dimension."""
        found = [
            {place: _resolve(dim, entry, cell) for place, cell in cells.items()}
            for entry in self.entries[dim]
        ]
        labels = complete_labels(self.labels[dim], [Described(list(one.values())) for one in found])
        self.labels[dim] = list(labels)
        return {
            (*place, at): dataclasses.replace(cell, **{dim: one[place], f"{dim}_label": labels[at]})
            for place, cell in cells.items()
            for at, one in enumerate(found)
        }


def _horizons(given: Any) -> list[int]:
    listed = np.ndim(given) > 0
    horizons = [whole_number("horizon", one, MAX_HORIZON) for one in (given if listed else [given])]
    if not horizons or len(set(horizons)) < len(horizons):
        raise ValueError(f"horizon must list one or more different numbers, not {horizons}")
    return horizons


def entries(what: str, given: Any) -> list[Named]:
    """Normalise one entry, a list of them or a dict of labels to them, to a list."""
    if isinstance(given, Mapping):
        found = [Named(str(label), entry) for label, entry in given.items()]
    else:
        listed = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        found = [entry if isinstance(entry, Named) else Named(None, entry) for entry in listed]
    if not found:
        raise ValueError(f"{what}: give at least one")
    labels = collections.Counter(named.label for named in found if named.label is not None)
    for label, count in labels.items():
        if count > 1 or "\0" in label:
            raise ValueError(f"{what}: the label {label!r} is used twice or is not printable")
    return found


def _resolve(dim: str, entry: Any, cell: Cell) -> Any:
    if isinstance(entry, type):
        raise TypeError(f"{dim}: give an instance, as in {entry.__name__}(...), not the class")
    component = entry(cell) if callable(entry) and not isinstance(entry, KINDS[dim]) else entry
    if not isinstance(component, KINDS[dim]):
        raise TypeError(
            f"{dim} must be a jaxbandit.{KINDS[dim].__name__}, a function of the cell that gives "
            f"one, or a list or dict of those; got {component!r}"
        )
    return component


def seed_range(seeds: Any, name: str = "seeds") -> range:
    if not isinstance(seeds, range):
        return range(whole_number(name, seeds, 2**31))
    if not seeds or seeds.step < 0 or seeds[0] < 0 or seeds[-1] >= 2**31:
        raise ValueError(f"{name} must be a count, or a rising range within 0 to 2³¹, not {seeds}")
    return seeds
