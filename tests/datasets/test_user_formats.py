"""COCO, VOC and YOLO as people really save them."""

import json
import os
import unicodedata

import numpy as np
import pytest
from helpers import make_coco, save_image, unpack, voc_xml, write
from PIL import ExifTags, Image

from mmssm_da.datasets import DataError, DetectionDataset, DualDomainDataset, images
from mmssm_da.datasets.discovery import find_reader
from mmssm_da.datasets.readers import base

PIPELINE = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations'), dict(type='PackDetInputs')]
CLASSES = ['car', 'vélo rouge']
EXPECTED = {'a': [('vélo rouge', 8, 12, 40, 36)], 'b c': []}


def load(folder, classes=CLASSES, annotation_format=None, **options):
    return DetectionDataset(
        find_reader(folder, annotation_format), classes, pipeline=PIPELINE, **{'test_mode': True} | options
    )


def boxes(dataset):
    infos = (dataset.get_data_info(index) for index in range(len(dataset)))
    return {
        os.path.splitext(os.path.basename(info['img_path']))[0]: [
            (dataset.classes[box['bbox_label']], *np.round(box['bbox'], 2)) for box in info['instances']
        ]
        for info in infos
    }


def coco(**changes):
    images = [dict(id=0, file_name='a.jpg', width=64, height=48), dict(id=1, file_name='b c.PNG', width=64, height=48)]
    content = dict(images=images, categories=[dict(id=5, name='vélo rouge'), dict(id=0, name='car')])
    content['annotations'] = [dict(id=0, image_id=0, category_id=5, bbox=[8, 12, 32, 24])]
    for section, fields in changes.items():
        content[section][0].update(fields)
    return content


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / 'mes données [1]'
    save_image(root / 'images/a.jpg')
    save_image(root / 'images/b c.PNG')
    for stray in ('images/._a.jpg', 'images/Thumbs.db', '__MACOSX/a.jpg', 'README.txt'):
        write(root / stray, b'stray')
    write(root / 'notes.json', {'images': 3})
    return root


@pytest.mark.parametrize(
    'content',
    [
        coco(),
        coco(annotations=dict(image_id='0', category_id='5', bbox=['8', 12.0, 32, 24], iscrowd=None)),
        coco(categories=dict(name=unicodedata.normalize('NFD', ' vélo\nrouge'))),
        coco(annotations=dict(image_id=0.0, iscrowd='0')),
        coco(images=dict(file_name='C:\\Users\\me\\images\\A.JPG', width='64')),
        coco(images=dict(file_name='images/a.jpg', width=None, height=0)),
        b'\xef\xbb\xbf' + json.dumps(coco(), indent=1, ensure_ascii=False).replace('\n', '\r\n').encode(),
        json.dumps(coco(), ensure_ascii=False).encode('utf-16'),
    ],
)
def test_coco(folder, content):
    write(folder / 'annotations/instances_default.json', content)
    assert boxes(load(folder)) == EXPECTED


XML = voc_xml([('vélo rouge', 9, 13, 40, 36, 0)])


@pytest.mark.parametrize(
    ('name', 'content'),
    [
        ('images/a.xml', XML),
        (
            'Annotations/a.XML',
            '\ufeff' + XML.replace('><', '>\r\n<').replace('>9<', '> 9.0 <').replace('<difficult>0</difficult>', ''),
        ),
        ('Annotations/a.xml', f'<?xml version="1.0" encoding="ISO-8859-1"?>{XML}'.encode('latin-1')),
        ('Annotations/a.xml', XML.encode('utf-16')),
        ('Annotations/a.xml', XML.replace('>64<', '>0<').replace('<size>', '<filename>old.jpg</filename><size>')),
        ('Annotations/1.xml', XML.replace('<size>', '<filename>D:\\x\\a.jpg</filename><size>')),
    ],
)
def test_voc(folder, name, content):
    write(folder / name, content)
    assert boxes(load(folder)) == EXPECTED


