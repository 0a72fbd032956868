"""The policies for conversions, beside the same rules in NumPy."""

import functools

from jaxbandit import delays, envs, policies

from .jobs import study
from .rivals import numpy_conversions
from .timing import Contender, alternate, ratio

RATES, MEAN_DELAY, WINDOW, HORIZON, SEEDS = [0.1, 0.05, 0.03], 500, 1000, 10_000, 256


def conversions(turns):
    law, report = delays.Geometric(MEAN_DELAY), {}
    for name in ("DelayedUCB", "DelayedKLUCB", "DelayedTS", "PatientBandits"):
        policy = getattr(policies, name)(*(WINDOW, law) * (name != "PatientBandits"))
        cell = policy, envs.Bernoulli(RATES), delays.ByReward(law)
        rival = functools.partial(numpy_conversions.run, name, RATES, MEAN_DELAY, WINDOW)
        contenders = {
            "jaxbandit": study(*cell, seeds=SEEDS, horizon=HORIZON),
            "NumPy": Contender(rival, SEEDS, HORIZON),
        }
        timed = alternate(contenders, turns)
        report[name] = {who: one.summary() for who, one in timed.items()}
        report[name]["over NumPy"] = ratio(*timed.values())
    return report
