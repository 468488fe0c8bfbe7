import shutil

import numpy as np
import pytest
from benchmark_trees import cityscapes_mask, make_bdd100k, make_cityscapes, make_kitti, make_voc
from helpers import unpack, write
from PIL import Image

from mmssm_da.datasets import readers
from mmssm_da.datasets.readers import cityscapes
from mmssm_da.datasets.record import Box, Kind


def read(reader, labelled=True):
    problems = []
    records = list(reader.read(problems, labelled))
    assert problems == []
    return records


def test_cityscapes_boxes_groups_and_fog(tmp_path):
    make_cityscapes(tmp_path)
    expected = {Box('car', 5, 10, 45, 40), Box('person', 50, 5, 70, 45), Box('car', 80, 0, 96, 8, Kind.CROWD)}
    for fog, count in (((), 2), ([0.005, 0.01, 0.02], 6), (0.02, 2)):
        records = read(readers.CityscapesReader(tmp_path, 'val', fog))
        assert [set(record.boxes) for record in records] == [expected] * count
        assert len({record.path for record in records}) == count


def test_an_unlabelled_cityscapes_needs_no_masks(tmp_path):
    make_cityscapes(tmp_path)
    shutil.rmtree(tmp_path / 'gtFine_trainvaltest')
    assert len(read(readers.CityscapesReader(tmp_path, 'train', 0.01), labelled=False)) == 3


def test_the_cache_is_used_refreshed_and_never_beside_the_data(tmp_path, monkeypatch):
    make_cityscapes(tmp_path / 'data')
    files, reader, decoded = (
        sorted(tmp_path.rglob('data/**/*')),
        readers.CityscapesReader(tmp_path / 'data', 'train'),
        [],
    )
    monkeypatch.setenv('MMSSM_DA_CACHE', str(tmp_path / 'cache'))
    header = cityscapes.read_header
    monkeypatch.setattr(cityscapes, 'read_header', lambda path: decoded.append(path) or header(path))
    first = read(reader)
    assert (read(reader), len(decoded)) == (first, 3)
    Image.fromarray(np.where(cityscapes_mask() == 24001, 24001, 0).astype(np.uint16)).save(first[0].origin)
    assert ([len(record.boxes) for record in read(reader)], len(decoded)) == ([1, 3, 3], 4)
    write(next((tmp_path / 'cache').iterdir()), '{"cut')
    assert len(read(reader)) == 3
    monkeypatch.setenv('MMSSM_DA_CACHE', str(write(tmp_path / 'not a folder', '')))
    assert len(read(reader)) == 3
    assert sorted(tmp_path.rglob('data/**/*')) == files


@pytest.mark.parametrize('release', [2018, 2020])
def test_bdd100k(tmp_path, release):
    make_bdd100k(tmp_path, release)
    reader = readers.BDD100KReader(tmp_path, 'val')
    records = read(reader)
    assert [len(record.boxes) for record in records] == [9, 9, 0]
    assert [box.name for box in records[0].boxes[:3]] == ['person', 'bicycle', 'motorcycle']
    assert records[0].boxes[-1] == Box('car', 48, 4, 78, 44, Kind.CROWD)
    assert str(reader) == f'BDD100K val, daytime, {release} labels'
    assert len(read(readers.BDD100KReader(tmp_path, 'val', 'night'))) == 2


def test_kitti(tmp_path):
    make_kitti(tmp_path)
    assert read(readers.KITTIReader(tmp_path))[0].boxes[0] == Box('Car', 5.25, 4, 35.5, 40)


def test_voc_follows_the_split_lists_and_counts_from_one(tmp_path):
    make_voc(tmp_path, ['train', 'extra'], ['bird', 'car', 'cat'])
    records = read(readers.VOCSplitReader(tmp_path, ['train']))
    assert len(records) == 2
    assert records[0].boxes[::2] == [Box('bird', 0, 4, 30, 44), Box('cat', 6, 4, 36, 44, Kind.DIFFICULT)]


def test_real_samples(tmp_path):
    root = unpack('formats', tmp_path)
    assert [box.name for box in read(readers.KITTIReader(root / 'toy/kitti_dataset'))[0].boxes] == ['Truck', 'Van']
    assert read(readers.CityscapesReader(root / 'toy/cityscapes_dataset', 'train'))[0].boxes
    write(root / 'labels/det_20/det_val.json', (root / 'bdd100k/toolkit/example_ignore_annotation.json').read_bytes())
    (root / 'images/100k/val').mkdir(parents=True)
    first, second = read(readers.BDD100KReader(root, 'val', None))
    assert ([(box.name, box.kind) for box in first.boxes], second.boxes) == (
        [('person', Kind.CROWD), ('person', Kind.ORDINARY)],
        [],
    )
