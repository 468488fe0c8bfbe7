# Cityscapes to Foggy Cityscapes at density 0.02 alone, as many other papers test it.
_base_ = './c2f.py'

dense = dict(reader=dict(fog=[0.02]))
train_dataloader = dict(dataset=dict(target=dense))
test_dataloader = dict(dataset=dense)
