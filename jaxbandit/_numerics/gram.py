"""The inverse of V = λI + Σ w·xx', kept by Sherman-Morrison updates in square-root form.

In float32 the textbook update of V⁻¹ drifts by whole factors once one arm takes most plays, and can
turn indefinite. Potter's form keeps S with V⁻¹ = SS', which is positive definite by construction.

A large S is kept block triangular, as panels of columns that end at the diagonal, so that a round
reads little more than half of it. With one panel the update is Potter's, and with a panel for each
column it would be Carlson's.
"""

import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.alarms import Alarm
from .._core.context import Context
from .._core.values import Spec
from . import draws, models
from .catalogue import Variances
from .sums import Kahan

# Stands in for a ridge of zero, for which V has no inverse to start from.
VANISHING_RIDGE = 1e-8
TOO_LARGE = (
    "a feature is so large beside the ridge that the estimate lost its precision; centre and scale "
    "the features, raise the ridge, or run in float64"
)
TOLERATED_ERROR = 0.03  # of one update, which later ones dilute
_PANEL = 16  # columns, which fill whole vectors on any processor
_MOST_PANELS = 8


class Projection(NamedTuple):
    """One regressor as the matrix sees it."""

    whitened: list[Array]  # f = S'x, for each panel
    gains: list[Array]  # each panel's share of the gain
    gain: Array  # V⁻¹x
    variance: Array  # x'V⁻¹x


