_base_ = '../c2f.py'

model = dict(objectives=dict(teacher=dict(type='Teacher'), pseudo=None))
