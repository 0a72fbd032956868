"""An adaptive trial in float64, with lists of outcomes and a fine even grid."""

import numpy as np
from scipy import optimize, stats


class Trial:
    def __init__(self, arms, looks, superiority, inferiority=None, **rules):
        self.arms, self.looks, self.rules = arms, list(looks), rules
        self.superiority = np.broadcast_to(superiority, len(self.looks))
        inferiority = 1 - self.superiority if inferiority is None else inferiority
        self.inferiority = np.broadcast_to(inferiority, len(self.looks))
        self.outcomes = [[] for _ in range(arms)]
        self.live, self.control = list(range(arms)), rules.get("control")
        self.ending, self.last_look = None, 0
        self.divide(dict(enumerate(rules.get("start_shares", [1] * arms))))

    @property
    def received(self):
        return sum(map(len, self.outcomes))

    def observe(self, arm, outcome):
        self.outcomes[arm].append(outcome)
        if self.received in self.looks and not self.ending:
            self.look(self.looks.index(self.received))

    def close(self):
        if not self.ending and 0 < self.received < self.looks[-1]:
            self.look(len(self.looks) - 1)
        self.ending = self.ending or "inconclusive"
        if self.control is not None:
            return self.control
        return self.live[0] if self.ending == "superiority" else np.nan

    def posterior(self, y):
        higher = self.rules.get("maximize", True)
        if self.rules.get("outcome") == "normal":
            return stats.norm(
                np.mean(y) * (1 if higher else -1), np.std(y, ddof=1) / (len(y) - 1) ** 0.5
            )
        good = np.sum(np.equal(y, 1 if higher else 0))
        return stats.beta(1 + good, 1 + len(y) - good)

    def expectation(self, arm, function):
        law = self.laws[arm]
        x = np.linspace(*law.ppf([1e-9, 1 - 1e-9]), 1001)
        return np.trapezoid(law.pdf(x) * function(x), x)

    def leads(self, factor):
        return {
            arm: self.expectation(
                arm,
                lambda x: np.prod([factor(self.laws[b], x) for b in self.live if b != arm], 0),  # noqa: B023
            )
            for arm in self.live
        }

    def best(self):
        return self.leads(lambda law, x: law.cdf(x))

    def above_control(self, arm, margin):
        return self.expectation(self.control, lambda x: self.laws[arm].sf(x + margin))

    def look(self, number):
        self.laws, self.last_look = list(map(self.posterior, self.outcomes)), self.looks[number]
        (self.without_control if self.control is None else self.with_control)(number)
        self.divide({arm: p ** self.rules.get("exponent", 1) for arm, p in self.best().items()})

    def divide(self, weights):
        self.shares = np.zeros(self.arms)
        if fixed := self.rules.get("control_share"):
            k = max(len(weights) - 1, 1)
            self.shares[self.control] = k**0.5 / (k**0.5 + k) if fixed == "sqrt" else fixed
            del weights[self.control]
        if weights:
            left, given = 1 - self.shares.sum(), np.maximum(list(weights.values()), 1e-30)
            most = max(self.rules.get("most_share", 1), left / len(given))

            def clipped(log_scale):
                return np.clip(np.exp(log_scale) * given, self.rules.get("least_share", 0), most)

            scale = optimize.brentq(lambda c: clipped(c).sum() - left + 1e-9, -80, 80)
            self.shares[list(weights)] = clipped(scale)

    def rule(self, name, number):
        margin, threshold = self.rules.get(name, (0, 2))
        return margin, np.broadcast_to(threshold, len(self.looks))[number]

    def without_control(self, number):
        while min((best := self.best()).values()) < self.inferiority[number]:
            self.live = [arm for arm in self.live if best[arm] >= self.inferiority[number]]
        margin, threshold = self.rule("equivalence", number)
        if max(best.values()) > self.superiority[number] or len(self.live) == 1:
            self.ending, self.live = "superiority", [max(best, key=best.get)]
        elif sum(self.leads(lambda law, x: law.cdf(x + margin) - law.cdf(x)).values()) > threshold:
            self.ending = "equivalence"

    def with_control(self, number):
        while True:
            better = {arm: self.above_control(arm, 0) for arm in self.live if arm != self.control}
            better = {arm: p for arm, p in better.items() if p >= self.inferiority[number]}
            if not better or max(better.values()) <= self.superiority[number]:
                break
            self.live, self.control = list(better), max(better, key=better.get)
        rivals, last_check = list(better), "superiority"
        for name in ("equivalence", "futility"):
            margin, threshold = self.rule(name, number)
            for arm in list(rivals):
                floor = self.above_control(arm, -margin) if name == "equivalence" else 1
                if floor - self.above_control(arm, margin) > threshold:
                    rivals.remove(arm)
                    last_check = name
        self.live = [self.control, *rivals]
        self.ending = None if rivals else last_check
