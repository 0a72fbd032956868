"""The standard jobs, as arguments of `simulate`."""

from typing import Any

import numpy as np

# By the package's name, so that this file can time an older release too.
from jaxbandit import delays, envs, policies

Job = dict[str, Any]
QUICK = ("reference", "logistic")


def standard_jobs() -> dict[str, Job]:
    """List variants of the reference job: LinUCB on 10 arms in 10 dimensions, 100 rounds late."""
    rng, late, logistic = np.random.default_rng(0), delays.Geometric(100), envs.GLM("logistic")
    rows = (rng.random((4000, 117)) < 0.2).astype(float)
    labels = (rows @ rng.normal(size=117) > 0).astype(int)
    reference = {"policy": policies.LinUCB(), "env": envs.GLM(), "delay": late, "horizon": 5000}
    changes: dict[str, Job] = {
        "reference": {},
        "sweep of 8": {"policy": [policies.LinUCB(alpha=1 + step / 7) for step in range(8)]},
        "logistic": {"policy": policies.DUCB("logistic"), "env": logistic},
        "suplinucb": {"policy": policies.SupLinUCB(), "env": logistic, "horizon": 3000},
        "fifo": {"delay": delays.FIFO(late), "horizon": 2000},
        "900 arms": {"env": envs.GLM(arms=900), "horizon": 300},
        "dimension 30": {"env": envs.GLM(dim=30), "horizon": 2000},
        "117-column table": {"env": envs.Classification(rows, labels), "horizon": 1000},
    }
    return {name: reference | changed for name, changed in changes.items()}
