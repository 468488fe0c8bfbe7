# Handwritten digits, clear to fog: a narrow DA-Mamba from scratch, with nothing to download.
_base_ = '../_base_/damamba.py'

classes = ['zero', 'one', 'two', 'three', 'four', 'five', 'six', 'seven', 'eight', 'nine']

model = dict(
    classes=classes,
    size=(0.125, 0.33, 1024),
    pretrained=None,
    centre_text=True,
    # From scratch, features cannot stand the full reversed gradient, and early pseudo labels are mostly wrong.
    objectives=dict(
        image=dict(weight=3.0, reversal=0.03, ramp=750),
        instance=dict(reversal=0.03, ramp=750),
        pseudo=dict(start=400, ramp=150),
    ),
    test_cfg=dict(nms_pre=300, max_per_img=30),
)

load, pack = dict(type='LoadImageFromFile'), dict(type='PackDetInputs')
train_dataloader = dict(
    batch_size=16,
    num_workers=0,
    dataset=dict(
        classes=classes,
        pipeline=[load, dict(type='LoadAnnotations'), pack],
        source=dict(reader=dict(type='DigitScenesReader', split='train', fog=False, count=1200)),
        target=dict(reader=dict(type='DigitScenesReader', split='train', fog=True, count=1200)),
    ),
)
test_dataloader = dict(
    batch_size=50,
    num_workers=0,
    dataset=dict(
        classes=classes,
        pipeline=[load, dict(type='Resize', scale=(96, 96), keep_ratio=True), pack],
        reader=dict(type='DigitScenesReader', split='test', fog=True, count=300),
    ),
)

train_cfg = dict(max_epochs=7)
optim_wrapper = dict(optimizer=dict(_delete_=True, type='AdamW', lr=4e-3, weight_decay=0.05, fused=True))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=30),
    dict(type='CosineAnnealingLR', convert_to_iter_based=True),
]
