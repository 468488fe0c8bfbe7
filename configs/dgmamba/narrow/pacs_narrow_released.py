# The released code's rules for HSS, Grad-CAM and DCI, under the same recipe as the other arms.
_base_ = '../pacs_narrow.py'

model = dict(backbone=dict(hss=dict(rule='released', alpha=0.25)))
custom_hooks = [dict(_base_.custom_hooks[0], recipients='unconfident', donors='any', explain='label')]
