"""The base of every policy, environment, delay law and oracle: a frozen pytree dataclass."""

import dataclasses
import inspect
import numbers
from collections.abc import Iterable
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey, Partial

from . import fields
from .fields import field

Tree = TypeVar("Tree")


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field, field)
)
class Component:
    """A frozen dataclass that JAX can trace. Subclasses need no decorator.

    Fields annotated `int`, `str`, `bool`, a `Literal` or an `Enum`, or a union of those with None,
    are static: Python can branch on them, and changing one compiles a new program. So is any that
    is declared with `field(static=True)`. Every other field (a `float`, an array, a function,
    another component) is data, which is traced. Check arguments in `validate`.
    """

    def __init_subclass__(cls) -> None:
        for name in inspect.get_annotations(cls).keys() - vars(cls).keys():
            if inspect.isfunction(getattr(cls, name, None)):
                setattr(cls, name, dataclasses.field())  # an inherited method is no default
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        jax.tree_util.register_pytree_with_keys(
            cls, cls._flatten_with_keys, cls._unflatten, cls._flatten
        )

    def __post_init__(self) -> None:
        data, static = fields.layout(type(self))
        for name in data:
            self._set(name, _normalise_data(self, name))
        for name, allowed in static.items():
            where = f"{type(self).__name__}: {name}"
            self._set(name, fields.normalise_static(where, getattr(self, name), allowed))
        self.validate()

    def validate(self) -> None:
        """Raise `ValueError` for bad arguments. Runs once, when the component is built."""

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        data, static = fields.layout(type(self))
        values = self.__dict__
        # With their types, or 1, 1.0 and True would share a compiled program.
        fixed = tuple((values[name], type(values[name])) for name in static)
        return [values[name] for name in data], fixed

    def _flatten_with_keys(self) -> tuple[list[tuple[GetAttrKey, Any]], tuple[Any, ...]]:
        values, fixed = self._flatten()
        keys = map(GetAttrKey, fields.layout(type(self)).data)
        return list(zip(keys, values, strict=True)), fixed

    @classmethod
    def _unflatten(cls, fixed: Any, values: Iterable[Any]) -> Self:
        # JAX rebuilds components around tracers and placeholders, so `__init__` must not run.
        component = object.__new__(cls)
        data, static = fields.layout(cls)
        everything = (*values, *(value for value, _ in fixed))
        component.__dict__.update(zip((*data, *static), everything, strict=True))
        return component

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={brief(value)}" for name, value in settings(self).items())
        return f"{type(self).__name__}({shown})"


def _normalise_data(component: Component, name: str) -> Any:
    """Give `1`, `1.0` and `np.float32(1)` one form, so that they share one compiled program."""
    where = f"{type(component).__name__}: {name}"

    def normalise(value: Any) -> Any:
        if isinstance(value, Component | Partial | jax.core.Tracer):
            return value
        if callable(value):
            return Partial(value)
        try:
            array = np.array(value)  # a copy: later edits by the caller must not reach a study
        except ValueError:
            raise ValueError(f"{where} has rows of different lengths") from None
        if array.dtype.kind not in "biuf":
            raise TypeError(
                f"{where} must be numeric, not {brief(value)}; to hold anything else, "
                "declare it with jaxbandit.field(static=True)"
            )
        if array.dtype.kind in "iu" and np.any(array.astype(jnp.result_type(array)) != array):
            array = array.astype(float)  # as 32-bit integers they would wrap around
        array.setflags(write=False)
        return array if array.ndim else float(array)

    def is_whole(value: Any) -> bool:
        if type(value) in (list, tuple, range):
            return all(isinstance(item, numbers.Number) or _is_row(item) for item in value)
        return isinstance(value, Component | Partial)

    return jax.tree.map(normalise, getattr(component, name), is_leaf=is_whole)


def _is_row(item: Any) -> bool:
    return type(item) in (list, tuple) or isinstance(item, np.ndarray | str)


def settings(component: Any) -> dict[str, Any]:
    """List the arguments that would build `component` again."""
    arguments = (one.name for one in dataclasses.fields(component) if one.init)
    return {name: getattr(component, name) for name in arguments}


def brief(value: Any) -> str:
    """Describe a setting in a few characters."""
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, Partial):
        return getattr(value.func, "__name__", type(value.func).__name__)
    if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
        if value.ndim == 0:
            return f"{float(value):.7g}"
        if value.ndim == 1 and value.size <= 6:
            return "[" + ", ".join(f"{item:.7g}" for item in value.tolist()) + "]"
        return "array[" + ", ".join(map(str, value.shape)) + "]"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(brief, value[:6])) + (", ...]" if len(value) > 6 else "]")
    return value.__name__ if inspect.isroutine(value) else repr(value)


def is_ours(thing: Any) -> bool:
    """Tell whether a component or a function is built in."""
    return str(getattr(thing, "__module__", "")).startswith("jaxbandit.")


def parts(tree: Any) -> list[Any]:
    """List every component and function in a tree, however deeply nested."""
    found = []
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Component | Partial)):
        if isinstance(node, Component):
            found += [node, *parts(node._flatten()[0])]
        elif isinstance(node, Partial):
            found.append(node)
    return found


def as_arrays(tree: Tree) -> Tree:
    """Make each leaf a JAX array of the working precision: float32, or float64 if enabled."""

    def convert(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        return jnp.asarray(leaf, working_dtype(leaf))

    return jax.tree.map(convert, tree)


def working_dtype(leaf: Any) -> np.dtype[Any]:
    dtype = jnp.result_type(leaf)
    return jnp.result_type(float) if jnp.issubdtype(dtype, jnp.floating) else dtype


def full_precision() -> Any:
    """Turn off TF32, in which a GPU would multiply float32 with only ten bits."""
    return jax.default_matmul_precision("highest")
