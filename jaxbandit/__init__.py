"""Contextual bandits with delayed rewards, simulated over thousands of seeds in JAX.

| To | See `help` on |
|---|---|
| compare policies over many seeds | `simulate`, `tune`, `Result` |
| pick what to compare | `policies`, `envs`, `delays`, `oracles` |
| write your own | `Policy`, `Environment`, `Delay`, `Oracle`, `glm`, `neural` |
| drive a policy from your own loop | `init`, `select`, `observe`, `learn`, `Agent` |
| design an adaptive trial | `trials` |
| judge a policy on logged data | `Log`, `evaluate`, `replay` |
"""

from . import (
    bounds,
    classes,
    delays,
    draws,
    envs,
    glm,
    neural,
    oracles,
    plots,
    policies,
    suite,
    testing,
    trials,
)
from ._agent.agent import Agent
from ._agent.growth import extend
from ._agent.history import learn
from ._agent.steps import check, init, observe, observe_signal, select
from ._core import retracing as _retracing
from ._core.component import Component
from ._core.context import Context
from ._core.errors import SimulationError
from ._core.fields import field
from ._core.protocols import Delay, Environment, Oracle, Policy
from ._core.values import Choice, Clock, Decision, Feedback, Outcome, Spec
from ._engine.metrics import End, Final, Record, Snapshot
from ._engine.rollout import Rollout, rollout
from ._logs.evaluate import evaluate
from ._logs.log import Log
from ._logs.replay import replay
from ._numerics.choices import choose_best, choose_random, choose_top
from ._study.grid import Cell
from ._study.result import Result
from ._study.simulate import simulate
from ._study.stored import load, merge
from ._study.tuning import tune
from ._version import __version__

__all__ = [
    "Agent",
    "Cell",
    "Choice",
    "Clock",
    "Component",
    "Context",
    "Decision",
    "Delay",
    "End",
    "Environment",
    "Feedback",
    "Final",
    "Log",
    "Oracle",
    "Outcome",
    "Policy",
    "Record",
    "Result",
    "Rollout",
    "SimulationError",
    "Snapshot",
    "Spec",
    "__version__",
    "bounds",
    "check",
    "choose_best",
    "choose_random",
    "choose_top",
    "classes",
    "delays",
    "draws",
    "envs",
    "evaluate",
    "extend",
    "field",
    "glm",
    "init",
    "learn",
    "load",
    "merge",
    "neural",
    "observe",
    "observe_signal",
    "oracles",
    "plots",
    "policies",
    "replay",
    "rollout",
    "select",
    "simulate",
    "suite",
    "testing",
    "trials",
    "tune",
]

_retracing.note_built_in_code()
