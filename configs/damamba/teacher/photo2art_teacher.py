_base_ = '../photo2art.py'

model = dict(objectives=dict(teacher=dict(type='Teacher'), pseudo=None))
