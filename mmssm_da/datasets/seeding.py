"""Augmentation that depends on a sample's place in the run, and not on which worker loads it."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch


class Draw(int):
    """A dataset index that carries the seed of its augmentation."""

    seed: int


def derive_seed(*keys: int) -> int:
    """An independent 32-bit seed for each tuple of keys."""
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


def seed_cpu_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextlib.contextmanager
def seeded_by(index: int) -> Iterator[None]:
    """Use the seed of a ``Draw``, and restore the generators afterwards."""
    if not isinstance(index, Draw):
        yield
        return
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    seed_cpu_generators(index.seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
