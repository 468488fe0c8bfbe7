_base_ = 'mmpretrain::resnet/resnet18_8xb32_in1k.py'

from mmssm_da.mixing import borrow

borrow(_base_, 'mmssm_da::dgmamba/pacs.py')
data_preprocessor = dict(num_classes=7)
model = dict(head=dict(num_classes=7))
custom_hooks = [dict(type='PatchRefiningHook', layer='backbone.maxpool')]
