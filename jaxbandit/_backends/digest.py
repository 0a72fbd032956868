"""Telling whether two traced programs are the same. What is not understood counts as different."""

import enum
import functools
import hashlib
import re
import uuid
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from .._jaxtools.jaxprs import CALLS, expand, is_partitionable

_PLAIN = (type(None), bool, int, float, complex, str, bytes, enum.Enum, np.dtype)
_COMMONEST = frozenset((str, int, bool, type(None)))
_EQUATION_BYTES = 2**10
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def digest(*contents: Any) -> str:
    """Hash programs, arrays and plain values, alike in every process."""
    return _Encoder(contents).hexdigest()


def digest_with_size(program: ClosedJaxpr) -> tuple[str, int]:
    """Hash a program, and estimate the bytes that it takes, traced or compiled."""
    encoder = _Encoder((program,))
    return encoder.hexdigest(), 2 * encoder.array_bytes + _EQUATION_BYTES * encoder.equations


class _Encoder:
    """Lists the bytes that stand for a value. Stored results rely on their staying the same."""

    def __init__(self, value: Any) -> None:
        self.array_bytes = self.equations = 0
        self._pieces: list[Any] = []
        self._bodies: dict[Any, slice] = {}  # those of jitted functions recur
        self._add(value)

    def hexdigest(self) -> str:
        hasher = hashlib.sha256()
        for piece in self._pieces:
            hasher.update(piece)
        return hasher.hexdigest()[:32]

    def _add(self, value: Any) -> None:
        write = self._pieces.append
        if type(value) in _COMMONEST:
            write(f"{value!r};".encode())
        elif isinstance(value, (list, tuple)):
            write(b"[%d" % len(value))
            for item in value:
                self._add(item)
        elif isinstance(value, (ClosedJaxpr, Jaxpr)):
            self._add(getattr(value, "consts", ()))
            self._add_program(getattr(value, "jaxpr", value))
        elif isinstance(value, dict):
            self._add(list(value.items()))
        elif isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            self._add([str(value.dtype), jax.random.key_data(value)])
        elif hasattr(value, "__array__") and not isinstance(value, type):
            self._add_array(np.asarray(value))
        elif isinstance(value, _PLAIN) or _describes_itself(value):
            write(f"{value!r};".encode())
        else:
            write(uuid.uuid4().bytes)

    def _add_array(self, array: np.ndarray) -> None:
        self._pieces.append(f"{_dtype_name(array.dtype)}{array.shape}".encode())
        self._pieces.append(array.ravel().view(np.uint8))
        self.array_bytes += array.nbytes

    def _add_program(self, jaxpr: Any) -> None:
        if jaxpr in self._bodies:
            self._pieces += self._pieces[self._bodies[jaxpr]]
            return
        numbers, write = dict[Any, int](), self._pieces.append

        def add_variables(variables: Sequence[Any]) -> None:
            write(b"[%d" % len(variables))
            for x in variables:
                if isinstance(x, Literal):
                    self._add_array(np.asarray(x.val))
                else:
                    write(b"'%d:%s';" % (numbers.setdefault(x, len(numbers)), _type_name(x.aval)))

        start = len(self._pieces)
        add_variables([*jaxpr.constvars, *jaxpr.invars])
        for equation in jaxpr.eqns:
            write(f"[3{equation.primitive.name!r};".encode())
            self._add(_what_matters(equation))
            add_variables([*equation.invars, *equation.outvars])
        add_variables(jaxpr.outvars)
        self._bodies[jaxpr] = slice(start, len(self._pieces))
        self.equations += len(jaxpr.eqns)


@functools.lru_cache(1024)
def _dtype_name(dtype: Any) -> str:
    return str(dtype)


@functools.lru_cache(4096)
def _type_name(aval: Any) -> bytes:
    return aval.str_short().encode()


def _describes_itself(value: Any) -> bool:
    """Tell whether a value's `repr` says all about it, as for JAX's shapes and dtypes."""
    kind = value if isinstance(value, type) else type(value)
    from_jax = kind.__module__.startswith(("jax.", "jaxlib.", "numpy"))
    return from_jax and (value is kind or not callable(value)) and not _ADDRESS.search(repr(value))


def _what_matters(equation: JaxprEqn) -> Any:
    primitive, parameters = equation.primitive.name, equation.params
    if primitive in CALLS:
        return parameters[CALLS[primitive]]
    if primitive.startswith("debug_"):  # it gives nothing back
        return None
    if primitive.endswith("_callback"):  # it runs Python that no trace can see
        return object()
    if primitive == "call_hi_primitive":
        avals: Any = [variable.aval for variable in equation.invars]
        shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
        return jax.make_jaxpr(functools.partial(expand, **parameters))(*shapes)
    if primitive in ("random_wrap", "random_seed"):
        return parameters["impl"].name
    drawing = is_partitionable(equation) if primitive.startswith("random_") else None
    return sorted(parameters.items()), drawing
