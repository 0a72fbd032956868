"""An agent's or a policy's probability of each arm in each row of a log."""

import warnings
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._agent.agent import Agent, Shapes
from .._agent.learnt_rows import row_keys
from .._agent.steps import check, select
from .._backends.tracing import as_it_is_now
from .._core.abilities import has
from .._core.actions import require_one_arm
from .._core.context import Context
from .._core.overlaps import guarded_jit
from .._core.protocols import Policy
from .._core.values import Flags
from .._tables.table import FEW_ROWS
from .availability import NEGLIGIBLE
from .log import Log
from .model import FOLDS, TEACHERS
from .reading import arm_numbers
from .training import CONTEXT, OUTCOME, Encoding, find_learnt, unencoded

_DRAWS = 32  # for each row, of a policy that has no `probabilities`
_CHUNK_ENTRIES = 2**18


def of_agent(agent: Agent, log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Return an agent's `[rows, arms]` probabilities, and a mask of the rows that trained it."""
    if np.ndim(agent.round):
        raise ValueError("a target must be one agent, not a batch of them")
    require_one_arm(agent._form.context.blank, "an estimate from a log")
    check(agent)
    encoding, (whole, places) = agent._form.encoding, log._origin
    if isinstance(encoding, Encoding):
        numbers = np.array(arm_numbers(log.arms, encoding.arms))
        contexts = _as_trained(encoding, agent._form.context, whole, numbers)
    else:
        numbers, contexts = np.arange(len(log.arms)), _as_given(agent, whole)
    with as_it_is_now(agent.policy, _ask_blank, agent._bare()):
        own = _ask_all(agent, jax.tree.map(itemgetter(places), contexts), len(log))

    if (unknown := (numbers < 0) & (own.mean(axis=0) > NEGLIGIBLE)).any():
        assert isinstance(encoding, Encoding)
        raise ValueError(
            f"the agent plays the arm {encoding.arms[unknown.argmax()]!r}, which this log has "
            f"never tried; its arms are {log.arms[:8]}"
        )
    probabilities, own_arms = np.zeros((len(log), len(log.arms))), np.full(len(log.arms), -1)
    probabilities[:, numbers[numbers >= 0]] = own[:, numbers >= 0]
    own_arms[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)
    if not agent._counts().learnt:
        return probabilities, np.zeros(len(log), bool)
    keys = whole._keys(contexts, own_arms[whole.actions])
    trained = _trained(agent, keys, whole.propensities, places)
    # An agent that has seen one row of a draw knows the arm of the others, and their user's luck.
    return probabilities, np.isin(whole._draws[places], whole._draws[trained])


def cross_fitted(policy: Policy, log: Log, window: float | None) -> np.ndarray:
    """Return `[rows, arms]` probabilities, each fold's from an agent trained on the next two.

    No two folds train each other's agents. If they did, their errors would be correlated, and the
    interval too narrow.
    """
    folds, probabilities = log._folds, np.zeros((len(log), len(log.arms)))
    if len(np.unique(folds)) < FOLDS:
        raise ValueError(f"cross-fitting a policy takes at least {FOLDS} rows, or users")
    with as_it_is_now(policy, lambda own: _ask_blank(log._teach_blank(own)), policy):
        for fold in range(FOLDS):
            teachers = log[np.isin((folds - fold) % FOLDS, range(1, TEACHERS + 1))]
            agent = teachers._in_order()._settled(window)._teach(policy, len(log))
            check(agent)
            judged = np.flatnonzero(folds == fold)
            contexts = jax.tree.map(itemgetter(judged), log.contexts)
            size = len(log) // FOLDS + 1
            probabilities[judged] = _ask_all(agent, contexts, len(judged), size)
    return probabilities


def _as_trained(encoding: Encoding, shapes: Shapes, log: Log, numbers: np.ndarray) -> Context:
    """Return the log's contexts in the encoding and arms of an agent from `Log.train`."""
    features, covariates, index, available = log.contexts.tree_flatten()[0]
    if encoding.names:
        covariates = encoding.covariates(log._columns)
    elif log._columns or shapes.covariates is None:
        covariates = None
    by_arm = [x if x is None else x[:, numbers] for x in (features, available)]
    contexts = Context.tree_unflatten(len(numbers), (by_arm[0], covariates, index, by_arm[1]))
    if (found := Shapes.of(jax.tree.map(itemgetter(0), contexts))) != shapes:
        raise ValueError(f"the agent was trained on {shapes}, but this log's rows have {found}")
    return contexts


def _as_given(agent: Agent, log: Log) -> Context:
    """Return the log's contexts for an agent from `init`: the table's own numbers, or none."""
    shapes, contexts, arms = agent._form.context, log.contexts, len(log.arms)
    if shapes == Shapes.of(Context(arms=arms)):
        return Context.tree_unflatten(arms, (None, None, None, contexts.available))
    learnt = _learnt_keys(agent)
    learnt = learnt[learnt[:, OUTCOME] != 0, CONTEXT]
    own = row_keys(contexts, log.actions, log.rewards)[:, CONTEXT]
    if learnt.size and np.isin(learnt, own).all():  # it learnt from `log.contexts`
        return contexts
    names = [column.name for column in log._columns]
    remedy = "make it with log.train(policy), or list exactly its columns in covariates="
    if any(column.categories is not None for column in log._columns):
        raise ValueError(
            f"the agent was made for {shapes} and knows no encoding, but the log's covariates "
            f"{names} are not all numbers; {remedy}"
        )
    if names:
        contexts = Context.tree_unflatten(arms, (None, unencoded(log._columns), None, None))
    if (found := Shapes.of(jax.tree.map(itemgetter(0), contexts))) != shapes:
        raise ValueError(
            f"the agent was made for {shapes}, but this log's rows, as they are, have {found}; "
            f"{remedy}, with a column of ones if it has a constant"
        )
    if names and agent._learnt and len(learnt) >= FEW_ROWS:
        low, high = np.asarray(agent._learnt.covariate_range)
        slack = (high - low) + 1e-6 * np.abs(high)
        outside = (contexts.covariates < low - slack) | (contexts.covariates > high + slack)
        if (foreign := outside.mean(axis=0) > 0.5).any():
            at = foreign.argmax()
            raise ValueError(
                f"the agent learnt covariate {at} between {low[at]:.4g} and {high[at]:.4g}, far "
                f"from most of the log's {names[at]!r}; {remedy}, in its order and on its scale"
            )
    return contexts


def _learnt_keys(agent: Agent) -> np.ndarray:
    assert agent._learnt is not None
    return np.asarray(agent._learnt.keys)[: agent._counts().learnt]


def _trained(
    agent: Agent, keys: np.ndarray, propensities: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """Mark the rows of a whole log that the agent has learnt. `places` are being judged."""
    learnt, count = _learnt_keys(agent), int(agent._counts().learnt)
    found = find_learnt(keys, propensities, places, learnt)
    if (recorded := np.count_nonzero(learnt[:, OUTCOME])) < count:
        problem = (
            f"the agent learnt under jit, vmap or scan, where it could record only {recorded:,} of "
            f"its {count:,} rows of history"
        )
        remedy = "train it outside those, or with log.train"
        if found[places].any():
            raise ValueError(f"{problem}, and was trained on this log's rows; {remedy}")
        warnings.warn(
            f"{problem}. If this log has any others, it looks too good; {remedy}", stacklevel=5
        )
    return found


def _ask_all(agent: Agent, contexts: Context, count: int, size: int | None = None) -> np.ndarray:
    """Return `[rows, arms]` probabilities, putting each row to the agent as its next round."""
    agent = agent._bare()
    size = min(size or count, max(1, _CHUNK_ENTRIES // (_DRAWS * contexts.arms)))
    chunks = []
    for first in range(0, count, size):
        rows = np.minimum(np.arange(first, first + size), count - 1)  # one shape, one compile
        chunks.append(_ask(agent, rows, jax.tree.map(itemgetter(rows), contexts)))
    probabilities = np.concatenate(chunks, dtype=float)[:count]
    valid = probabilities.shape[1:] == (contexts.arms,) and (probabilities >= 0).all()
    if not (valid and np.allclose(probabilities.sum(axis=1), 1, atol=1e-3)):
        raise ValueError(
            "in some rows of the log the agent's scores are NaN, or its probabilities are not one "
            "for each arm, from 0 and with a sum of 1"
        )
    return probabilities


def _ask_blank(agent: Agent) -> tuple[Array, Flags]:
    """Ask an agent about one row of zeros, which shows the code that judging it would run."""
    contexts = jax.tree.map(lambda x: x[None], agent._form.context.blank)
    return _ask(agent, jnp.zeros(1, int), contexts), agent.policy.errors(agent.state)


@guarded_jit
def _ask(agent: Agent, rows: Array, contexts: Context) -> Array:
    def played(key: Array, context: Context) -> Array:
        decision = select(agent, key, context)[1]
        faulty = decision.scores is not None and jnp.isnan(decision.scores).any()
        return jnp.where(faulty, jnp.nan, jax.nn.one_hot(decision.action, context.arms))

    def one_row(row: Array, context: Context) -> Array:
        key = jax.random.fold_in(jax.random.key(0), row)
        if has(agent.policy, "probabilities"):
            return agent._probabilities(key, context)
        # How often each arm is drawn is an unbiased estimate, and its noise enters the intervals.
        return jax.vmap(played, (0, None))(jax.random.split(key, _DRAWS), context).mean(axis=0)

    return jax.vmap(one_row)(rows, contexts)
