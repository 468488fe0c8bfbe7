# Plain VMamba
_base_ = '../pacs_narrow.py'

model = dict(backbone=dict(hss=None))
custom_hooks = []
