"""What jaxbandit is timed on, always through its public interface."""

import jax

import jaxbandit as jb
from jaxbandit import classes, delays, envs, oracles, policies
from jaxbandit._core.abilities import has

from .timing import Contender

ON_GPU = jax.default_backend() == "gpu"
SEEDS = 16_384 if ON_GPU else 256
HORIZON = 5000


def study(policy=None, env=None, delay=None, *, seeds=SEEDS, horizon=HORIZON, **options):
    """By default, the reference job."""
    parts = policy or policies.LinUCB(), env or envs.GLM(), delay or delays.Geometric(100)

    def run(seeds, horizon):
        result = jb.simulate(*parts, horizon=horizon, seeds=seeds, progress=False, **options)
        return result.data["regret"].values[..., -1]

    return Contender(run, seeds, horizon)


def every_cell():
    """For each policy: d = K = 10, 64 experts or functions, and geometric delays of mean 100."""
    functions = classes.TabularFunctions.random(64, contexts=32, arms=10)
    experts = classes.TabularExperts.random(64, contexts=32, arms=10)
    tabular, linear = envs.Realizable(functions), envs.LinearBernoulli()
    slates = envs.Cascade(linear, slots=3)
    special = {
        "BOLD": (policies.BOLD(policies.UCB1()), linear),
        "CompositeLoss": (policies.CompositeLoss(policies.EXP3(), spread=500), linear),
        "Progressive": (policies.Progressive([0.5], [[0.1]], [[0.25]]), linear),
        "CascadeKLUCB": (policies.CascadeKLUCB(), slates),
        "CascadeUCB1": (policies.CascadeUCB1(), slates),
        "TopK": (policies.TopK(policies.LinUCB()), slates),
        "DAFA": (policies.DAFA(oracles.Vovk(functions)), tabular),
        "DelayedKLUCB": (policies.DelayedKLUCB(500, delays.Geometric(100)), linear),
        "DelayedTS": (policies.DelayedTS(500, delays.Geometric(100)), linear),
        "DelayedUCB": (policies.DelayedUCB(500, delays.Geometric(100)), linear),
        "Naive": (policies.Naive(policies.UCB1()), linear),
        "Windowed": (policies.Windowed(policies.UCB1(), 500), linear),
        "EXP4": (policies.EXP4(experts, total_delay=100 * HORIZON), tabular),
        "EXP4DALE": (policies.EXP4DALE(experts, total_delay=100 * HORIZON), tabular),
        "QPMD": (policies.QPMD(policies.UCB1()), linear),
        "SquareCB": (policies.SquareCB(oracles.Ridge()), linear),
    }
    cells = {
        name: special.get(name) or (getattr(policies, name)(), linear)
        for name in sorted(set(policies.__all__) - {"Anonymous"})
    }
    cells["DUCB, logistic"] = policies.DUCB("logistic"), envs.GLM("logistic")
    return {name: (*cell, delays.Geometric(100)) for name, cell in cells.items()}


def every_policy() -> dict[str, Contender]:
    """A network takes a hundred times as long over a round, so it gets fewer seeds.

    Policies that stop early are left out, since their rate would count rounds never played.
    """
    return {
        name: study(*cell, seeds=SEEDS // 64 if name.startswith("Neural") else SEEDS)
        for name, cell in every_cell().items()
        if not has(cell[0], "finished")
    }
