_base_ = '../demo.py'

model = dict(ia_ssm=None, oa_ssm=None, objectives=None)
train_dataloader = dict(batch_size=_base_.train_dataloader.batch_size // 2, dataset=dict(target=None))
