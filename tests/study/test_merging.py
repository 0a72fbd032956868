"""Policies are joined only if the code of their problems traces alike."""

import jax.numpy as jnp
import pytest

import jaxbandit as jb
from jaxbandit import delays, envs, policies

from ..small import study

COINS = envs.Bernoulli([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7])
EDIT = [0]  # stands for an edit to the code between two studies


class Drifting(jb.Environment):
    def init(self, key, spec):
        return jnp.array([0.2, 0.8])

    def draw(self, state, key, t):
        return jb.Context(arms=2), state, state

    def update(self, state, action):
        return state.at[action].multiply(0.99 - EDIT[0] / 10)


class Late(jb.Delay):
    def draw(self, state, key, t, outcome):
        return state, 1 + EDIT[0]


def by_arm():
    last = (delays.Constant, delays.Poisson)[EDIT[0]](3)
    return {"delay": delays.ByArm([delays.Constant(1)] * 6 + [last])}


def recording(record):
    return lambda: {"record": {"x": record()}}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (by_arm, "the delay law"),
        (lambda: {"delay": Late()}, "the delay law"),
        (lambda: {"env": Drifting()}, "the environment's update"),
        (lambda: {"comparator": lambda context: jnp.array([EDIT[0]])}, "the comparator"),
        (recording(lambda: lambda s: s.reward + EDIT[0]), "record 'x'"),
        (recording(lambda: lambda s: (s.reward, s.delay)[EDIT[0]]), "record 'x'"),
        (recording(lambda: jb.Record(lambda s: s.reward, ("sum", "max")[EDIT[0]])), "record 'x'"),
        (recording(lambda: jb.Final(lambda end: end.estimate * EDIT[0])), "record 'x'"),
    ],
)
def test_an_edit_that_no_description_shows_is_refused(options, named):
    first, same, edited = (
        study({label: policies.UCB1()}, **{"env": COINS, "seeds": 2} | options())
        for label, EDIT[0] in (("a", 0), ("b", 0), ("c", 1))
    )
    assert jb.merge(first, same).data.sizes["policy"] == 2
    with pytest.raises(ValueError, match=f"traced code of {named}"):
        jb.merge(first, edited)


def test_records_are_compared_apart_from_the_policies_that_they_watch():
    record = {
        "estimate": lambda s: s.estimate,
        "last": jb.Final(lambda end: end.estimate),
        "played": jb.Record(lambda s: s.decision.action == s.means.argmax(), "mean"),
    }
    parts = [study(one, record=record) for one in (policies.UCB1(), policies.LinUCB())]
    assert jb.merge(parts).data.sizes["policy"] == 2
