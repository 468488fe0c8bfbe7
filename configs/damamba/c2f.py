# Cityscapes to Foggy Cityscapes, at all three densities.
_base_ = '../_base_/damamba_street.py'

classes = ['person', 'rider', 'car', 'truck', 'bus', 'train', 'motorcycle', 'bicycle']
cityscapes = dict(type='CityscapesReader', root=f'{_base_.data_root}/cityscapes')
foggy = dict(cityscapes, fog=[0.005, 0.01, 0.02])

model = dict(classes=classes)
train_dataloader = dict(
    dataset=dict(
        classes=classes,
        source=dict(reader=dict(cityscapes, split='train')),
        target=dict(reader=dict(foggy, split='train')),
    )
)
test_dataloader = dict(dataset=dict(classes=classes, reader=dict(foggy, split='val')))
