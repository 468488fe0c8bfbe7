_base_ = '../voc2clipart.py'

model = dict(objectives=dict(teacher=dict(type='Teacher'), pseudo=None))
