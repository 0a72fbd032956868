"""The error of a faulty run, and saying where an error arose."""

from collections.abc import Iterator
from contextlib import contextmanager


class SimulationError(ValueError):
    """A run met something that makes its numbers wrong."""


@contextmanager
def located(place: str, also: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Put `place` before a plain `ValueError`'s or `TypeError`'s message; note it on others."""
    try:
        yield
    except Exception as error:
        if type(error) in (ValueError, TypeError, SimulationError):
            raise type(error)(f"{place}: {error}") from error
        if isinstance(error, also):
            raise ValueError(f"{place}: {error}") from error
        error.add_note(f"in {place}")
        raise


@contextmanager
def requiring(rule: str, kind: type[Exception] = TypeError) -> Iterator[None]:
    """Turn a failed chex assertion into an error that states the rule before the shapes."""
    try:
        yield
    except AssertionError as error:
        raise kind(f"{rule}; {str(error).partition(' failed: ')[2]}") from None