@pytest.mark.parametrize(
    'files',
    [
        {'images/a.txt': '1 0.375 0.5 0.5 0.5', 'images/classes.txt': 'car\nvélo rouge\n\n'},
        {
            'labels/a.txt': '\ufeff\r\n1\t0.375  0.5 0.5 0.5 \r\n\r\n',
            'labels/b c.txt': '',
            'obj.names': '\ufeffcar\r\nvélo rouge',
        },
        {'labels/a.txt': '0 0.125 0.25 0.625 0.25 0.5 0.75', 'data.yaml': 'names: [vélo rouge, car]'},
        {
            'labels/a.txt': '7.0 0.375 0.5 5e-1 0.5 0.93',
            'data.yaml': 'names:\n  7: vélo rouge\n  2: no',
            'train.txt': 'images/a.jpg',
        },
        {'labels/a.txt': '0 0.375 0.5 0.5 0.5 0.2 0.3 0.4 0.5', 'data.yaml': 'kpt_shape: [2, 2]\nnames: [vélo rouge]'},
    ],
)
def test_yolo(folder, files):
    for name, content in files.items():
        write(folder / name, content)
    assert boxes(load(folder)) == EXPECTED


def test_names_in_another_unicode_form(tmp_path):
    save_image(tmp_path / unicodedata.normalize('NFD', 'é.jpg'))
    content = coco(images=dict(file_name='é.jpg'))
    write(tmp_path / 'boxes.json', content | {'images': content['images'][:1]})
    assert list(boxes(load(tmp_path)).values()) == [EXPECTED['a']]


@pytest.mark.parametrize('layout', ['{kind}/{split}/{name}', '{split}/{kind}/{name}'])
def test_an_exports_own_splits_are_followed_though_names_repeat(tmp_path, layout):
    write(tmp_path / 'data.yaml', 'names: [train, valid, test]')
    for label, split in enumerate(['train', 'valid', 'test']):
        save_image(tmp_path / layout.format(kind='images', split=split, name='1.jpg'))
        write(tmp_path / layout.format(kind='labels', split=split, name='1.txt'), f'{label} 0.5 0.5 1 1')
    for part, split in (('train', 'train'), ('val', 'valid')):
        dataset = load(tmp_path, ['train', 'valid', 'test'], part=part)
        assert boxes(dataset) == {'1': [(split, 0, 0, 64, 48)]}
        assert f'/{split}/' in dataset.get_data_info(0)['img_path'].removeprefix(str(tmp_path))


def test_otherwise_a_tenth_is_held_out(tmp_path):
    make_coco(tmp_path, 25)
    train, val = (set(boxes(load(tmp_path, ['car', 'person'], part=part))) for part in ('train', 'val'))
    assert (len(train), len(val), train & val) == (22, 3, set())


def test_a_rare_class_may_fall_in_either_part(tmp_path):
    for index, name in enumerate(CLASSES):
        save_image(tmp_path / f'{index}.jpg')
        write(tmp_path / f'{index}.xml', voc_xml([(name, 1, 1, 9, 9, 0)]))
    assert [len(load(tmp_path, part=part, test_mode=False)) for part in ('train', 'val')] == [1, 1]


def test_every_listed_image_type_is_decoded_and_others_are_reported(tmp_path):
    for suffix in images.IMAGE_SUFFIXES:
        save_image(tmp_path / f'a{suffix.upper()}')
    write(tmp_path / 'phone.HEIC', b'')
    dataset = DetectionDataset(dict(type='FolderReader', root=tmp_path), CLASSES, labelled=False, pipeline=PIPELINE)
    assert [dataset[index]['inputs'].shape for index in range(len(dataset))] == [(3, 48, 64)] * len(
        images.IMAGE_SUFFIXES
    )
    assert 'phone.HEIC: and 0 more' in str(dataset.index()[1][0])


def test_the_three_formats_of_voc100_agree(tmp_path):
    root = unpack('formats', tmp_path) / 'voc100'
    classes = sorted((root / 'yolo_format/obj.names').read_text().split())
    first, *others = (
        boxes(load(root / name, classes)) for name in ('coco_format_v1', 'pascalvoc_format', 'yolo_format')
    )
    assert (len(first), sum(map(len, first.values()))) == (100, 273)
    for other in others:
        assert other.keys() == first.keys()
        for image, expected in first.items():
            assert len(other[image]) == len(expected)
            for name, *edges in expected:
                assert (
                    min(np.abs(np.subtract(edges, found)).max() for label, *found in other[image] if label == name)
                    <= 1.01
                )


