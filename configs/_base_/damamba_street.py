# Street scenes at 640 x 1280, with flips and scale jitter.
_base_ = './damamba.py'

size = (1280, 640)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='mmdet.LoadAnnotations'),
            dict(
                type='RandomResize', scale=size, ratio_range=(0.75, 1.25), resize_type='mmdet.Resize', keep_ratio=True
            ),
            dict(type='mmdet.RandomCrop', crop_size=size, allow_negative_crop=True),
            dict(type='mmdet.RandomFlip', prob=0.5),
            dict(type='mmdet.PackDetInputs'),
        ]
    )
)
test_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='mmdet.Resize', scale=size, keep_ratio=True),
            dict(type='mmdet.PackDetInputs'),
        ]
    )
)
