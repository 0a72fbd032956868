"""A policy in mid-run, as the step calls pass it along."""

import functools
import re
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, Self
from zlib import crc32

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import GetAttrKey, PyTreeDef

from .._core.abilities import has, require
from .._core.checks import is_traced
from .._core.component import Component, Tree, brief, is_ours
from .._core.context import Context, canonical
from .._core.errors import requiring
from .._core.overlaps import guarded_jit
from .._core.protocols import Policy
from .._core.trees import tree_where
from .._core.values import Clock, State
from .._engine import faults
from .._numerics.sums import is_sum
from .._version import __version__
from .learnt_rows import LearntRows
from .ledger import Counts, Ledger
from .totals import Totalling

Arrays = tuple[Array, ...]
_NO_ITEMS = (
    "slates' rewards have come but no item's signal, and this policy learns only from those; give "
    "each item that was seen to observe_signal"
)


class Shapes(NamedTuple):
    """A kind of context. A mask may come and go between rounds, so it is no part of that."""

    features: tuple[int, ...] | None
    covariates: tuple[int, ...] | None
    position: tuple[int, ...] | None  # of the index
    box: tuple[int, ...] | None
    form: Any  # as in `Context`

    @classmethod
    def of(cls, context: object) -> Self:
        given = _checked(context)
        arrays = given.features, given.covariates, given.index, given.box
        return cls._make([*(x if x is None else np.shape(x) for x in arrays), given._form])

    @staticmethod
    def rows(context: Context) -> tuple[int, ...]:
        """Find the leading axes of a stack of contexts."""
        ranks = zip(_checked(context).tree_flatten()[0], (2, 1, 0, 1), strict=False)
        return max(
            (np.shape(x)[: np.ndim(x) - rank] for x, rank in ranks if x is not None), default=()
        )

    @property
    def arms(self) -> int:
        return self.blank.arms

    @property
    def blank(self) -> Context:
        """A context of zeros, on the host."""
        *leaves, box = (shape if shape is None else np.zeros(shape) for shape in self[:4])
        return Context.tree_unflatten(self.form, [*leaves, None, box])

    def zeros(self) -> Context:
        return canonical(self.blank)

    def __str__(self) -> str:
        return repr(jax.eval_shape(self.zeros))


class Form(NamedTuple):
    """An agent's static part."""

    policy: PyTreeDef
    state: PyTreeDef
    context: Shapes
    precision: str
    signals: int | None
    encoding: Hashable = None  # how it reads a log, if `Log.train` made it

    @property
    def stamp(self) -> int:
        """A checksum of the version and the form, by which saved arrays are matched to it."""
        made_of = __version__, _outline(self.policy), self.context, self.precision, self.signals
        return crc32(re.sub(r" at 0x\w+", "", repr(made_of)).encode()) >> 1


