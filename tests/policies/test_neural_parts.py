"""Users' models and optimizers, the public parts, and what goes wrong with them."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbandit as jb
from jaxbandit import delays, envs, neural, oracles, policies

KEY, CONTEXT = jax.random.key(0), jb.Context(covariates=[1.0, 2.0], arms=2)
SPEC = jb.Spec(10, CONTEXT)
LINEAR = (
    lambda key, inputs, outputs: jnp.zeros((outputs, inputs)),
    lambda w, x, mask=1: w @ (mask * x),
)


class Linen(nn.Module):
    outputs: int = 2

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(nn.tanh(nn.Dense(8)(x)))


def nnx():
    """Flax's newest release may not import under JAX's newest."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def equinox_mlp(key, inputs, outputs):
    return eqx.nn.MLP(inputs, outputs, 8, 1, activation=lambda v: jnp.tanh(v), key=key)


MODELS = {
    "functions": LINEAR,
    "Linen": Linen(),
    "Linen builder": lambda key, inputs, outputs: Linen(outputs),
    "NNX builder": lambda key, *sizes: nnx().Linear(*sizes, rngs=nnx().Rngs(key)),
    "Equinox": equinox_mlp(KEY, 2, 2),
    "Equinox builder": equinox_mlp,
}


def two_rewards():
    buffer = neural.Buffer.start(SPEC).add(neural.played(CONTEXT, 0), 10.0)
    return buffer.add(neural.played(CONTEXT, 1), 50.0)


def fitted(trainer):
    def fit(trainer):
        return trainer.means(trainer.train(trainer.start(KEY, SPEC), KEY, two_rewards()), CONTEXT)

    return jax.jit(fit)(trainer)


@pytest.mark.parametrize("name", MODELS)
def test_every_form_of_model_is_trained(name):
    trainer = neural.Trainer(MODELS[name], optax.sgd(0.05), steps=300, batch=4)
    np.testing.assert_allclose(fitted(trainer), [10, 50], atol=0.01)
    for kind in (policies.NeuralUCB, policies.NeuralLinear):
        agent = jax.eval_shape(lambda k=kind: jb.init(k(MODELS[name]), KEY, CONTEXT, horizon=5))
        assert jax.eval_shape(jb.Agent.widths, agent, CONTEXT).shape == (2,)


OPTIMIZERS = {
    "weights": optax.adamw(0.02),
    "loss": optax.polyak_sgd(0.1, eps=1e-9),
    "accumulating": optax.MultiSteps(optax.sgd(0.1), 2),
    "accumulating, by the loss": optax.MultiSteps(optax.polyak_sgd(0.1, eps=1e-9), 2),
    "SAM": optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.01)),
    "opaque SAM": optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.01), opaque_mode=True),
    "starts at inf": optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau(patience=99)),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_gets_whatever_it_needs(name):
    trainer = neural.Trainer(LINEAR, OPTIMIZERS[name], steps=300, batch=4)
    np.testing.assert_allclose(fitted(trainer), [10, 50], atol=0.1)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(trainer.start(KEY, SPEC).optimizer))

    oracle = oracles.Gradient(lambda *_: jnp.zeros(2), lambda w, _: w, OPTIMIZERS[name])
    rewarded = jax.lax.fori_loop(
        0, 300, lambda _, old: oracle.update(old, CONTEXT, 1, 0.5), oracle.init(KEY, SPEC)
    )
    np.testing.assert_allclose(oracle.predict(rewarded, CONTEXT), [0, 0.5], atol=0.01)


def test_an_optimizer_that_cannot_work_is_refused_by_name():
    with pytest.raises(TypeError, match=r"optax\.lookahead.*cannot be used"):
        fitted(neural.Trainer(LINEAR, optax.lookahead(optax.sgd(0.1), 2, 0.5)))


def test_a_users_model_runs_natively_with_other_weights_for_each_seed():
    policy = policies.NeuralUCB(equinox_mlp, optax.adam(0.01), batch=4)
    record = {"first": lambda s: s.estimate[".layers[0].weight"][0, 0]}
    options = {"horizon": 3, "seeds": 4, "record": record, "progress": False}
    data = jb.simulate(policy, envs.Nonlinear(dim=2, arms=2), delays.Constant(9), **options).data
    assert data["backend"].item() == "native"
    assert len(np.unique(data["first"])) == 4


