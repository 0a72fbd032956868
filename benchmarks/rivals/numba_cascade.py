"""The cascade policies with no delay, as plain Numba loops over one seed at a time."""

# ruff: noqa: NPY002
import math

import numba
import numpy as np


@numba.njit(fastmath=True)
def kl_upper(p, level):
    if p == 1:
        return 1.0
    own = p * math.log(max(p, 1e-300))
    q = min(p + math.sqrt(level / 2), 1 - (1 - p) * math.exp((own - level) / (1 - p)), 1 - 1e-9)
    target, step = own + (1 - p) * math.log(1 - p) - level, 1.0
    while step > 1e-5:
        step = (target - p * math.log(q) - (1 - p) * math.log(1 - q)) * q * (1 - q) / (q - p)
        q -= step
    return q


@numba.njit(fastmath=True)
def run(means, slots, use_kl, seeds, horizon):
    """Return each seed's regret. `means` falls, and ties go to the last item."""
    items, regrets = len(means), np.zeros(seeds)
    best_miss, upper = np.prod(1 - means[:slots]), np.empty(len(means))
    for seed in range(seeds):
        np.random.seed(seed)
        looks, clicks = np.ones(items), (np.random.random(items) < means).astype(np.float64)
        for t in range(1, horizon + 1):
            log_t = math.log(max(t, 3))
            if use_kl:
                for item in range(items):
                    level = (log_t + 3 * math.log(log_t)) / looks[item]
                    upper[item] = kl_upper(clicks[item] / looks[item], level)
            else:
                for item in range(items):
                    upper[item] = clicks[item] / looks[item] + math.sqrt(1.5 * log_t / looks[item])
            miss, clicked = 1.0, False
            for _ in range(slots):
                top, highest = 0, -1.0
                for item in range(items):
                    if upper[item] >= highest:
                        top, highest = item, upper[item]
                upper[top] = -2
                miss *= 1 - means[top]
                if not clicked:
                    clicked = np.random.random() < means[top]
                    looks[top] += 1
                    clicks[top] += clicked
            regrets[seed] += miss - best_miss
    return regrets
