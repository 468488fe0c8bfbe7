_base_ = 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'

from mmssm_da.mixing import borrow

borrow(_base_, 'mmssm_da::damamba/c2f.py')
model = dict(
    type='DomainAdaptiveDetector',
    detector='FasterRCNN',
    classes=_base_.classes,
    objectives=dict(image=dict(type='ImageAlignment')),
    roi_head=dict(bbox_head=dict(num_classes=len(_base_.classes))),
)
