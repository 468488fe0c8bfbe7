# Handwritten digits, clear to fog: a narrow DA-Mamba from scratch, with nothing to download.
_base_ = '../_base_/damamba.py'

classes = ['zero', 'one', 'two', 'three', 'four', 'five', 'six', 'seven', 'eight', 'nine']
epochs = 5

model = dict(
    classes=classes,
    size=(0.125, 0.33, 1024),
    pretrained=None,
    centre_text=True,
    test_cfg=dict(nms_pre=300, max_per_img=30),
)

load = dict(type='LoadImageFromFile')
training = dict(
    type='DetectionDataset', classes=classes, pipeline=[load, dict(type='LoadAnnotations'), dict(type='PackDetInputs')]
)
train_dataloader = dict(
    batch_size=16,
    num_workers=0,
    dataset=dict(
        source=dict(training, reader=dict(type='DigitScenesReader', split='train', fog=False, count=1200)),
        target=dict(training, reader=dict(type='DigitScenesReader', split='train', fog=True, count=1200)),
    ),
)
test_dataloader = dict(
    batch_size=50,
    num_workers=0,
    dataset=dict(
        training,
        reader=dict(type='DigitScenesReader', split='test', fog=True, count=300),
        pipeline=[load, dict(type='Resize', scale=(96, 96), keep_ratio=True), dict(type='PackDetInputs')],
        test_mode=True,
    ),
)

train_cfg = dict(by_epoch=True, max_epochs=epochs)
optim_wrapper = dict(
    constructor='NoDecayConstructor',
    optimizer=dict(type='AdamW', lr=4e-3, weight_decay=0.05, fused=True),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=30),
    dict(type='CosineAnnealingLR', end=epochs, convert_to_iter_based=True),
]
