"""Warnings and faults that a part of a policy's state raises by itself."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Alarm:
    """A flag that joins a policy's `errors` or `warnings`, wherever it lies in the state."""

    raised: Array  # booleans, of any shape
    message: str = dataclasses.field(metadata={"static": True})
    fatal: bool = dataclasses.field(default=False, metadata={"static": True})  # or it only warns

    def set(self, raised: Array) -> Self:
        return dataclasses.replace(self, raised=raised)

    def raise_if(self, trouble: Array) -> Self:
        return self.set(self.raised | trouble)


def alarms_in(state: Any, fatal: bool = False) -> dict[str, Array]:
    """Return the messages of a state's warnings, or of its faults, with whether each is raised."""
    found: dict[str, Array] = {}
    for node in jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, Alarm)):
        if isinstance(node, Alarm) and node.fatal == fatal:
            found[node.message] = found.get(node.message, False) | jnp.any(node.raised)
    return found
