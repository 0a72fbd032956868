"""Policies are joined only if the code of their problems traces alike."""

import jax.numpy as jnp
import pytest

import jaxbandit as jb
from jaxbandit import delays, policies

from ..small import study

EDITED = set()  # stands for an edit to the code between two studies


class Drifting(jb.Environment):
    def init(self, key, spec):
        return jnp.linspace(0.1, 0.7, 7)

    def draw(self, state, key, t):
        return jb.Context(arms=7), state, state

    def update(self, state, action):
        return state.at[action].multiply(0.9 if "update" in EDITED else 0.99)


class Late(jb.Delay):
    def draw(self, state, key, t, outcome):
        return state, 1 + ("draw" in EDITED)


def run(label, *edits):
    EDITED.clear()
    EDITED.update(edits)
    last = delays.Poisson(3) if "seventh law" in EDITED else delays.Constant(3)
    record = {
        "sum": lambda s: s.reward + ("sum" in EDITED),
        "field": lambda s: s.delay if "field" in EDITED else s.reward,
        "reduce": jb.Record(lambda s: s.reward, "max" if "reduce" in EDITED else "sum"),
        "final": jb.Final(lambda end: end.estimate * ("final" in EDITED)),
    }
    cell = {label: policies.UCB1()}, Drifting(), delays.ByArm([Late()] * 6 + [last])
    return study(*cell, record=record, comparator=lambda _: jnp.array([int("experts" in EDITED)]))


@pytest.fixture(scope="module")
def first():
    return run("a")


def test_the_same_code_merges(first):
    assert jb.merge(first, run("b")).data.sizes["policy"] == 2


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ("seventh law", "the delay law"),
        ("update", "the environment's update"),
        ("sum", "record 'sum'"),
        *(
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in (
                ("draw", "the delay law"),
                ("experts", "the comparator"),
                *((name, f"record {name!r}") for name in ("field", "reduce", "final")),
            )
        ),
    ],
)
def test_an_edit_that_no_description_shows_is_refused(first, edit, named):
    with pytest.raises(ValueError, match=f"traced code of {named}"):
        jb.merge(first, run("b", edit))


def test_records_are_compared_apart_from_the_policies_that_they_watch():
    record = {
        "estimate": lambda s: s.estimate,
        "last": jb.Final(lambda end: end.estimate),
        "played": jb.Record(lambda s: s.decision.action == s.means.argmax(), "mean"),
    }
    parts = [study(one, record=record) for one in (policies.UCB1(), policies.LinUCB())]
    assert jb.merge(parts).data.sizes["policy"] == 2
