import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import make_tree, save_image, write
from torchvision.datasets import ImageFolder

from mmssm_da.datasets import DataError, DomainFolders
from mmssm_da.datasets.splits import domainbed_seed

PIPELINE = [dict(type='LoadImageFromFile'), dict(type='mmpretrain.PackInputs')]


def entries(root, part, target='photo', **options):
    dataset = DomainFolders(str(root), part, target, **options)
    return [dataset.get_data_info(index) for index in range(len(dataset))]


def paths(*args, domain=None, **options):
    return {entry['img_path'] for entry in entries(*args, **options) if domain in (None, entry['domain_name'])}


def test_domainbeds_seeds():
    assert [domainbed_seed(0, domain) for domain in range(4)] == [894182419, 1514274641, 1325548499, 1796103049]


@pytest.mark.parametrize('trial', [0, 1])
def test_domainbeds_split(tmp_path, trial):
    make_tree(tmp_path, classes=['Zebra', 'cat', 'dog'], count=12)
    for index, domain in enumerate(['art', 'photo', 'sketch']):
        files = [path for path, _ in ImageFolder(tmp_path / domain).samples]
        keys = list(range(len(files)))
        np.random.RandomState(domainbed_seed(trial, index)).shuffle(keys)
        out = {files[key] for key in keys[: int(0.2 * len(files))]}
        assert paths(tmp_path, 'test' if domain == 'photo' else 'train', domain=domain, trial=trial) == set(files) - out
        assert paths(tmp_path, 'val', domain=domain, trial=trial) == (set() if domain == 'photo' else out)


def test_the_released_split_is_stratified_and_tests_on_everything(tmp_path):
    make_tree(tmp_path, count=10)
    held = Counter(
        (entry['domain_name'], entry['gt_label']) for entry in entries(tmp_path, 'val', split_rule='released')
    )
    assert list(held.values()) == [2] * 4
    assert not paths(tmp_path, 'val', split_rule='released') & paths(tmp_path, 'train', split_rule='released')
    assert len(entries(tmp_path, 'test', split_rule='released')) == 20


def test_classes_are_matched_by_name(tmp_path):
    make_tree(tmp_path, classes=['ant', 'tree_frog', 'dog'])
    shutil.rmtree(tmp_path / 'photo/ant')
    (tmp_path / 'photo/tree_frog').rename(tmp_path / 'photo/Tree Frog')
    (tmp_path / 'photo/dog').rename(tmp_path / 'photo/puppy')
    with pytest.raises(DataError, match=r"photo/puppy: is not among the classes .*class_map=\{'puppy'"):
        entries(tmp_path, 'test')
    found = {
        (entry['img_path'].split('/')[-2], entry['gt_label'])
        for entry in entries(tmp_path, 'test', class_map={'puppy': 'dog'})
    }
    assert found == {('puppy', 1), ('Tree Frog', 2)}


def test_training_does_not_look_inside_the_target(tmp_path):
    make_tree(tmp_path)
    before = entries(tmp_path, 'train'), entries(tmp_path, 'val')
    (tmp_path / 'photo/cat').rename(tmp_path / 'photo/aardvark')
    save_image(tmp_path / 'photo/dog/new.png')
    assert (entries(tmp_path, 'train'), entries(tmp_path, 'val')) == before


def test_with_no_target_every_domain_is_a_source(tmp_path):
    make_tree(tmp_path)
    assert {entry['domain'] for entry in entries(tmp_path, 'train', None)} == {0, 1, 2}
    assert entries(tmp_path, 'test', None) == entries(tmp_path, 'val', None)


def test_an_unknown_target_is_named(tmp_path):
    with pytest.raises(DataError, match=r"has no domain 'paint'\. It has: art, photo, sketch"):
        entries(make_tree(tmp_path), 'train', 'paint')


def test_truncated_images_are_refused_unless_allowed(tmp_path):
    file = save_image(make_tree(tmp_path) / 'photo/cat/!.jpg')
    write(file, file.read_bytes()[:900])
    options = dict(root=str(tmp_path), part='test', target='photo', split_rule='released', pipeline=PIPELINE)
    with pytest.raises(DataError, match=r'!\.jpg: is damaged'):
        DomainFolders(**options)[0]
    item = DomainFolders(**options, allow_truncated=True)[0]
    assert (item['inputs'].shape, item['data_samples'].domain) == ((3, 48, 64), 1)