@jax.tree_util.register_pytree_with_keys_class
class Agent:
    """A policy in mid-run, made by `init`.

    It is an immutable pytree of arrays, so it can be scanned over and vmapped. Print it for a
    summary. For a batch of agents that came out of `jax.vmap`, each value gains the batch's axes.

    Save it, with its pending decisions, by `pickle` or any tool for pytrees. Such a checkpoint
    belongs to the version of jaxbandit that wrote it, and `check` refuses one from another.

    Examples:
        >>> import pickle
        >>> import jax
        >>> import jaxbandit as jb
        >>> context = jb.Context(arms=2)
        >>> agent = jb.init(jb.policies.UCB1(), jax.random.key(0), context, horizon=100)
        >>> pickle.loads(pickle.dumps(agent))
        Agent(UCB1(alpha=1), round=0, pending=0)
          context:  Context(arms=2)
          horizon:  100
          rewards:  0 observed
          estimate: [0, 0]
    """

    __slots__ = ("_form", "_learnt", "_settings", "_values")

    def __init__(
        self, form: Form, settings: Arrays, values: Arrays, learnt: LearntRows | None = None
    ) -> None:
        # Flat tuples, which a jitted call takes apart far faster than nested objects.
        self._form = form
        self._settings = settings  # the policy's leaves
        self._values = values  # the ledger's counts and marks, then the state's leaves
        self._learnt = learnt  # None inside a step, where each array would add to the call's cost

    def tree_flatten(self) -> tuple[tuple[Arrays, Arrays, LearntRows | None], Form]:
        return (self._settings, self._values, self._learnt), self._form

    def tree_flatten_with_keys(self) -> tuple[list[tuple[GetAttrKey, Any]], Form]:
        children = {"settings": self._settings, "values": self._values, "learnt": self._learnt}
        return [(GetAttrKey(name), child) for name, child in children.items()], self._form

    @classmethod
    def tree_unflatten(cls, form: Form, children: Iterable[Any]) -> Self:
        return cls(form, *children)

    @property
    def policy(self) -> Policy:
        """The policy, with its numbers as arrays."""
        policy = self._policy
        return policy.policy if isinstance(policy, Totalling) else policy

    @property
    def state(self) -> State:
        """The policy's own state. A built-in policy's layout is private and may change."""
        return self._for_each(_closed) if isinstance(self._policy, Totalling) else self._state

    @property
    def round(self) -> Array:
        """How many decisions have been made."""
        return self._ledger.counts.round

    @property
    def pending(self) -> Array:
        """How many decisions still await their reward."""
        counts = self._ledger.counts
        return counts.round - counts.received

    @property
    def horizon(self) -> Array:
        """How many decisions can be made in all."""
        return self._ledger.counts.horizon

    @property
    def estimate(self) -> Array:
        """What the policy has learnt, such as θ̂ or the experts' weights; see `Policy.estimate`."""
        return self._bare()._for_each(_estimate)

    def predict(self, context: Context) -> Array:
        """The mean reward that the policy expects of each arm, as its next decision would see it.

        Args:
            context: one, or n from `Context.stack`.

        Returns:
            `[arms]` or `[n, arms]`, for available arms and others alike.

        Raises:
            ValueError: if the policy predicts no rewards, as `EXP3` does not.
        """
        return _ask("predict", self._bare(), _checked(context))

    def widths(self, context: Context) -> Array:
        """How unsure the policy is of each arm, as its next decision would see it.

        For an optimistic policy that is the bonus in its scores, and for Thompson sampling the
        standard deviation of its draws. Under a logistic or Poisson link it is in units of x'θ.

        Args:
            context: one, or n from `Context.stack`.

        Returns:
            `[arms]` or `[n, arms]`, for available arms and others alike.

        Raises:
            ValueError: if the policy has no widths, as `Greedy` has not.
        """
        return _ask("widths", self._bare(), _checked(context))

    def __repr__(self) -> str:
        if not isinstance(self._values[0], np.ndarray | jax.Array) or is_traced(self._values[0]):
            return f"Agent({self.policy!r})"
        counts = self._counts()
        played, pending = _span(counts.round), _span(counts.round - counts.received)
        batch = np.shape(counts.round)
        lines = {
            "batch": batch and list(batch),
            "context": str(self._form.context),
            "horizon": _span(counts.horizon),
            "rewards": f"{_span(counts.received)} observed"
            + f", {_span(counts.learnt)} from history" * bool(counts.learnt.any()),
            "estimate": self._brief_estimate(),
            "trouble": self._report().trouble(),
        }
        rest = [f"  {name + ':':<10}{text}" for name, text in lines.items() if text]
        return "\n".join([f"Agent({self.policy!r}, round={played}, pending={pending})", *rest])

    def _brief_estimate(self) -> str | None:
        try:
            estimate = self.estimate
        except ValueError:  # the policy keeps none
            return None
        if not isinstance(estimate, np.ndarray | jax.Array):
            return type(estimate).__name__
        small = estimate.ndim == 1 and estimate.size <= 10
        return f"[{', '.join(f'{x:.3g}' for x in estimate.tolist())}]" if small else brief(estimate)

    @property
    def _policy(self) -> Any:
        """The one that the step calls drive."""
        return jax.tree.unflatten(self._form.policy, self._settings)

    @property
    def _state(self) -> State:
        return jax.tree.unflatten(self._form.state, self._values[2:])

    @property
    def _ledger(self) -> Ledger:
        return Ledger.of(*self._values[:2])

    def _counts(self) -> Counts:
        """Fetch the ledger's counts to the host."""
        return Counts(*np.moveaxis(np.asarray(self._values[0]), -1, 0)[: len(Counts._fields)])

    def _opened(self) -> tuple[Policy, Ledger, State]:
        self._require_single()
        if self._form.precision == "float64" != jnp.result_type(float).name:
            raise ValueError("this agent was made in float64; step it under jax.enable_x64(True)")
        return self._policy, self._ledger, self._state

    def _require_single(self) -> None:
        if self._values[0].ndim > 1:
            raise ValueError("this is a batch of agents; step it under jax.vmap")

    def _advanced(self, ledger: Ledger, state: State, live: Array | bool = True) -> "Agent":
        """Return the agent after a step, folding each `Sum` that the step added to."""

        def fold(old: State, new: State) -> State:
            added_to = is_sum(new) and new.recent is not old.recent
            return tree_where(live, new.fold(), new) if added_to else new

        if not isinstance(self._policy, Totalling):  # which takes each total a round later
            ledger = ledger.watch(self._values[2:], jax.tree.leaves(state))
        folded = jax.tree.map(fold, self._state, state, is_leaf=is_sum)
        return self._with_values((*ledger.arrays(), *jax.tree.leaves(folded)))

    def _with_values(self, values: Arrays) -> "Agent":
        return Agent(self._form, self._settings, values, self._learnt)

    def _bare(self) -> "Agent":
        """Drop what only logs need, so that agents with different histories share a compile."""
        return Agent(self._form._replace(encoding=None), self._settings, self._values)

    def _for_each(self, function: Callable[["Agent"], Tree]) -> Tree:
        """Apply a function of one agent, also to a batch that came out of `vmap`."""
        for _ in range(self._values[0].ndim - 1):
            function = jax.vmap(function)
        return function(self)

    def _accept(self, context: object) -> Context:
        """Cast a context for the policy, or raise if it is not of this agent's kind."""
        if (given := Shapes.of(context)) != self._form.context:
            raise ValueError(f"this agent was made for {self._form.context}, not {given}")
        return canonical(_checked(context))

    def _probabilities(self, key: Array, context: Context) -> Array:
        """Ask a policy that has `probabilities` for those of the next decision."""
        clock = Clock(self.round + 1, self.pending)
        given = self.policy.probabilities(self.state, key, self._accept(context), clock)
        return jnp.asarray(given, float)

    def _report(self) -> faults.Report:
        return self._bare()._for_each(_report)


