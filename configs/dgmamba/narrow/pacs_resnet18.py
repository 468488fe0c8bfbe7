# An ImageNet ResNet-18 on the narrow runs' data.
_base_ = '../pacs_narrow.py'

model = dict(
    backbone=dict(_delete_=True, type='TimmFeatures', model_name='resnet18.a1_in1k', out_indices=(4,)),
    head=dict(in_channels=512),
)
custom_hooks = []
train_dataloader = dict(sampler=dict(epoch_size=100 * 16))
optim_wrapper = dict(optimizer=dict(type='AdamW', lr=7e-4, fused=True))
