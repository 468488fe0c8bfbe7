_base_ = []  # Without it, mmengine would take the import for a sign of its other config syntax.
from importlib.util import find_spec

custom_imports = dict(imports=['mmssm_da'])
data_root = '{{$MMSSM_DA_DATA:data}}'

randomness = dict(seed=0)
default_hooks = dict(
    guard=dict(type='TrainingGuardHook'),
    resume=dict(type='ExactResumeHook'),
    buffers=dict(type='SyncBuffersHook'),
    memory=dict(type='KeepMemoryHook'),
    results=dict(type='ResultsHook'),
    logger=dict(type='LoggerHook', interval=50),
    checkpoint=dict(type='CheckpointHook', interval=1, max_keep_ckpts=2),
)
log_processor = dict(window_size=50, mean_pattern='loss|time|grad_norm|_acc|coverage|pseudo_labels|suppressed')
vis_backends = [dict(type='LocalVisBackend')] + [dict(type='TensorboardVisBackend')] * bool(find_spec('tensorboard'))
env_cfg = dict(mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0), dist_cfg=dict(backend='nccl'))
