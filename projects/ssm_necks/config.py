_base_ = 'mmdet::retinanet/retinanet_r50_fpn_1x_coco.py'

from mmssm_da.mixing import borrow

borrow(_base_, 'mmssm_da::damamba/baselines/c2f_source_only.py')
model = dict(
    neck=dict(
        _delete_=True,
        type='OASSMNeck',
        in_channels=[256] * 5,
        levels=[0, 1, 2],
        classes=_base_.classes,
        neck=dict(type='IASSMNeck', in_channels=[256, 512, 1024, 2048], levels=[1, 2, 3], neck=_base_.model.neck),
    ),
    bbox_head=dict(num_classes=len(_base_.classes)),
)
