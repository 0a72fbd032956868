"""A benchmark for delayed feedback: twelve problems, each with tuned baselines.

A problem is a study file, which never changes within a version of the suite.
"""

from ._run import run

__all__ = ["run"]
