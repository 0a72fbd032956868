"""Telling when code must be traced again.

Users' code may read anything, so it always must. Built-in code reads only its arguments and the
names of this package and its libraries. It traces alike while all of those mean what they meant on
import, and any patch, reload or assignment shows as a name that does not. Checking that takes a
hundredth of the time of a trace.
"""

import operator
import sys
from collections.abc import Hashable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from .fields import Layout

# JAX caches the trace of each named function that is given to `jit`, `cond` or a loop. Inside
# `with tracing_scope(version)`, it finds only those that were made under the same version.
tracing_scope = jax.make_user_context()

MAX_TRACED_BYTES = 2**26
# Where JAX keeps its traces. `jax.clear_caches` would drop the user's compiled code too.
_JAX_CACHES = {"interpreters.partial_eval": "trace_to_jaxpr", "pjit": "_infer_params_cached"}
_traced_bytes = 0

# The parts of the package that no study traces.
_ON_HOST = "_study", "_backends", "_compiler", "_results", "_tables", "_censoring", "plots", "suite"
_UNTRACED = __name__, *(f"jaxbandit.{name}" for name in _ON_HOST)
_LIBRARIES = ("jax", "numpy", "optax", "chex", "scipy", "math")
_CONTAINERS = (tuple, list, dict, type(None))
_PLAIN = {bool, int, float, str, tuple, type(None)}
_code_of = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")


class _Snapshot:
    """The namespaces, functions and library attributes that built-in code uses, as imported."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}
        self.namespaces: list[tuple[Mapping[Any, Any], dict[Any, Any]]] = []
        self.functions: dict[FunctionType, Any] = {}  # with their code and defaults
        self.attributes: list[tuple[dict[str, Any], str, Any]] = []
        self.version = object()

    def add(self, value: Any) -> None:
        """Watch one of the package's objects, and all that it leads to."""
        if id(value) in self.objects:
            return
        self.objects[id(value)], inner = value, list[Any]()
        if isinstance(value, FunctionType):
            if _is_ours(value) and value.__code__.co_filename != "<string>":  # not generated
                self.functions[value] = _code_of(value)
        elif isinstance(value, tuple):
            inner = list(value)
        elif isinstance(value, np.ndarray):
            value.setflags(write=False)
        elif isinstance(value, property):
            inner = [value.fget]
        elif isinstance(value, dict) or (_is_ours(value) and hasattr(value, "__dict__")):
            namespace = value if isinstance(value, dict) else vars(value)
            self.namespaces.append((namespace, dict(namespace)))
            inner = [x for name, x in namespace.items() if not _is_bookkeeping(name, x)]
        if callable(value) or isinstance(value, classmethod):
            inner.append(getattr(value, "__wrapped__", None))
        for one in inner:
            self.add(one)

    def add_libraries(self) -> None:
        """Watch each attribute of a library that the functions mention, such as `jnp.sqrt`."""
        mentioned = {name for one in self.functions for name in _names(one.__code__)}
        modules = list(filter(_is_library, self.objects.values()))
        for module in modules:  # which grows
            for name in mentioned.intersection(vars(module)):
                self.attributes.append((vars(module), name, value := vars(module)[name]))
                modules += [value] * (_is_library(value) and value not in modules)

    def is_intact(self) -> bool:
        return (
            all(namespace.get(name) is x for namespace, name, x in self.attributes)
            and all(map(operator.eq, map(_code_of, self.functions), self.functions.values()))
            and all(
                (len(now) == len(then) and all(map(operator.is_, now.values(), then.values())))
                or _has_only_grown(dict(now), then)
                for now, then in self.namespaces
            )
        )


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    yield from (name for x in code.co_consts if isinstance(x, CodeType) for name in _names(x))


def _is_library(value: Any) -> bool:
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] in _LIBRARIES


def _is_ours(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0] == "jaxbandit" and not name.startswith(_UNTRACED)


def _is_bookkeeping(name: Any, value: Any) -> bool:
    """Tell whether an entry is a memo, such as `__slotnames__` or a component's field layout."""
    return isinstance(value, Layout) or (str(name).startswith("__") and type(value) in (dict, list))


def _has_only_grown(now: dict[Any, Any], then: dict[Any, Any]) -> bool:
    """Tell whether all that a namespace has gained is bookkeeping and its own submodules."""
    return all(name in now and now.pop(name) is x for name, x in then.items()) and all(
        _is_bookkeeping(name, x) or sys.modules.get(f"{then.get('__name__')}.{name}", now) is x
        for name, x in now.items()
    )


_imported = _Snapshot()


def note_built_in_code() -> None:
    """Note what every name means. The package calls this once, as the last step of its import."""
    _imported.add(sys.modules["jaxbandit"])
    _imported.add_libraries()


def built_in_version() -> Hashable:
    """Return a value that is the same as before only if built-in code still traces as it did."""
    if _imported.is_intact():
        return _imported.version
    _imported.version = object()  # another thread may have been tracing while it was patched
    return object()


def is_built_in(structure: Any) -> bool:
    """Tell whether a pytree's nodes, and all that they hold beside leaves, are ours or plain."""
    if structure.node_data() is None:
        return True
    kind, static = structure.node_data()
    ours = kind in _CONTAINERS or (id(kind) in _imported.objects and _is_ours(kind))
    held = {x if isinstance(x, type) else type(x) for x in jax.tree.leaves(static)}
    return ours and held <= {*_PLAIN, kind} and all(map(is_built_in, structure.children()))


def count_traced(size: int) -> None:
    """Count the bytes of a trace, and have JAX forget its traces whenever they add up.

    It keeps those of every past scope, with their tables, for as long as the functions live.
    """
    global _traced_bytes
    _traced_bytes += size
    if _traced_bytes > MAX_TRACED_BYTES:
        _traced_bytes = 0
        for module, name in _JAX_CACHES.items():
            traces = getattr(sys.modules.get(f"jax._src.{module}"), name, None)
            getattr(traces, "cache_clear", jax.clear_caches)()
