# Sim10k to Cityscapes, cars only.
_base_ = '../_base_/damamba_street.py'

classes = ['car']
cityscapes = dict(type='CityscapesReader', root=f'{_base_.data_root}/cityscapes')
sim10k = dict(
    type='VOCSplitReader',
    root=f'{_base_.data_root}/sim10k',
    splits=['trainval10k'],
    download='repro_10k_images.tgz, repro_10k_annotations.tgz and repro_image_sets.tgz of Sim10k',
)

model = dict(classes=classes)
train_dataloader = dict(
    dataset=dict(
        classes=classes,
        drop_other_classes=True,
        source=dict(reader=sim10k),
        target=dict(reader=dict(cityscapes, split='train')),
    )
)
test_dataloader = dict(dataset=dict(classes=classes, drop_other_classes=True, reader=dict(cityscapes, split='val')))
