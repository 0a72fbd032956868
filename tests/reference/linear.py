"""Linear and generalized linear policies. The context ``x`` is a [K, d] array of features.

A link is named "identity" (or "linear"), "logistic", or "exp" (or "poisson").
"""

import math
from collections import namedtuple

import numpy as np
from scipy.optimize import brentq, linprog
from scipy.special import expit

# The mean is the derivative of the cumulant, the slope is the derivative of the mean, and the
# mean ranges over the open interval (low, high).
Link = namedtuple("Link", "cumulant mean slope low high")

LINKS = {
    "identity": Link(lambda v: v**2 / 2, lambda v: v, np.ones_like, -np.inf, np.inf),
    "logistic": Link(lambda v: np.logaddexp(0, v), expit, lambda v: expit(v) * expit(-v), 0, 1),
    "exp": Link(np.exp, np.exp, np.exp, 0, np.inf),
}
LINKS["linear"] = LINKS["identity"]
LINKS["poisson"] = LINKS["exp"]


def gram(X, ridge):
    """The ridge plus the sum of the outer products of the rows of X."""
    return ridge * np.eye(X.shape[1]) + X.T @ X


def hessian(X, theta, link, ridge):
    """The Hessian of the penalised negative log-likelihood at theta."""
    return ridge * np.eye(X.shape[1]) + (X.T * LINKS[link].slope(X @ theta)) @ X


def inverse_norms(x, matrix):
    """The norm of each row of x in the inverse of the matrix."""
    return np.sqrt(np.sum(x * np.linalg.solve(matrix, x.T).T, axis=1))


def mle_exists(X, y, link):
    """Whether the likelihood, with no ridge, has one finite maximiser."""
    if len(X) < X.shape[1] or np.linalg.matrix_rank(X) < X.shape[1]:
        return False
    # A reward at an end of the mean's range is fitted ever better as its predictor runs off to
    # infinity. Look for a direction that does so for some rows and harms no other row.
    side = (y >= LINKS[link].high).astype(float) - (y <= LINKS[link].low)
    if not side.any():
        return True
    outward = (side[:, None] * X)[side != 0]
    interior = X[side == 0]
    result = linprog(
        -outward.sum(axis=0),
        A_ub=-outward,
        b_ub=np.zeros(len(outward)),
        A_eq=interior,
        b_eq=np.zeros(len(interior)),
        bounds=(-1, 1),
    )
    return -result.fun < 1e-7


def mle(X, y, link, ridge):
    """Solve X'(y - g(X theta)) = ridge * theta by Newton's method with step halving.

    Raises LinAlgError if the ridge is 0 and there is no unique solution.
    """
    X, y = np.asarray(X, float), np.asarray(y, float)
    if ridge == 0 and not mle_exists(X, y, link):
        raise np.linalg.LinAlgError("the maximum likelihood estimate does not exist")

    def objective(theta):
        v = X @ theta
        with np.errstate(over="ignore"):
            return np.sum(LINKS[link].cumulant(v) - y * v) + ridge * (theta @ theta) / 2

    theta = np.zeros(X.shape[1])
    for _ in range(200):
        score = X.T @ (y - LINKS[link].mean(X @ theta)) - ridge * theta
        step = np.linalg.solve(hessian(X, theta, link, ridge), score)
        if np.linalg.norm(step) <= 1e-8 * (1 + np.linalg.norm(theta)):
            return theta + step
        value = objective(theta)
        while objective(theta + step) > value + 1e-11 * (1 + abs(value)):
            step = step / 2
        theta = theta + step
    raise RuntimeError("Newton's method did not converge")


def default_kappa(link, bound):
    """The smallest slope of the mean over predictors of size at most bound + 1."""
    return float(LINKS[link].slope(-(bound + 1.0)))


def default_warmup(dim, delta):
    """The number of rounds of uniform play."""
    return math.ceil(dim + math.log(1 / delta))


