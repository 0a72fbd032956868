"""Policies for conversions, which go through every past play in every round."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import xlogy


class Conversions:
    """``cdf(arm, d)`` is P(delay <= d), or None to estimate it."""

    def __init__(self, arms, window, cdf=None):
        self.arms, self.window, self.cdf = arms, window, cdf
        self.played, self.converted = [], []  # arms; (arm, delay, reward)

    def play(self, action):
        self.played.append(int(action))

    def receive(self, s, reward):
        if (delay := len(self.played) - s) <= self.window:
            self.converted.append((self.played[s - 1], delay, reward))

    @property
    def t(self):
        return len(self.played) + 1

    def counts(self):
        """N, S and the effective plays."""
        ages = self.t - 1 - np.arange(1, self.t)
        mass = np.full(self.window + 1, 1 / ((self.window + 1) * self.t))
        plays, successes, effective = np.zeros((3, self.arms))
        for arm, delay, reward in self.converted:
            successes[arm] += reward
            mass[delay] += reward / np.sum(ages >= delay)
        cdf = self.cdf or (lambda arm, d: mass[: d + 1].sum() / mass.sum())
        for arm, age in zip(self.played, ages, strict=True):
            plays[arm] += 1
            effective[arm] += cdf(arm, min(age, self.window))
        return plays, successes, effective

    def scores(self, x, available):
        index = [self.index(*arm) if arm[0] else np.inf for arm in zip(*self.counts(), strict=True)]
        return np.where(available, index, -np.inf)


class DelayedUCB(Conversions):
    def index(self, plays, successes, effective):
        width = np.sqrt(plays / effective) * np.sqrt(np.log(self.t) / (2 * effective))
        return successes / effective + width


class DelayedKLUCB(Conversions):
    def index(self, plays, successes, effective):
        rate = successes / effective

        def excess(q):
            return effective * (xlogy(rate, rate / q) + q - rate) - np.log(self.t)

        return 1 if rate >= 1 or excess(1) <= 0 else brentq(excess, rate + 1e-12, 1)


class PatientBandits(Conversions):
    def __init__(self, arms, horizon, alpha):
        super().__init__(arms, horizon, lambda arm, d: 1)
        self.alpha = alpha

    def index(self, plays, successes, effective):
        width = np.sqrt(2 * np.log(2 * self.arms * self.window**3) / plays)
        return successes / plays + width + 2 * plays ** -min(self.alpha, 0.5)
