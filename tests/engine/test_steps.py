import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxbandit as jb
from jaxbandit import classes, policies
from jaxbandit._agent.ledger import MARKED_ROUNDS

from ..small import counting_compiles

KEY = jax.random.key(0)
FEATURES = np.random.default_rng(0).normal(size=(300, 3, 2)).astype(np.float32)
REWARDS = np.random.default_rng(1).uniform(size=300).astype(np.float32)
CONTEXT = jb.Context(FEATURES[0])


def play(rounds, policy=None, features=FEATURES, agent=None):
    if agent is None:
        agent = jb.init(policy or policies.LinUCB(), KEY, CONTEXT, horizon=300)
    decisions = []
    for x in features[:rounds]:
        agent, decision = jb.select(agent, KEY, jb.Context(x))
        decisions.append(decision)
    return agent, decisions


def stack(decisions):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *decisions)


def ridge(decisions, rewards):
    x = np.array([FEATURES[int(d.round) - 1, int(d.action)] for d in decisions], float)
    return np.linalg.solve(np.eye(2) + x.T @ x, x.T @ rewards)


def refused(agent, message):
    with pytest.raises(jb.SimulationError, match=message):
        jb.check(agent)


def test_observing_where_false_changes_nothing():
    context = jb.Context(np.eye(3))
    agent, decision = jb.select(
        jb.init(policies.DUCB("logistic"), KEY, context, horizon=9), KEY, context
    )
    unchanged = jb.observe(agent, decision, np.nan, where=False)
    jax.tree.map(np.testing.assert_array_equal, unchanged, agent)
    assert jb.observe(agent, decision, 1.0).pending == 0


def test_step_calls_under_the_users_vmap_and_scan():
    features = jnp.eye(3)

    def run(key, alpha):
        def one_round(agent, key):
            agent, decision = jb.select(agent, key, jb.Context(features))
            return jb.observe(agent, decision, jnp.array([0.1, 0.9, 0.5])[decision.action]), None

        agent = jb.init(policies.LinUCB(alpha=alpha), key, jb.Context(features), horizon=50)
        return lax.scan(one_round, agent, jax.random.split(key, 50))[0]

    keys, alphas = jax.random.split(KEY, 3), jnp.array([1.0, 2, 3])
    agents = jax.vmap(run)(keys, alphas)
    jb.check(agents)
    np.testing.assert_allclose(agents.estimate[2], run(keys[2], 3.0).estimate, atol=1e-6)
    assert (agents.estimate.argmax(axis=1) == 1).all()


def test_check_names_each_misuse():
    context = jb.Context(np.eye(2))
    start = jb.init(policies.GLMUCB("logistic"), jax.random.PRNGKey(0), context, horizon=1)
    agent, decision = jb.select(start, KEY, context)
    misuses = {
        "round 2: more rounds were played": jb.select(agent, KEY, context)[0],
        "more rewards were observed": jb.observe(jb.observe(agent, decision, 1.0), decision, 1.0),
        "outside the policy's reward_range": jb.observe(agent, decision, 2.0),
        "not finite": jb.observe(agent, decision, np.nan),
        "no arm is available": jb.select(
            start, KEY, jb.Context(np.eye(2), available=jnp.zeros(2, bool))
        )[0],
    }
    for message, misused in misuses.items():
        with pytest.raises(jb.SimulationError, match=message):
            jb.check(misused)
    with pytest.raises(ValueError, match=r"made for Context\(features\[2, 2\]"):
        jb.select(start, KEY, jb.Context(np.eye(3)))


def test_a_restored_agent_refuses_a_later_decision():
    restored, _ = play(1)
    _, later = play(6)
    refused(jb.observe(restored, later[5], 1.0), "round that this agent has not played")
    refused(jb.observe(restored, later[0]._replace(round=0), 1.0), "has not played")