@pytest.mark.parametrize(
    ('name', 'count'),
    [
        ('yolo_dataset/labels', 2),
        ('yolo_dataset/annotations', 1),
        ('yolo_dataset/strict', 1),
        *((f'roboflow_dataset/{each}', 3) for each in ('yolo', 'coco', 'voc')),
    ],
)
def test_tools_layouts(tmp_path, name, count):
    found = boxes(dataset := load(unpack('formats', tmp_path) / 'toy' / name, [f'label_{index}' for index in range(8)]))
    assert len(dataset) == count
    assert all(found.values())


@pytest.mark.parametrize('suffix', ['jpg', 'png', 'tif'])
@pytest.mark.parametrize('labelled_as_stored', [False, True])
@pytest.mark.parametrize('orientation', [5, 6, 7, 8])
def test_boxes_follow_exif_rotation(tmp_path, orientation, labelled_as_stored, suffix):
    pixels, exif = np.zeros((48, 64, 3), np.uint8), Image.Exif()
    pixels[8:24, 16:56], exif[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / f'a.{suffix}', exif=exif)
    shown = {5: (8, 16, 24, 56), 6: (24, 16, 40, 56), 7: (24, 8, 40, 48), 8: (8, 8, 24, 48)}[orientation]
    (left, top, right, bottom), size = ((16, 8, 56, 24), (64, 48)) if labelled_as_stored else (shown, (48, 64))
    write(tmp_path / 'a.xml', voc_xml([('car', left + 1, top + 1, right, bottom, 0)], size))
    item = load(tmp_path)[0]
    rows, columns = (item['inputs'][0] > 128).nonzero().T
    assert (
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        == item['data_samples'].instances[0]['bbox']
        == list(shown)
    )


@pytest.mark.parametrize(
    'pixels',
    [np.full((48, 64), 200, np.uint8), np.full((48, 64, 4), 200, np.uint8), np.full((48, 64), 200 * 257, np.uint16)],
)
def test_grey_rgba_and_16_bit_images(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / 'a.png')
    write(tmp_path / 'a.xml', XML)
    inputs = load(tmp_path)[0]['inputs']
    assert (inputs.shape, inputs.unique().tolist()) == ((3, 48, 64), [200])


def test_class_map_renames_merges_and_drops(tmp_path):
    make_coco(tmp_path, 1, ['van', 'car', 'sign'])
    assert [box[0] for box in boxes(load(tmp_path, ['car'], class_map={'van': 'car', 'sign': None}))['0']] == [
        'car',
        'car',
    ]


