# Table 12
_base_ = '../c2f.py'

model = dict(objectives=dict(pseudo=None))
