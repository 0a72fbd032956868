"""Linear policies on a fixed catalogue, beside NumPy; and what a slate of ten costs."""

import functools

import numpy as np

from jaxbandit import delays, envs, policies

from .jobs import study
from .rivals import numpy_catalogue
from .timing import Contender, alternate, ratio

LAG, SCALE, NOISE, SLOTS = 20, 0.3, 0.5, 10
# Each job's arms, dimension, horizon and seeds.
JOBS = [(100, 10, 2000, 256), (1000, 20, 1000, 64), (10_000, 32, 400, 16), (100_000, 32, 100, 16)]
POLICIES = {"LinUCB": policies.LinUCB(alpha=SCALE), "Thompson": policies.Thompson(scale=SCALE)}


def catalogues(turns):
    report, lag = {}, delays.Constant(LAG)
    for arms, dim, horizon, seeds in JOBS:
        features = np.random.default_rng(0).standard_normal((arms, dim), np.float32)
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        env, sizes = envs.GLM(features=features, fixed_arms=True, noise=NOISE), (seeds, horizon)
        for name, policy in POLICIES.items():
            rival = functools.partial(numpy_catalogue.run, name, features, SCALE, NOISE, LAG)
            contenders = {
                "jaxbandit": study(policy, env, lag, seeds=seeds, horizon=horizon),
                "NumPy": Contender(rival, *sizes),
            }
            if arms == 10_000:
                cell = policies.TopK(policy), envs.SemiBandit(env, SLOTS), lag
                contenders["slates"] = study(*cell, seeds=seeds, horizon=horizon)
            timed = alternate(contenders, turns)
            row = {who: one.summary() for who, one in timed.items()}
            row["over NumPy"] = ratio(timed["jaxbandit"], timed["NumPy"])
            if "slates" in timed:
                row["decisions that a slate costs"] = ratio(timed["jaxbandit"], timed["slates"])
            report[f"{name}, {arms} x {dim}"] = row
    return report
