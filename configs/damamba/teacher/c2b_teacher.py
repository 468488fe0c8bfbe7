_base_ = '../c2b.py'

model = dict(objectives=dict(teacher=dict(type='Teacher'), pseudo=None))
