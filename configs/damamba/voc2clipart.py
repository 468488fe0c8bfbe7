# Pascal VOC 2007 + 2012 to Clipart1k. As in the paper, all 1,000 pictures are both the target and the test set.
_base_ = '../_base_/damamba_square.py'

classes = [
    'aeroplane', 'bicycle', 'bird', 'boat', 'bottle', 'bus', 'car', 'cat', 'chair', 'cow', 'diningtable', 'dog',
    'horse', 'motorbike', 'person', 'pottedplant', 'sheep', 'sofa', 'train', 'tvmonitor',
]  # fmt: skip
voc = [
    dict(type='VOCSplitReader', root=root, splits=['trainval'], download="Pascal VOC's trainval archives")
    for root in (f'{_base_.data_root}/VOCdevkit/VOC2007', f'{_base_.data_root}/VOCdevkit/VOC2012')
]
clipart = dict(
    type='VOCSplitReader',
    root=f'{_base_.data_root}/clipart',
    splits=['train', 'test'],
    download='clipart.zip from https://github.com/naoto0804/cross-domain-detection',
)

model = dict(classes=classes)
train_dataloader = dict(dataset=dict(classes=classes, source=dict(reader=voc), target=dict(reader=clipart)))
test_dataloader = dict(dataset=dict(classes=classes, reader=clipart))
