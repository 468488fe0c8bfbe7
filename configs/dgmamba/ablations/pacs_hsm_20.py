# Table 8
_base_ = './pacs_hss_only.py'

model = dict(backbone=dict(hss=dict(alpha=0.2, hard=True)))
