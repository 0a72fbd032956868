"""The policies for conversions in NumPy, batched over seeds, under geometric delays."""

import numpy as np


def kl_bound(successes, effective, level):
    successes = np.maximum(successes, 1e-20)
    excess = level + np.sqrt(level * (level + 2 * successes))
    for _ in range(4):
        above = excess - successes * np.log1p(excess / successes) - level
        excess -= above * (1 + successes / excess)
    return np.minimum((successes + excess) / effective, 1)


def run(name, rates, mean_delay, window, seeds, horizon):
    """Return each seed's regret."""
    rng, rates, rows = np.random.default_rng(0), np.float32(rates), np.arange(seeds)
    arms, patient = len(rates), name == "PatientBandits"
    plays, successes, settled = np.zeros((3, seeds, arms), np.float32)
    due = np.zeros((horizon + 1, seeds, arms), np.float32)
    recent = np.zeros((window, seeds * arms), np.float32)  # a ring, so that BLAS weighs the plays
    reported = np.float32(1 - (mean_delay / (1 + mean_delay)) ** np.arange(1, window + 2))
    by_slot = np.tile(reported[window - 1 :: -1], 2)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for t in range(horizon):
            level, slot = np.float32(np.log(t + 1)), t % window
            if patient:
                width = np.float32(np.sqrt(2 * np.log(2 * arms * horizon**3)) + 2)
                scores = successes / plays + width / np.sqrt(plays)
            else:
                effective = (by_slot[window - slot :][:window] @ recent).reshape(seeds, arms)
                effective += settled * reported[-1]
                if name == "DelayedUCB":
                    scores = (successes + np.sqrt(plays * level / 2)) / effective
                elif name == "DelayedKLUCB":
                    scores = kl_bound(successes, effective, level)
                else:
                    scores = rng.beta(1 + successes, 1 + np.maximum(effective - successes, 0))
            noise = rng.random((seeds, arms + 1), np.float32)
            arm = np.argmax(np.where(plays > 0, scores, 1e30) * (1 + 1e-6 * noise[:, 1:]), axis=1)
            plays[rows, arm] += 1
            if not patient:
                settled += recent[slot].reshape(seeds, arms)
                recent[slot] = (arm[:, None] == np.arange(arms)).ravel()
            (won,) = np.nonzero(noise[:, 0] < rates[arm])
            delay = rng.geometric(1 / (1 + mean_delay), len(won)) - 1
            when = np.where(patient | (delay <= window), np.minimum(t + delay, horizon), horizon)
            due[when, won, arm[won]] += 1
            successes += due[t]
    return plays @ (rates.max() - rates)
