"""The two ways of setting a fifth of a domain aside. Each returns indices, as (kept, set aside)."""

import hashlib
from collections.abc import Sequence

import numpy as np


def domainbed_seed(trial: int, domain: int) -> int:
    return int(hashlib.md5(f'({trial}, {domain})'.encode(), usedforsecurity=False).hexdigest(), 16) % 2**31


def domainbed_split(count: int, trial: int, domain: int) -> tuple[np.ndarray, np.ndarray]:
    """DomainBed's 'in' and 'out' parts of the domain with this index among the sorted folders."""
    order = np.random.RandomState(domainbed_seed(trial, domain)).permutation(count)
    return order[count // 5 :], order[: count // 5]


def released_split(labels: Sequence[int], trial: int) -> tuple[np.ndarray, np.ndarray]:
    """The class-stratified split of DGMamba's released code, which uses trial 0."""
    from sklearn.model_selection import StratifiedShuffleSplit

    return next(StratifiedShuffleSplit(1, test_size=0.2, random_state=trial).split(labels, labels))
