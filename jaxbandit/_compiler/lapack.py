"""SciPy's LAPACK and BLAS, which jaxlib calls too, for kernels to call."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import threadpoolctl

_lock, _restoring, _users = threading.Lock(), contextlib.ExitStack(), 0


def symbol(routine: str) -> str:
    """Name a routine as kernels import it."""
    return f"jaxbandit_{routine}"


def has_64_bit_integers() -> bool:
    """Tell whether SciPy's routines take 64-bit integers. Kernels pass 32-bit ones."""
    import scipy

    return bool(scipy.show_config("dicts")["Build Dependencies"]["blas"].get("cython blas ilp64"))


def address(routine: str) -> int:
    from scipy.linalg import cython_blas, cython_lapack

    modules: Any = cython_blas, cython_lapack
    capsule = (modules[0].__pyx_capi__ | modules[1].__pyx_capi__)[routine]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


@functools.cache
def _pools() -> Any:
    return threadpoolctl.ThreadpoolController()


def _limit() -> Any:
    return _pools().limit(limits=1, user_api="blas")


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS to one thread: each core has its own block, and more would change rounding."""
    global _users
    with _lock:
        if not _users:
            # Only the thread that limits a shared pool can lift that, and any user may end last.
            owner, limit = _restoring.enter_context(ThreadPoolExecutor(1)), contextlib.ExitStack()
            owner.submit(lambda: limit.enter_context(_limit())).result()
            _restoring.callback(lambda: owner.submit(limit.close).result())
        _users += 1
    try:
        with _limit():  # under OpenMP, each thread has a pool of its own
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restoring.close()
