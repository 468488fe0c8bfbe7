# DA-Mamba for a CPU: an ImageNet ResNet-18 under an untrained YOLO-World S neck and head.
_base_ = './damamba_street.py'

model = dict(
    size='s',
    pretrained=None,
    centre_text=True,
    data_preprocessor=dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], pad_value=0),
    backbone=dict(type='TimmFeatures', model_name='resnet18.a1_in1k', out_indices=(2, 3, 4), pretrained=True),
    ia_ssm=dict(stages=['timm_model.layer2', 'timm_model.layer3', 'timm_model.layer4']),
    objectives=dict(
        image=dict(reversal=0.1, ramp=500),
        instance=dict(reversal=0.1, ramp=500),
        pseudo=dict(start=400, ramp=200),
    ),
)

train_cfg = dict(max_epochs=10)
optim_wrapper = dict(
    type='FastOptimWrapper',
    optimizer=dict(_delete_=True, type='AdamW', lr=1e-3, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.3))),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=50),
    dict(type='CosineAnnealingLR', convert_to_iter_based=True),
]