def require_agent(agent: object) -> None:
    if not isinstance(agent, Agent):
        rule = "agent must be the Agent that init or the last step call returned"
        raise TypeError(f"{rule}, not {type(agent).__name__}")


def _checked(context: object) -> Context:
    if not isinstance(context, Context):
        raise TypeError(
            f"context must be a jaxbandit.Context, not {type(context).__name__}; build one with "
            "Context(...), or several with Context.stack(...)"
        )
    return context


@functools.partial(guarded_jit, static=(0,))
def _ask(method: str, agent: Agent, context: Context) -> Array:
    """Call a policy's `predict` or `widths` for the next round."""

    def ask(one: Agent, context: Context) -> Array:
        (policy, _, state), context = one._opened(), one._accept(context)
        require(one.policy, method)
        answer = getattr(policy, method)(state, context, Clock(one.round + 1, one.pending))
        with requiring(f"{type(policy).__name__}.{method} must give one number per arm"):
            chex.assert_shape(answer := jnp.asarray(answer, float), (context.arms,))
        return answer

    for _ in Shapes.rows(context):
        ask = jax.vmap(ask, (None, 0))
    return agent._for_each(lambda one: ask(one, context))


@guarded_jit
def _estimate(agent: Agent) -> Array:
    return agent.policy.estimate(agent.state)


@guarded_jit
def _closed(agent: Agent) -> State:
    return agent._policy.closed(agent._state)


@guarded_jit
def _report(agent: Agent) -> faults.Report:
    ledger, policy, state = agent._ledger, agent.policy, agent.state
    misplaced = {faults.MISPLACED: ledger.counts.stamp != agent._form.stamp}
    lasting = faults.of_state(policy, state) | faults.invalid_settings(policy) | misplaced
    if (
        agent._form.context.blank.slots
        and has(policy, "observe_signal")
        and is_ours(policy.observe)
    ):
        counts = ledger.counts
        lasting[_NO_ITEMS] = (counts.received > 0) & (counts.signals == 0) & (counts.fault == 0)
    rounds = faults.undated(lasting)
    for (path, _), t in zip(jax.tree.leaves_with_path(state), ledger.not_finite, strict=False):
        if (message := faults.about_leaf(path)) in rounds:
            rounds[message] = faults.since(t, lasting[message], faults.UNKNOWN_ROUND)
    return faults.Report.of(ledger.fault, rounds, faults.warnings_of(policy, state))


def _outline(tree: PyTreeDef) -> list[object]:
    """List the names and static fields of the components in a tree."""
    kind, static = tree.node_data() or (object, None)
    own = [kind.__name__, static] if issubclass(kind, Component) else []
    return own + [part for child in tree.children() for part in _outline(child)]


def _span(counts: Array) -> str:
    low, high = np.min(counts), np.max(counts)
    return f"{low}" if low == high else f"{low}..{high}"
