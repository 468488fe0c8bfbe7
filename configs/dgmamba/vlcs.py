# VLCS. Its domains are Caltech101, LabelMe, SUN09 and VOC2007.
_base_ = '../_base_/dgmamba.py'

target_domain = 'VOC2007'
data = dict(root=f'{_base_.data_root}/VLCS', allow_truncated=True, download="VLCS with DomainBed's download script")
model = dict(head=dict(num_classes=5))
