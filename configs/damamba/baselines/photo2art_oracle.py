_base_ = '../photo2art.py'

model = dict(ia_ssm=None, oa_ssm=None, objectives=None)
train_dataloader = dict(dataset=dict(oracle=True, target=dict(_delete_=True, reader=_base_.art_train)))
