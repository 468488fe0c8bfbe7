# DA-Mamba on RTMDet-tiny from its COCO weights. It needs no mmyolo. A config adds the classes and the readers.
_base_ = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'

from mmssm_da.mixing import borrow

borrow(_base_, 'mmssm_da::_base_/damamba_street.py')
model = dict(
    type='DomainAdaptiveDetector',
    detector='RTMDet',
    pretrained='https://download.openmmlab.com/mmdetection/v3.0/rtmdet/rtmdet_tiny_8xb32-300e_coco/'
    'rtmdet_tiny_8xb32-300e_coco_20220902_112414-78e30dcc.pth',
    backbone=dict(init_cfg=None),
    data_preprocessor=dict(pad_size_divisor=32),
    ia_ssm=dict(type='IASSM', stages=['stage2', 'stage3', 'stage4']),
    oa_ssm=dict(type='OASSM'),
    objectives=dict(
        image=dict(type='ImageAlignment'), instance=dict(type='InstanceAlignment'), pseudo=dict(type='PseudoLabels')
    ),
)
optim_wrapper = dict(optimizer=dict(_delete_=True, type='AdamW', lr=1e-4, weight_decay=0.05))