class _History:
    """Remembers every play and every reward."""

    def __init__(self, dim):
        self.dim = dim
        self.t = 0
        self.played = {}  # round -> features of the arm played
        self.rewards = {}  # round -> reward, once received

    def scores(self, x, available):
        self.t += 1
        self.pending = self.t - 1 - len(self.rewards)
        self.x = np.array(x, float)
        self.available = np.array(available, bool)
        return np.where(self.available, self._index(self.x), -np.inf)

    def play(self, action):
        self.played[self.t] = self.x[int(action)]

    def receive(self, s, reward):
        self.rewards[int(s)] = float(reward)

    def _features(self, rounds):
        return np.array([self.played[s] for s in rounds]).reshape(-1, self.dim)

    def _received(self):
        return self._features(self.rewards), np.array(list(self.rewards.values()))


class LinUCB(_History):
    """Ridge regression on the received rewards, plus alpha times the width."""

    def __init__(self, dim, alpha, ridge):
        super().__init__(dim)
        self.alpha, self.ridge = alpha, ridge

    def _index(self, x):
        X, y = self._received()
        W = gram(X, self.ridge)
        self.theta = np.linalg.solve(W, X.T @ y)
        return x @ self.theta + self.alpha * inverse_norms(x, W)


class GLMUCB(_History):
    """The exact MLE on the received rewards, plus alpha times the width in its Hessian."""

    def __init__(self, dim, link, alpha, ridge):
        super().__init__(dim)
        self.link, self.alpha, self.ridge = link, alpha, ridge

    def _index(self, x):
        X, y = self._received()
        self.theta = mle(X, y, self.link, self.ridge)
        H = hessian(X, self.theta, self.link, self.ridge)
        self.covariance = np.linalg.inv(H)
        return x @ self.theta + self.alpha * inverse_norms(x, H)


class DUCB(_History):
    """Delayed UCB (Zhou, Xu and Blanchet 2019, Algorithm 1), without its warm-up.

    ``refit=1`` computes the exact MLE before every decision. ``None`` takes one implicit Newton
    step per reward. A larger factor takes those steps, and refits whenever the round count has
    grown by that factor.

    With no ridge, every mode tries a full fit each round until one exists. Until then ``theta``
    is None and all available arms tie at 0.
    """

    def __init__(self, dim, link, sigma, kappa, delta, ridge, confidence_scale, delay_scale, refit):
        super().__init__(dim)
        self.link, self.sigma, self.kappa, self.delta = link, sigma, kappa, delta
        self.confidence_scale, self.delay_scale = confidence_scale, delay_scale
        self.ridge, self.refit = ridge, refit
        self.theta = np.zeros(dim) if ridge > 0 else None
        self.hessian = ridge * np.eye(dim)
        self.next_refit = 1

    def _index(self, x):
        due = self.refit is not None and self.t >= self.next_refit
        if due:
            self.next_refit = max(self.t + 1, math.ceil(self.refit * self.t))
        if due or self.theta is None:
            self._fit()
        if self.theta is None:
            return np.zeros(len(x))
        d, t, G = self.dim, self.t, self.pending
        log_terms = d / 2 * math.log(1 + 2 * (t - G) / d) + math.log(1 / self.delta)
        confidence = self.sigma / self.kappa * math.sqrt(log_terms)
        beta = self.confidence_scale * confidence + self.delay_scale * math.sqrt(G)
        V = gram(self._features(self.played), self.ridge)
        return x @ self.theta + beta * inverse_norms(x, V)

    def receive(self, s, reward):
        super().receive(s, reward)
        if self.refit != 1 and self.theta is not None:
            self._online_step(self.played[int(s)], float(reward))

    def _fit(self):
        X, y = self._received()
        if self.theta is not None or mle_exists(X, y, self.link):
            self.theta = mle(X, y, self.link, self.ridge)
            self.hessian = hessian(X, self.theta, self.link, self.ridge)

    def _online_step(self, x, y):
        """A Newton step whose residual and curvature are taken at the new predictor v."""
        link = LINKS[self.link]
        direction = np.linalg.solve(self.hessian, x)
        old, q = x @ self.theta, x @ direction

        def equation(v):
            return v - old - q * (y - link.mean(v))

        reach = 1.0
        while equation(old - reach) > 0 or equation(old + reach) < 0:
            reach *= 2
        v = brentq(equation, old - reach, old + reach, xtol=1e-15)
        self.theta = self.theta + direction * (y - link.mean(v))
        self.hessian = self.hessian + link.slope(v) * np.outer(x, x)


