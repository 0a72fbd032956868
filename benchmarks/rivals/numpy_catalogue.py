"""LinUCB and Thompson sampling on fixed arms in NumPy, batched over seeds, with a fixed lag.

A reward moves every arm's estimate and variance by one matrix product.
"""

import collections

import numpy as np


def run(name, features, scale, noise, lag, seeds, horizon):
    """Return each seed's regret."""
    rng, (arms, dim), rows = np.random.default_rng(1), features.shape, np.arange(seeds)
    truth = rng.standard_normal((seeds, dim), np.float32)
    means = (truth / np.linalg.norm(truth, axis=1)[:, None]) @ features.T
    theta, root = np.zeros_like(truth), np.repeat(np.eye(dim, dtype=np.float32)[None], seeds, 0)
    predicted, variances = np.zeros_like(means), np.ones_like(means)
    waiting, earned = collections.deque(), np.zeros(seeds)
    for t in range(horizon):
        if name == "Thompson":
            luck = np.einsum("sij,sj->si", root, rng.standard_normal((seeds, dim), np.float32))
            arm = np.argmax((theta + scale * luck) @ features.T, axis=1)
        elif t <= lag:  # all arms tie
            arm = rng.integers(arms, size=seeds)
        else:
            arm = np.argmax(predicted + scale * np.sqrt(variances), axis=1)
        earned += (mean := means[rows, arm])
        waiting.append((features[arm], mean + noise * rng.standard_normal(seeds, np.float32)))
        if len(waiting) > lag:
            x, reward = waiting.popleft()
            whitened = np.einsum("si,sij->sj", x, root)
            gain = np.einsum("sij,sj->si", root, whitened)
            growth = 1 + np.sum(whitened**2, axis=1, keepdims=True)
            surprise = (reward - np.sum(theta * x, axis=1))[:, None] / growth
            theta += surprise * gain
            root -= (gain / (growth + np.sqrt(growth)))[:, :, None] * whitened[:, None, :]
            if name == "LinUCB":
                change = gain @ features.T
                predicted += surprise * change
                variances -= change * change / growth
    return horizon * means.max(axis=1) - earned
