# DGMamba-B
_base_ = '../pacs.py'

model = dict(backbone=dict(arch='s2l15_base'), head=dict(in_channels=1024))
