# Plain VMamba
_base_ = '../pacs.py'

model = dict(backbone=dict(hss=None))
custom_hooks = []
