"""JAX's random generator, unrolled so that a compiler can fuse it."""

import jax
import numpy as np
from jax import Array, lax

_u32 = np.uint32
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


@jax.jit
def threefry(key0: Array, key1: Array, x0: Array, x1: Array) -> tuple[Array, Array]:
    """Twenty rounds of Threefry-2x32 (Salmon et al., 2011), elementwise."""
    schedule = (key0, key1, key0 ^ key1 ^ _u32(0x1BD11BDA))
    x0, x1 = x0 + key0, x1 + key1
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x0 = lax.add(x0, x1)
            rotated = lax.shift_left(x1, _u32(bits)) | lax.shift_right_logical(x1, _u32(32 - bits))
            x1 = lax.bitwise_xor(rotated, x0)
        x0, x1 = x0 + schedule[group % 3], x1 + schedule[(group + 1) % 3] + _u32(group)
    return x0, x1
