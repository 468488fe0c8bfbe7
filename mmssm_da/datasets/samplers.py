"""Samplers that take turns among domains.

Each domain is an endless stream of shuffled passes with its own seed, so equal sizes do not pair images up.
A place in the stream depends only on the seed, epoch and rank: ranks are disjoint, and a resumed run carries
on without loading past batches. Turns are taken sample by sample, so no batch size is needed here.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info, sync_random_seed
from mmengine.registry import DATA_SAMPLERS
from torch.utils.data import Sampler

from .seeding import Draw, derive_seed


class DomainSampler(Sampler):
    """An epoch is ``rounds`` rounds on each rank, and a round has ``shares[d]`` samples of domain d."""

    def __init__(self, sizes: Sequence[int], shares: Sequence[int], rounds: int, seed: int | None) -> None:
        if 0 in sizes:
            raise ValueError(f'Domain {list(sizes).index(0)} has no images; the domains have {list(sizes)}.')
        if len(shares) != len(sizes) or not all(isinstance(share, int) and share > 0 for share in shares):
            raise ValueError(
                f'Each of the {len(sizes)} domains needs a whole share of at least 1, not {tuple(shares)}.'
            )
        self.sizes, self.shares, self.rounds = list(sizes), list(shares), rounds
        self.rank, self.world_size = get_dist_info()
        self.seed = sync_random_seed() if seed is None else seed
        self.epoch = 0
        self.skip: dict[int, int] = {}  # By epoch: how many samples a resumed run has already had.

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.rounds * sum(self.shares)

    def __iter__(self) -> Iterator[int]:
        return itertools.islice(self._draws(), self.skip.get(self.epoch, 0), None)

    def _draws(self) -> Iterator[int]:
        starts = [0, *itertools.accumulate(self.sizes)]
        for round_ in range(self.epoch * self.rounds, (self.epoch + 1) * self.rounds):
            for domain, share in enumerate(self.shares):
                first = (round_ * self.world_size + self.rank) * share
                for place in range(first, first + share):
                    lap, offset = divmod(place, self.sizes[domain])
                    draw = Draw(starts[domain] + _shuffled(self.sizes[domain], self.seed, domain, lap)[offset])
                    draw.seed = derive_seed(self.seed, domain, place, 1)
                    yield draw


@DATA_SAMPLERS.register_module()
class DualDomainSampler(DomainSampler):
    """Source and target in turn. An epoch is one pass over the source; the target's stream runs on across epochs.

    Args:
        dataset: A ``DualDomainDataset``, or a concatenation of two datasets.
        ratio: Source and target images in each round. The batch size should be a multiple of their sum.
        epoch_size: Source images in an epoch over all ranks, if not one pass.
    """

    def __init__(
        self, dataset: Any, ratio: Sequence[int] = (1, 1), epoch_size: int | None = None, seed: int | None = None
    ) -> None:
        sizes = _domain_sizes(dataset)
        rounds = math.ceil((epoch_size or sizes[0]) / (get_dist_info()[1] * max(ratio[0], 1)))
        super().__init__(sizes, ratio[: len(sizes)], rounds, seed)


@DATA_SAMPLERS.register_module()
class MultiDomainSampler(DomainSampler):
    """An equal share of every domain. The batch size should be a multiple of their number.

    Args:
        dataset: A ``DomainFolders``, or a concatenation of datasets.
        epoch_size: Images of each domain in an epoch over all ranks; by default, the mean size of a domain.
    """

    def __init__(self, dataset: Any, epoch_size: int | None = None, seed: int | None = None) -> None:
        sizes = _domain_sizes(dataset)
        rounds = math.ceil((epoch_size or sum(sizes) / len(sizes)) / get_dist_info()[1])
        super().__init__(sizes, [1] * len(sizes), rounds, seed)


def _domain_sizes(dataset: Any) -> list[int]:
    if hasattr(dataset, 'domain_sizes'):
        return dataset.domain_sizes
    return [len(part) for part in getattr(dataset, 'datasets', [dataset])]


@functools.lru_cache(maxsize=32)
def _shuffled(size: int, seed: int, domain: int, lap: int) -> np.ndarray:
    return np.random.RandomState(derive_seed(seed, domain, lap, 0)).permutation(size)
