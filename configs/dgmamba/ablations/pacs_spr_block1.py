# Table 7
_base_ = '../pacs.py'

model = dict(backbone=dict(hss=None))
