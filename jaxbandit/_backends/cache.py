"""Keeping programs: in memory for this process, and native kernels on disk for the next.

Both are bounded in bytes, and drop the least recently used first. An entry on disk is machine code
that will be run. So the folder must belong to the user alone, and any entry that fails its
checksum is ignored. A folder that cannot be read or written is skipped.
"""

import contextlib
import hashlib
import math
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

Entry = TypeVar("Entry")

DISK_BYTES = 2**28
_LEAST_BYTES = 2**12  # that any entry counts for
_CHECKSUM_BYTES = 32


class Cache:
    """Computes each entry once, however many threads ask. An exception is not kept."""

    def __init__(self, max_bytes: float = math.inf) -> None:
        self.max_bytes, self.bytes = max_bytes, 0
        self._entries: dict[Hashable, tuple[Any, int]] = {}  # with sizes; the last used is last
        self._computing = weakref.WeakValueDictionary[Hashable, Any]()
        self._lock = threading.Lock()

    def get(
        self,
        key: Hashable,
        compute: Callable[[], Entry],
        size: Callable[[Entry], int] = lambda _: 0,
    ) -> Entry:
        with self._turn(key):
            if (found := self._entries.get(key)) is None:
                entry = compute()
                found = entry, max(size(entry), _LEAST_BYTES)
            if found[1] <= self.max_bytes:
                self._keep(key, found)
        return found[0]

    def take(self, key: Hashable, compute: Callable[[], Entry]) -> Entry:
        """Remove an entry and return it, or else compute one. The caller is free to change it."""
        with self._turn(key), self._lock:
            found = self._entries.pop(key, None)
            self.bytes -= found[1] if found else 0
        return found[0] if found else compute()

    def _turn(self, key: Hashable) -> Any:
        with self._lock:
            return self._computing.setdefault(key, threading.RLock())

    def _keep(self, key: Hashable, found: tuple[Any, int]) -> None:
        with self._lock:
            self.bytes += found[1] - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = found
            while self.bytes > self.max_bytes:
                self.bytes -= self._entries.pop(next(iter(self._entries)))[1]


MEMORY = Cache(2**27)


def on_disk(key: str, compute: Callable[[], bytes]) -> bytes:
    """Return what is stored under a key, or else compute and store it."""
    folder = _private_folder()
    if folder is None:
        return compute()
    path = folder / f"{key}.kernel"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        content = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == _checksum(key, content):
            with contextlib.suppress(OSError):
                os.utime(path)  # the least recently used go first
            return content
    content = compute()
    if len(content) <= DISK_BYTES // 8:
        with contextlib.suppress(OSError):
            _make_room(folder, len(content))
            # Renamed into place, so that another process sees all of it or nothing.
            with tempfile.NamedTemporaryFile(dir=folder, suffix=".kernel", delete=False) as file:
                file.write(_checksum(key, content) + content)
            os.replace(file.name, path)
    return content


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _private_folder() -> Path | None:
    root = os.environ.get("JAXBANDIT_CACHE", platformdirs.user_cache_dir("jaxbandit"))
    if not root or sys.platform == "win32":  # where a folder's mode does not show who may write
        return None
    folder = Path(os.path.expanduser(root), "kernels")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    shared = status.st_uid != os.getuid() or status.st_mode & 0o077
    return None if shared else folder


def _make_room(folder: Path, needed: int) -> None:
    entries = []
    for path in folder.glob("*.kernel"):
        with contextlib.suppress(FileNotFoundError):  # another process has just removed it
            status = path.stat()
            entries.append((status.st_mtime_ns, max(status.st_size, _LEAST_BYTES), path))
    for _, size, path in sorted(entries, reverse=True):
        needed += size
        if needed > DISK_BYTES:
            path.unlink(missing_ok=True)
