# Table 7
_base_ = '../pacs.py'

model = dict(backbone=dict(hss=None))
custom_hooks = [dict(_base_.refining, layer='backbone.layers.1.downsample')]