class Gram(NamedTuple):
    """V = λI + Σxx', for a policy that counts other plays than its `Estimator` has rewards for.

    It is an immutable pytree, with one V for all arms or one for each, as in `Estimator`.

    Examples:
        >>> import jaxbandit as jb
        >>> context = jb.Context(covariates=[1.0], arms=2)
        >>> design = jb.glm.Gram.start(jb.Spec(100, context)).add(jb.glm.played(context, 0), 3.0)
        >>> print(design.widths(context))
        [0.5 1. ]
    """

    panels: tuple[Kahan, ...]  # of S: each is [rows, columns], or [arms, rows, columns]
    imprecise: Alarm
    catalogue: Variances | None = None

    @classmethod
    def start(cls, spec: Spec, ridge: Array | float = 1.0) -> "Gram":
        """V = ridge·I, for the contexts of the `spec` that `Policy.init` was given."""
        return cls.of_shape(models.parameter_shape(spec.context), ridge)

    @classmethod
    def of_shape(cls, parameter_shape: tuple[int, ...], ridge: Array | float) -> "Gram":
        """V = ridge·I for a `parameter_shape` of `[..., dim]`: one V for each leading entry."""
        *stack, dim = parameter_shape
        scale, ends = lax.rsqrt(effective_ridge(ridge)), _panel_ends(dim)
        panels = (
            jnp.broadcast_to(jnp.eye(end, end - start, -start) * scale, (*stack, end, end - start))
            for start, end in itertools.pairwise([0, *ends])
        )
        return cls(tuple(map(Kahan.of, panels)), Alarm(jnp.zeros(stack, bool), TOO_LARGE))

    @property
    def root(self) -> Array:
        """S, with V⁻¹ = SS': `[dim, dim]`, or `[arms, dim, dim]`."""
        dim = self.panels[-1].value.shape[-2]
        return jnp.concatenate([_padded(panel.value, dim, -2) for panel in self.panels], axis=-1)

    def with_root(self, root: Array) -> "Gram":
        """Replace S by another, which must have zeros where `root` has."""
        ends = [panel.value.shape[-2] for panel in self.panels]
        panels = (root[..., :end, start:end] for start, end in itertools.pairwise([0, *ends]))
        catalogue = self.catalogue and self.catalogue.outdated()
        return self._replace(panels=tuple(map(Kahan.of, panels)), catalogue=catalogue)

    def _in_one_panel(self) -> "Gram":
        """Keep Potter's own root whatever the dimension, since a seed's `noise` depends on it."""
        return self._replace(panels=(Kahan.of(self.root),))

    def widths(self, context: Context) -> Array:
        """`[arms]`: √(x'V⁻¹x) in a `context`."""
        if self.catalogue is not None and context._is_catalogue:
            return jnp.sqrt(self.catalogue.caught_up(context.features, self._variances).values)
        return jnp.sqrt(self._variances(models.regressors(context)))

    def _for_widths(self, spec: Spec) -> "Gram":
        """Keep the widths of a large, fixed catalogue, for a policy that calls `_seeing`."""
        if not Variances.pay_off(spec):
            return self
        return self._replace(catalogue=Variances.start(spec.arms, spec.dim))

    def _seeing(self, context: Context) -> "Gram":
        if self.catalogue is None or not context._is_catalogue:
            return self
        return self._replace(catalogue=self.catalogue.caught_up(context.features, self._variances))

    def _variances(self, x: Array) -> Array:
        return _total(jnp.sum(f * f, axis=-1) for f in self._whitened(x))

    def _whitened(self, x: Array) -> list[Array]:
        return [x[..., : panel.value.shape[-2]] @ panel.value for panel in self.panels]

    def solve(self, vector: Array) -> Array:
        """V⁻¹·vector, for `[dim]`, or `[arms, dim]` with one model for each arm."""
        gains = []
        for root, _ in self.panels:
            whitened = jnp.einsum("...i,...ij->...j", vector[..., : root.shape[-2]], root)
            gains.append(jnp.einsum("...ij,...j->...i", root, whitened))
        return _total(gains)

    def noise(self, key: Array) -> Array:
        """A draw from N(0, V⁻¹), shaped as in `solve`. It uses stream 1 of `key`."""
        normal = draws.normal(key, self.panels[-1].value.shape[:-1], stream=1)
        return _total(
            jnp.einsum("...ij,...j->...i", root, normal[..., rows - columns : rows])
            for root, _ in self.panels
            for rows, columns in [root.shape[-2:]]
        )

    def project(self, x: Array) -> Projection:
        """Project `x[dim]` through a single V, for `absorb`."""
        whitened = self._whitened(x)
        gains = [panel.value @ f for panel, f in zip(self.panels, whitened, strict=True)]
        return Projection(whitened, gains, _total(gains), _total(f @ f for f in whitened))

    def absorb(self, projection: Projection, weight: Array | float = 1.0) -> "Gram":
        """V + weight·xx', where `projection` is `project(x)`."""
        panels: list[Kahan] = []
        growth, before = jnp.ones(()), jnp.ones(())  # 1 + weight·‖f‖² so far, and its last root
        earlier = jnp.zeros(0)  # the gain so far
        for panel, f, gain in zip(self.panels, *projection[:2], strict=True):
            growth += weight * (f @ f)
            after = jnp.sqrt(growth)
            step = gain * (-weight / (growth + after * before))
            if panels:
                step = _total([earlier * (-weight / (after * before)), step])
            panels.append(panel.add_outer(step, f))
            earlier, before = _total([earlier, gain]) if len(panels) > 1 else gain, after
        # Along x, S shrinks by √growth through a subtraction, which loses as many digits.
        lost = growth > (TOLERATED_ERROR / jnp.finfo(growth.dtype).eps) ** 2
        u = projection.gain * jnp.sqrt(weight / growth)
        catalogue = self.catalogue and self.catalogue.changed(u)
        return Gram(tuple(panels), self.imprecise.raise_if(lost), catalogue)

    def add(self, played: models.Played, weight: Array | float = 1.0) -> "Gram":
        """V + weight·xx', where `played` is `played(context, action)`."""
        x, model = played
        return models.update_model(self, model, lambda one: one.absorb(one.project(x), weight))

    def has_full_rank(self) -> Array:
        """Whether the data alone make V invertible, so that a vanishing ridge no longer counts."""
        return VANISHING_RIDGE * _total(jnp.sum(root**2) for root, _ in self.panels) < 1e-3


def _panel_ends(dim: int) -> list[int]:
    """List where panels end. The first, the shortest, takes columns that fill no vector."""
    width = _PANEL * -(-dim // (_PANEL * _MOST_PANELS))
    return list(range(dim, _PANEL - 1, -width))[::-1] or [dim]


def _padded(x: Array, length: int, axis: int = -1) -> Array:
    sides = [(0, 0)] * x.ndim
    sides[axis] = 0, length - x.shape[axis]
    return jnp.pad(x, sides) if length > x.shape[axis] else x


def _total(parts: Iterable[Array]) -> Array:
    """The sum of arrays whose last axes grow, as if they were padded with zeros."""
    return functools.reduce(lambda a, b: (_padded(a, b.shape[-1]) if b.ndim else a) + b, parts)


def effective_ridge(ridge: Array | float | None) -> Array:
    ridge = 0.0 if ridge is None else ridge
    return jnp.where(ridge > 0, ridge, VANISHING_RIDGE).astype(float)
