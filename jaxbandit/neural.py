"""The parts from which neural policies are built, the library's own too.

Keep a `Trainer` as a field of your policy, and a `Network` and a `Buffer` in its state. They work
alike on `features` and on `covariates`.

Examples:
    >>> import jax
    >>> import jaxbandit as jb
    >>> key, context = jax.random.key(0), jb.Context(covariates=[0.6, 0.8], arms=2)
    >>> trainer, spec = jb.neural.Trainer(hidden=16, steps=300, batch=8), jb.Spec(100, context)
    >>> buffer = jb.neural.Buffer.start(spec)
    >>> for action, reward in enumerate([10.0, 30.0]):
    ...     buffer = buffer.add(jb.neural.played(context, action), reward)
    >>> network = trainer.train(trainer.start(key, spec), key, buffer)
    >>> print(trainer.means(network, context).round(-1))
    [10. 30.]

    This policy plays from a bootstrapped ensemble.

    >>> class Bootstrapped(jb.Policy):
    ...     trainer: jb.neural.Trainer = jb.neural.Trainer()
    ...     members: int = 5
    ...
    ...     def init(self, key, spec):
    ...         keys = jax.random.split(key, self.members)
    ...         networks = jax.vmap(lambda key: self.trainer.start(key, spec))(keys)
    ...         counts = jb.draws.exponential(key, (self.members, spec.horizon))
    ...         return networks, jb.neural.Buffer.start(spec), counts, key
    ...
    ...     def select(self, state, key, context, clock):
    ...         member = jb.draws.integer(key, self.members)
    ...         network = jax.tree.map(lambda stack: stack[member], state[0])
    ...         choice = jb.choose_best(key, self.trainer.means(network, context), context)
    ...         memo = jb.neural.played(context, choice.action)
    ...         return state, choice._replace(propensity=jax.numpy.nan, memo=memo)
    ...
    ...     def observe(self, state, decision, reward, clock):
    ...         networks, buffer, counts, key = state
    ...         buffer = buffer.add(decision.memo, reward)
    ...         batch = buffer.sample(jb.draws.fork(key, buffer.size), 64)
    ...         step = lambda one, own: self.trainer.step(one, batch, importance=own[batch.row])
    ...         return jax.vmap(step)(networks, counts), buffer, counts, key
    >>> agent = jb.init(Bootstrapped(), key, context, horizon=100)
    >>> agent, decision = jb.select(agent, key, context)
    >>> agent = jb.observe(agent, decision, 1.0)
"""

from ._numerics.buffer import Batch, Buffer
from ._numerics.models import played
from ._numerics.trainer import Network, Trainer

__all__ = ["Batch", "Buffer", "Network", "Trainer", "played"]
