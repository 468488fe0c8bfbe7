# DA-Mamba on YOLO-World v2 L with the paper's recipe. A config adds the classes and the readers.
_base_ = './runtime.py'

default_scope = 'mmdet'
model = dict(
    type='DomainAdaptiveDetector',
    detector='YOLOWorld',
    size='l',
    pretrained=True,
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
test_dataloader = dict(
    batch_size=2,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(type='DetectionDataset', test_mode=True),
)
test_evaluator = dict(type='DetectionMetric')
test_cfg = dict()

train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=40)
optim_wrapper = dict(
    constructor='NoDecayConstructor',
    optimizer=dict(type='SGD', lr=1e-3, momentum=0.937, nesterov=True, weight_decay=5e-4),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.001, end=5, convert_to_iter_based=True),
    dict(type='LinearLR', start_factor=1.0, end_factor=0.01, begin=20, end=40, convert_to_iter_based=True),
]

default_hooks = dict(
    averaging=dict(type='AveragingHook'),  # Idle without a Teacher.
    selection=dict(type='LabelFreeSelectionHook'),
    visualization=dict(type='mmdet.DetVisualizationHook'),
)
visualizer = dict(type='mmdet.DetLocalVisualizer', name='visualizer', vis_backends=_base_.vis_backends)
