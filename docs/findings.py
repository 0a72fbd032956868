"""Run the example studies, print the tables of papers.md and which-policy.md, and draw the figures.

From the repository's root: `.venv/bin/python docs/findings.py`. Finished studies are not rerun.
Name some of the parts, as in `findings.py published suite`, to run only those.
"""

import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot

import jaxbandit as jb
from jaxbandit import bounds, classes, delays, envs, plots, policies

DOCS = Path(__file__).parent
REGRET = "comparator_regret"


def study(name):
    source, out = DOCS.parent / "jaxbandit" / "examples" / f"{name}.toml", Path("out") / name
    command = [sys.executable, "-m", "jaxbandit", "run", source, "--out", out, "--no-progress"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return jb.load(out)


def cells(result):
    """Each cell at its horizon, by seed."""
    for policy in result.data["policy"].values:
        for delay in result.data["delay"].values:
            yield result.data.sel(policy=policy, delay=delay).isel(t=-1).squeeze()


def show(title, rows):
    print(f"\n{title}\n{pd.DataFrame(rows).round(3).to_string(index=False)}")


def show_winners(result):
    show("Chosen", result.tuning().query("chosen")[["env", "delay", "candidate", "edge"]])


def pending_count():
    def row(cell):
        mean = float(cell["delay_mean"])
        sigma_g = bounds.pending_scale(sigma_d=mean / math.gamma(1.5) / math.sqrt(2), q=1)
        return {
            "mean delay": mean,
            "mean": float(cell["max_pending"].mean()),
            "largest": int(cell["max_pending"].max()),
            "bound": bounds.max_pending(5000, mean_delay=mean + 1, sigma_g=sigma_g),
        }

    show("Proposition 1", map(row, cells(study("pending-bound"))))


def ducb():
    result = study("ducb-bound")
    show("DUCB and SupLinUCB", result.summary()[["policy", "delay", "mean", "ci_high", "q95"]])
    longest = result.data["delay_high"].values
    bound = bounds.ducb_regret_bounded(5000, dim=5, max_delay=longest)
    show("Proposition 4", {"longest delay": longest, "bound": bound})


def theorem_one():
    against_bound = study("exp4-bound")

    def theorem(horizon=5000, *, total_delay):
        return bounds.exp4dale_regret(horizon, arms=2, experts=16, total_delay=total_delay)

    table = against_bound.summary(REGRET)[["policy", "delay", "mean", "ci_high"]]
    table["total delay"] = against_bound.summary("total_delay")["mean"]
    show("Theorem 1", table.assign(bound=theorem(total_delay=table["total delay"])))


def exp4dale():
    by_delay, by_horizon = map(study, ("exp4-delay", "exp4-horizon"))
    for result, over in ((by_delay, "total_delay"), (by_horizon, "horizon")):
        print(result.to_markdown(result.table(REGRET)))
        show(f"Growth with {over}", result.exponent(over, REGRET))

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    plots.growth(by_delay, "total_delay", REGRET, ax=left).get_legend().remove()
    plots.growth(by_horizon, "horizon", REGRET, ax=right)
    figure.savefig(DOCS / "exp4dale.png", dpi=100)


def contrast(title, result, first, second, metric="regret"):
    """Where `first` differs from `second`, after Bonferroni's correction for the settings tried."""
    table = result.compare(first, second, metric)[["env", "delay", "mean", "ci_high", "p_value"]]
    for name in (first, second):
        table[name] = result.select(policy=name).summary(metric)["mean"]
    table["differs"] = table["p_value"] * len(table) < 0.05
    show(title, table)
    show_winners(result)


def estimator():
    """Does dividing by the larger of two probabilities beat dividing by the first?"""
    experts = classes.TabularExperts.every(contexts=1, arms=5)
    problems = {
        "fixed means": envs.Realizable(classes.TabularFunctions.random(256, contexts=1, arms=5)),
        "switching leader": envs.SwitchingLeader(5, gap=0.4),
        "punished favourite": envs.PunishFavourite(5),
    }
    laws = {
        "Geometric(20)": delays.Geometric(20),
        "Geometric(200)": delays.Geometric(200),
        "Constant(200)": delays.Constant(200),
        "Pareto(200)": delays.Pareto(200),
        "failures late": delays.ByReward(delays.Geometric(20), delays.Geometric(380)),
    }
    rates = [0, *(0.001 * 2 ** (step / 2) for step in range(21))]
    kinds = {"EXP4-DALE": policies.EXP4DALE, "EXP4": policies.EXP4}
    result = jb.tune(
        {name: [kind(experts, eta=eta) for eta in rates] for name, kind in kinds.items()},
        problems,
        laws,
        horizon=5000,
        seeds=2048,
        tuning_seeds=256,
        checkpoints=1,
        out="out/estimator",
        progress=False,
    )
    contrast("Each at its own best η", result, *kinds)


def pending_term():
    """Does any delay_scale above 0 beat 0, when confidence_scale is tuned for both?"""
    radii = [0, *(0.05 * 2 ** (step / 2) for step in range(11))]
    families = {
        "with": [
            policies.DUCB(confidence_scale=radius, delay_scale=scale)
            for radius in radii[::2]
            for scale in (0.01, 0.025, 0.05, 0.1, 0.2, 0.4)
        ],
        "without": [policies.DUCB(confidence_scale=radius, delay_scale=0) for radius in radii],
    }
    problems = {
        "fresh arms": envs.LinearBernoulli(dim=5),
        "fixed arms": envs.LinearBernoulli(dim=5, fixed_arms=True),
        "no features": envs.Realizable(classes.TabularFunctions.random(256, contexts=1, arms=10)),
    }
    laws = {
        "Geometric(20)": delays.Geometric(20),
        "Geometric(200)": delays.Geometric(200),
        "Pareto(200)": delays.Pareto(200),
        "Batched(200)": delays.Batched(200),
        "failures late": delays.ByReward(delays.Geometric(20), delays.Geometric(380)),
        "successes late": delays.ByReward(delays.Geometric(380), delays.Geometric(20)),
        "best arm held back": delays.HoldBack(delays.Constant(0), rounds=200),
        "half the arms slow": delays.ByArm([delays.Constant(0), delays.Constant(500)] * 5),
        "early outage": delays.Blocks(400, total=80_200),
        "half lost": delays.Lossy(delays.Constant(0), 0.5),
    }
    sizes = {"horizon": 2000, "seeds": 2048, "tuning_seeds": 512, "checkpoints": 1}
    result = jb.tune(families, problems, laws, **sizes, out="out/pending-term", progress=False)
    contrast("DUCB's √G term", result, *families)


def dafa():
    def row(cell):
        policy = cell["policy"].item()
        given = {"arms": 4, "oracle_regret": math.log(16) * (18 if policy == "Hedge" else 0.5)}
        gamma = float(cell["policy_gamma_scale"]) * bounds.dafa_gamma(3000, **given)
        measured = {name: cell[name].values for name in ("stability", "total_delay", "max_delay")}
        bound = bounds.dafa_regret(3000, gamma=gamma, **given, **measured)
        means = cell[["regret", "stability", "oracle_regret"]].mean()
        return {
            "policy": policy,
            "delay": cell["delay"].item(),
            **{name: float(mean) for name, mean in means.items()},
            "largest oracle regret": float(cell["oracle_regret"].max()),
            "bound": bound.mean(),
            "seeds above": int((cell["regret"].values > bound).sum()),
        }

    show("Theorem 6", map(row, cells(study("dafa-bound"))))


def suite():
    """Run the whole suite, and print each problem's policies from best to worst."""
    scores = jb.suite.run(out="out/suite", progress=False)
    for problem, own in scores.groupby("problem", sort=False):
        ranked = own.sort_values("score").itertuples()
        first, *rest = (f"{row.policy} {row.score:.3f}" for row in ranked)
        print(f"| `{problem}` | **{first}** | {', '.join(rest)} |")
    print("widest interval:", (scores["ci_high"] - scores["score"]).max())
    print("at an edge:", scores.query("at_edge != ''")[["problem", "policy"]].to_numpy().tolist())


def published():
    """Print our side of the table of published results."""
    sizes = {"checkpoints": 1, "progress": False}
    lists = [envs.Cascade(envs.Bernoulli(0.05 + 0.15 * (np.arange(16) < k)), k) for k in (2, 4)]
    entries, now = [policies.CascadeUCB1(), policies.CascadeKLUCB()], delays.Constant(0)
    result = jb.simulate(entries, lists, now, horizon=100_000, seeds=128, **sizes)
    show("Kveton et al.", result.summary()[["policy", "env", "mean", "std_error"]])

    entries, arms = (
        [policies.TrackAndStop(), policies.KLLUCB()],
        envs.Bernoulli([0.5, 0.45, 0.43, 0.4]),
    )
    result = jb.simulate(entries, arms, now, horizon=100_000, seeds=1500, **sizes)
    show("Garivier and Kaufmann", result.summary("rounds")[["policy", "mean", "std_error"]])

    rules = {"maximize": False, "least_share": 0.2, "equivalence": (0.05, 0.9)}
    design = jb.trials.Design(range(300, 2001, 100), 0.9814318, **rules)
    rates = {"effect": envs.Bernoulli([0.25, 0.2, 0.3]), "none": envs.Bernoulli([0.25] * 3)}
    result = jb.simulate(design, rates, delays.Constant(100), horizon=2000, seeds=40_000, **sizes)
    show("adaptr", jb.trials.characteristics(result)[["env", "size", "superiority", "equivalence"]])
    for part in (pending_count, ducb, theorem_one, dafa):
        part()


def readme_picture():
    sample = re.search(r"```python\n(.*?)```", (DOCS.parent / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(sample[1], names)
    np.ravel(names["axes"])[0].figure.savefig(DOCS / "regret.png", dpi=100)


if __name__ == "__main__":
    papers = (published, pending_term, exp4dale, estimator)
    parts = {f.__name__: f for f in (*papers, suite, readme_picture)}
    for name in sys.argv[1:] or parts:
        parts[name]()
