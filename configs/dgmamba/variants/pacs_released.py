# What the authors' released code does, from which the published numbers came.
_base_ = '../pacs.py'

data = dict(split_rule='released')
model = dict(
    backbone=dict(hss=dict(rule='released')),
    head=dict(loss=dict(type='LabelSmoothLoss', label_smooth_val=0.1, mode='original')),
    train_cfg=dict(augments=[dict(type='Mixup', alpha=0.8), dict(type='CutMix', alpha=1.0)]),
)
custom_hooks = [dict(_base_.refining, recipients='unconfident', donors='any', explain='label')]
# Its warm-up and cosine end after 150 steps, and the rate then stays at 5% of 3e-4.
param_scheduler = [
    dict(type='LinearLR', start_factor=0.001, by_epoch=False, end=9),
    dict(type='CosineAnnealingLR', eta_min_ratio=0.05, by_epoch=False, begin=9, end=150),
]
