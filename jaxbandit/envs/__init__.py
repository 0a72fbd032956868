"""Sources of contexts and rewards: synthetic, adversarial, and from users' data.

Subclass `jaxbandit.Environment` for your own, or give `Scripted` a function.

Examples:
    >>> from jaxbandit import envs
    >>> clicks = envs.GLM("logistic", dim=5, arms=20)
    >>> envs.Sleeping(clicks, probability=0.8).reward_range
    (0.0, 1.0)
"""

from ._adaptive import Adaptive, PunishFavourite
from ._adversaries import BlockedLosses, HiddenGap, SwitchingLeader
from ._changing import Drifting, Sleeping, Switching
from ._classification import Classification
from ._explicit import Bernoulli, Gaussian, Scripted, Table
from ._glm import GLM, LinearBernoulli
from ._nonlinear import Nonlinear, Wheel
from ._realizable import Realizable
from ._signals import Spread, Traces
from ._slates import Cascade, PositionBased, SemiBandit

__all__ = [
    "GLM",
    "Adaptive",
    "Bernoulli",
    "BlockedLosses",
    "Cascade",
    "Classification",
    "Drifting",
    "Gaussian",
    "HiddenGap",
    "LinearBernoulli",
    "Nonlinear",
    "PositionBased",
    "PunishFavourite",
    "Realizable",
    "Scripted",
    "SemiBandit",
    "Sleeping",
    "Spread",
    "Switching",
    "SwitchingLeader",
    "Table",
    "Traces",
    "Wheel",
]
