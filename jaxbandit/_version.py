import functools
from importlib import metadata

__version__ = "0.2.0"


@functools.cache
def versions() -> dict[str, str]:
    """List the versions of this package, and of those that can change its numbers."""
    others = "jax", "jaxlib", "llvmlite", "numpy", "optax", "scipy", "xarray"
    return {"jaxbandit": __version__} | {name: metadata.version(name) for name in others}
