# DGMamba with dense weight averaging, at SWAD's constant rate. Test swad.pth.
_base_ = '../pacs.py'

custom_hooks = [*_base_.custom_hooks, dict(type='SWADHook')]
optim_wrapper = dict(optimizer=dict(lr=5e-5))
param_scheduler = []
