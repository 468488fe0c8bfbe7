# Averaging takes the place of the rate's decay. From scratch, the loss has no valley in the first half.
_base_ = './pacs_narrow_vmamba.py'

custom_hooks = [*_base_.custom_hooks, dict(type='SWADHook', begin=0.5)]
param_scheduler = _base_.param_scheduler[:1]
