_base_ = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'

from mmssm_da.mixing import borrow

borrow(_base_, 'mmssm_da::damamba/c2f.py')
model = dict(
    type='DomainAdaptiveDetector',
    detector='RTMDet',
    classes=_base_.classes,
    ia_ssm=dict(type='IASSM', stages=['stage2', 'stage3', 'stage4']),
    oa_ssm=dict(type='OASSM'),
    objectives=dict(
        image=dict(type='ImageAlignment'), instance=dict(type='InstanceAlignment'), pseudo=dict(type='PseudoLabels')
    ),
    bbox_head=dict(num_classes=len(_base_.classes)),
    data_preprocessor=dict(pad_size_divisor=32),
)
