# BDD100K, day to night.
_base_ = './c2b.py'

night = dict(reader=dict(time_of_day='night'))
train_dataloader = dict(dataset=dict(source=dict(reader=dict(_base_.bdd100k, split='train')), target=night))
test_dataloader = dict(dataset=night)
