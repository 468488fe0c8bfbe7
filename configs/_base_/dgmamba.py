# DGMamba with the paper's recipe. A config adds `data.root`, `target_domain` and `model.head.num_classes`.
_base_ = './runtime.py'

default_scope = 'mmpretrain'
data = dict(split_rule='domainbed', trial=0)

model = dict(
    type='CheckedImageClassifier',
    data_preprocessor=dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True),
    backbone=dict(type='VMamba', arch='0220_tiny', pretrained=True, hss=dict(rule='paper', alpha=0.25)),
    neck=dict(type='GlobalAveragePooling'),
    head=dict(type='LinearClsHead', in_channels=768, loss=dict(type='CrossEntropyLoss')),
)
refining = dict(type='PatchRefiningHook', layer='backbone.patch_embed', cam_layer='backbone.layers.3.blocks')
custom_hooks = [refining]
default_hooks = dict(
    checkpoint=dict(save_best='accuracy', rule='greater'), visualization=dict(type='VisualizationHook', enable=False)
)

train_dataloader = dict(
    batch_size=48,  # 16 for each source
    num_workers=4,
    persistent_workers=False,
    sampler=dict(type='MultiDomainSampler', epoch_size=200 * 16),  # 200 steps
    dataset=dict(
        type='DomainFolders',
        part='train',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='RandomResizedCrop', scale=224, crop_ratio_range=(0.7, 1.0)),
            dict(type='RandomFlip', prob=0.5),
            dict(type='ColorJitter', brightness=0.3, contrast=0.3, saturation=0.3, hue=0.3, backend='cv2'),
            dict(type='RandomGrayscale', prob=0.1, keep_channels=True, channel_weights=(0.114, 0.587, 0.299)),
            dict(type='PackInputs'),
        ],
    ),
)
val_dataloader, test_dataloader = (
    dict(
        batch_size=64,
        num_workers=4,
        persistent_workers=False,
        sampler=dict(type='DefaultSampler', shuffle=False),
        dataset=dict(
            type='DomainFolders',
            part=part,
            pipeline=[
                dict(type='LoadImageFromFile'),
                dict(type='Resize', scale=(224, 224), interpolation='area'),
                dict(type='PackInputs'),
            ],
        ),
    )
    for part in ('val', 'test')
)
val_evaluator = dict(type='DomainAccuracy')
test_evaluator = dict(type='DomainAccuracy')

train_cfg = dict(type='HoldOutTrainLoop', max_epochs=50)
val_cfg = dict(type='HoldOutValLoop')
test_cfg = dict(type='HoldOutTestLoop')
optim_wrapper = dict(
    constructor='NoDecayConstructor',
    optimizer=dict(type='AdamW', lr=3e-4, weight_decay=0.05, fused=True),
    clip_grad=dict(max_norm=5),
)
param_scheduler = [dict(type='CosineAnnealingLR', convert_to_iter_based=True)]
visualizer = dict(type='UniversalVisualizer', vis_backends=_base_.vis_backends)
