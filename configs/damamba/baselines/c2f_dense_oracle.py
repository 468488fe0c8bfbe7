_base_ = '../c2f_dense.py'

model = dict(ia_ssm=None, oa_ssm=None, objectives=None)
train_dataloader = dict(dataset=dict(oracle=True))
