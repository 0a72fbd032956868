"""How large to make buffers, and when to refuse a study that cannot fit."""

import math
import os
from typing import Any, NamedTuple

import jax

from .._core.component import parts
from .._core.protocols import Delay, Policy
from .._engine.calls import follow_up
from .._engine.pending import Capacity, power_of_two
from ..delays import FIFO
from .machine import cores, host_memory

_CPU_BLOCK_MEMORY = 2**31
_SMALL_CARD = 2**33
# Most studies need no more than these, and so are traced once and share one program.
_LEAST = Capacity(tickets=512, span=8192)
USUAL_ROWS = 256
_LEAST_GPU_ROWS = 8
_RARE = 30  # the natural log of the odds against an overflow, which costs only a rerun


def devices() -> list[Any]:
    chosen = jax.default_device.value
    if chosen is None:
        return jax.local_devices()
    return jax.local_devices(backend=chosen) if isinstance(chosen, str) else [chosen]


class Room(NamedTuple):
    """The memory that a study may use on a device, in bytes."""

    platform: str
    limit: float  # beyond which work is refused
    for_block: int  # what a core's task, or all the tasks on a card, aim to stay within
    share: str  # the limit, in words


def host_room() -> Room:
    """Find the host's room. A block's share is the same on most machines, so that shards agree."""
    limit = host_memory() // 2
    return Room("cpu", limit, min(_CPU_BLOCK_MEMORY, limit // cores()), "half of the cpu memory")


def room(device: Any, backend: str) -> Room:
    if device.platform == "cpu":
        return host_room()
    pool = (device.memory_stats() or {}).get("bytes_limit")
    if not pool:  # JAX has been told to keep none, and cannot say how large the card is
        return Room(device.platform, math.inf, _SMALL_CARD // 2, "none")
    if backend != "native":
        return Room(device.platform, pool / 2, pool // 2, "half of JAX's pool on the GPU")
    # Native kernels allocate beside the pool, where CUDA's context and their stacks also lie.
    outside = max(int(pool / _pool_fraction()) - pool, 0)
    share = "three quarters of the GPU memory that XLA_PYTHON_CLIENT_MEM_FRACTION leaves free"
    return Room(device.platform, 0.75 * outside, outside // 2, share)


def _pool_fraction() -> float:
    """Read the share of a card that JAX takes."""
    given = os.getenv("XLA_CLIENT_MEM_FRACTION") or os.getenv("XLA_PYTHON_CLIENT_MEM_FRACTION")
    return float(given or 0.75)


def require_fit(needed: float, room: Room, what: str, remedy: str) -> None:
    if needed > room.limit:
        raise ValueError(
            f"{what} needs about {needed / 2**30:,.1f} GiB, and the limit is "
            f"{room.limit / 2**30:,.1f} GiB ({room.share}); {remedy}"
        )


def usual_capacity(policy: Policy, horizon: int) -> Capacity:
    """Size the default buffers. A follow-up sorts the whole pool, so it gets a small one."""
    tickets = _LEAST.tickets if follow_up(policy) is None else min(_LEAST.tickets, 128)
    return _limited(tickets, _LEAST.span, horizon)


def first_capacity(policy: Policy, law: Delay, horizon: int) -> Capacity:
    """Guess buffer sizes from the law's means. A wrong guess is caught, and the block rerun."""
    laws = [part for part in parts(law) if isinstance(part, Delay)]
    means = [getattr(part, "mean", None) for part in laws]
    mean = max((m for m in means if isinstance(m, float) and math.isfinite(m)), default=0.0)
    tickets = mean + math.sqrt(2 * mean * _RARE) + 2 * _RARE / 3  # Bernstein's inequality
    span = horizon if any(part._heavy_tailed for part in laws) else _RARE * mean
    if any(isinstance(part, FIFO) for part in laws):  # all wait for the longest delay so far
        tickets = mean * math.log(horizon) + 2 * tickets
    if law.largest <= 2 * mean + 2:  # delays this regular may all be pending at once
        tickets = law.largest + 1
    if math.isfinite(law.largest):
        span = law.largest + 1
    usual = usual_capacity(policy, horizon)
    return _limited(max(tickets, usual.tickets), max(span, usual.span), horizon)


def grown(capacity: Capacity, overflowed: Any, horizon: int) -> Capacity:
    tickets, span = capacity
    return _limited(
        tickets * (4 if overflowed[0] else 1), span * (16 if overflowed[1] else 1), horizon
    )


def _limited(tickets: float, span: float, horizon: int) -> Capacity:
    return Capacity(power_of_two(min(tickets, horizon)), power_of_two(min(span, horizon)))


def log_rows(checkpoints: int, platform: str = "cpu") -> int:
    """Round a log's length up, so that other checkpoints seldom mean another program.

    A GPU's log is kept short, since every row of it is copied to the host.
    """
    return power_of_two(max(checkpoints, USUAL_ROWS if platform == "cpu" else _LEAST_GPU_ROWS))
