"""The cascade policies beside Numba loops, and their cost as the items grow."""

import functools

import numpy as np

from jaxbandit import delays, envs, policies

from .jobs import study
from .rivals import numba_cascade
from .timing import Contender, alternate, ratio

SLOTS = 4
# Each job's policy, items, seeds and horizon.
JOBS = [
    ("CascadeUCB1", 16, 64, 100_000),
    ("CascadeKLUCB", 16, 16, 100_000),
    ("CascadeUCB1", 1000, 32, 5000),
    ("CascadeUCB1", 10_000, 16, 2000),
]


def slates(turns):
    report = {}
    for name, items, seeds, horizon in JOBS:
        means = np.where(np.arange(items) < SLOTS, 0.2, 0.05)
        cell = getattr(policies, name)(), envs.Cascade(envs.Bernoulli(means), SLOTS)
        rival = functools.partial(numba_cascade.run, means, SLOTS, name == "CascadeKLUCB")
        contenders = {
            "jaxbandit": study(*cell, delays.Constant(0), seeds=seeds, horizon=horizon),
            "Numba": Contender(rival, seeds, horizon),
        }
        timed = alternate(contenders, turns)
        row = {who: one.summary() for who, one in timed.items()}
        report[f"{name}, {items} items"] = row | {"over Numba": ratio(*timed.values())}
    return report
