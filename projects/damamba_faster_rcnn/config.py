_base_ = 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'

from mmssm_da.mixing import borrow

borrow(_base_, 'mmssm_da::damamba/c2f.py')
model = dict(
    type='DomainAdaptiveDetector',
    detector='FasterRCNN',
    classes=_base_.classes,
    ia_ssm=dict(type='IASSM', stages=['layer2', 'layer3', 'layer4']),
    oa_ssm=dict(type='OASSM'),
    objectives=dict(
        image=dict(type='ImageAlignment'), instance=dict(type='InstanceAlignment'), pseudo=dict(type='PseudoLabels')
    ),
    roi_head=dict(bbox_head=dict(num_classes=len(_base_.classes))),
)
