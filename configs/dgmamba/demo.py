# Handwritten digits in three styles, tested in a fourth, with nothing to download.
_base_ = './pacs_narrow.py'

side = 32
_base_.val_dataloader.dataset.pipeline[1].scale = _base_.test_dataloader.dataset.pipeline[1].scale = (side, side)
_base_.train_dataloader.dataset.pipeline[1].scale = side
del _base_.train_dataloader.dataset.pipeline[2]  # A digit must not be flipped.

work_dir = 'work_dirs/dgmamba_demo'
target_domain = 'fog'
data = dict(_delete_=True, type='DigitDomains')
model = dict(backbone=dict(hss=dict(alpha=0.25)), head=dict(num_classes=10))
custom_hooks = [dict(_base_.refining, cam_layer='backbone.layers.1.blocks', start=200)]
optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=2e-3, fused=True))
train_cfg = dict(max_epochs=4)
