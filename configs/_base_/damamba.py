# DA-Mamba on YOLO-World v2. A config adds `model.classes`, the data and the schedule.
_base_ = './runtime.py'

default_scope = 'mmdet'
model = dict(
    type='DomainAdaptiveDetector',
    detector='YOLOWorld',
    size='l',
    pretrained='yolo_world_v2_l',
    backbone=dict(),
    ia_ssm=dict(type='IASSM', stages=['stage2', 'stage3', 'stage4']),
    oa_ssm=dict(type='OASSM', levels=[0, 1, 2]),
    objectives=dict(
        image=dict(type='ImageAlignment', weight=1.0),
        instance=dict(type='InstanceAlignment', weight=0.5),
        pseudo=dict(type='PseudoLabels', threshold=0.5),
    ),
)

train_dataloader = dict(
    batch_size=4,  # 2 source + 2 target
    num_workers=4,
    sampler=dict(type='DualDomainSampler'),
    dataset=dict(type='DualDomainDataset'),
)
test_dataloader = dict(batch_size=2, num_workers=2, sampler=dict(type='DefaultSampler', shuffle=False))
test_evaluator = dict(type='DetectionMetric')
test_cfg = dict()

default_hooks = dict(visualization=dict(type='mmdet.DetVisualizationHook'))
visualizer = dict(type='mmdet.DetLocalVisualizer', name='visualizer', vis_backends=[dict(type='LocalVisBackend')])