@pytest.mark.parametrize("policy", [policies.LinUCB(), policies.UCB1()], ids=repr)
def test_an_edited_action_or_round_is_refused(policy):
    agent, decisions = play(9, policy)
    first = decisions[0]
    other = next(d for d in decisions if d.action != first.action)
    for edit in ({"action": other.action}, {"round": other.round}, {"action": 7}):
        refused(jb.observe(agent, first._replace(**edit), 1.0), "not the one that this agent made")


def test_only_the_parts_that_a_policy_reads_must_come_back():
    agent, (decision,) = play(1, policies.UCB1())
    jb.check(jb.observe(agent, jb.Decision(int(decision.action), np.nan, 1), 1.0))
    agent, (decision,) = play(1, policies.EXP3())
    refused(jb.observe(agent, decision._replace(propensity=0.3), 1.0), "not the one")


def test_another_agents_decision_for_the_same_arm_is_refused():
    agent, (ours,) = play(1)
    _, (theirs,) = play(1, features=2 * FEATURES)
    assert ours.action == theirs.action
    refused(jb.observe(agent, theirs, 1.0), "not the one that this agent made")


def test_a_repeat_is_refused_while_others_are_pending():
    agent, decisions = play(3)
    refused(jb.observe(agent, [decisions[1], decisions[1]], [1.0, 1.0]), "observed twice")
    jb.check(jb.observe(agent, [decisions[1], decisions[1]], [1.0, 1.0], where=[False, True]))


def test_decisions_older_than_the_marks_are_checked_in_sum():
    rounds, context = MARKED_ROUNDS + 10, jb.Context(arms=3)
    start = jb.init(policies.UCB1(), KEY, context, horizon=rounds)
    agent, made = lax.scan(lambda agent, _: jb.select(agent, KEY, context), start, length=rounds)
    made, rewards = jax.tree.map(np.array, made), np.ones(rounds)
    jb.check(jb.observe(agent, made, rewards))
    repeated = jax.tree.map(lambda leaf: leaf[np.r_[1, 1:rounds]], made)
    refused(jb.observe(agent, repeated, rewards), "among the oldest decisions")
    made.action[3] = (made.action[3] + 1) % 3
    refused(jb.observe(agent, made, rewards), "among the oldest decisions")


@pytest.mark.parametrize("how", ["list", "stack", "jitted stack"])
def test_a_batch_is_learnt_where_it_is_switched_on(how):
    agent, decisions = play(300)
    order = np.random.default_rng(0).permutation(300)
    decisions, on = [decisions[n] for n in order], order % 5 > 0
    observe = jax.jit(jb.observe) if "jitted" in how else jb.observe
    batch = decisions if how == "list" else stack(decisions)
    agent = observe(agent, batch, np.where(on, REWARDS, np.nan), where=on)
    jb.check(agent)
    assert (agent.round, agent.pending) == (300, 60)
    heard = [decision for decision, live in zip(decisions, on, strict=True) if live]
    np.testing.assert_allclose(agent.estimate, ridge(heard, REWARDS[on]), atol=1e-5)


class Digits(policies.Uniform):
    def init(self, key, spec):
        return 0

    def observe(self, state, decision, reward, clock):
        return 100 * state + 10 * decision.round + clock.pending


@pytest.mark.parametrize("gather", [list, tuple, stack])
def test_a_batch_is_taken_in_order(gather):
    agent, (a, b, c) = play(3, Digits())
    assert jb.observe(agent, gather([c, a, b]), [0, 0, 0]).state == 33_12_21


@pytest.mark.parametrize("gather", [list, stack])
def test_a_new_length_of_batch_compiles_nothing(gather):
    agent, decisions = play(300)
    batches = [(gather(decisions[:n]), REWARDS[:n]) for n in (2, 1, 3, 17, 128, 129, 300)]
    batches = jax.device_put(batches)
    jb.observe(agent, *batches[0])
    with counting_compiles() as compiles:
        observed = [jb.observe(agent, *batch) for batch in batches]
    assert not compiles
    assert [300 - one.pending for one in observed] == [2, 1, 3, 17, 128, 129, 300]
    assert jb.observe(agent, [], []).pending == 300


