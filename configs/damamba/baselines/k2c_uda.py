_base_ = '../k2c.py'

model = dict(ia_ssm=None, oa_ssm=None)
