_base_ = '../voc2comic.py'

model = dict(objectives=dict(teacher=dict(type='Teacher'), pseudo=None))
