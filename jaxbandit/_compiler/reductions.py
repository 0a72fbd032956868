"""The partial results of a reduction, and the order in which they are combined."""

import functools
from collections.abc import Sequence

import numpy as np

from . import arithmetic, ir
from .code import Code, Register, literal, type_name, vector
from .ir import BOOL, DType
from .tiles import Part

SHORT = 128  # terms, after which a long sum moves into a float64 total so that it does not drift
_DOUBLE = np.dtype(np.float64)


class Accumulator:
    """The running value of a reduction. Each point of a tile keeps its own partial result."""

    def __init__(self, code: Code, name: str, dtype: DType) -> None:
        self.resets: list[str] = []  # the instructions that must come first
        self._code, self._name, self._dtype = code, name, dtype
        self._apply = functools.partial(arithmetic.apply, code)
        self._partial: dict[tuple[Part, ...], Register] = {}
        self._carried: dict[tuple[Part, ...], Register] = {}

    def add(self, parts: tuple[Part, ...], width: int, factors: Sequence[Register]) -> None:
        """Add one term, or the product of two factors, at a point of the reduced axes."""
        if parts not in self._partial:
            self._partial[parts] = self._variable(self._dtype, width)
        so_far = self._code.get(*self._partial[parts])
        if len(factors) == 2:
            total = self._apply("fmuladd", *factors, so_far)
        else:
            total = self._apply(self._name, so_far, *factors)
        if repeated := max(part.repeated for part in parts):
            fresh = vector([lane >= repeated for lane in range(width)], BOOL)
            total = self._apply("select", fresh, total, so_far)
        self._code.set(self._partial[parts].text, total)

    def carry(self) -> None:
        """Empty the partial sums of floats into totals that have more digits."""
        if self._name != "add" or self._dtype.kind != "f":
            return
        for parts, partial in self._partial.items():
            if parts not in self._carried:
                self._carried[parts] = self._variable(_DOUBLE, partial.width)
            self._code.set(self._carried[parts].text, self._with_carried(parts))
            self._code.set(partial.text, literal(0, self._dtype, partial.width))

    def total(self) -> Register:
        """Combine the partial results into one vector, as wide as the narrowest of them."""

        def value(parts: tuple[Part, ...]) -> Register:
            if parts not in self._carried:
                return self._code.get(*self._partial[parts])
            return self._apply("convert", self._with_carried(parts), dtype=self._dtype)

        total, *others = sorted(map(value, self._partial), key=lambda x: -x.width)
        for other in others:
            total = self._apply(
                self._name, _halved(self._code, self._name, total, other.width), other
            )
        return total

    def _with_carried(self, parts: tuple[Part, ...]) -> Register:
        partial = self._apply("convert", self._code.get(*self._partial[parts]), dtype=_DOUBLE)
        return self._apply("add", self._code.get(*self._carried[parts]), partial)

    def _variable(self, dtype: DType, width: int) -> Register:
        variable = self._code.variable(type_name(dtype, width))
        self.resets.append(
            f"store {literal(ir.neutral(self._name, dtype), dtype, width)}, ptr {variable}"
        )
        return Register(variable, dtype, width)


def _halved(code: Code, name: str, x: Register, width: int) -> Register:
    while x.width > width:
        half = x.width // 2
        halves = (code.lanes(x, range(start, start + half)) for start in (0, half))
        x = arithmetic.apply(code, name, *halves)
    return x


def across_lanes(code: Code, name: str, totals: list[Register], in_fours: bool) -> list[Register]:
    """Reduce each vector to one number. Four at a time share their shuffles."""
    if not in_fours or totals[0].width < 4:
        return [_halved(code, name, x, 1) for x in totals]
    apply, numbers = functools.partial(arithmetic.apply, code, name), []
    for start in range(0, len(totals), 4):
        some = totals[start : start + 4]
        # The last are filled up, so that equal rows have equal sums wherever they lie.
        a, b, c, d = code.transpose_fours(*(some * 4)[:4])
        four = _halved(code, name, apply(apply(a, b), apply(c, d)), 4)
        numbers += [code.lane(four, lane) for lane in range(len(some))]
    return numbers
