_base_ = '../k2c.py'

model = dict(objectives=dict(teacher=dict(type='Teacher'), pseudo=None))
