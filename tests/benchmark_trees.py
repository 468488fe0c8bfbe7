"""Tiny data sets in the layouts in which the benchmarks unpack."""

import numpy as np
from helpers import make_tree, save_image, voc_xml, write
from mmdet.datasets import VOCDataset
from PIL import Image

VOC_CLASSES = VOCDataset.METAINFO['classes']
SIZE = (96, 48)


def cityscapes_mask():
    mask = np.full(SIZE[::-1], 7, np.uint16)  # road
    mask[10:40, 5:45] = 26000  # a car,
    mask[5:45, 50:70] = 24001  # a person,
    mask[0:8, 80:96] = 26  # a group of cars,
    mask[30:40, 80:90] = 29000  # and a caravan, which is not evaluated
    return mask


def make_cityscapes(root):
    for seed, (split, frame) in enumerate([('train', 1), ('train', 2), ('train', 3), ('val', 4), ('val', 5)]):
        stem = f'{split}/ulm/ulm_00000{frame}_000019'
        save_image(root / f'leftImg8bit/{stem}_leftImg8bit.png', SIZE, seed)
        for density in (0.005, 0.01, 0.02):
            save_image(
                root / f'leftImg8bit_foggy/{stem}_leftImg8bit_foggy_beta_{density}.png', SIZE, seed + int(density * 1e4)
            )
        # Some tools unpack each archive into a folder of its own.
        mask = root / f'gtFine_trainvaltest/gtFine/{stem}_gtFine_instanceIds.png'
        mask.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(cityscapes_mask()).save(mask)


def make_bdd100k(root, release):
    person, bicycle, motorcycle = (
        ('person', 'bike', 'motor') if release == 2018 else ('pedestrian', 'bicycle', 'motorcycle')
    )
    names = [person, bicycle, motorcycle, 'car', 'rider', 'truck', 'bus', 'traffic light', 'other vehicle']
    labels = [
        dict(category=name, box2d=dict(x1=6 * index, y1=4, x2=6 * index + 29, y2=43))
        for index, name in enumerate(names)
    ]
    labels.append(dict(category='lane', poly2d=[]))
    for split in ('train', 'val'):
        frames = [
            dict(name=f'{split}{index}.jpg', attributes=dict(timeofday=time), labels=labels)
            for index, time in enumerate(['daytime', 'night'] * 2)
        ]
        frames.append(dict(name=f'{split}_empty.jpg', attributes=dict(timeofday='daytime')))
        for seed, frame in enumerate(frames):
            save_image(root / 'images/100k' / split / frame['name'], SIZE, seed + len(split) * 10)
        write(
            root
            / 'labels'
            / (f'bdd100k_labels_images_{split}.json' if release == 2018 else f'det_20/det_{split}.json'),
            frames,
        )


def make_voc(root, splits, classes=VOC_CLASSES):
    for split in splits:
        names = [f'{split}_{index}' for index in range(2)]
        write(root / f'ImageSets/Main/{split}.txt', '\n'.join(names) + '\n')
        for name in names:
            save_image(root / f'JPEGImages/{name}.jpg', SIZE)
            objects = [
                (each, 1 + 3 * index, 5, 30 + 3 * index, 44, int(index == 2)) for index, each in enumerate(classes)
            ]
            write(root / f'Annotations/{name}.xml', voc_xml(objects, SIZE))


def make_kitti(root):
    rows = [
        f'{name} 0.00 0 -1.5 {left}.25 4.00 {left + 30}.50 40.00 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5'
        for name, left in (('Car', 5), ('Van', 40), ('DontCare', 60))
    ]
    for index in range(2):
        save_image(root / f'training/image_2/00000{index}.png', (96 - index, 48))
        write(root / f'training/label_2/00000{index}.txt', '\n'.join(rows) + '\n')


def make_all(root):
    make_cityscapes(root / 'cityscapes')
    make_bdd100k(root / 'bdd100k', 2020)
    make_kitti(root / 'kitti')
    for year in (2007, 2012):
        make_voc(root / f'VOCdevkit/VOC{year}', ['trainval'])
    make_voc(root / 'clipart', ['train', 'test'])
    make_voc(root / 'comic', ['train', 'test', 'extra'], ['bicycle', 'bird', 'car', 'cat', 'dog', 'person'])
    make_voc(root / 'sim10k/VOC2012', ['trainval10k'], ['car', 'motorbike'])
    for folder, domains, classes in [
        ('kfold', ['art_painting', 'cartoon', 'photo', 'sketch'], 7),
        ('VLCS', ['Caltech101', 'LabelMe', 'SUN09', 'VOC2007'], 5),
        ('OfficeHomeDataset_10072016', ['Art', 'Clipart', 'Product', 'Real World'], 65),
        ('terra_incognita', ['location_100', 'location_38', 'location_43', 'location_46'], 10),
        ('domain_net', ['clipart', 'infograph', 'painting', 'quickdraw', 'real', 'sketch'], 345),
    ]:
        make_tree(
            root / folder, domains, [f'class_{index:03}' for index in range(classes)], count=6 if classes < 10 else 1
        )
    return root