@pytest.mark.parametrize(
    ('files', 'message'),
    [
        ({'x.json': coco(categories=dict(name='bike'))}, r"x\.json: has the class 'bike'.*class_map=\{'bike'"),
        ({'x.json': coco(annotations=dict(image_id=9))}, r'x\.json: annotation 1 has the image_id 9'),
        ({'x.json': coco(annotations=dict(bbox=[1, 2, 3]))}, 'needs a bbox of four numbers'),
        ({'x.json': coco(annotations=dict(bbox=[1, 2, 3, 'nan']))}, 'not finite'),
        ({'x.json': coco(categories=dict(name=None))}, 'a class has no name'),
        ({'x.json': coco(images=dict(width='inf'))}, r'x\.json: is malformed'),
        ({'x.json': coco(images=dict(id=1))}, 'gives the id 1 to several images'),
        ({'x.json': coco(images=dict(file_name='gone.jpg'))}, r"lists the image 'gone\.jpg'"),
        ({'x.json': coco(images=dict(width=640))}, r'a\.jpg: is 64 x 48 pixels, but .*x\.json says 640 x 48'),
        ({'x.json': json.dumps(coco())[:-9]}, r'x\.json: is malformed'),
        ({'a.xml': XML[:-5]}, r'a\.xml: is malformed'),
        ({'a.xml': XML.replace('<xmin>9</xmin>', '')}, "lacks the field 'object/bndbox/xmin'"),
        ({'a.xml': XML, 'images/a.png': b''}, 'could mean'),
        ({'a.txt': '0 0.5 0.5 1 1'}, 'no class names'),
        ({'a.txt': '\n3 0.5 0.5 1 1', 'classes.txt': 'car'}, r'a\.txt: line 2 .* does not name'),
        ({'a.txt': '0 32 24 10 10', 'classes.txt': 'car'}, 'is in pixels'),
        ({'a.txt': '0 0.5 0.5 1 1\n0 0,5 0,5 1 1', 'classes.txt': 'car'}, 'decimal points'),
        ({'a.txt': '0 0.5 0.5 1 1', 'classes.txt': 'vélo'.encode('cp1252')}, r'classes\.txt: cannot be read as UTF-8'),
        (
            {'a.txt': '0 0.5 0.5 1 1', 'classes.txt': 'car\nbus', 'obj.names': 'bus\ncar'},
            'number the classes differently',
        ),
    ],
)
def test_bad_annotations_are_named(folder, files, message):
    for name, content in files.items():
        write(folder / name, content)
    with pytest.raises(DataError, match=message):
        boxes(load(folder))


def test_a_class_that_training_lacks_stops_it(folder):
    write(folder / 'a.xml', XML)
    with pytest.raises(DataError, match=r"has no class 'car' \(it has vélo rouge\)"):
        len(load(folder, test_mode=False))


@pytest.mark.parametrize('kept', [0, 10, 900])
def test_a_corrupt_image_is_named_and_never_replaced(folder, kept):
    write(folder / 'x.json', coco())
    write(folder / 'images/a.jpg', (folder / 'images/a.jpg').read_bytes()[:kept])
    with pytest.raises(DataError, match=r'a\.jpg: (cannot be read|is damaged)'):
        load(folder, test_mode=False)[0]


def test_limits(folder, monkeypatch):
    write(folder / 'images/a.txt', '0 0.5 0.5 1 1\n')
    write(folder / 'classes.txt', 'car')
    monkeypatch.setattr(images, 'MAX_IMAGE_PIXELS', 1000)
    with pytest.raises(DataError, match='limit of 1,000 pixels'):
        load(folder)[0]
    os.truncate(folder / 'images/a.txt', base.MAX_LABEL_BYTES + 1)
    with pytest.raises(DataError, match='limit of 16 MiB'):
        len(load(folder))


def test_a_target_is_a_bare_folder_whose_labels_are_never_opened(folder, tmp_path):
    write(folder / 'images/a.xml', b'<broken')
    save_image(folder / 'deep/er/c.WebP')
    (folder / 'deep/loop').symlink_to(folder)
    target = dict(reader=[dict(type='FolderReader', root=str(folder))] * 2)
    dataset = DualDomainDataset(
        dict(reader=make_coco(tmp_path / 'day', 2)), target, classes=['car', 'person'], pipeline=PIPELINE
    )
    samples = [dataset[index]['data_samples'] for index in range(len(dataset))]
    assert [(each.domain, each.labelled, len(each.gt_instances)) for each in samples] == [(0, True, 2)] * 2 + [
        (1, False, 0)
    ] * 6


def test_a_stock_target_loses_its_labels_and_keeps_its_empty_images(folder, tmp_path):
    file = write(folder / 'x.json', coco(annotations=dict(area=1)))
    target = dict(
        type='CocoDataset',
        ann_file=str(file),
        data_prefix=dict(img=str(folder / 'images')),
        metainfo=dict(classes=CLASSES),
    )
    source = dict(reader=make_coco(tmp_path / 'day', 1), classes=['car', 'person'])
    dataset = DualDomainDataset(source, target | dict(filter_cfg=dict(filter_empty_gt=True)), pipeline=PIPELINE)
    assert [len(dataset[index]['data_samples'].gt_instances) for index in range(len(dataset))] == [2, 0, 0]
