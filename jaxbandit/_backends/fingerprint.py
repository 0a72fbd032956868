"""What turns a traced program into numbers. If it changes, no earlier work is reused."""

from pathlib import Path

from .._version import versions
from .digest import digest

_PACKAGE = Path(__file__).parents[1]
# Each back end's own source, and what that runs from elsewhere in the package.
_FILES = {
    "native": ("_backends/native/*.py", "_compiler/**/*.py"),
    "jax": ("_backends/xla/*.py", "_core/*.py"),
}
_LIBRARIES = {"native": ("jax", "llvmlite", "scipy"), "jax": ("jax", "jaxlib", "scipy")}


def sources(backend: str) -> list[Path]:
    patterns = *_FILES[backend], "_backends/*.py", "_jaxtools/*.py"
    return [path for one in patterns for path in sorted(_PACKAGE.glob(one), key=Path.as_posix)]


# Read on import: after an upgrade, the files no longer say what a running process does.
_SOURCES = {name: digest([x.read_text("utf-8") for x in sources(name)]) for name in _FILES}


def fingerprint(backend: str) -> str:
    return digest(_SOURCES[backend], [versions()[name] for name in _LIBRARIES[backend]])
