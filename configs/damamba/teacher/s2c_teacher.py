_base_ = '../s2c.py'

model = dict(objectives=dict(teacher=dict(type='Teacher'), pseudo=None))
