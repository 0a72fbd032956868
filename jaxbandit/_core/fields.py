"""Which fields of a component are static, and what those may hold."""

import dataclasses
import enum
import numbers
import sys
import types
import typing
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np

from . import checks

_ACCEPTS: dict[Any, Any] = {int: numbers.Integral, str: str, bool: (bool, np.bool_)}


def field(*, static: bool | None = None, **options: Any) -> Any:
    """Declare a field of a component, saying whether it is static.

    Args:
        static: if true, the field holds any hashable value as it is, Python can branch on it, and
            changing it compiles a new program. A list becomes a tuple. If false, the field is data,
            and a number in it becomes a float. By default the annotation decides.
        options: those of `dataclasses.field`, such as `default`.

    Examples:
        >>> import jaxbandit as jb
        >>> class Network(jb.Component):
        ...     layers: tuple[int, ...] = jb.field(default=(32, 32), static=True)
        >>> Network([8, 4]).layers
        (8, 4)
    """
    metadata = {**options.pop("metadata", {}), "static": static}
    return dataclasses.field(metadata=metadata, **options)


class Layout(NamedTuple):
    data: tuple[str, ...]
    static: dict[str, tuple[Any, ...]]  # the types that each allows; none, if it allows anything


def layout(cls: Any) -> Layout:
    """Worked out at first use, and kept on the class.

    cloudpickle defines a notebook's class empty and fills it in afterwards, in a process where the
    names in its annotations may mean nothing.
    """
    if "_field_layout" not in cls.__dict__:
        data, static = [], {}
        for one in dataclasses.fields(cls):
            allowed = _alternatives(_annotation(cls, one))
            plain = set(map(_is_plain, set(allowed) - {types.NoneType})) == {True}
            declared = one.metadata.get("static")
            if plain if declared is None else declared:
                optional = (types.NoneType,) * (one.default is None)
                static[one.name] = (*allowed, *optional) if plain else ()
            else:
                data.append(one.name)
        cls._field_layout = Layout(tuple(data), static)
    return cls._field_layout


def _annotation(cls: type, one: dataclasses.Field[Any]) -> Any:
    """Resolve a field's type, even from text. One that cannot be found is `Any`."""
    owner = next(
        base for base in reversed(cls.__mro__)
        if getattr(base, "__dataclass_fields__", {}).get(one.name) is one
    )  # fmt: skip
    names = vars(typing) | getattr(sys.modules.get(owner.__module__), "__dict__", {})
    try:
        holder = types.SimpleNamespace(__annotations__={"field": one.type})
        return typing.get_type_hints(holder, names)["field"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return tuple(one for part in typing.get_args(annotation) for one in _alternatives(part))
    for alias in ("__supertype__", "__value__"):  # of a NewType, and of a `type` statement
        if hasattr(annotation, alias):
            return _alternatives(getattr(annotation, alias))
    return (annotation,)


def _is_plain(kind: Any) -> bool:
    is_enum = isinstance(kind, enum.EnumMeta)
    return kind in (int, str, bool) or typing.get_origin(kind) is Literal or is_enum


def normalise_static(where: str, value: Any, allowed: tuple[Any, ...]) -> Hashable:
    """Cast to an `allowed` type, so that `np.int64(3)` and 3 share one program."""
    if not allowed:
        return _hashable(where, value)
    choices = [one for kind in allowed for one in typing.get_args(kind)]
    for kind in allowed:
        if isinstance(kind, enum.EnumMeta):
            for member in list[Any](kind):
                if value is member or _same(value, member.value):
                    return member
        elif kind in _ACCEPTS and _is_a(value, kind):
            return kind(value)
    for choice in choices + [None] * (types.NoneType in allowed):
        if _same(value, choice):
            return choice
    if choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{where} must be one of {listed}, not {value!r}")
    kinds = " or ".join(kind.__name__ for kind in allowed if kind is not types.NoneType)
    raise TypeError(f"{where} must be of type {kinds}, not {value!r}")


def _is_a(value: Any, kind: type) -> bool:
    return isinstance(value, _ACCEPTS.get(kind, kind)) and not (kind is int and type(value) is bool)


def _same(value: Any, choice: Any) -> bool:
    return _is_a(value, type(choice)) and bool(value == choice)


def _hashable(where: str, value: Any) -> Hashable:
    if type(value) in (list, tuple):
        return tuple(_hashable(where, item) for item in value)
    if checks.is_traced(value) or not isinstance(value, Hashable):
        raise TypeError(
            f"{where} is static, so it must be hashable, which a {type(value).__name__} is not"
        )
    return value
