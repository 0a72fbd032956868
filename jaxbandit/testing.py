"""Hold a policy to the contract that the engine relies on."""

import functools
import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tqdm import tqdm

from ._agent.agent import Agent
from ._agent.steps import check, init, observe, observe_signal, select
from ._backends.digest import digest
from ._backends.tracing import as_it_is_now, trace
from ._core import actions
from ._core.abilities import has
from ._core.component import as_arrays
from ._core.context import Context
from ._core.overlaps import guarded_jit
from ._core.protocols import Environment, Policy
from ._core.trees import tree_where
from ._core.values import Clock
from ._engine import calls, streams
from ._engine.metrics import Snapshot
from ._numerics import draws
from ._study import agreement
from ._study.simulate import simulate
from .classes import LinearFunctions, TabularFunctions
from .delays import Uniform
from .envs import Bernoulli, Cascade, LinearBernoulli, Realizable, Sleeping

__all__ = ["check_policy"]

_ROUNDS, _BATCH, _SEEDS, _TRIALS = 48, 6, 3, 4096
_RULES, _ESTIMATES = 6, 256
_NAMES_A_NEED = re.compile(r"context|feature|covariate|\bindex\b", re.IGNORECASE)


def check_policy(policy: Policy, env: Environment | None = None, *, progress: bool = True) -> None:
    """Raise `AssertionError`, naming the rule, if `policy` breaks the contract.

    A policy must be pure, jittable and vmappable; play only available arms; take rewards late and
    in any order; and report the probability that it really played with, or NaN. So must its
    `probabilities`, if any. Where `simulate` would run it natively, that must agree with the jax
    back end round by round.

    Args:
        policy: the policy to check.
        env: supplies contexts and rewards; one with a `draw` has arms masked at random. By default
            there are 4 arms with rewards in {0, 1}, and each kind of context is tried: 3 features
            for each arm, 3 covariates, an index below 4, none of those, and lastly slates. A policy
            may refuse a kind with a `ValueError` that mentions the context, its features, its
            covariates or its index. One that plays in a box needs `env`.
        progress: show which rule is being checked.

    Examples:
        >>> import jaxbandit as jb
        >>> jb.testing.check_policy(jb.policies.Uniform(), jb.envs.Bernoulli([0.2, 0.5, 0.8]))
    """
    sources = _every_kind_of_context() if env is None else {"": env}
    refusals: list[str] = []
    passed: set[str] = set()
    shown = {"bar_format": "{bar:12} {elapsed} {desc}", "leave": False, "disable": not progress}
    with tqdm(total=_RULES * len(sources), **shown) as bar, as_it_is_now((policy, env)):
        for kind, source in sources.items():
            if kind == "slates" and passed:  # it is tried only for a policy that plays nothing else
                break
            try:
                _check_on(policy, source, functools.partial(_rule, policy, bar), passed)
            except AssertionError as error:
                if env is not None:
                    raise
                cause = error.__cause__
                if not (type(cause) is ValueError and _NAMES_A_NEED.search(str(cause))):
                    raise AssertionError(
                        f"on contexts with {kind}, {error}\nIf it is not meant for those, have "
                        "init raise a ValueError that says what context it needs."
                    ) from cause
                refusals.append(f"\n  with {kind}: {cause}")
            bar.update(-bar.n % _RULES)
    if not passed:
        raise AssertionError(
            f"{type(policy).__name__} refuses every kind of context; give env=" + "".join(refusals)
        )


def _every_kind_of_context() -> dict[str, Environment]:
    return {
        "features": LinearBernoulli(dim=3, arms=4),
        "covariates": Realizable(LinearFunctions.random(4, dim=3, arms=4)),
        "an index": Realizable(TabularFunctions.random(4, contexts=4, arms=4)),
        "only arms": Bernoulli([0.2, 0.4, 0.6, 0.8]),
        "slates": Cascade(Sleeping(LinearBernoulli(dim=3, arms=8), probability=0.9), slots=2),
    }


