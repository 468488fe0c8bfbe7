# DGMamba-S
_base_ = '../pacs.py'

model = dict(backbone=dict(arch='s2l15_small'))
