# TerraIncognita. Its domains are location_100, location_38, location_43 and location_46.
_base_ = '../_base_/dgmamba.py'

target_domain = 'location_100'
data = dict(
    root=f'{_base_.data_root}/terra_incognita',
    allow_truncated=True,
    download="TerraIncognita with DomainBed's download script",
)
model = dict(head=dict(num_classes=10))
