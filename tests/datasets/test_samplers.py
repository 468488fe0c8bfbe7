import pickle
from collections import Counter
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmssm_da.datasets import DualDomainSampler, MultiDomainSampler


def make(kind, sizes, rank=0, world=1, epoch=0, seed=0, **options):
    with patch('mmssm_da.datasets.samplers.get_dist_info', return_value=(rank, world)):
        sampler = kind(SimpleNamespace(domain_sizes=sizes), seed=seed, **options)
    sampler.set_epoch(epoch)
    return sampler


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 4), st.integers(1, 3), st.integers(1, 3))
def test_an_epoch_is_one_pass_over_the_source_shared_by_the_ranks(sources, targets, world, source_share, target_share):
    ranks = [
        make(DualDomainSampler, [sources, targets], rank, world, ratio=(source_share, target_share))
        for rank in range(world)
    ]
    draws = [list(sampler) for sampler in ranks]
    assert {len(each) for each in draws} == {len(ranks[0])}
    pattern = [False] * source_share + [True] * target_share
    assert all([index >= sources for index in each] == pattern * ranks[0].rounds for each in draws)
    counts = Counter(index for each in draws for index in each)
    assert counts.keys() >= set(range(sources))
    assert sum(counts[index] for index in range(sources)) < sources + world * source_share
    for domain in (range(sources), range(sources, sources + targets)):
        assert max(counts[index] for index in domain) - min(counts[index] for index in domain) <= 1
    assert len({index.seed for each in draws for index in each}) == counts.total()


def test_equal_domains_are_not_paired():
    draws = list(make(DualDomainSampler, [500, 500]))
    assert sum(target - source == 500 for source, target in zip(draws[::2], draws[1::2], strict=True)) < 10


def test_the_targets_stream_runs_on_across_epochs():
    epochs = [list(make(DualDomainSampler, [10, 30], epoch=epoch)) for epoch in range(3)]
    assert sorted(index for epoch in epochs for index in epoch[1::2]) == list(range(10, 40))
    assert epochs[0][::2] != epochs[1][::2]


def test_source_only_sees_the_same_source_images_and_augmentation():
    alone, beside = list(make(DualDomainSampler, [10])), list(make(DualDomainSampler, [10, 7]))[::2]
    assert [(index, index.seed) for index in alone] == [(index, index.seed) for index in beside]
    assert alone != list(make(DualDomainSampler, [10], seed=1))


def test_every_batch_has_an_equal_share_of_each_domain():
    draws = list(make(MultiDomainSampler, [5, 100, 20], epoch_size=40))
    domains = [(index >= 5) + (index >= 105) for index in draws]
    assert domains == [0, 1, 2] * 40


def test_a_draw_keeps_its_seed_on_the_way_to_a_worker():
    draw = next(iter(make(MultiDomainSampler, [3])))
    assert pickle.loads(pickle.dumps(draw)).seed == draw.seed


@pytest.mark.parametrize(
    ('sizes', 'ratio', 'message'),
    [([4, 0], (1, 1), 'has no images'), ([4, 4], (1, 0), 'share of at least 1'), ([4, 4, 4], (1, 1), '3 domains')],
)
def test_what_would_hang_is_refused(sizes, ratio, message):
    with pytest.raises(ValueError, match=message):
        make(DualDomainSampler, sizes, ratio=ratio)
