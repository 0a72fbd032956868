"""NeuralUCB with a small convolutional network, beside its training steps under plain `jit`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxbandit import delays, envs, policies

from .jobs import study
from .timing import Contender, alternate, ratio

SEEDS, HORIZON, CLASSES = 2, 300, 10


class Network(nn.Module):
    @nn.compact
    def __call__(self, pixels):
        x = pixels.reshape(8, 8, 1)
        for filters in (8, 16):
            x = nn.max_pool(nn.relu(nn.Conv(filters, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(CLASSES)(x.ravel())


def convolutions(turns):
    """The rival only trains: it computes no widths, and plays no rounds."""
    rng, model, optimizer = np.random.default_rng(0), Network(), optax.adam(0.003)
    labels = np.arange(2000) % CLASSES
    images = (rng.random((CLASSES, 64))[labels] + 0.3 * rng.normal(size=(2000, 64))).astype("f")
    policy = policies.NeuralUCB(model, optimizer)

    def step(carry, rows):
        def loss(weights):
            outputs = jax.vmap(model.apply, (None, 0))(weights, jnp.asarray(images)[rows])
            return jnp.mean((outputs[jnp.arange(len(rows)), rows % CLASSES] - 1) ** 2)

        updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    train = jax.jit(
        lambda weights, rows: jax.lax.scan(step, (weights, optimizer.init(weights)), rows)
    )
    one_step, start = jax.jit(step), model.init(jax.random.key(0), images[0])

    def plain(seeds, horizon, scanned):
        for rows in rng.integers(2000, size=(seeds, horizon * policy.steps, policy.batch)):
            carry = train(start, rows) if scanned else (start, optimizer.init(start))
            for batch in () if scanned else rows:
                carry = one_step(carry, batch)[0]
            jax.block_until_ready(carry)
        return np.zeros(seeds)

    cell = policy, envs.Classification(images, labels, encode=False), delays.Constant(0)
    contenders = {
        "jaxbandit": study(*cell, seeds=SEEDS, horizon=HORIZON, backend="native"),
        "jit of a step": Contender(lambda *sizes: plain(*sizes, False), SEEDS, HORIZON),
        "jit of a scan": Contender(lambda *sizes: plain(*sizes, True), SEEDS, HORIZON),
    }
    timed = alternate(contenders, turns)
    ours = timed.pop("jaxbandit")
    return ours.summary() | {f"over {name}": ratio(ours, one) for name, one in timed.items()}
