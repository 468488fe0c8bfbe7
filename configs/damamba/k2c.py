# KITTI to Cityscapes, cars only. To count vans too, add 'Van': 'car' to the class map.
_base_ = '../_base_/damamba_street.py'

classes = ['car']
cityscapes = dict(type='CityscapesReader', root=f'{_base_.data_root}/cityscapes')

model = dict(classes=classes)
train_dataloader = dict(
    dataset=dict(
        classes=classes,
        drop_other_classes=True,
        source=dict(reader=dict(type='KITTIReader', root=f'{_base_.data_root}/kitti'), class_map={'Car': 'car'}),
        target=dict(reader=dict(cityscapes, split='train')),
    )
)
test_dataloader = dict(dataset=dict(classes=classes, drop_other_classes=True, reader=dict(cityscapes, split='val')))