def _check_on(
    policy: Policy, env: Environment, rule: Callable[[str], Any], passed: set[str]
) -> None:
    """Check every rule, unless the policy traces just as in a check that has `passed`."""
    env = env if env._responds else Sleeping(env, probability=0.7)
    calls.check_rewards(policy, env)
    key, world = jax.random.key(0), as_arrays(env)
    stream = jax.eval_shape(lambda: streams.open_env(world, key, _ROUNDS))
    spec = jax.eval_shape(streams.first_round, world, stream).spec(_ROUNDS)

    def one_round(policy: Policy, key: Array, context: Context) -> Any:
        state, clock = as_arrays(policy.init(key, spec)), Clock(jnp.int32(1), jnp.int32(0))
        state, decision, _ = calls.decide(policy, state, key, context, clock)
        ticket = calls.ticket_of(decision)
        return calls.observe(policy, state, ticket, jnp.ones(()), clock), decision

    with rule("be jittable, with a state whose form never changes"):
        actions.require_playable(policy, spec.context)
        arguments = as_arrays(policy), key, spec.context
        program, again = (digest(trace(one_round, *arguments).program) for _ in range(2))
    with rule("be pure, drawing only from its key"):
        assert program == again, "two traces gave different programs"
    # Lowering drops the parts of a context that nothing reads.
    if (program := guarded_jit(one_round).lower(*arguments).as_text()) in passed:
        return

    @guarded_jit
    def run(keys: Array) -> tuple[Agent, Context]:
        """Return agents before and after some rounds, and the contexts with the most arms."""
        sizes: Any = {"horizon": _ROUNDS + 1, "signals": spec.signals}
        fresh = jax.vmap(lambda key: init(policy, key, spec.context, **sizes))(keys)
        played, seen = jax.vmap(_play_shuffled, (0, 0, None))(fresh, keys, world)
        agents = jax.tree.map(lambda x, y: jnp.concatenate([x, y[:1]]), played, fresh)
        seen = jax.tree.map(lambda stack: stack[0].reshape(-1, *stack.shape[3:]), seen)
        counts = jnp.zeros(_ROUNDS) if seen.available is None else seen.available.sum(axis=1)
        widest = jnp.argsort(-counts)[np.array([0, _ROUNDS // 2])]
        return agents, jax.tree.map(lambda stack: stack[widest], seen)

    with rule("be vmappable"):
        agents, contexts = jax.device_get(run(jax.random.split(key, _SEEDS)))
    with rule("play only available arms, and take rewards late and in any order"):
        check(jax.tree.map(itemgetter(slice(_SEEDS)), agents))
    with rule("give honest propensities"):
        for agent, context in itertools.product(range(_SEEDS + 1), range(2)):
            _check_propensities(
                jax.tree.map(itemgetter(agent), agents), jax.tree.map(itemgetter(context), contexts)
            )
    with rule("play the same on the native and jax back ends"):
        _compare_back_ends(policy, env)
    passed.add(program)


@contextmanager
def _rule(policy: Policy, bar: tqdm, rule: str) -> Iterator[None]:
    bar.set_description_str(f"{type(policy).__name__} must {rule.partition(',')[0]}")
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{type(policy).__name__} must {rule}: {error}") from error
    bar.update()


def _state_sizes(snapshot: Snapshot) -> Array:
    """Measure the mean size of the entries of each array of floats in the state."""
    leaves = jax.tree.leaves(snapshot.policy_state)
    floats = [x for x in leaves if x.size and jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.array([0.0, *(jnp.mean(abs(x)) for x in floats)])


_COMPARED: dict[str, Any] = agreement.WATCHED | {"horizon": _ROUNDS, "seeds": 32, "block_size": 32}
_COMPARED["record"] = _COMPARED["record"] | {"state": _state_sizes}


def _compare_back_ends(policy: Policy, env: Environment) -> None:
    @functools.cache
    def run(backend: Any, float64: bool) -> Any:
        with jax.enable_x64(float64):
            return simulate(policy, env, Uniform(0, _BATCH - 1), backend=backend, **_COMPARED).data

    def differing(first: tuple[str, bool], second: tuple[str, bool], tolerance: float) -> bool:
        return agreement.compare(run(*first), run(*second), tolerance).unexplained > 0.25

    native, plain = (("auto", jax.enable_x64.value), ("jax", jax.enable_x64.value))
    if run(*native)["backend"].item() == "jax":
        return
    # An ill-conditioned policy magnifies rounding. Then JAX's float32 and float64 differ too, and
    # the two back ends must agree in float64.
    sound = not differing(native, plain, 1e-4) or (
        differing(plain, ("jax", True), 1e-5) and not differing(("auto", True), ("jax", True), 1e-6)
    )
    assert sound, (
        "its runs differ by more than rounding explains. If its arithmetic is well conditioned, "
        "this is a fault in jaxbandit: use backend='jax', and report it"
    )
    parted, _ = agreement.compare(run(*native), run(*plain), tolerance=1e-4)
    if parted > 0.5:
        warnings.warn(
            f"{type(policy).__name__} plays other arms on the native back end than on the jax one "
            f"in {parted:.0%} of the runs, as when argmax meets scores that tie; use choose_best",
            stacklevel=4,
        )


def _play_shuffled(first: Agent, key: Array, env: Environment) -> tuple[Agent, Context]:
    """Decide a few rounds, then hand in their rewards in a random order, and again."""
    opened = streams.open_env(env, jax.random.key(0), _ROUNDS)

    def decide(carry: tuple[Agent, streams.Stream], _: Any) -> tuple[Any, Any]:
        agent, world = carry
        current = streams.draw_round(env, world, t := agent.round + 1)
        agent, decision = select(agent, key, current.context)
        world, (reward, _, signals, seen, done) = streams.respond(
            env, world, t, current, decision.action
        )
        if signals is not None:
            agent = observe_signal(agent, decision, np.arange(len(signals)), signals, where=seen)
        world = world if done is None else tree_where(done, opened, world)
        return (agent, world), ((decision, reward), current.context)

    def batch(carry: tuple[Agent, streams.Stream], _: Any) -> tuple[Any, Context]:
        (agent, world), (tickets, contexts) = lax.scan(decide, carry, length=_BATCH)
        order = jnp.argsort(draws.uniform(draws.fork(key, agent.round), (_BATCH,)))
        return (observe(agent, *jax.tree.map(lambda x: x[order], tickets)), world), contexts

    (agent, _), contexts = lax.scan(batch, (first, opened), length=_ROUNDS // _BATCH)
    return agent, contexts


@guarded_jit
def _decisions(agent: Agent, context: Context) -> tuple[Array, Array, Array | None]:
    """Draw the next decision many times, and ask for each arm's probability under a few keys."""
    keys, stated = jax.random.split(jax.random.key(1), _TRIALS), None
    decisions = jax.vmap(lambda key: select(agent, key, context)[1])(keys)
    if has(agent.policy, "probabilities") and not context.slots:
        stated = jax.vmap(agent._probabilities, (0, None))(keys[:_ESTIMATES], context)
    return decisions.action, decisions.propensity, stated


def _slack(share: Any) -> Any:
    """Return how far the share of draws may lie from its probability by chance."""
    return 5 * np.sqrt(np.maximum(share * (1 - share), 0) / _TRIALS) + 8 / _TRIALS


def _check_propensities(agent: Agent, context: Context) -> None:
    if context.box is not None:  # a density cannot be told from so few draws
        return
    played, propensities, stated = jax.device_get(_decisions(agent, context))
    assert np.asarray(context.mask)[played].all(), "it played an arm that was not available"
    distinct, which, counts = np.unique(played, axis=0, return_inverse=True, return_counts=True)
    which, shares = which.ravel(), counts / _TRIALS
    for number, (arm, share) in enumerate(zip(distinct.tolist(), shares, strict=True)):
        claims = propensities[which == number]
        if (claims := claims[~np.isnan(claims)]).size:
            assert 0 < claims.min() <= claims.max() <= 1 + 1e-6, f"that of {arm} is not in (0, 1]"
            # A claim may be an estimate. What must be unbiased is its inverse, the arm's weight.
            claim = 1 / np.mean(1 / claims, dtype=float)
            assert abs(share - claim) <= _slack(claim), (
                f"it claims {claim:.3f} for {arm}, which it played {share:.3f} of the time"
            )
    # Rare arms can be judged only together, and only if each has one claim, and so no estimate.
    each, once = np.bincount(which, propensities) / counts, shares[counts == 1].sum()
    if once < 0.5 and np.allclose(propensities, each[which], 1e-4, 0):
        # Those that were never played have about the share of those played once (Good and Turing).
        assert 0.99 - once - _slack(once) <= each.sum() <= 1.01, (
            f"its claims for the {len(each):,} actions that it played add up to {each.sum():.3f}"
        )
    if stated is not None:
        mean, seen = stated.mean(axis=0), np.bincount(played, minlength=context.arms) / _TRIALS
        noise = np.sqrt(np.maximum(mean, seen) / _ESTIMATES) * np.ptp(stated, axis=0).any()
        excess = abs(seen - mean) - _slack(mean) - 5 * noise  # an estimate may be of a single draw
        assert excess[arm := excess.argmax()] <= 0, (
            f"probabilities gives {mean[arm]:.3f} to {arm}, which it played {seen[arm]:.3f} of the "
            "time"
        )
