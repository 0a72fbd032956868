"""One of each built-in component, on 4 arms and 3 dimensions."""

import jax.numpy as jnp
import numpy as np
import optax

import jaxbandit as jb
from jaxbandit import classes, delays, envs, oracles, policies

_RNG = np.random.default_rng(0)
_SHORT = delays.Geometric(2)
_TINY = {"hidden": 5, "steps": 1, "batch": 3}
SLATE_POLICIES = {
    "CascadeKLUCB": policies.CascadeKLUCB(),
    "CascadeUCB1": policies.CascadeUCB1(),
    "TopK": policies.TopK(policies.Thompson("logistic")),
}


def every_policy(arms=None):
    """With `arms`, those that need a class get one for covariates."""
    experts = classes.LinearExperts.random(9, dim=3, arms=arms)
    functions = classes.LinearFunctions.random(5, dim=3, arms=arms)
    given = {
        "BOLD": policies.BOLD(policies.LinUCB(), copies=32),
        "CompositeLoss": policies.CompositeLoss(policies.EXP3(eta=0.3), spread=6),
        "Progressive": policies.Progressive([0.5], [[0.1]], [[0.2]]),
        "DAFA": policies.DAFA(oracles.Vovk(functions), gamma=20),
        "DelayedKLUCB": policies.DelayedKLUCB(9, delays.Geometric(5)),
        "DelayedTS": policies.DelayedTS(9),
        "DelayedUCB": policies.DelayedUCB(9, delays.Geometric(5)),
        "Naive": policies.Naive(policies.UCB1()),
        "Windowed": policies.Windowed(policies.LinUCB(), 6),
        "EXP4": policies.EXP4(experts, eta=0.1),
        "EXP4DALE": policies.EXP4DALE(experts, skip_after=3),
        "NeuralLinear": policies.NeuralLinear(**_TINY),
        "NeuralTS": policies.NeuralTS(**_TINY),
        "NeuralUCB": policies.NeuralUCB(**_TINY),
        "QPMD": policies.QPMD(policies.BetaTS()),
        "SquareCB": policies.SquareCB(oracles.Ridge()),
        "DUCB": policies.DUCB("logistic"),
        "SupLinUCB": policies.SupLinUCB(confidence_scale=0.03),
    }
    names = [x for x in policies.__all__ if x not in ("Anonymous", *SLATE_POLICIES)]  # a base class
    return {name: given.get(name) or getattr(policies, name)() for name in names}


def every_oracle(arms=None):
    functions = classes.LinearFunctions.random(5, dim=3, arms=arms)

    def model(weights, context):
        inputs = context.features if arms is None else jnp.outer(jnp.arange(4), context.covariates)
        return jnp.tanh(inputs @ weights)

    return {
        "Gradient": oracles.Gradient(lambda key, context: jnp.ones(3), model, optax.adagrad(0.1)),
        "Hedge": oracles.Hedge(functions),
        "Linear": oracles.Linear(),
        "MLP": oracles.MLP(hidden=5),
        "Measured": oracles.Measured(oracles.Ridge()),
        "Neural": oracles.Neural(**_TINY),
        "Ridge": oracles.Ridge(),
        "Vovk": oracles.Vovk(functions),
    }


POLICIES = every_policy()


def _scripted(t, key):
    return jb.Context(index=t % 2, arms=4), jnp.sin(t * jnp.arange(4.0)) ** 2


ENVS = {
    "Adaptive": envs.Adaptive(lambda t, key, past: _scripted(t + past[1], key), memory=3),
    "Bernoulli": envs.Bernoulli([0.2, 0.4, 0.6, 0.8]),
    "BlockedLosses": envs.BlockedLosses(3, arms=4, contexts=2),
    "Classification": envs.Classification(_RNG.normal(size=(20, 3)), np.arange(20) % 4),
    "Drifting": envs.Drifting("logistic", dim=3, arms=4, period=30),
    "GLM": envs.GLM("poisson", dim=3, arms=4),
    "Gaussian": envs.Gaussian([0.2, 0.4, 0.6, 0.8], sd=[1, 2, 1, 0.5]),
    "HiddenGap": envs.HiddenGap(),
    "LinearBernoulli": envs.LinearBernoulli(3, 4),
    "PunishFavourite": envs.PunishFavourite(arms=4, memory=5),
    "Realizable": envs.Realizable(classes.LinearFunctions.random(5, dim=3, arms=4)),
    "Scripted": envs.Scripted(_scripted),
    "Sleeping": envs.Sleeping(envs.GLM(features=_RNG.normal(size=(9, 3)), arms=4), period=3),
    "Switching": envs.Switching(dim=3, arms=4, period=10),
    "SwitchingLeader": envs.SwitchingLeader(arms=4, period=10),
    "Table": envs.Table(_RNG.normal(size=(60, 4, 3)), _RNG.uniform(size=(60, 4))),
}

# Apart from ENVS, whose order pairs them with stored draws.
NONLINEAR_ENVS = {"Nonlinear": envs.Nonlinear("cosine", dim=3, arms=4), "Wheel": envs.Wheel(0.5)}
_ITEMS = envs.Sleeping(envs.LinearBernoulli(3, 9), probability=0.9)
SLATE_ENVS = {
    "Cascade": envs.Cascade(_ITEMS, slots=2),
    "PositionBased": envs.PositionBased(_ITEMS, examination=[0.5, 0.9]),
    "SemiBandit": envs.SemiBandit(_ITEMS, slots=2),
}

DELAYS = {
    "Batched": delays.Batched(mean=4),
    "Blocks": delays.Blocks(5),
    "ByArm": delays.ByArm([_SHORT, delays.Constant(0), _SHORT, delays.Constant(7)]),
    "ByContext": delays.ByContext([_SHORT, delays.Constant(5)], group=lambda c: 1 * c.mask[0]),
    "ByReward": delays.ByReward(_SHORT),
    "Constant": delays.Constant(3),
    "Empirical": delays.Empirical([0, 1.5, 9], weights=[1, 2, 1]),
    "FIFO": delays.FIFO(delays.Geometric(6)),
    "Geometric": delays.Geometric(5),
    "HoldBack": delays.HoldBack(_SHORT, rounds=9, budget=40),
    "LogNormal": delays.LogNormal(4),
    "Lossy": delays.Lossy(_SHORT, probability=0.2),
    "Mixture": delays.Mixture([_SHORT, delays.Constant(8)]),
    "Pareto": delays.Pareto(4),
    "Poisson": delays.Poisson(3),
    "Sequence": delays.Sequence(_RNG.integers(9, size=60)),
    "Spikes": delays.Spikes(_SHORT, size=9, every=7),
    "Uniform": delays.Uniform(1, 6),
    "Weibull": delays.Weibull(4),
    "Window": delays.Window(delays.Geometric(5), rounds=6),
}

# Those that send or time signals. They are played together, by a policy that hears them.
_STAGED = delays.Staged([_SHORT, delays.Constant(1)], delays.Lossy(_SHORT, probability=0.2))
SIGNAL_ENVS = {
    "Spread": envs.Spread(ENVS["LinearBernoulli"], shares=[0.3, 0.7]),
    "Traces": envs.Traces(_RNG.uniform(size=(4, 9, 2)) / 2),
}
SIGNAL_DELAYS = {"Staged": _STAGED}
SIGNAL_POLICIES = {
    "CompositeLoss": policies.CompositeLoss(policies.EXP3(eta=0.3), spread=3),
    "Progressive": policies.Progressive.fit(_RNG.uniform(size=(6, 9, 2))),
}