class DelayedOFU(_History):
    """Optimism on the received rewards alone, with a log-determinant radius."""

    def __init__(self, dim, link, sigma, kappa, delta, ridge, bound):
        super().__init__(dim)
        self.link, self.sigma, self.kappa, self.delta = link, sigma, kappa, delta
        self.ridge, self.bound = ridge, bound

    def _index(self, x):
        X, y = self._received()
        penalty = self.ridge if self.link == "linear" else self.kappa * self.ridge
        self.theta = mle(X, y, self.link, penalty)
        W = gram(X, self.ridge)
        log_terms = np.linalg.slogdet(W / self.ridge).logabsdet + 2 * math.log(1 / self.delta)
        radius = math.sqrt(self.ridge) * self.bound + self.sigma / self.kappa * math.sqrt(log_terms)
        return x @ self.theta + radius * inverse_norms(x, W)


class OTFLinUCB(_History):
    """Least squares over all plays, where a reward is 0 unless it came within the window."""

    def __init__(self, dim, window, delta, ridge, confidence_scale):
        super().__init__(dim)
        self.window, self.delta = window, delta
        self.ridge, self.confidence_scale = ridge, confidence_scale

    def _index(self, x):
        d, t = self.dim, self.t
        X, y = self._received()
        V = gram(self._features(self.played), self.ridge)
        self.theta = np.linalg.solve(V, X.T @ y)
        log_terms = 2 * math.log(1 / self.delta) + d * math.log(1 + t / (d * self.ridge))
        f = math.sqrt(self.ridge) + math.sqrt(log_terms)
        recent = self._features(s for s in self.played if s >= t - self.window)
        width = (2 * f + inverse_norms(recent, V).sum()) * inverse_norms(x, V)
        return x @ self.theta + self.confidence_scale * width

    def receive(self, s, reward):
        if self.t - s <= self.window:
            super().receive(s, reward)


class SupLinUCB(_History):
    """Delayed SupLinUCB (Zhou, Xu and Blanchet 2019, Algorithms 2 and 3).

    ``scores`` returns what the deciding branch maximises, with -inf for eliminated arms, and sets

    - ``level``: the level that decided, counted from 1;
    - ``branch``: 1 if it exploits (estimate plus width), 3 if it explores (width);
    - ``margin``: how near any of the round's comparisons came to its threshold.
    """

    def __init__(self, dim, arms, horizon, delta, confidence_scale):
        super().__init__(dim)
        self.arms, self.horizon = arms, horizon
        self.delta, self.confidence_scale = delta, confidence_scale
        levels = math.ceil(math.log2(horizon) / 2)
        self.stored = {level: [] for level in range(1, levels + 1)}  # level -> its rounds

    def _index(self, x):
        T, K = self.horizon, self.arms
        confidence = math.sqrt(math.log(2 * T * K * math.log(T) / self.delta) / 2)
        alpha = self.confidence_scale * (confidence + self.pending + 1)
        alive = self.available
        self.margin = np.inf
        for level, rounds in self.stored.items():
            X = self._features(rounds)
            y = np.array([self.rewards.get(s, 0.0) for s in rounds])
            A = gram(X, 1.0)
            width = alpha * inverse_norms(x, A)
            upper = x @ np.linalg.solve(A, X.T @ y) + width
            widest = width[alive].max()
            if self._at_most(widest, 1 / math.sqrt(T)):
                self.level, self.branch = level, 1
                return np.where(alive, upper, -np.inf)
            if not self._at_most(widest, 2.0**-level):
                self.level, self.branch = level, 3
                return np.where(alive, width, -np.inf)
            cutoff = upper[alive].max() - 2.0 ** (1 - level)
            alive = np.array([alive[a] and self._at_most(cutoff, upper[a]) for a in range(len(x))])
        raise AssertionError("the last level always decides")

    def _at_most(self, left, right):
        self.margin = min(self.margin, abs(left - right))
        return left <= right

    def play(self, action, level=None, branch=None):
        """Record the play. A given level or branch overrides the one that ``scores`` found."""
        super().play(action)
        level = self.level if level is None else int(level)
        branch = self.branch if branch is None else int(branch)
        if branch == 3:
            self.stored[level].append(self.t)
