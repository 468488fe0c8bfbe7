_base_ = 'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'

custom_imports = dict(imports=['mmssm_da'])
model = dict(
    backbone=dict(
        _delete_=True, type='VMamba', arch='s2l5_tiny', pretrained=True, hss=dict(alpha=0.25), out_indices=(0, 1, 2, 3)
    ),
    neck=dict(in_channels=[96, 192, 384, 768]),
)
optim_wrapper = dict(
    constructor='NoDecayConstructor', optimizer=dict(_delete_=True, type='AdamW', lr=1e-4, weight_decay=0.05)
)
