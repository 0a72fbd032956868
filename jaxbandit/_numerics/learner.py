"""A network that trains on its replay buffer whenever a reward arrives."""

from typing import NamedTuple

import jax
from jax import Array

from .._core.values import Spec
from . import draws
from .buffer import Buffer
from .models import Played
from .trainer import Network, Trainer


class Learner(NamedTuple):
    network: Network
    buffer: Buffer
    key_data: Array  # for minibatches, since an arrival is given no key

    @classmethod
    def start(cls, trainer: Trainer, key: Array, spec: Spec) -> "Learner":
        network = trainer.start(draws.fork(key, 0), spec)
        return cls(network, Buffer.start(spec), jax.random.key_data(draws.fork(key, 1)))

    def update(self, trainer: Trainer, played: Played, reward: Array) -> "Learner":
        buffer = self.buffer.add(played, reward)
        key = draws.fork(jax.random.wrap_key_data(self.key_data, impl="threefry2x32"), buffer.size)
        return Learner(trainer.train(self.network, key, buffer), buffer, self.key_data)
