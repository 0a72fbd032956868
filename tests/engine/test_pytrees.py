"""Saving an agent, and differentiating through one."""

import pickle
import subprocess
import sys

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import delays, envs, policies

from .test_steps import CONTEXT, FEATURES, KEY, REWARDS, play, refused, ridge

GO_ON = """
import pathlib, pickle, sys
import jax, jaxbandit as jb

path = pathlib.Path(sys.argv[1])
agent, pending, context, rewards = pickle.loads(path.read_bytes())
agent, decision = jb.select(jb.observe(agent, pending, rewards), jax.random.key(0), context)
jb.check(agent)
path.write_bytes(pickle.dumps((agent, decision)))
"""


@pytest.mark.thorough
def test_a_pickled_agent_goes_on_in_another_process(tmp_path):
    (agent, pending), path = play(5), tmp_path / "agent.pickle"
    path.write_bytes(pickle.dumps((agent, pending, CONTEXT, REWARDS[:5])))
    subprocess.run([sys.executable, "-c", GO_ON, path], check=True)
    theirs = pickle.loads(path.read_bytes())
    ours = jb.select(jb.observe(agent, pending, REWARDS[:5]), KEY, CONTEXT)
    jax.tree.map(np.testing.assert_array_equal, theirs, ours)
    np.testing.assert_allclose(theirs[0].estimate, ridge(pending, REWARDS[:5]), atol=1e-6)


def test_saved_arrays_go_back_only_where_they_fit(tmp_path):
    agent, decisions = play(5, policies.LinUCB(alpha=3))
    equinox.tree_serialise_leaves(tmp_path / "agent.eqx", agent)
    loaded = equinox.tree_deserialise_leaves(tmp_path / "agent.eqx", play(0)[0])
    jb.check(jb.observe(loaded, decisions, REWARDS[:5]))
    assert (loaded.policy.alpha, loaded.round) == (3, 5)
    other, _ = play(0, policies.Thompson(refit=None))  # which has arrays of the same shapes
    refused(equinox.tree_deserialise_leaves(tmp_path / "agent.eqx", other), "another policy")


def test_an_agent_of_another_version_is_refused(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("jaxbandit._agent.agent.__version__", "0.0.1")
        agent = jb.init(policies.Uniform(), KEY, jb.Context(arms=19), horizon=1)
    refused(agent, "version of jaxbandit")


def test_grad_passes_through_linear_steps():
    def estimate(rewards):
        agent, decisions = play(2)
        return jb.observe(agent, decisions, list(rewards)).estimate[0]

    slopes = [ridge(play(2)[1], unit)[0] for unit in np.eye(2)]  # it is linear in the rewards
    np.testing.assert_allclose(jax.jit(jax.grad(estimate))(jnp.ones(2)), slopes, rtol=1e-4)


def test_jacfwd_passes_through_a_rollout_and_grad_does_not():
    def run(penalty):
        policy, env = policies.LinUCB(ridge=penalty), envs.Table(FEATURES[:4, :1], np.ones((4, 1)))
        played = jb.rollout(policy, env, delays.Constant(0), KEY, horizon=4)
        return policy.estimate(played.policy_state)

    x = FEATURES[:4, 0].astype(float)
    inverse = np.linalg.inv(np.eye(2) + x.T @ x)
    (of_estimate,) = jax.vmap(jax.jacfwd(run))(jnp.ones(1))
    np.testing.assert_allclose(of_estimate, -inverse @ inverse @ x.sum(axis=0), rtol=1e-4)
    with pytest.raises(ValueError, match=r"use jax\.jacfwd"):
        jax.grad(lambda penalty: run(penalty)[0])(1.0)


def test_grad_passes_through_a_rollout_whose_weights_act_only_in_select():
    class Softmax(policies.Uniform):
        weights: jax.Array

        def select(self, state, key, context, clock):
            return state, jb.choose_random(key, jax.nn.softmax(self.weights), context)

    def likelihood(weights):
        world = envs.Bernoulli([0.2, 0.8]), delays.Constant(3)
        extras = jb.rollout(Softmax(weights), *world, KEY, horizon=300, trace=True).extras
        return jnp.log(extras["propensity"]).sum(), extras["action"]

    slopes, actions = jax.grad(likelihood, has_aux=True)(jnp.zeros(2))
    np.testing.assert_allclose(slopes, np.bincount(actions.astype(int)) - 150, atol=1e-3)
