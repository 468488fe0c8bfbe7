_base_ = '../day2night.py'

model = dict(objectives=dict(teacher=dict(type='Teacher'), pseudo=None))
