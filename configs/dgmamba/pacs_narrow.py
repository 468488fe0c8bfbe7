# A narrow DGMamba from scratch on PACS at 64 pixels, sized for two CPU cores.
_base_ = './pacs.py'

side = 64
_base_.train_dataloader.dataset.pipeline[1].scale = side
_base_.val_dataloader.dataset.pipeline[1].scale = _base_.test_dataloader.dataset.pipeline[1].scale = (side, side)

target_domain = 'photo'
model = dict(
    backbone=dict(
        arch=dict(_delete_=True, width=32, depths=(1, 1, 2, 1), ssm_ratio=1, drop_path_rate=0.05),
        pretrained=None,
        hss=dict(alpha=0.9),  # From scratch, no state decays to the paper's 0.25.
    ),
    head=dict(in_channels=256),
)
custom_hooks = [dict(_base_.refining, cam_layer='backbone.layers.2.blocks')]  # The last map is only 2 x 2.
train_dataloader = dict(num_workers=1)
val_dataloader = dict(num_workers=0)
test_dataloader = dict(num_workers=0)
train_cfg = dict(max_epochs=6)
# From scratch, Muon gets further in 1,200 steps than AdamW in 2,000.
optim_wrapper = dict(
    type='FastOptimWrapper', optimizer=dict(_delete_=True, type='TimmMuon', lr=3e-3, weight_decay=0.05)
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=100),
    dict(type='CosineAnnealingLR', convert_to_iter_based=True),
]
