_base_ = 'mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py'

from mmssm_da.mixing import borrow

borrow(_base_, 'mmssm_da::damamba/c2f.py')
model = dict(
    type='DomainAdaptiveDetector',
    detector='YOLODetector',
    classes=_base_.classes,
    ia_ssm=dict(type='IASSM', stages=['stage2', 'stage3', 'stage4']),
    oa_ssm=dict(type='OASSM'),
    objectives=dict(
        image=dict(type='ImageAlignment'), instance=dict(type='InstanceAlignment'), pseudo=dict(type='PseudoLabels')
    ),
    bbox_head=dict(head_module=dict(num_classes=len(_base_.classes))),
    train_cfg=dict(assigner=dict(num_classes=len(_base_.classes))),
    # mmyolo's own preprocessor goes with a collate function that discards each image's domain.
    data_preprocessor=dict(type='mmdet.DetDataPreprocessor', pad_size_divisor=32, pad_value=114 / 255),
)
