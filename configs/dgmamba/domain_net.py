# DomainNet. Its domains are clipart, infograph, painting, quickdraw, real and sketch.
_base_ = '../_base_/dgmamba.py'

target_domain = 'sketch'
data = dict(
    root=f'{_base_.data_root}/domain_net', allow_truncated=True, download="DomainNet with DomainBed's download script"
)
model = dict(head=dict(num_classes=345))

train_dataloader = dict(batch_size=5 * 6, sampler=dict(epoch_size=1000 * 6))  # 6 images for each source
train_cfg = dict(max_epochs=80)  # 80,000 steps
optim_wrapper = dict(optimizer=dict(lr=7e-4))
