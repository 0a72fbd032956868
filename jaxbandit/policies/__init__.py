"""Learners: the two papers' four algorithms, and the field's baselines.

Subclass `jaxbandit.Policy` for your own. K is the number of arms and T the horizon. A linear policy
keeps one θ for a context with `features`, and one for each arm otherwise.

Examples:
    >>> from jaxbandit import policies
    >>> policies.Thompson("logistic", scale=0.5)
    Thompson(link='logistic', ridge=1, refit=1.25, scale=0.5, propensities=False, floor=None)
"""

from ._anonymous import Anonymous, CompositeLoss
from ._best_arm import KLLUCB, SequentialHalving, TrackAndStop
from ._bold import BOLD
from ._context_free import EXP3, KLUCB, UCB1, BetaTS, Uniform
from ._conversions import DelayedKLUCB, DelayedTS, DelayedUCB, PatientBandits
from ._dafa import DAFA, SquareCB
from ._delayed_ofu import DelayedOFU
from ._discounted import DiscountedLinUCB
from ._ducb import DUCB
from ._elimination import OPSE, SuccessiveElimination
from ._exp4 import EXP4, EXP4DALE
from ._greedy import EpsilonGreedy, Greedy
from ._linucb import GLMUCB, LinUCB
from ._neural_linear import NeuralLinear
from ._neural_ucb import NeuralTS, NeuralUCB
from ._otf import OTFLinTS, OTFLinUCB
from ._progressive import Progressive
from ._qpmd import QPMD
from ._slates import CascadeKLUCB, CascadeUCB1, TopK
from ._suplinucb import SupLinUCB
from ._thompson import Thompson
from ._windowed import Naive, Windowed
from ._zimmert_seldin import ZimmertSeldin

__all__ = [
    "BOLD",
    "DAFA",
    "DUCB",
    "EXP3",
    "EXP4",
    "EXP4DALE",
    "GLMUCB",
    "KLLUCB",
    "KLUCB",
    "OPSE",
    "QPMD",
    "UCB1",
    "Anonymous",
    "BetaTS",
    "CascadeKLUCB",
    "CascadeUCB1",
    "CompositeLoss",
    "DelayedKLUCB",
    "DelayedOFU",
    "DelayedTS",
    "DelayedUCB",
    "DiscountedLinUCB",
    "EpsilonGreedy",
    "Greedy",
    "LinUCB",
    "Naive",
    "NeuralLinear",
    "NeuralTS",
    "NeuralUCB",
    "OTFLinTS",
    "OTFLinUCB",
    "PatientBandits",
    "Progressive",
    "SequentialHalving",
    "SquareCB",
    "SuccessiveElimination",
    "SupLinUCB",
    "Thompson",
    "TopK",
    "TrackAndStop",
    "Uniform",
    "Windowed",
    "ZimmertSeldin",
]
