# PACS. Its domains are art_painting, cartoon, photo and sketch.
_base_ = '../_base_/dgmamba.py'

target_domain = 'sketch'
data = dict(
    root=[f'{_base_.data_root}/PACS', f'{_base_.data_root}/kfold'],
    allow_truncated=True,
    download="PACS with DomainBed's download script",
)
model = dict(head=dict(num_classes=7))
