_base_ = '../c2f_dense.py'

model = dict(objectives=dict(teacher=dict(type='Teacher'), pseudo=None))