def test_a_step_worked_by_hand():
    """The targets are -1 and 1, so a row's gradient is ∓x times its importance and its mask."""
    trainer, batch = neural.Trainer(LINEAR, optax.sgd(0.1)), two_rewards().rows(jnp.arange(2))
    masks, importance = jnp.array([[1, 0], [1, 1]]), jnp.array([3.0, 1.0])
    network = trainer.step(trainer.start(KEY, SPEC), batch, importance=importance, extra=masks)
    np.testing.assert_allclose(network.weights, [[-0.3, 0], [0.1, 0.2]], 1e-6)
    np.testing.assert_allclose(trainer.means(network, CONTEXT), [24, 40], 1e-6)
    np.testing.assert_allclose(trainer.means(network, CONTEXT, extra=masks[0]), [24, 32], 1e-6)


def test_an_empty_buffer_teaches_nothing():
    trainer = neural.Trainer(hidden=3, batch=2)
    before = trainer.start(KEY, SPEC)
    after = jax.jit(trainer.train)(before, KEY, neural.Buffer.start(SPEC))
    np.testing.assert_array_equal(trainer.means(after, CONTEXT), trainer.means(before, CONTEXT))


def test_a_buffer_draws_only_what_it_holds_and_evenly():
    batch = two_rewards().sample(KEY, 4000)
    assert (batch.reward == 10 + 40 * batch.played.model).all()
    assert (batch.row == batch.played.model).all()
    assert batch.row.mean() == pytest.approx(0.5, abs=0.03)
    assert batch.scale == (30, 20)


WILD = {"optimizer": optax.sgd(1e30), "hidden": 4, "steps": 1, "batch": 2}


@pytest.mark.parametrize(
    "policy",
    [
        policies.NeuralUCB(**WILD),
        pytest.param(policies.NeuralTS(hidden=4, learning_rate=1e3), marks=pytest.mark.thorough),
        pytest.param(policies.NeuralLinear(**WILD), marks=pytest.mark.thorough),
        pytest.param(policies.DAFA(oracles.Neural(**WILD), gamma=9), marks=pytest.mark.thorough),
    ],
    ids=lambda policy: type(policy).__name__,
)
def test_a_diverged_network_is_a_fault_with_its_round(policy):
    cell = policy, envs.LinearBernoulli(3, 4), delays.Constant(6)
    with pytest.raises(jb.SimulationError, match=r"round 7: the network diverged.*learning rate"):
        jb.simulate(*cell, horizon=30, seeds=2, progress=False)


class Dropping(nn.Module):
    deterministic: bool | None

    @nn.compact
    def __call__(self, x):
        return nn.Dropout(0.5, deterministic=self.deterministic)(nn.Dense(2)(x))


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.BatchNorm(use_running_average=True)(x)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "mlp"}, "model must be a Flax or Equinox module"),
        ({"model": lambda weights, x: x}, "takes other arguments"),
        ({"model": Linen(3)}, r"must give shape \[2\] for one example, not \[3\]"),
        ({"model": Normalised()}, "batch_stats"),
        ({"model": lambda *_: nnx().BatchNorm(2, rngs=nnx().Rngs(0))}, "BatchStat"),
        ({"model": Dropping(False)}, "leave out layers such as BatchNorm and Dropout"),
        ({"model": Dropping(None)}, "leave out layers such as BatchNorm and Dropout"),
        (
            {"model": eqx.nn.Sequential([eqx.nn.Linear(2, 2, key=KEY), eqx.nn.Dropout()])},
            "leave out",
        ),
        ({"model": (lambda *_: jnp.arange(2), LINEAR[1])}, "must be floats"),
        ({"model": LINEAR, "hidden": 8}, "hidden is for the default model"),
        ({"optimizer": optax.adam}, r"optimizer must be like optax.adam\(0.01\)"),
        ({"optimizer": optax.adam(0.1), "learning_rate": 0.1}, "for the default optimizer"),
        ({"hidden": [8, 0]}, "hidden must hold whole numbers"),
        ({"hidden": 2.5}, "hidden must hold whole numbers"),
        ({"steps": 0}, "steps must be"),
    ],
)
def test_bad_settings_are_named(settings, message):
    def ask():
        return jb.init(policies.NeuralUCB(**settings), KEY, CONTEXT, horizon=5).predict(CONTEXT)

    with pytest.raises((TypeError, ValueError), match=message):
        jax.eval_shape(ask)
