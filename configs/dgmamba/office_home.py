# OfficeHome. Its domains are Art, Clipart, Product and Real_World.
_base_ = '../_base_/dgmamba.py'

target_domain = 'Real_World'
data = dict(
    root=[f'{_base_.data_root}/office_home', f'{_base_.data_root}/OfficeHomeDataset_10072016'],
    allow_truncated=True,
    download="OfficeHome with DomainBed's download script",
)
model = dict(head=dict(num_classes=65))
