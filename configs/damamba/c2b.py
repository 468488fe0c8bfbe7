# Cityscapes to BDD100K by day.
_base_ = '../_base_/damamba_street.py'

classes = ['person', 'rider', 'car', 'truck', 'bus', 'motorcycle', 'bicycle']
cityscapes = dict(type='CityscapesReader', root=f'{_base_.data_root}/cityscapes')
bdd100k = dict(type='BDD100KReader', root=f'{_base_.data_root}/bdd100k', time_of_day='daytime')

model = dict(classes=classes)
train_dataloader = dict(
    dataset=dict(
        classes=classes,
        drop_other_classes=True,
        source=dict(reader=dict(cityscapes, split='train')),
        target=dict(reader=dict(bdd100k, split='train')),
    )
)
test_dataloader = dict(dataset=dict(classes=classes, drop_other_classes=True, reader=dict(bdd100k, split='val')))