def test_a_list_may_mix_masked_and_unmasked_rounds():
    agent, (plain,) = play(1, policies.EXP4(classes.LinearExperts.random(4, dim=2), eta=0.1))
    agent, masked = jb.select(agent, KEY, jb.Context(FEATURES[1], available=[True, False, True]))
    jb.check(jb.observe(agent, [masked, plain], [0.0, 1.0]))


def test_misshapen_calls_are_told_what_to_pass():
    agent, decisions = play(2)
    forked = jax.vmap(jb.observe, (None, 0, 0))(agent, stack(decisions), REWARDS[:2])
    with jax.enable_x64(True):
        precise = jb.init(policies.Uniform(), KEY, CONTEXT, horizon=3)
    mistakes = {
        r"2 decisions need rewards of shape \[2\]": lambda: jb.observe(agent, decisions, 1.0),
        "where must be": lambda: jb.observe(agent, decisions, [1, 1], where=[True]),
        "one decision takes one reward": lambda: jb.observe(agent, decisions[0], np.ones(2)),
        "not only its action": lambda: jb.observe(agent, [d.action for d in decisions], [1, 1]),
        "must be integers": lambda: jb.observe(agent, decisions[0]._replace(action=0.5), 1.0),
        "must be the Agent.*not tuple": lambda: jb.select((agent, decisions[0]), KEY, CONTEXT),
        "must be a jaxbandit.Context": lambda: jb.select(agent, KEY, FEATURES[0]),
        "batch of agents": lambda: jb.select(forked, KEY, CONTEXT),
        "made in float64": lambda: jb.select(precise, KEY, CONTEXT),
        "not arm numbers": lambda: jb.Context(FEATURES[0], available=[0, 1, 2]),
        "one row for each round": lambda: jb.Context.stack(FEATURES, index=[0, 1]),
        "must hold booleans": lambda: jb.Context.stack(available=[[0, 1, 2]]),
        "each row of Context.stack": lambda: jb.Context.stack(FEATURES[0]),
        "check needs values": lambda: jax.jit(jb.check)(agent),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((TypeError, ValueError), match=message):
            mistake()


@pytest.mark.parametrize(
    ("choice", "found"),
    [(jb.Choice(0.5), "float32"), (jb.Choice(0, np.ones(3)), r"shape \(3,\)")],
)
def test_a_misshapen_choice_is_described(choice, found):
    class Misshapen(policies.Uniform):
        def select(self, state, key, context, clock):
            return state, choice

    with pytest.raises(
        TypeError,
        match=f"Misshapen.select must (choose one integer action|give one propensity).*{found}",
    ):
        play(1, Misshapen())


def test_steps_leave_no_callback_in_the_users_program():
    agent, _ = play(1)
    assert "callback" not in str(jax.make_jaxpr(lambda key: jb.select(agent, key, CONTEXT))(KEY))


def test_a_step_does_not_copy_what_it_leaves_alone():
    start, _ = play(0)
    agent, _ = play(1, agent=start)
    leaves = zip(jax.tree.leaves(start.state), jax.tree.leaves(agent.state), strict=True)
    assert all(old is new for old, new in leaves)


def test_an_agent_prints_a_summary():
    agent, decisions = play(3, policies.UCB1())
    agent = jb.observe(agent, decisions[0], 0.25)
    means = ["0", "0", "0"]
    means[decisions[0].action] = "0.25"
    assert repr(agent).splitlines() == [
        "Agent(UCB1(alpha=1), round=3, pending=2)",
        "  context:  Context(features[3, 2], arms=3)",
        "  horizon:  300",
        "  rewards:  1 observed",
        f"  estimate: [{', '.join(means)}]",
    ]
    faulty = jb.observe(agent, decisions[0], 0.25)
    assert "trouble:  at [1], round 3: a decision was observed twice" in repr(
        stack([agent, faulty])
    )
    assert "pending=1..2" in repr(stack([agent, faulty]))
    assert repr(jax.eval_shape(lambda: agent)).startswith("Agent(UCB1(")
