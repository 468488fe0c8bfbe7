_base_ = '../s2c.py'

model = dict(ia_ssm=None, oa_ssm=None)
